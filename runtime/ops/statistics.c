/* Reductions composed of sums and extremes. Each rounds to a half dtype only at the end. */
#include <math.h>

#include "runtime/ops/reduce.h"

typedef struct tuned_attrs {
    gr_reduce_attrs over;
    double correction, p;
} tuned_attrs;

static gr_tensor *as_wide_float(gr_tensor *x) {
    return gr_cast(x, gr_compute_dtype(gr_as_float(x->dtype)));
}
static gr_tensor *is_zero(gr_tensor *x) { return gr_eq(x, gr_number(0)); }

/* x^p for x >= 0, with a gradient of 0 at 0, where the true one may be infinite. */
static gr_tensor *flat_power(gr_tensor *x, double p) {
    gr_tensor *zero = is_zero(x);
    return gr_where(zero, gr_number(pow(0, p)),
                    gr_pow(gr_where(zero, gr_number(1), x), gr_number(p)));
}

/* ---- Sums of squares, in one pass where they run along the rows of a row-major tensor ---- */

static void row_squares_infer(gr_call *c) {
    gr_output(c, GR_INTS(gr_size(c->in[0], 0)), c->in[0]->dtype);
}

static void row_squares_decompose(gr_call *c) {
    gr_return(c, gr_sum(gr_square(c->in[0]), GR_INTS(1), false));
}

GR_OP(row_squares, .infer = row_squares_infer, .decompose = row_squares_decompose);

static gr_tensor *sum_of_squares(gr_tensor *x, gr_ints axes, bool keepdim) {
    unsigned reduced;
    if (!gr_check_axes(axes, x->rank, &reduced)) return gr_poison();
    int first = reduced ? __builtin_ctz(reduced) : 0;
    if (!gr_is_contiguous(x) || reduced + (1U << first) != 1U << x->rank)
        return gr_sum(gr_square(x), axes, keepdim);
    gr_tensor *rows =
        gr_reshape(x, GR_INTS(gr_product_of(x->shape, first), gr_reduced_count(x, reduced)));
    return gr_reshape(GR_APPLY(row_squares, NULL, rows), gr_reduced_shape(x, reduced, keepdim));
}

/* ---- Spread ---- */

/* In two passes: the mean of squares less the squared mean would cancel. */
gr_tensor *gr_var(gr_tensor *x, gr_ints axes, double correction, bool keepdim) {
    unsigned reduced;
    if (!gr_check_axes(axes, x->rank, &reduced)) return gr_poison();
    gr_tensor *wide = as_wide_float(x);
    gr_tensor *squares = sum_of_squares(gr_sub(wide, gr_mean(wide, axes, true)), axes, keepdim);
    double freedom = fmax((double)gr_reduced_count(x, reduced) - correction, 0);
    return gr_cast(gr_div(squares, gr_number(freedom)), gr_as_float(x->dtype));
}

static void var_decompose(gr_call *c) {
    const tuned_attrs *a = c->attrs;
    gr_return(c, gr_var(c->in[0], a->over.axis, a->correction, a->over.keepdim));
}

static void std_decompose(gr_call *c) {
    const tuned_attrs *a = c->attrs;
    gr_tensor *variance =
        gr_var(as_wide_float(c->in[0]), a->over.axis, a->correction, a->over.keepdim);
    gr_return(c, gr_cast(flat_power(variance, 0.5), gr_as_float(c->in[0]->dtype)));
}

/* `keepdim` goes only by name, as PyTorch reads a boolean after the axis as `unbiased`. */
#define SPREAD_PARAMS                                                                              \
    GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(gr_reduce_attrs, axis, AXES, .optional = true),         \
              GR_OPTION(gr_reduce_attrs, keepdim, BOOL),                                           \
              GR_OPTION(tuned_attrs, correction, NUMBER, .fallback = 1)),                          \
        .attrs_size = sizeof(tuned_attrs)

GR_OP(var, .doc = "The variance over some axes, or all. It divides by the count less `correction`.",
      SPREAD_PARAMS, .decompose = var_decompose);
