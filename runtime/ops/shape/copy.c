/* Ops that copy: to new memory, to another dtype or device, into another tensor, or out to the
 * host. */
#include <math.h>
#include <string.h>

#include "runtime/dispatch/node.h"
#include "runtime/ops/ops.h"

extern const gr_op gr_op_expand;

static void clone_decompose(gr_call *c) { gr_return(c, gr_clone(c->in[0])); }
static void contiguous_decompose(gr_call *c) { gr_return(c, gr_contiguous(c->in[0])); }
static void detach_decompose(gr_call *c) { gr_return(c, gr_detach(c->in[0])); }

GR_OP(clone, .doc = "A copy with its own memory.", GR_PARAMS(GR_INPUT(x, TENSOR)),
      .decompose = clone_decompose, .moves = GR_KEEPS_PLACES);
GR_OP(contiguous, .doc = "The tensor itself if it is row-major in memory, or else a copy that is.",
      GR_PARAMS(GR_INPUT(x, TENSOR)), .decompose = contiguous_decompose, .moves = GR_KEEPS_PLACES);
GR_OP(detach, .doc = "The same memory, outside the autograd graph.", GR_PARAMS(GR_INPUT(x, TENSOR)),
      .decompose = detach_decompose, .moves = GR_KEEPS_PLACES);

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
      .attrs_size = sizeof(gr_new_attrs), .decompose = to_decompose, .moves = GR_KEEPS_PLACES);

void gr_read(gr_tensor *x, void *data, gr_dtype dtype) {
    if (gr_failed() || !gr_untraced("read a tensor's values") ||
        !GR_REQUIRE(!x->n_mapped, GR_MAPPED_VALUES) || !GR_REQUIRE(x->data, GR_NO_VALUES))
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

gr_tensor *gr_assign(gr_tensor *x, gr_tensor *source) {
    if (!GR_REQUIRE(x && source, "copy_: a tensor is missing")) return gr_poison();
    source = gr_to_device(source, x->device);
    if (!gr_wants_grad(GR_TENSORS(x, source))) return gr_write(x, source);
    if (!gr_may_rebind(x) || !gr_check_broadcast(source, gr_shape(x))) return gr_poison();
    gr_tensor *value =
        source->is_number ? gr_full_like(x, source->number) : gr_cast(source, x->dtype);
    /* The op runs even for equal shapes: with the source's own node, x would be the source. */
    gr_ints shape = gr_shape(x);
    return gr_rebind(x, GR_APPLY(expand, &shape, value));
}

static void copy_decompose(gr_call *c) { gr_return(c, gr_assign(c->in[0], c->in[1])); }

GR_OP(copy_, .doc = "Writes `source`, broadcast and converted, into the tensor, from any device.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(source, OPERAND)), .decompose = copy_decompose,
      .spans_devices = true, .moves = GR_OVERWRITES);
GR_OP(fill_, .doc = "Sets every element to `value`.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(value, OPERAND)), .decompose = copy_decompose);

static void zero_decompose(gr_call *c) { gr_return(c, gr_assign(c->in[0], gr_number(0))); }

GR_OP(zero_, .doc = "Sets every element to zero.", GR_PARAMS(GR_INPUT(x, TENSOR)),
      .decompose = zero_decompose);
