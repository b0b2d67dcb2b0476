/* Writing into an existing tensor, and what that means for gradients. */
#include "runtime/dispatch/node.h"
#include "runtime/ops/ops.h"
#include "runtime/plan/trace.h"

extern const gr_op gr_op_expand;

bool gr_use_target(gr_call *c, gr_ints shape, gr_dtype dtype) {
    gr_tensor *target = c->target;
    if (!target) return false;
    if (!gr_has_shape(target, shape))
        gr_fail("a result of shape %s does not fit in place into shape %s", gr_ints_text(shape),
                gr_shape_text(target));
    else if (gr_loses_kind(dtype, target->dtype))
        gr_fail("a %s result cannot be stored in place in a tensor of %s", gr_dtype_name(dtype),
                gr_dtype_name(target->dtype));
    else if (!target->storage || gr_overlaps_itself(target))
        gr_fail("cannot write into a view whose elements share memory (shape %s); clone it first",
                gr_shape_text(target));
    for (int i = 0; i < c->n_in && !gr_failed(); i++) {
        if (!c->in[i]->is_number && c->in[i]->device != target->device)
            gr_fail("cannot write from device %s to %s", gr_device_name(c->in[i]->device),
                    gr_device_name(target->device));
        else if (gr_write_disturbs(target, c->in[i])) c->in[i] = gr_clone(c->in[i]);
    }
    gr_return(c, target);
    return true;
}

static bool may_rebind(const gr_tensor *x) {
    if (x->storage && gr_predates_trace(x->storage) && !(x->requires_grad && gr_is_leaf(x)))
        return gr_untraced(
            "write a value that has a gradient into a tensor that outlives the call");
    return GR_REQUIRE(!x->is_view, "cannot write through a view while gradients are recorded; "
                                   "assign to its base with x[...] = v, or clone it first") &&
           GR_REQUIRE(!x->requires_grad || !gr_is_leaf(x),
                      "cannot change a tensor that requires gradients in place; do it inside "
                      "no_grad, or on a clone");
}

/* From now on `x` holds the values of `result` and stands for it in the graph. The result keeps
 * its own storage, so whatever its node saved stays right. */
static gr_tensor *rebind(gr_tensor *x, gr_tensor *result) {
    gr_write(x, result);
    if (gr_failed()) return gr_poison();
    gr_set_node(x, result->requires_grad ? result->node : NULL, result->output);
    x->storage->rebinds++;
    return x;
}

static gr_tensor *replace_first(const gr_op *op, const void *attrs, gr_tensors in) {
    gr_tensor *x = in.at[0];
    bool recorded = gr_wants_grad(in);
    if (!GR_REQUIRE(x && x->storage, "the first argument must be a tensor")) return gr_poison();
    if (!recorded && op->elementwise) return gr_apply_into(x, op, attrs, in);
    if (recorded && !may_rebind(x)) return gr_poison();

    /* The gradient may need the values that are about to be overwritten. */
    bool saves = !op->infer || op->saves || op->saves_for[0] || op->saves_for[1];
    gr_tensors safe = gr_list(in.count);
    for (int i = 0; i < safe.count; i++) {
        bool doomed = recorded && saves && in.at[i] && in.at[i]->storage == x->storage;
        safe.at[i] = doomed ? gr_clone(in.at[i]) : in.at[i];
    }
    gr_tensor *result = gr_apply(op, attrs, safe);
    gr_tensor *out[1];
    gr_call check = {.out = out, .out_capacity = 1, .target = x};
    if (!gr_failed()) gr_use_target(&check, gr_shape(result), result->dtype);
    return recorded ? rebind(x, gr_cast(result, x->dtype)) : gr_write(x, result);
}

gr_tensor *gr_apply_in_place(const gr_op *op, const void *attrs, gr_tensors in) {
    if (gr_failed()) return gr_poison();
    gr_enter();
    gr_tensor *x = replace_first(op, attrs, in);
    gr_leave(op->name, "_");
    return x;
}

gr_tensor *gr_assign(gr_tensor *x, gr_tensor *source) {
    if (!GR_REQUIRE(x && source, "copy_: a tensor is missing")) return gr_poison();
    source = gr_to_device(source, x->device);
    if (!gr_wants_grad(GR_TENSORS(x, source))) return gr_write(x, source);
    if (!may_rebind(x) || !gr_check_broadcast(source, gr_shape(x))) return gr_poison();
    gr_tensor *value =
        source->is_number ? gr_full_like(x, source->number) : gr_cast(source, x->dtype);
    /* The op runs even for equal shapes: with the source's own node, x would be the source. */
    gr_ints shape = gr_shape(x);
    return rebind(x, GR_APPLY(expand, &shape, value));
}

static void copy_decompose(gr_call *c) { gr_return(c, gr_assign(c->in[0], c->in[1])); }

GR_OP(copy_, .doc = "Writes `source`, broadcast and converted, into the tensor, from any device.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(source, OPERAND)), .decompose = copy_decompose,
      .spans_devices = true);
GR_OP(fill_, .doc = "Sets every element to `value`.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(value, OPERAND)), .decompose = copy_decompose);

static void zero_decompose(gr_call *c) { gr_return(c, gr_assign(c->in[0], gr_number(0))); }

GR_OP(zero_, .doc = "Sets every element to zero.", GR_PARAMS(GR_INPUT(x, TENSOR)),
      .decompose = zero_decompose);
