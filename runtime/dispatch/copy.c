/* The one primitive that the dispatcher itself needs: a copy into another dtype, order or tensor.
 */
#include <string.h>

#include "runtime/core/tracing.h"
#include "runtime/dispatch/operands.h"

typedef struct copy_attrs {
    gr_dtype dtype;
    gr_ints order;
} copy_attrs;

static void copy_infer(gr_call *c) {
    const copy_attrs *a = c->attrs;
    if (!c->target) gr_set_order(gr_output(c, gr_shape(c->in[0]), a->dtype), a->order);
    else if (gr_check_holds(c->target->dtype, c->in[0]) &&
             gr_check_broadcast(c->in[0], gr_shape(c->target)))
        gr_use_target(c, gr_shape(c->target), c->target->dtype);
}

static void copy_vjp(gr_vjp *v) { v->grad_in[0] = v->grad_out[0]; }

GR_OP(copy, .attrs_size = sizeof(copy_attrs), .infer = copy_infer, .vjp = copy_vjp,
      .elementwise = true);

gr_tensor *gr_copy_in_order(gr_tensor *x, gr_dtype dtype, gr_ints order) {
    return GR_APPLY(copy, (&(copy_attrs){dtype, order}), x);
}

gr_tensor *gr_write(gr_tensor *target, gr_tensor *source) {
    return gr_apply_into(target, &gr_op_copy, &(copy_attrs){0}, GR_TENSORS(source));
}

gr_tensor *gr_clone(gr_tensor *x) { return gr_copy_in_order(x, x->dtype, gr_order_of(x)); }

gr_tensor *gr_cast(gr_tensor *x, gr_dtype dtype) {
    return !x || x->dtype == dtype ? x : gr_copy_in_order(x, dtype, gr_order_of(x));
}

gr_tensor *gr_widen(gr_tensor *x) { return x && gr_is_half(x->dtype) ? gr_cast(x, GR_FLOAT32) : x; }

gr_tensor *gr_dense_in(gr_tensor *x, gr_ints order) {
    return gr_is_dense_in(x, order) ? x : gr_copy_in_order(x, x->dtype, order);
}

gr_tensor *gr_contiguous(gr_tensor *x) {
    return x ? gr_dense_in(x, gr_row_major_order(x->rank)) : NULL;
}
gr_tensor *gr_channels_last(gr_tensor *x) {
    return gr_dense_in(x, gr_channels_last_order(x->rank));
}
gr_tensor *gr_detach(gr_tensor *x) { return gr_alias(x); }

gr_tensor *gr_from_data(const void *data, gr_ints shape, gr_dtype dtype) {
    gr_tensor *x = gr_empty(shape, dtype, GR_CPU);
    if (!gr_failed() && gr_numel(x) > 0)
        memcpy(x->data, data, (size_t)(gr_numel(x) * gr_dtype_size(dtype)));
    if (gr_failed() || !gr_tracing()) return x;
    /* No launch wrote these values, so the trace keeps them as a constant, and copies that. */
    x->storage->serial = 0;
    return gr_clone(x);
}
