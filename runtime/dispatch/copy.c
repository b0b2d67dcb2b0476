/* Copies: into another dtype, another memory order, another tensor, or out to the host. */
#include <math.h>
#include <string.h>

#include "runtime/dispatch/node.h"
#include "runtime/ops/ops.h"
#include "runtime/plan/trace.h"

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

static void clone_decompose(gr_call *c) { gr_return(c, gr_clone(c->in[0])); }
static void contiguous_decompose(gr_call *c) { gr_return(c, gr_contiguous(c->in[0])); }
static void detach_decompose(gr_call *c) { gr_return(c, gr_detach(c->in[0])); }

GR_OP(clone, .doc = "A copy with its own memory.", GR_PARAMS(GR_INPUT(x, TENSOR)),
      .decompose = clone_decompose);
GR_OP(contiguous, .doc = "The tensor itself if it is row-major in memory, or else a copy that is.",
      GR_PARAMS(GR_INPUT(x, TENSOR)), .decompose = contiguous_decompose);
GR_OP(detach, .doc = "The same memory, outside the autograd graph.", GR_PARAMS(GR_INPUT(x, TENSOR)),
      .decompose = detach_decompose);

/* It travels in the narrower of the two dtypes. */
static void to_decompose(gr_call *c) {
    gr_new_attrs a = gr_new_settings(c);
    gr_tensor *x = c->in[0];
    if (gr_dtype_size(a.dtype) < gr_dtype_size(x->dtype)) x = gr_cast(x, a.dtype);
    gr_return(c, gr_cast(gr_to_device(x, a.device), a.dtype));
}

GR_OP(to, .doc = "The tensor in another dtype or on another device; itself if it is there already.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_OPTION(gr_new_attrs, dtype, DTYPE, .fallback = GR_NO_DTYPE),
                GR_OPTION(gr_new_attrs, device, DEVICE, .fallback = GR_NO_DEVICE)),
      .attrs_size = sizeof(gr_new_attrs), .decompose = to_decompose);

void gr_read(gr_tensor *x, void *data, gr_dtype dtype) {
    if (gr_failed() || !gr_untraced("read a tensor's values") ||
        !GR_REQUIRE(x->data, "this tensor has no values to read"))
        return;
    size_t mark = gr_pool_begin();
    if (x->device != GR_CPU) {
        gr_enter(); /* the caller did not ask for `to` */
        x = gr_to_device(gr_detach(x), GR_CPU);
        gr_leave(NULL, "");
    }
    if (x->dtype != dtype || !gr_is_contiguous(x))
        x = gr_copy_in_order(gr_detach(x), dtype, gr_row_major_order(x->rank));
    if (!gr_failed() && gr_numel(x) > 0)
        memcpy(data, x->data, (size_t)(gr_numel(x) * gr_dtype_size(dtype)));
    gr_pool_end(mark);
}

double gr_item(gr_tensor *x) {
    double value = NAN;
    if (GR_REQUIRE(gr_numel(x) == 1, "item: a tensor of shape %s is not one number",
                   gr_shape_text(x)))
        gr_read(x, &value, GR_FLOAT64);
    return value;
}
