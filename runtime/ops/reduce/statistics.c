/* Reductions composed of sums and extremes. Each rounds to a half dtype only at the end. */
#include <math.h>

#include "runtime/ops/composite.h"
#include "runtime/ops/norm/magnitude.h"
#include "runtime/ops/reduce/reduce.h"

typedef struct tuned_attrs {
    gr_reduce_attrs over;
    double correction;
} tuned_attrs;

static gr_tensor *as_wide_float(gr_tensor *x) {
    return gr_cast(x, gr_compute_dtype(gr_as_float(x->dtype)));
}

/* Scaling by a part of the exponent's range is enough here, and leaves room for a gradient to be
 * multiplied by the scale's square. */
static gr_tensor *scaled_spread(gr_tensor *x, gr_ints axes, double freedom, bool root) {
    double most = x->dtype == GR_FLOAT64 ? 0x1p256 : 0x1p32;
    gr_scaled s = gr_scaled_distances(x, axes, true, 1 / most, most);
    if (root)
        return gr_mul(gr_div(gr_norm(s.distance, axes, 2, true), gr_number(sqrt(freedom))),
                      s.scale);
    gr_tensor *squares = gr_sum(gr_square(s.distance), axes, true);
    return gr_mul(gr_div(squares, gr_number(freedom)), gr_square(s.scale));
}

/* The variance, or its square root. */
static void spread(gr_call *c, bool root) {
    const tuned_attrs *a = c->attrs;
    gr_tensor *x = as_wide_float(c->in[0]);
    unsigned reduced;
    if (!gr_check_axes(a->over.axis, x->rank, &reduced)) return;
    double freedom = fmax((double)gr_reduced_count(x, reduced) - a->correction, 0);
    gr_tensor *y = gr_fused_squares(x, a->over.axis, true);
    if (y) y = root ? gr_sqrt(gr_div(y, gr_number(freedom))) : gr_div(y, gr_number(freedom));
    else y = scaled_spread(x, a->over.axis, freedom, root);
    y = gr_reshape(y, gr_reduced_shape(x, reduced, a->over.keepdim));
    gr_return(c, gr_cast(y, gr_as_float(c->in[0]->dtype)));
}

static void var_decompose(gr_call *c) { spread(c, false); }
static void std_decompose(gr_call *c) { spread(c, true); }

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

static void spread_and_mean(gr_call *c, bool root) {
    const gr_reduce_attrs *a = c->attrs;
    spread(c, root);
    gr_return(c, gr_mean(c->in[0], a->axis, a->keepdim));
}

static void var_mean_decompose(gr_call *c) { spread_and_mean(c, false); }
static void std_mean_decompose(gr_call *c) { spread_and_mean(c, true); }

GR_OP(var_mean, .doc = "`var`, and then `mean`.", SPREAD_PARAMS, .decompose = var_mean_decompose);
GR_OP(std_mean, .doc = "`std`, and then `mean`.", SPREAD_PARAMS, .decompose = std_mean_decompose);

gr_tensor *gr_sum_exp_less_one(gr_tensor *x, gr_ints axes) {
    gr_tensor *peaks = gr_cast(gr_is_zero(x), x->dtype);
    return gr_add(gr_sum(gr_sub(gr_exp(x), peaks), axes, true),
                  gr_shift(gr_sum(peaks, axes, true), -1));
}

/* As in softmax, values that are all -inf are masked out, and get a zero gradient. */
gr_tensor *gr_logsumexp(gr_tensor *x, gr_ints axes, bool keepdim) {
    unsigned reduced;
    if (!gr_check_axes(axes, x->rank, &reduced)) return gr_poison();
    gr_tensor *wide = as_wide_float(x), *values = gr_detach(wide);
    gr_tensor *peak = gr_numel(x) ? gr_largest(values, axes, true) : gr_sum(values, axes, true);
    peak = gr_only_where(gr_lt(gr_abs(peak), gr_number(INFINITY)), peak);
    gr_tensor *rest = gr_sum_exp_less_one(gr_sub(wide, peak), axes),
              *masked = gr_eq(rest, gr_number(-1));
    gr_tensor *y = gr_add(gr_log1p(gr_where(masked, gr_number(0), rest)), peak);
    y = gr_reshape(gr_where(masked, gr_number(-INFINITY), y),
                   gr_reduced_shape(x, reduced, keepdim));
    return gr_cast(y, gr_as_float(x->dtype));
}

static void logsumexp_decompose(gr_call *c) {
    const gr_reduce_attrs *a = c->attrs;
    gr_return(c, gr_logsumexp(c->in[0], a->axis, a->keepdim));
}

#define PLAIN GR_PARAMS(GR_REDUCE_PARAMS), .attrs_size = sizeof(gr_reduce_attrs)

GR_OP(logsumexp, .doc = "log(sum(exp(x))) over some axes, or all, without overflow.", PLAIN,
      .decompose = logsumexp_decompose, .autocast = GR_FULL_PRECISION);

static gr_tensor *count_true(const gr_call *c, gr_tensor *flags) {
    const gr_reduce_attrs *a = c->attrs;
    return gr_sum(flags, a->axis, a->keepdim);
}

static void any_decompose(gr_call *c) {
    gr_return(c, gr_gt(count_true(c, gr_ne(c->in[0], gr_number(0))), gr_number(0)));
}
static void all_decompose(gr_call *c) {
    gr_return(c, gr_is_zero(count_true(c, gr_is_zero(c->in[0]))));
}

GR_OP(any, .doc = "Whether any element over some axes, or all, is not zero.", PLAIN,
      .decompose = any_decompose);
GR_OP(all, .doc = "Whether no element over some axes, or all, is zero.", PLAIN,
      .decompose = all_decompose);
