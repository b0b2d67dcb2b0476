/* Running a chain of elementwise kernels slab by slab. */
#include "kernels/attrs/fused_elementwise.h"

#include "kernels/cpu/backend.h"
#include "kernels/cpu/parallel.h"

static void run_link(const gr_fused_op *link, const gr_view *const *operands, gr_range rows,
                     char *slabs, size_t slab_bytes) {
    gr_view views[GR_FUSED_OPERANDS];
    const gr_view *list[GR_FUSED_OPERANDS];
    for (int i = 0; i <= link->n_in; i++) {
        gr_view *view = &views[i];
        list[i] = view;
        *view = *operands[i];
        if (view->rank == 0) continue;
        view->shape[0] = rows.end - rows.begin;
        if (link->slab[i] >= 0) view->data = slabs + (size_t)link->slab[i] * slab_bytes;
        else
            view->data =
                (char *)view->data + rows.begin * view->stride[0] * gr_dtype_size(view->dtype);
    }
    link->kernel->run(&(gr_launch){link->kernel, list, list + link->n_in, link->n_in, 1,
                                   link->dtype, .threads = 1});
}

static void chain_part(void *launch, gr_part part) {
    const gr_launch *k = launch;
    const gr_fused_attrs *a = k->attrs;
    char *slabs = (char *)k->workspace + (size_t)part.index * (size_t)a->slabs * a->slab_bytes;
    gr_range share = gr_share(k->in[k->n_in - 1]->shape[0], 1, part);
    for (int64_t row = share.begin; row < share.end; row += a->rows) {
        const gr_view *const *operands = k->in;
        for (int i = 0; i < a->count; operands += a->links[i++].n_in + 1)
            run_link(&a->links[i], operands, (gr_range){row, gr_min(row + a->rows, share.end)},
                     slabs, a->slab_bytes);
    }
}

static void chain(const gr_launch *k) {
    const gr_fused_attrs *a = k->attrs;
    gr_parallel(gr_parts(k, a->count * gr_count(k->in[k->n_in - 1])), chain_part, (void *)k);
}

GR_CPU_KERNEL(elementwise_chain, GR_ANY_DTYPE, chain);
