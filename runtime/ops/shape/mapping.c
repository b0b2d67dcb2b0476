/* Entering and leaving vmap, and what that means for gradients.
 *
 * The graph inside a vmap is that of one sample, and gradients flow through it mapped. While the
 * vmap runs, they stay so: each sample has its own gradient, even for a weight that all share. Once
 * it has ended, a gradient is one of the whole result, so such a weight gets the samples' sum. */
#include "runtime/ops/ops.h"

extern const gr_op gr_op_map_axis, gr_op_unmap_axis;

static gr_tensor *return_view(gr_call *c, gr_tensor *view, bool is_view) {
    c->is_view = true;
    if (gr_failed()) return view;
    view->is_view = is_view;
    view->rebinds = view->storage->rebinds;
    return gr_return(c, view);
}

static void map_infer(gr_call *c) {
    return_view(c, gr_hide(c->in[0], ((const gr_mapped_axis *)c->attrs)->level), true);
}

/* For one sample, the gradient of the whole batch is zero outside that sample's own row. */
static void map_vjp(gr_vjp *v) {
    const gr_mapped_axis *axis = v->attrs;
    gr_tensor *g = v->grad_out[0];
    if (!gr_is_open_level(axis->level)) {
        v->grad_in[0] = gr_unmap(g, *axis);
        return;
    }
    gr_tensor *rows = gr_iota(axis->size, g->device),
              *own = gr_eq(rows, gr_hide(rows, axis->level));
    for (int i = 0; i < g->rank; i++) own = gr_unsqueeze(own, -1);
    v->grad_in[0] = gr_only_where(own, g);
}

/* The mapped function's own result is gone, so its caller may write to this. */
static void unmap_infer(gr_call *c) {
    const gr_mapped_axis *axis = c->attrs;
    gr_tensor *x = c->in[0];
    return_view(c, gr_expose(x, *axis), x->is_view || !gr_find_mapped(x, axis->level));
}

static void unmap_vjp(gr_vjp *v) {
    v->grad_in[0] = gr_map_first_axis(v->grad_out[0], ((const gr_mapped_axis *)v->attrs)->level);
}

GR_OP(map_axis, .attrs_size = sizeof(gr_mapped_axis), .infer = map_infer, .vjp = map_vjp);
GR_OP(unmap_axis, .attrs_size = sizeof(gr_mapped_axis), .infer = unmap_infer, .vjp = unmap_vjp);

gr_tensor *gr_map_first_axis(gr_tensor *x, int64_t level) {
    return GR_APPLY(map_axis, (&(gr_mapped_axis){level, gr_size(x, 0)}), x);
}

gr_tensor *gr_unmap(gr_tensor *x, gr_mapped_axis axis) { return GR_APPLY(unmap_axis, &axis, x); }

gr_tensor *gr_mapped_like(gr_tensor *x, const gr_tensor *model) {
    gr_tensor *y = gr_alias(x);
    for (int i = 0; i < model->n_mapped; i++)
        gr_add_mapped(y, (gr_mapped_axis){model->mapped[i].level, model->mapped[i].size, 0});
    return y->n_mapped == x->n_mapped ? x : gr_clone(y);
}

static bool is_summed(gr_mapped_axis axis, const gr_tensor *input) {
    return !gr_find_mapped(input, axis.level) && !gr_is_open_level(axis.level);
}

gr_tensor *gr_sum_ended_levels(gr_tensor *grad, const gr_tensor *input) {
    for (int i = grad->n_mapped - 1; i >= 0 && !gr_failed(); i--)
        if (is_summed(grad->mapped[i], input))
            grad = gr_sum(gr_unmap(grad, grad->mapped[i]), GR_INTS(0), false);
    return grad;
}

static gr_tensor *joined(gr_tensor *x, gr_mapped_axis samples, int axis) {
    gr_ints shape = gr_shape(x);
    if (!gr_check_real_axis(&axis, x)) return gr_poison();
    shape.at[axis] *= samples.size;
    return gr_reshape(gr_move_axis(gr_unmap(x, samples), 0, axis), shape);
}

void gr_join_ended_levels(const gr_tensor *input, gr_tensor **a, int a_axis, gr_tensor **b,
                          int b_axis) {
    for (int i = (*a)->n_mapped - 1; i >= 0 && !gr_failed(); i--) {
        gr_mapped_axis samples = (*a)->mapped[i];
        if (!is_summed(samples, input) || !gr_find_mapped(*b, samples.level)) continue;
        *a = joined(*a, samples, a_axis);
        *b = joined(*b, samples, b_axis);
    }
}

void gr_check_not_escaped(const gr_tensor *y, const gr_tensor *grad) {
    for (int i = 0; i < y->n_mapped; i++)
        if (is_summed(y->mapped[i], grad)) gr_fail(GR_MAPPED_VALUES);
}
