/* Reductions. However the axes are chosen, kernels see only outer x reduced x inner, row-major. */
#include "runtime/ops/reduce/reduce.h"

#include "kernels/attrs/attrs.h"

enum { FAST, PRECISE };

/* ---- The kernels' side ---- */

static void middle_infer(gr_call *c) {
    c->in[0] = gr_contiguous(c->in[0]);
    gr_output(c, GR_INTS(gr_size(c->in[0], 0), gr_size(c->in[0], 2)),
              ((const gr_middle_attrs *)c->attrs)->dtype);
}

GR_OP(reduce_middle, .attrs_size = sizeof(gr_middle_attrs), .infer = middle_infer,
      GR_BATCH_FIRST(GR_IN(0)), .never_faults = true);
GR_OP(locate_middle, .attrs_size = sizeof(gr_middle_attrs), .infer = middle_infer,
      GR_BATCH_FIRST(GR_IN(0)), .never_faults = true);

gr_tensor *gr_three_axes(gr_tensor *x, int first, int end) {
    if (gr_failed()) return gr_poison();
    return gr_reshape(x, GR_INTS(gr_product_of(x->shape, first),
                                 gr_product_of(x->shape + first, end - first),
                                 gr_product_of(x->shape + end, x->rank - end)));
}

/* Applies one of those two to the axes of `x` from `first` up to `end`, which become size 1. */
static gr_tensor *over_run(const gr_op *op, gr_middle_attrs a, gr_tensor *x, int first, int end) {
    if (gr_failed()) return gr_poison();
    gr_ints shape = gr_shape(x);
    for (int axis = first; axis < end; axis++) shape.at[axis] = 1;
    return gr_reshape(gr_apply(op, &a, GR_TENSORS(gr_three_axes(x, first, end))), shape);
}

/* ---- Any set of axes ---- */

gr_ints gr_reduced_shape(const gr_tensor *x, unsigned reduced, bool keepdim) {
    gr_ints shape = {0};
    for (int axis = 0; axis < x->rank; axis++) {
        if (!(reduced >> axis & 1)) gr_ints_push(&shape, x->shape[axis]);
        else if (keepdim) gr_ints_push(&shape, 1);
    }
    return shape;
}

int64_t gr_reduced_count(const gr_tensor *x, unsigned reduced) {
    int64_t count = 1;
    for (int axis = 0; axis < x->rank; axis++) count *= reduced >> axis & 1 ? x->shape[axis] : 1;
    return count;
}

static bool declare(gr_call *c, gr_dtype dtype) {
    gr_reduce_attrs *a = c->attrs;
    if (!gr_check_axes(a->axis, c->in[0]->rank, &a->reduced)) return false;
    gr_output(c, gr_reduced_shape(c->in[0], a->reduced, a->keepdim), dtype);
    return true;
}

/* Takes the axes in memory order, where neighbours reduce together, from the inside out. */
static void reduce_into(gr_call *c, gr_reducer reducer) {
    const gr_reduce_attrs *a = c->attrs;
    gr_tensor *out = c->out[0];
    gr_dtype wide =
        a->mode == PRECISE && gr_is_float(out->dtype) ? GR_FLOAT64 : gr_compute_dtype(out->dtype);
    gr_ints order = gr_order_of(c->in[0]);
    gr_tensor *x = gr_permute(c->in[0], order);
    for (int end = order.count, first; end > 0; end = first - 1) {
        for (first = end;
             first > 0 && (a->reduced >> order.at[first - 1] & 1 || gr_size(x, first - 1) == 1);)
            first--;
        if (gr_product_of(x->shape + first, end - first) != 1)
            x = over_run(&gr_op_reduce_middle,
                         (gr_middle_attrs){{reducer}, wide, a->mode == PRECISE}, x, first, end);
    }
    x = gr_unpermute(x, order);
    if (gr_failed()) return;
    if (x->storage != c->in[0]->storage && x->dtype == out->dtype && gr_is_contiguous(x) &&
        !c->is_mapped)
        gr_set_storage(out, x->storage, x->offset);
    else gr_write(gr_reshape(out, gr_shape(x)), x);
}

/* A result or its gradient, with the reduced axes back as size 1. */
static gr_tensor *with_axes(const gr_vjp *v, gr_tensor *y) {
    return gr_reshape(
        y, gr_reduced_shape(v->in[0], ((const gr_reduce_attrs *)v->attrs)->reduced, true));
}

