/* Running fused elementwise ops, one slab of rows at a time. */
#include "kernels/attrs/fused_elementwise.h"

#include "kernels/cpu/backend.h"
#include "kernels/cpu/parallel.h"

static void run_op(const gr_fused_op *op, const gr_view *const *operands, gr_range rows,
                   char *slabs, size_t slab_bytes) {
    gr_view views[GR_FUSED_OPERANDS];
    const gr_view *list[GR_FUSED_OPERANDS];
    for (int i = 0; i <= op->n_in; i++) {
        gr_view *view = &views[i];
        list[i] = view;
        *view = *operands[i];
        if (view->rank == 0) continue;
        view->shape[0] = rows.end - rows.begin;
        if (op->slab[i] >= 0) view->data = slabs + (size_t)op->slab[i] * slab_bytes;
        else
            view->data =
                (char *)view->data + rows.begin * view->stride[0] * gr_dtype_size(view->dtype);
    }
    op->kernel->run(&(gr_launch){op->kernel, list, list + op->n_in, op->n_in, 1, op->dtype,
                                 .threads = 1, .attrs = &op->constants});
}

static void fused_part(void *launch, gr_part part) {
    const gr_launch *k = launch;
    const gr_fused_attrs *a = k->attrs;
    char *slabs = (char *)k->workspace + (size_t)part.index * (size_t)a->slabs * a->slab_bytes;
    gr_range share = gr_share(k->in[k->n_in - 1]->shape[0], 1, part);
    for (int64_t row = share.begin; row < share.end; row += a->rows) {
        const gr_view *const *operands = k->in;
        for (int i = 0; i < a->count; operands += a->ops[i++].n_in + 1)
            run_op(&a->ops[i], operands, (gr_range){row, gr_min(row + a->rows, share.end)}, slabs,
                   a->slab_bytes);
    }
}

static void fusion(const gr_launch *k) {
    const gr_fused_attrs *a = k->attrs;
    gr_parallel(gr_parts(k, a->count * gr_count(k->in[k->n_in - 1])), fused_part, (void *)k);
}

GR_CPU_KERNEL(elementwise_chain, GR_ANY_DTYPE, fusion);
