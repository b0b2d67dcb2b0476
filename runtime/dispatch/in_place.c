/* Writing into an existing tensor, and what that means for gradients. */
#include "runtime/core/tracing.h"
#include "runtime/dispatch/node.h"
#include "runtime/dispatch/operands.h"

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
        else if (gr_write_clobbers(target, c->in[i])) c->in[i] = gr_clone(c->in[i]);
    }
    gr_return(c, target);
    return true;
}

bool gr_may_rebind(const gr_tensor *x) {
    if (x->storage && gr_predates_trace(x->storage) && !(x->requires_grad && gr_is_leaf(x)))
        return gr_untraced(
            "write a value that has a gradient into a tensor that outlives the call");
    return GR_REQUIRE(!x->is_view, "cannot write through a view while gradients are recorded; "
                                   "assign to its base with x[...] = v, or clone it first") &&
           GR_REQUIRE(!x->requires_grad || !gr_is_leaf(x),
                      "cannot change a tensor that requires gradients in place; do it inside "
                      "no_grad, or on a clone");
}

/* The result keeps its own storage, so whatever its node saved stays right. */
gr_tensor *gr_rebind(gr_tensor *x, gr_tensor *result) {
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
    if (recorded && !gr_may_rebind(x)) return gr_poison();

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
    return recorded ? gr_rebind(x, gr_cast(result, x->dtype)) : gr_write(x, result);
}

gr_tensor *gr_apply_in_place(const gr_op *op, const void *attrs, gr_tensors in) {
    if (gr_failed()) return gr_poison();
    gr_enter();
    gr_tensor *x = replace_first(op, attrs, in);
    gr_leave(op->name, "_");
    return x;
}