/* ---- Sums ---- */

static void sum_infer(gr_call *c) {
    declare(c, gr_is_float(c->in[0]->dtype) ? c->in[0]->dtype : GR_INT64);
}
static void sum_fill(gr_call *c) { reduce_into(c, GR_SUM); }
static void sum_vjp(gr_vjp *v) {
    v->grad_in[0] = gr_expand(with_axes(v, v->grad_out[0]), gr_shape(v->in[0]));
}

GR_OP(sum, .doc = "The sum over some axes, or all. Mode \"precise\" adds in compensated float64.",
      GR_PARAMS(GR_REDUCE_PARAMS,
                GR_OPTION(gr_reduce_attrs, mode, CHOICE, GR_CHOICES("fast", "precise"))),
      .attrs_size = sizeof(gr_reduce_attrs), .infer = sum_infer, .batch = gr_batch_by_fill,
      .fill = sum_fill, .vjp = sum_vjp, .autocast = GR_FULL_PRECISION);

gr_tensor *gr_sum(gr_tensor *x, gr_ints axes, bool keepdim) {
    return GR_APPLY(sum, (&(gr_reduce_attrs){.axis = axes, .keepdim = keepdim}), x);
}

gr_tensor *gr_sum_to(gr_tensor *x, gr_ints shape) {
    if (gr_has_shape(x, shape)) return x;
    gr_ints axes = {0};
    for (int axis = 0, lead = x->rank - shape.count; axis < x->rank; axis++)
        if (axis < lead || shape.at[axis - lead] != x->shape[axis]) gr_ints_push(&axes, axis);
    return gr_reshape(axes.count ? gr_sum(x, axes, false) : x, shape);
}

gr_tensor *gr_mean(gr_tensor *x, gr_ints axes, bool keepdim) {
    unsigned reduced;
    if (!gr_check_axes(axes, x->rank, &reduced)) return gr_poison();
    gr_tensor *mean =
        gr_div(gr_sum(gr_widen(x), axes, keepdim), gr_number((double)gr_reduced_count(x, reduced)));
    return gr_cast(mean, gr_as_float(x->dtype));
}

static void mean_decompose(gr_call *c) {
    const gr_reduce_attrs *a = c->attrs;
    gr_return(c, gr_mean(c->in[0], a->axis, a->keepdim));
}

GR_OP(mean, .doc = "The mean over some axes, or all. Integers and bools give float32.",
      GR_PARAMS(GR_REDUCE_PARAMS), .attrs_size = sizeof(gr_reduce_attrs),
      .decompose = mean_decompose);

/* ---- Products ---- */

extern const gr_op gr_op_prod;

gr_tensor *gr_prod(gr_tensor *x, gr_ints axes, bool keepdim) {
    return GR_APPLY(prod, (&(gr_reduce_attrs){.axis = axes, .keepdim = keepdim}), x);
}

static void prod_fill(gr_call *c) { reduce_into(c, GR_PROD); }

/* The product of all the other elements, an axis at a time. Dividing by x would fail at a zero. */
static void prod_vjp(gr_vjp *v) {
    unsigned reduced = ((const gr_reduce_attrs *)v->attrs)->reduced;
    gr_tensor *x = gr_widen(v->in[0]), *g = with_axes(v, v->grad_out[0]);
    for (int axis = 0; reduced; axis++, reduced >>= 1) {
        if (!(reduced & 1)) continue;
        g = gr_mul(g, gr_product_of_others(x, axis));
        if (reduced > 1) x = gr_prod(x, GR_INTS(axis), true);
    }
    v->grad_in[0] = g;
}

GR_OP(prod, .doc = "The product over some axes, or all.", GR_PARAMS(GR_REDUCE_PARAMS),
      .attrs_size = sizeof(gr_reduce_attrs), .infer = sum_infer, .batch = gr_batch_by_fill,
      .fill = prod_fill, .vjp = prod_vjp, .saves = GR_IN(0), .autocast = GR_FULL_PRECISION);

/* ---- Extremes. A NaN beats every number. ---- */

bool gr_check_not_empty(const gr_tensor *x, int64_t count) {
    return GR_REQUIRE(count > 0, "there is nothing to choose from along an empty axis of shape %s",
                      gr_shape_text(x));
}

