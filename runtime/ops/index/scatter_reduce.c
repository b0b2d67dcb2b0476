/* Scattering with a reduction. One that has no kernel sorts its source first. */
#include "runtime/dispatch/node.h"
#include "runtime/ops/index/index.h"

enum { SUM, PROD, MEAN, AMAX, AMIN };

typedef struct scatter_reduce_attrs {
    int axis, reduce;
    bool include_self;
} scatter_reduce_attrs;

/* The operands, in a dtype that arithmetic runs in. The source has the shape of the index. */
typedef struct scattering {
    gr_tensor *x, *index, *source;
    int axis;
    gr_tensor *counts; /* of the source's elements at each place of x */
    gr_tensor *joins;  /* whether the element of x takes part */
} scattering;

static gr_tensor *sum_of(const scattering *s, gr_tensor *own, gr_tensor *source) {
    return gr_scatter(own, s->axis, s->index, source, true);
}

static gr_tensor *mean(const scattering *s) {
    gr_tensor *sums = sum_of(s, gr_only_where(s->joins, s->x), s->source);
    gr_tensor *counts = gr_add(s->counts, s->joins);
    return gr_is_float(sums->dtype) ? gr_div(sums, counts) : gr_floor_divide(sums, counts);
}

/* Sorting brings equal indices together. Each round then doubles the run of them that an element
 * is the product of, until the last of each run holds its whole product. */
static gr_tensor *product(const scattering *s) {
    int axis = s->axis;
    int64_t count = gr_size(s->index, axis);
    gr_tensor *order = gr_argsort(s->index, axis, false, count), *one = gr_number(1);
    gr_tensor *index = gr_gather(s->index, axis, order), *y = gr_gather(s->source, axis, order);
    for (int64_t gap = 1; gap < count; gap *= 2) {
        gr_tensor *same = gr_eq(index, gr_pad_axis(index, axis, gap, -gap, -1));
        y = gr_mul(y, gr_where(same, gr_pad_axis(y, axis, gap, -gap, 1), one));
    }
    gr_tensor *is_last = gr_ne(index, gr_pad_axis(index, axis, -1, 1, -1));
    y = gr_scatter(gr_cast(gr_is_zero(s->counts), y->dtype), axis, index, gr_only_where(is_last, y),
                   true);
    return gr_mul(y, gr_where(s->joins, s->x, one));
}

/* Zeros, through which a gradient reaches the chosen elements of x. */
static gr_tensor *gradient_path(gr_tensor *x, gr_tensor *chosen) {
    x = gr_only_where(gr_logical_and(chosen, gr_is_finite(x)), x);
    return gr_sub(x, gr_detach(x));
}

/* scatter_max and scatter_min take (x, index, source). The elements of x take part, and a NaN wins.
 */
static void extreme_infer(gr_call *c) {
    if (!gr_check_index(c, &((gr_axis_attrs *)c->attrs)->axis)) return;
    c->in[0] = gr_contiguous(c->in[0]);
    gr_output(c, gr_shape(c->in[0]), c->in[0]->dtype);
}

/* Of equal indices the last wins, so the source is scattered in order. */
static void by_sorting(gr_call *c, bool largest) {
    int axis = ((const gr_axis_attrs *)c->attrs)->axis;
    gr_tensor *x = c->in[0], *index = c->in[1], *source = c->in[2];
    bool negates = !largest && gr_is_float(x->dtype); /* so that a NaN comes last either way */
    gr_tensor *order = gr_argsort(negates ? gr_neg(source) : source, axis, !largest && !negates,
                                  gr_size(source, axis));
    gr_tensor *y =
        gr_scatter(x, axis, gr_gather(index, axis, order), gr_gather(source, axis, order), false);
    gr_return(c, (largest ? gr_maximum : gr_minimum)(y, x));
}

static void scatter_max_decompose(gr_call *c) { by_sorting(c, true); }
static void scatter_min_decompose(gr_call *c) { by_sorting(c, false); }

