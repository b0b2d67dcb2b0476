/* Summaries that are short expressions in sums and extremes. */
#include <math.h>

#include "runtime/ops/composite.h"
#include "runtime/ops/reduce/reduce.h"

#define REDUCING GR_PARAMS_OF(gr_reduce_attrs, GR_REDUCE_PARAMS)

static void return_shared(gr_call *c, const gr_op *op) {
    ((gr_reduce_attrs *)c->attrs)->ties_share = true;
    gr_return(c, gr_apply(op, c->attrs, GR_TENSORS(c->in[0])));
}

static void amax_decompose(gr_call *c) { return_shared(c, &gr_op_max); }
static void amin_decompose(gr_call *c) { return_shared(c, &gr_op_min); }
static void aminmax_decompose(gr_call *c) {
    amin_decompose(c);
    amax_decompose(c);
}

GR_COMPOSITE(amax, "As `max`, but equal values always share the gradient.", REDUCING);
GR_COMPOSITE(amin, "As `min`, but equal values always share the gradient.", REDUCING);
GR_COMPOSITE(aminmax, "`amin`, and then `amax`.", REDUCING);

static gr_tensor *summed(const gr_call *c, gr_tensor *x) {
    const gr_reduce_attrs *a = c->attrs;
    return gr_sum(x, a->axis, a->keepdim);
}

static void count_nonzero_decompose(gr_call *c) {
    gr_return(c, summed(c, gr_ne(c->in[0], gr_number(0))));
}

static void nansum_decompose(gr_call *c) {
    gr_tensor *x = c->in[0];
    gr_return(c, summed(c, gr_only_where(gr_eq(x, x), x)));
}

static void nanmean_decompose(gr_call *c) {
    gr_dtype dtype = gr_widen_inputs(c, 1);
    gr_tensor *x = c->in[0], *counts = gr_eq(x, x);
    gr_return(c, gr_cast(gr_div(summed(c, gr_only_where(counts, x)), summed(c, counts)), dtype));
}

GR_COMPOSITE(count_nonzero, "How many elements over some axes, or all, are not zero.", REDUCING);
GR_COMPOSITE(nansum, "`sum`, leaving out each NaN.", REDUCING, .autocast = GR_FULL_PRECISION);
GR_COMPOSITE(nanmean, "`mean`, leaving out each NaN.", REDUCING);

/* ---- Neighbours along an axis ---- */

typedef struct neighbour_attrs {
    int64_t n;
    int axis;
    double dx;
} neighbour_attrs;

#define LAST_AXIS GR_ATTR(neighbour_attrs, axis, AXIS, .optional = true, .fallback = -1)

/* Each element but the first, combined with the one before it. */
static gr_tensor *with_previous(gr_tensor *x, int axis,
                                gr_tensor *(*combine)(gr_tensor *, gr_tensor *)) {
    int64_t count = gr_max(gr_size(x, axis) - 1, 0);
    return combine(gr_narrow(x, axis, count > 0, count), gr_narrow(x, axis, 0, count));
}

static void diff_decompose(gr_call *c) {
    neighbour_attrs *a = c->attrs;
    gr_tensor *x = c->in[0], *parts[3];
    if (!gr_check_real_axis(&a->axis, x) ||
        !GR_REQUIRE(a->n >= 0, "'n' must not be negative, but is %lld", (long long)a->n))
        return;
    int count = 0;
    if (c->in[1]) parts[count++] = c->in[1];
    parts[count++] = x;
    if (c->in[2]) parts[count++] = c->in[2];
    if (count > 1 && a->n > 0) x = gr_cat((gr_tensors){count, parts}, a->axis);
    size_t mark = gr_pool_begin();
    for (int64_t left = gr_min(a->n, gr_size(x, a->axis)); left > 0 && !gr_failed(); left--) {
        x = with_previous(x, a->axis, x->dtype == GR_BOOL ? gr_ne : gr_sub);
        gr_pool_end_keeping(mark, (gr_tensors){1, &x});
    }
    gr_return_copy(c, x);
}

