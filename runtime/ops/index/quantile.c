/* Values that are chosen by their rank along an axis: quantiles, the k-th smallest and the mode. */
#include "runtime/ops/index/index.h"
#include "runtime/ops/reduce/reduce.h"

enum { LINEAR, LOWER, HIGHER, MIDPOINT, NEAREST };

typedef struct rank_attrs {
    int64_t k;
    int axis, interpolation;
    bool keepdim;
} rank_attrs;

/* The input as a row for each result, and the order that sorts each row. */
typedef struct ranking {
    gr_tensor *rows, *order;
    int64_t count;
    gr_ints shape; /* of the result */
} ranking;

static bool rank_input(ranking *r, const gr_call *c) {
    const rank_attrs *a = c->attrs;
    gr_tensor *x = c->in[0];
    bool all = a->axis == GR_NO_AXIS;
    int axis = all ? 0 : a->axis;
    if (!gr_check_axis(&axis, x->rank)) return false;
    r->shape = gr_reduced_shape(x, all ? ~0U : 1U << axis, a->keepdim);
    r->rows = gr_rows(all ? gr_flat(x) : gr_move_axis(x, axis, -1));
    r->count = gr_size(r->rows, 1);
    if (!gr_check_not_empty(x, r->count)) return false;
    r->order = gr_argsort(r->rows, 1, false, r->count);
    return !gr_failed();
}

static gr_tensor *at_ranks(const ranking *r, gr_tensor *ranks) {
    return gr_gather(r->rows, 1, gr_gather(r->order, 1, gr_cast(gr_detach(ranks), GR_INT64)));
}

static void quantile_decompose(gr_call *c) {
    int how = ((const rank_attrs *)c->attrs)->interpolation;
    gr_dtype dtype = gr_widen_inputs(c, 1);
    gr_tensor *q = c->in[1];
    ranking r;
    if (!GR_REQUIRE(q->rank <= 1, "'q' must be a number or a vector, not of shape %s",
                    gr_shape_text(q)) ||
        !gr_check_range(q, 0, 1, "'q' must be from 0 to 1") || !rank_input(&r, c))
        return;
    q = q->is_number ? gr_full(GR_SCALAR, q->number, GR_FLOAT64, c->device)
                     : gr_cast(q, GR_FLOAT64);
    /* A NaN sorts last, and is then every quantile of its row. */
    gr_tensor *has_nan = gr_is_nan(gr_gather(gr_detach(r.rows), 1, gr_narrow(r.order, 1, -1, 1)));
    gr_tensor *ranks = gr_scale(gr_where(has_nan, gr_number(1), gr_flat(q)), (double)r.count - 1);
    gr_tensor *chosen = (how == HIGHER    ? gr_ceil
                         : how == NEAREST ? gr_round
                                          : gr_floor)(gr_detach(ranks));
    gr_tensor *y = at_ranks(&r, chosen);
    if (how == LINEAR || how == MIDPOINT) {
        gr_tensor *weight =
            how == LINEAR ? gr_cast(gr_sub(ranks, chosen), y->dtype) : gr_number(0.5);
        y = gr_lerp(y, at_ranks(&r, gr_ceil(gr_detach(ranks))), weight);
    }
    if (q->rank) gr_ints_insert(&r.shape, 0, q->shape[0]);
    gr_return(c, gr_cast(gr_reshape(gr_transposed(y), r.shape), dtype));
}

#define ALONG(usual)                                                                               \
    GR_ATTR(rank_attrs, axis, AXIS, .optional = true, .fallback = (usual)),                        \
        GR_ATTR(rank_attrs, keepdim, BOOL, .optional = true)

GR_COMPOSITE(quantile,
             "The value below which a fraction q lie, along an axis or of all. A vector q adds a "
             "first axis.",
             GR_PARAMS_OF(rank_attrs, GR_INPUT(x, TENSOR), GR_INPUT(q, OPERAND), ALONG(GR_NO_AXIS),
                          GR_OPTION(rank_attrs, interpolation, CHOICE,
                                    GR_CHOICES("linear", "lower", "higher", "midpoint",
                                               "nearest"))));

static void return_values_and(gr_call *c, const ranking *r, gr_tensor *indices) {
    gr_return(c, gr_reshape(gr_gather(r->rows, 1, indices), r->shape));
    gr_return(c, gr_reshape(gr_clone(indices), r->shape));
}

static void kthvalue_decompose(gr_call *c) {
    long long k = ((const rank_attrs *)c->attrs)->k;
    ranking r;
    if (rank_input(&r, c) &&
        GR_REQUIRE(k >= 1 && k <= r.count, "'k' must be from 1 to %lld, not %lld",
                   (long long)r.count, k))
        return_values_and(c, &r, gr_narrow(r.order, 1, k - 1, 1));
}

GR_COMPOSITE(kthvalue, "The k-th smallest value along an axis, and its index from 0.",
             GR_PARAMS_OF(rank_attrs, GR_INPUT(x, TENSOR), GR_ATTR(rank_attrs, k, INT), ALONG(-1)));

/* Of a sorted row, the element with the most equals before it ends the longest run. */
static void mode_decompose(gr_call *c) {
    ranking r;
    if (!rank_input(&r, c)) return;
    gr_tensor *sorted = gr_gather(gr_detach(r.rows), 1, r.order);
    gr_tensor *equals = gr_sub(gr_iota(r.count, c->device), gr_search(sorted, sorted, false));
    return_values_and(c, &r, gr_gather(r.order, 1, gr_argmax(equals, 1, true)));
}

GR_COMPOSITE(mode, "The smallest of the commonest values along an axis, and its last index from 0.",
             GR_PARAMS_OF(rank_attrs, GR_INPUT(x, TENSOR), ALONG(-1)));