/* Where the first extreme lies along an axis, or in the flattened tensor. */
static gr_tensor *locate(gr_tensor *x, gr_reducer reducer, int axis, bool keepdim) {
    if (axis != GR_NO_AXIS && !gr_check_axis(&axis, x->rank)) return gr_poison();
    bool all = axis == GR_NO_AXIS || x->rank == 0;
    unsigned reduced = all ? ~0U : 1U << axis;
    if (!gr_check_not_empty(x, gr_reduced_count(x, reduced))) return gr_poison();
    gr_tensor *places = over_run(&gr_op_locate_middle, (gr_middle_attrs){{reducer}, GR_INT64},
                                 gr_detach(x), all ? 0 : axis, all ? x->rank : axis + 1);
    return gr_reshape(places, gr_reduced_shape(x, reduced, keepdim));
}

static void extreme_infer(gr_call *c) {
    if (declare(c, c->in[0]->dtype))
        gr_check_not_empty(
            c->in[0], gr_reduced_count(c->in[0], ((const gr_reduce_attrs *)c->attrs)->reduced));
}

/* As in PyTorch, along one axis the first extreme takes the gradient; otherwise equals share it. */
static void extreme_vjp(gr_vjp *v, gr_reducer reducer) {
    const gr_reduce_attrs *a = v->attrs;
    gr_tensor *x = v->in[0], *g = with_axes(v, v->grad_out[0]);
    if (a->axis.count == 1 && x->rank > 0 && !a->ties_share) {
        int axis = (int)a->axis.at[0];
        v->grad_in[0] =
            gr_scatter(gr_constant_like(x, 0), axis, locate(x, reducer, axis, true), g, false);
    } else {
        gr_tensor *wins = gr_add(gr_eq(x, with_axes(v, v->out[0])), gr_ne(x, x));
        v->grad_in[0] = gr_only_where(wins, gr_div(g, gr_sum(wins, a->axis, true)));
    }
}

static void max_fill(gr_call *c) { reduce_into(c, GR_MAX); }
static void min_fill(gr_call *c) { reduce_into(c, GR_MIN); }
static void max_vjp(gr_vjp *v) { extreme_vjp(v, GR_MAX); }
static void min_vjp(gr_vjp *v) { extreme_vjp(v, GR_MIN); }

#define EXTREME                                                                                    \
    GR_PARAMS(GR_REDUCE_PARAMS), .attrs_size = sizeof(gr_reduce_attrs), .infer = extreme_infer,    \
                                 .batch = gr_batch_by_fill, .saves = GR_IN(0) | GR_OUT(0)
GR_OP(max, .doc = "The largest value over some axes, or all.", EXTREME, .fill = max_fill,
      .vjp = max_vjp);
GR_OP(min, .doc = "The smallest value over some axes, or all.", EXTREME, .fill = min_fill,
      .vjp = min_vjp);

gr_tensor *gr_largest(gr_tensor *x, gr_ints axes, bool keepdim) {
    return GR_APPLY(max, (&(gr_reduce_attrs){.axis = axes, .keepdim = keepdim}), x);
}

gr_tensor *gr_smallest(gr_tensor *x, gr_ints axes, bool keepdim) {
    return GR_APPLY(min, (&(gr_reduce_attrs){.axis = axes, .keepdim = keepdim}), x);
}

gr_tensor *gr_argmax(gr_tensor *x, int axis, bool keepdim) {
    return locate(x, GR_MAX, axis, keepdim);
}

static void argmax_decompose(gr_call *c) {
    const gr_one_axis_attrs *a = c->attrs;
    gr_return(c, locate(c->in[0], GR_MAX, a->axis, a->keepdim));
}

static void argmin_decompose(gr_call *c) {
    const gr_one_axis_attrs *a = c->attrs;
    gr_return(c, locate(c->in[0], GR_MIN, a->axis, a->keepdim));
}

GR_OP(argmax, .doc = "The index, from 0, of the first largest value along an axis or in all.",
      GR_ONE_AXIS_PARAMS, .decompose = argmax_decompose);
GR_OP(argmin, .doc = "The index, from 0, of the first smallest value along an axis or in all.",
      GR_ONE_AXIS_PARAMS, .decompose = argmin_decompose);