GR_COMPOSITE(diff, "Each element less the one before it along an axis, n times over.",
             GR_PARAMS_OF(neighbour_attrs, GR_INPUT(x, TENSOR),
                          GR_ATTR(neighbour_attrs, n, INT, .optional = true, .fallback = 1),
                          LAST_AXIS, GR_INPUT(prepend, TENSOR, .optional = true),
                          GR_INPUT(append, TENSOR, .optional = true)));

static void trapezoid_decompose(gr_call *c) {
    neighbour_attrs *a = c->attrs;
    gr_dtype dtype = gr_widen_inputs(c, 2);
    gr_tensor *y = c->in[0], *x = c->in[1];
    if (!gr_check_real_axis(&a->axis, y) ||
        !GR_REQUIRE(!x || a->dx == 1, "give either 'x' or 'dx'"))
        return;
    int axis = a->axis - y->rank; /* from the end, as broadcasting counts */
    for (int i = x && x->rank == 1 ? axis : -1; i < -1; i++) x = gr_unsqueeze(x, -1);
    if (x && !GR_REQUIRE(gr_size(x, axis) == gr_size(y, axis),
                         "points of shape %s do not match axis %lld of shape %s",
                         gr_shape_text(c->in[1]), gr_shown(a->axis), gr_shape_text(y)))
        return;
    gr_tensor *widths = x ? with_previous(x, axis, gr_sub) : gr_number(a->dx);
    gr_tensor *twice = gr_sum(gr_mul(with_previous(y, axis, gr_add), widths), GR_INTS(axis), false);
    gr_return(c, gr_cast(gr_scale(twice, 0.5), dtype));
}

GR_COMPOSITE(trapezoid, "The integral of y along an axis, at the points x or at steps of `dx`.",
             GR_PARAMS_OF(neighbour_attrs, GR_INPUT(y, TENSOR),
                          GR_INPUT(x, TENSOR, .optional = true),
                          GR_OPTION(neighbour_attrs, dx, NUMBER, .fallback = 1),
                          GR_OPTION(neighbour_attrs, axis, AXIS, .fallback = -1)));

/* ---- Covariance. Each row is a variable, and each column an observation. ---- */

static gr_tensor *centred_rows(gr_tensor *x) {
    if (x->rank > 2)
        return gr_fail("expected variables x observations, not shape %s", gr_shape_text(x));
    x = gr_rows(x);
    return gr_sub(x, gr_mean(x, GR_INTS(1), true));
}

/* As in PyTorch, one variable gives a scalar. */
static gr_tensor *products_of_rows(gr_tensor *x) {
    gr_tensor *y = gr_matmul(x, gr_transposed(x));
    return gr_numel(y) == 1 ? gr_reshape(y, GR_SCALAR) : y;
}

static void cov_decompose(gr_call *c) {
    gr_dtype dtype = gr_widen_inputs(c, 1);
    double freedom = fmax((double)gr_size(c->in[0], -1) - *(const double *)c->attrs, 0);
    gr_return(c,
              gr_cast(gr_div(products_of_rows(centred_rows(c->in[0])), gr_number(freedom)), dtype));
}

static void corrcoef_decompose(gr_call *c) {
    gr_dtype dtype = gr_widen_inputs(c, 1);
    gr_tensor *x = centred_rows(c->in[0]);
    gr_tensor *y = products_of_rows(gr_div(x, gr_norm(x, GR_INTS(1), 2, true)));
    gr_return(c, gr_cast(gr_clamp(y, gr_number(-1), gr_number(1)), dtype));
}

GR_COMPOSITE(cov, "The covariance of each pair of rows.",
             GR_PARAMS_OF(double, GR_INPUT(x, TENSOR),
                          GR_INPUT(correction, NUMBER, .optional = true, .by_name_only = true,
                                   .fallback = 1)));
GR_COMPOSITE(corrcoef, "The correlation of each pair of rows.", GR_PARAMS(GR_INPUT(x, TENSOR)));
