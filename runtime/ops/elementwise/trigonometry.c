/* Circular and hyperbolic functions, and their inverses. tanh is in activation.c. */
#include "runtime/ops/elementwise/elementwise.h"
#include "runtime/ops/norm/magnitude.h"

/* An op whose derivative is `slope`, an expression in its input x. */
#define FUNCTION(id, text, slope, ...)                                                             \
    static void id##_vjp(gr_vjp *v) {                                                              \
        gr_tensor *x = v->in[0];                                                                   \
        v->grad_in[0] = gr_mul(v->grad_out[0], slope);                                             \
    }                                                                                              \
    GR_UNARY(id, float, .doc = (text), .vjp = id##_vjp, .saves = GR_IN(0), __VA_ARGS__)

static gr_tensor *inverse(gr_tensor *x) { return gr_div(gr_number(1), x); }
/* 1 - x^2, without the cancellation near 1. */
static gr_tensor *gap(gr_tensor *x) { return gr_mul(gr_one_minus(x), gr_shift(x, 1)); }

/* 1 / sqrt(x^2 + 1), at a scale where the square cannot overflow. */
static gr_tensor *inverse_hypot(gr_tensor *x) {
    gr_tensor *shrink = inverse(gr_binade(gr_maximum(gr_abs(x), gr_number(1))));
    return gr_mul(shrink, gr_rsqrt(gr_add(gr_square(gr_mul(x, shrink)), gr_square(shrink))));
}

FUNCTION(sin, "The sine of an angle in radians.", gr_cos(x));
FUNCTION(cos, "The cosine of an angle in radians.", gr_neg(gr_sin(x)));
FUNCTION(tan, "The tangent of an angle in radians.", inverse(gr_square(gr_cos(x))),
         .autocast = GR_FULL_PRECISION);
FUNCTION(asin, "The inverse sine.", gr_rsqrt(gap(x)), .autocast = GR_FULL_PRECISION);
FUNCTION(acos, "The inverse cosine.", gr_neg(gr_rsqrt(gap(x))), .autocast = GR_FULL_PRECISION);
FUNCTION(atan, "The inverse tangent.", inverse(gr_shift(gr_square(x), 1)));
FUNCTION(sinh, "The hyperbolic sine.", gr_cosh(x), .autocast = GR_FULL_PRECISION);
FUNCTION(cosh, "The hyperbolic cosine.", gr_sinh(x), .autocast = GR_FULL_PRECISION);
FUNCTION(asinh, "The inverse hyperbolic sine.", inverse_hypot(x));
FUNCTION(acosh, "The inverse hyperbolic cosine.",
         gr_mul(gr_rsqrt(gr_shift(x, -1)), gr_rsqrt(gr_shift(x, 1))));
FUNCTION(atanh, "The inverse hyperbolic tangent.", inverse(gap(x)));

static gr_tensor *wide_operand(gr_tensor *x, const gr_tensor *g) {
    return x->is_number ? gr_full(GR_SCALAR, x->number, gr_compute_dtype(g->dtype), g->device)
                        : gr_widen(gr_cast(x, g->dtype));
}

/* (b, -a) / (a^2 + b^2), and 0 at the origin. Scaling keeps the squares in range. */
static void atan2_vjp(gr_vjp *v) {
    gr_tensor *g = v->grad_out[0], *a = wide_operand(v->in[0], g), *b = wide_operand(v->in[1], g);
    gr_tensor *scale = gr_binade(gr_maximum(gr_abs(a), gr_abs(b)));
    a = gr_div(a, scale), b = gr_div(b, scale);
    gr_tensor *squares = gr_add(gr_square(a), gr_square(b));
    gr_tensor *share = gr_div(g, gr_where(gr_eq(squares, gr_number(0)), gr_number(1), squares));
    if (v->needs[0]) v->grad_in[0] = gr_div(gr_mul(share, b), scale);
    if (v->needs[1]) v->grad_in[1] = gr_neg(gr_div(gr_mul(share, a), scale));
}
GR_BINARY(atan2, float, .doc = "The angle of the point (b, a), from -pi to pi.", .vjp = atan2_vjp,
          .saves = GR_ALL_IN);
