/* Powers, exponentials, logarithms and the error function. */
#include <math.h>

#include "runtime/ops/elementwise/elementwise.h"

static void square_vjp(gr_vjp *v) { v->grad_in[0] = gr_mul(gr_scale(v->grad_out[0], 2), v->in[0]); }
GR_UNARY(square, numeric, .doc = "x * x.", .vjp = square_vjp, .saves = GR_IN(0));

static void sqrt_vjp(gr_vjp *v) { v->grad_in[0] = gr_div(v->grad_out[0], gr_scale(v->out[0], 2)); }
GR_UNARY(sqrt, float, .doc = "The square root.", .vjp = sqrt_vjp, .saves = GR_OUT(0));

static void rsqrt_vjp(gr_vjp *v) {
    gr_tensor *y = v->out[0];
    v->grad_in[0] = gr_mul(gr_mul(gr_scale(v->grad_out[0], -0.5), y), gr_square(y));
}
GR_UNARY(rsqrt, float, .doc = "1 / sqrt(x).", .vjp = rsqrt_vjp, .saves = GR_OUT(0),
         .autocast = GR_FULL_PRECISION);

static void exp_vjp(gr_vjp *v) { v->grad_in[0] = gr_mul(v->grad_out[0], v->out[0]); }
GR_UNARY(exp, float, .doc = "e to the power x.", .vjp = exp_vjp, .saves = GR_OUT(0),
         .autocast = GR_FULL_PRECISION);

static void expm1_vjp(gr_vjp *v) { v->grad_in[0] = gr_mul(v->grad_out[0], gr_exp(v->in[0])); }
GR_UNARY(expm1, float, .doc = "exp(x) - 1, accurate near 0.", .vjp = expm1_vjp, .saves = GR_IN(0),
         .autocast = GR_FULL_PRECISION);

static void log_vjp(gr_vjp *v) { v->grad_in[0] = gr_div(v->grad_out[0], v->in[0]); }
GR_UNARY(log, float, .doc = "The natural logarithm.", .vjp = log_vjp, .saves = GR_IN(0),
         .autocast = GR_FULL_PRECISION);

static void log1p_vjp(gr_vjp *v) { v->grad_in[0] = gr_div(v->grad_out[0], gr_shift(v->in[0], 1)); }
GR_UNARY(log1p, float, .doc = "log(1 + x), accurate near 0.", .vjp = log1p_vjp, .saves = GR_IN(0),
         .autocast = GR_FULL_PRECISION);

static void log2_vjp(gr_vjp *v) {
    v->grad_in[0] = gr_div(gr_scale(v->grad_out[0], M_LOG2E), v->in[0]);
}
GR_UNARY(log2, float, .doc = "The logarithm to base 2.", .vjp = log2_vjp, .saves = GR_IN(0),
         .autocast = GR_FULL_PRECISION);

static void log10_vjp(gr_vjp *v) {
    v->grad_in[0] = gr_div(gr_scale(v->grad_out[0], M_LOG10E), v->in[0]);
}
GR_UNARY(log10, float, .doc = "The logarithm to base 10.", .vjp = log10_vjp, .saves = GR_IN(0),
         .autocast = GR_FULL_PRECISION);

static void erf_vjp(gr_vjp *v) {
    v->grad_in[0] =
        gr_mul(gr_scale(v->grad_out[0], M_2_SQRTPI), gr_exp(gr_neg(gr_square(v->in[0]))));
}
GR_UNARY(erf, float, .doc = "The error function.", .vjp = erf_vjp, .saves = GR_IN(0));

/* d/da = b a^(b-1) and d/db = a^b log a, taken as 0 where they would be 0 times infinity. */
static void power_vjp(gr_vjp *v) {
    gr_tensor *g = v->grad_out[0], *a = v->in[0], *b = v->in[1], *one = gr_number(1);
    if (a->is_number) a = gr_full(GR_SCALAR, a->number, g->dtype, g->device);
    if (v->needs[0] && b->is_number) {
        v->grad_in[0] = b->number == 0
                            ? gr_constant_like(a, 0)
                            : gr_mul(gr_scale(g, b->number), gr_pow(a, gr_number(b->number - 1)));
    } else if (v->needs[0]) {
        gr_tensor *base = gr_where(gr_mul(gr_eq(a, gr_number(0)), gr_eq(b, gr_number(0))), one, a);
        v->grad_in[0] = gr_mul(gr_mul(g, b), gr_pow(base, gr_sub(gr_cast(b, g->dtype), one)));
    }
    if (v->needs[1]) {
        gr_tensor *vanishes = gr_mul(gr_eq(a, gr_number(0)), gr_ge(b, gr_number(0)));
        v->grad_in[1] =
            gr_mul(gr_mul(g, v->out[0]), gr_log(gr_where(vanishes, one, gr_cast(a, g->dtype))));
    }
}
GR_BINARY(power, numeric, .vjp = power_vjp, .saves = GR_ALL_IN, .saves_for = {0, GR_OUT(0)});

/* The general power is many times slower than the few that models mostly use. */
gr_tensor *gr_pow(gr_tensor *a, gr_tensor *b) {
    if (b->is_number && !a->is_number && gr_is_float(a->dtype)) {
        if (b->number == 1) return gr_clone(a);
        if (b->number == 2) return gr_square(a);
        if (b->number == 3) return gr_mul(gr_square(a), a);
        if (b->number == 0.5) return gr_sqrt(a);
    }
    if (b->is_number && b->number < 0 && !gr_is_float(gr_common_dtype(GR_TENSORS(a, b))))
        return gr_fail("an integer tensor cannot be raised to a negative power; convert it first");
    return gr_power(a, b);
}

static void pow_decompose(gr_call *c) { gr_return(c, gr_pow(c->in[0], c->in[1])); }
GR_OP(pow, .doc = "a to the power b.", GR_PARAMS(GR_INPUT(a, OPERAND), GR_INPUT(b, OPERAND)),
      .decompose = pow_decompose, .in_place = true, .autocast = GR_FULL_PRECISION);