#define EXTREME(id)                                                                                \
    GR_OP(id, .attrs_size = sizeof(gr_axis_attrs), .infer = extreme_infer,                         \
          .batch = gr_batch_along_axis, .decompose = id##_decompose)
EXTREME(scatter_max);
EXTREME(scatter_min);

/* An element of x that takes no part starts as any one that does. */
static gr_tensor *extreme(const scattering *s, bool largest, bool include_self) {
    gr_tensor *x = gr_detach(s->x), *source = gr_detach(s->source);
    if (!include_self) x = gr_scatter(x, s->axis, s->index, source, false);
    return gr_apply(largest ? &gr_op_scatter_max : &gr_op_scatter_min, &(gr_axis_attrs){s->axis},
                    GR_TENSORS(x, s->index, source));
}

/* The extremes y, with a gradient for the elements that equal them. Ties share it. */
static gr_tensor *with_gradient(const scattering *s, gr_tensor *y) {
    gr_tensor *x = gr_detach(s->x), *source = gr_detach(s->source);
    gr_tensor *stays = gr_logical_and(s->joins, gr_eq(x, y));
    gr_tensor *wins = gr_eq(source, gr_gather(y, s->axis, s->index));
    gr_tensor *ties = gr_maximum(sum_of(s, gr_cast(stays, x->dtype), wins), gr_number(1));
    gr_tensor *path = sum_of(s, gradient_path(s->x, stays), gradient_path(s->source, wins));
    return gr_add(y, gr_div(path, ties));
}

static gr_tensor *reduced(scattering *s, const scatter_reduce_attrs *a) {
    if (gr_numel(s->index) == 0 || (a->reduce == SUM && a->include_self))
        return sum_of(s, s->x, s->source);
    gr_tensor *y = a->reduce >= AMAX ? extreme(s, a->reduce == AMAX, a->include_self) : NULL;
    if (y && !gr_wants_grad(GR_TENSORS(s->x, s->source))) return y;
    s->counts = sum_of(s, gr_constant(gr_shape(s->x), 0, GR_INT64, s->x->device), gr_number(1));
    s->joins =
        a->include_self ? gr_full(GR_SCALAR, 1, GR_BOOL, s->x->device) : gr_is_zero(s->counts);
    switch (a->reduce) {
    case SUM: return sum_of(s, gr_only_where(s->joins, s->x), s->source);
    case PROD: return product(s);
    case MEAN: return mean(s);
    default: return with_gradient(s, y);
    }
}

static void scatter_reduce_decompose(gr_call *c) {
    const scatter_reduce_attrs *a = c->attrs;
    gr_tensor *x = c->in[0], *index = gr_as_indices(c->in[1]);
    gr_dtype wide = gr_compute_dtype(x->dtype);
    gr_tensor *source = gr_cast(gr_cast(gr_scattered_part(c->in[2], index), x->dtype), wide);
    scattering s = {gr_cast(x, wide), index, gr_expand(source, gr_shape(index)), a->axis};
    if (x->rank == 0 && index->rank == 0)
        s = (scattering){gr_flat(s.x), gr_flat(index), gr_flat(source), a->axis};
    gr_return(c, gr_cast(gr_reshape(reduced(&s, a), gr_shape(x)), x->dtype));
}

GR_COMPOSITE(
    scatter_reduce,
    "A copy in which the elements of `src` are reduced where `index` points along an axis.",
    GR_PARAMS_OF(scatter_reduce_attrs, GR_INPUT(x, TENSOR),
                 GR_ATTR(scatter_reduce_attrs, axis, AXIS), GR_INPUT(index, TENSOR),
                 GR_INPUT(src, TENSOR),
                 GR_ATTR(scatter_reduce_attrs, reduce, CHOICE,
                         GR_CHOICES("sum", "prod", "mean", "amax", "amin")),
                 GR_OPTION(scatter_reduce_attrs, include_self, BOOL, .fallback = true)),
    .in_place = true);
