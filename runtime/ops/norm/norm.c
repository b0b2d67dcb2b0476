/* Vector norms of any order, right wherever the dtype can hold the result. */
#include <math.h>

#include "runtime/ops/composite.h"
#include "runtime/ops/norm/magnitude.h"
#include "runtime/ops/reduce/reduce.h"

typedef struct norm_attrs {
    gr_reduce_attrs over;
    double p;
} norm_attrs;

/* x^p for x >= 0, with a gradient of 0 at 0, where the true one may be infinite. */
static gr_tensor *flat_power(gr_tensor *x, double p) {
    gr_tensor *zero = gr_is_zero(x);
    return gr_where(zero, gr_number(pow(0, p)),
                    gr_pow(gr_where(zero, gr_number(1), x), gr_number(p)));
}

/* Infinite orders, and those from -1 to 1, stay in range without scaling. */
static bool needs_scaling(double p) { return fabs(p) > 1 && !isinf(p); }

static gr_tensor *unscaled_norm(gr_tensor *x, gr_ints axes, double p, bool keepdim) {
    if (isnan(p)) return gr_fail("'p' must not be NaN");
    if (p == 1) return gr_sum(gr_abs(x), axes, keepdim);
    if (p == 0)
        return gr_sum(gr_where(gr_ne(x, x), gr_number(1), gr_abs(gr_sign(x))), axes, keepdim);
    if (isinf(p))
        return gr_apply(p > 0 ? &gr_op_max : &gr_op_min,
                        &(gr_reduce_attrs){axes, keepdim, .ties_share = true},
                        GR_TENSORS(gr_abs(x)));
    /* A root of order near 0 magnifies the sum's rounding, and 1 / x overflows for a denormal. */
    gr_tensor *powers = flat_power(gr_abs(gr_cast(x, GR_FLOAT64)), p);
    return flat_power(gr_sum(powers, axes, keepdim), 1 / p);
}

/* The size whose power is the largest; or 1 if that is 0 or not finite. */
static gr_tensor *dominant(gr_tensor *sizes, gr_ints axes, double p) {
    if (gr_numel(sizes) == 0) return gr_shift(gr_sum(sizes, axes, true), 1);
    gr_tensor *size = (p > 0 ? gr_largest : gr_smallest)(sizes, axes, true);
    gr_tensor *usable = gr_logical_and(gr_gt(size, gr_number(0)), gr_lt(size, gr_number(INFINITY)));
    return gr_where(usable, size, gr_number(1));
}

/* A high power of anything but the dominant size itself could overflow. */
gr_tensor *gr_norm_as_float64(gr_tensor *x, gr_ints axes, double p) {
    if (!needs_scaling(p))
        return gr_cast(unscaled_norm(p == 1 ? gr_cast(x, GR_FLOAT64) : x, axes, p, true),
                       GR_FLOAT64);
    gr_tensor *squares = p == 2 ? gr_fused_squares(x, axes, false) : NULL;
    if (squares) return gr_sqrt(squares);
    gr_tensor *sizes = gr_abs(x), *scale = dominant(sizes, axes, p);
    if (p == 2) scale = gr_binade(scale);
    gr_tensor *total = gr_sum(gr_pow(gr_div(sizes, scale), gr_number(p)), axes, true);
    return gr_mul(gr_pow(gr_cast(total, GR_FLOAT64), gr_number(1 / p)), scale);
}

gr_tensor *gr_binade_of_length(gr_tensor *x, gr_ints axes, double least) {
    gr_tensor *length = gr_norm_as_float64(gr_detach(x), axes, 2);
    length = gr_clamp(length, gr_number(least), gr_number(gr_largest_finite(x->dtype)));
    return gr_binade(gr_cast(length, x->dtype));
}

static void scaled_norm_infer(gr_call *c) {
    gr_reduce_attrs *a = c->attrs;
    if (gr_check_axes(a->axis, c->in[0]->rank, &a->reduced))
        gr_output(c, gr_reduced_shape(c->in[0], a->reduced, a->keepdim), c->in[0]->dtype);
}

static void scaled_norm_fill(gr_call *c) {
    const norm_attrs *a = c->attrs;
    gr_tensor *norm = gr_norm_as_float64(c->in[0], a->over.axis, a->p);
    gr_write(c->out[0], gr_reshape(norm, gr_shape(c->out[0])));
}

/* g sign(x) (|x| / norm)^(p - 1), and 0 where the norm is. That is the same at any scale, so it
 * is taken at one where the norm is neither denormal nor infinite. */
static void scaled_norm_vjp(gr_vjp *v) {
    const norm_attrs *a = v->attrs;
    gr_ints axes = a->over.axis;
    gr_tensor *x = v->in[0], *one = gr_number(1);
    x = gr_div(x, a->p == 2 ? gr_binade_of_length(x, axes, 0)
                            : dominant(gr_abs(gr_detach(x)), axes, a->p));
    gr_tensor *norm = gr_norm(x, axes, a->p, true), *zero = gr_is_zero(norm);
    gr_tensor *g = gr_where(zero, gr_number(0), gr_reshape(v->grad_out[0], gr_shape(norm)));
    norm = gr_where(zero, one, norm);
    if (a->p == 2) {
        v->grad_in[0] = gr_mul(x, gr_div(g, norm));
    } else {
        gr_tensor *share = gr_where(zero, one, gr_div(gr_abs(x), norm));
        v->grad_in[0] = gr_mul(gr_mul(g, gr_sign(x)), flat_power(share, a->p - 1));
    }
}

GR_OP(scaled_norm, .attrs_size = sizeof(norm_attrs), .infer = scaled_norm_infer,
      .batch = gr_batch_by_fill, .fill = scaled_norm_fill, .vjp = scaled_norm_vjp,
      .saves = GR_IN(0));

gr_tensor *gr_norm(gr_tensor *x, gr_ints axes, double p, bool keepdim) {
    gr_dtype dtype = gr_as_float(x->dtype);
    gr_tensor *wide = gr_cast(x, gr_compute_dtype(dtype));
    return gr_cast(needs_scaling(p)
                       ? GR_APPLY(scaled_norm, (&(norm_attrs){{axes, keepdim}, p}), wide)
                       : unscaled_norm(wide, axes, p, keepdim),
                   dtype);
}

static void norm_decompose(gr_call *c) {
    const norm_attrs *a = c->attrs;
    gr_return(c, gr_norm(c->in[0], a->over.axis, a->p, a->over.keepdim));
}

GR_OP(norm, .doc = "The vector p-norm over some axes, or all. Its gradient at zero is zero.",
      GR_PARAMS(GR_REDUCE_PARAMS, GR_OPTION(norm_attrs, p, NUMBER, .fallback = 2)),
      .attrs_size = sizeof(norm_attrs), .decompose = norm_decompose, .autocast = GR_FULL_PRECISION);