GR_OP(std, .doc = "The standard deviation: the square root of `var`.", SPREAD_PARAMS,
      .decompose = std_decompose);

/* ---- Norms ---- */

static gr_tensor *wide_norm(gr_tensor *x, gr_ints axes, double p, bool keepdim) {
    if (isnan(p)) return gr_fail("'p' must not be NaN");
    if (p == 2) return flat_power(sum_of_squares(x, axes, keepdim), 0.5);
    if (p == 1) return gr_sum(gr_abs(x), axes, keepdim);
    if (p == 0)
        return gr_sum(gr_where(gr_ne(x, x), gr_number(1), gr_abs(gr_sign(x))), axes, keepdim);
    if (isinf(p))
        return gr_apply(p > 0 ? &gr_op_max : &gr_op_min,
                        &(gr_reduce_attrs){axes, keepdim, .ties_share = true},
                        GR_TENSORS(gr_abs(x)));
    return flat_power(gr_sum(flat_power(gr_abs(x), p), axes, keepdim), 1 / p);
}

gr_tensor *gr_norm(gr_tensor *x, gr_ints axes, double p, bool keepdim) {
    return gr_cast(wide_norm(as_wide_float(x), axes, p, keepdim), gr_as_float(x->dtype));
}

static void norm_decompose(gr_call *c) {
    const tuned_attrs *a = c->attrs;
    gr_return(c, gr_norm(c->in[0], a->over.axis, a->p, a->over.keepdim));
}

GR_OP(norm, .doc = "The vector p-norm over some axes, or all. Its gradient at zero is zero.",
      GR_PARAMS(GR_REDUCE_PARAMS, GR_OPTION(tuned_attrs, p, NUMBER, .fallback = 2)),
      .attrs_size = sizeof(tuned_attrs), .decompose = norm_decompose);

/* ---- logsumexp ---- */

/* As in softmax, values that are all -inf are masked out, and get a zero gradient. */
gr_tensor *gr_logsumexp(gr_tensor *x, gr_ints axes, bool keepdim) {
    gr_tensor *wide = as_wide_float(x), *values = gr_detach(wide);
    gr_tensor *peak = gr_numel(x) ? gr_largest(values, axes, true) : gr_sum(values, axes, true);
    peak = gr_only_where(gr_lt(gr_abs(peak), gr_number(INFINITY)), peak);
    gr_tensor *total = gr_sum(gr_exp(gr_sub(wide, peak)), axes, keepdim), *masked = is_zero(total);
    gr_tensor *y =
        gr_add(gr_log(gr_where(masked, gr_number(1), total)), gr_reshape(peak, gr_shape(total)));
    return gr_cast(gr_where(masked, gr_number(-INFINITY), y), gr_as_float(x->dtype));
}

static void logsumexp_decompose(gr_call *c) {
    const gr_reduce_attrs *a = c->attrs;
    gr_return(c, gr_logsumexp(c->in[0], a->axis, a->keepdim));
}

#define PLAIN GR_PARAMS(GR_REDUCE_PARAMS), .attrs_size = sizeof(gr_reduce_attrs)

GR_OP(logsumexp, .doc = "log(sum(exp(x))) over some axes, or all, without overflow.", PLAIN,
      .decompose = logsumexp_decompose);

/* ---- Truth ---- */

static gr_tensor *count_true(const gr_call *c, gr_tensor *flags) {
    const gr_reduce_attrs *a = c->attrs;
    return gr_sum(flags, a->axis, a->keepdim);
}

static void any_decompose(gr_call *c) {
    gr_return(c, gr_gt(count_true(c, gr_ne(c->in[0], gr_number(0))), gr_number(0)));
}
static void all_decompose(gr_call *c) { gr_return(c, is_zero(count_true(c, is_zero(c->in[0])))); }

GR_OP(any, .doc = "Whether any element over some axes, or all, is not zero.", PLAIN,
      .decompose = any_decompose);
GR_OP(all, .doc = "Whether no element over some axes, or all, is zero.", PLAIN,
      .decompose = all_decompose);
