/* The gamma function's logarithm and its derivatives, erf's kin, and logarithms that need care. */
#include <math.h>

#include "runtime/ops/composite.h"
#include "runtime/ops/elementwise/elementwise.h"

static void erfc_vjp(gr_vjp *v) {
    v->grad_in[0] =
        gr_mul(gr_scale(v->grad_out[0], -M_2_SQRTPI), gr_exp(gr_neg(gr_square(v->in[0]))));
}
GR_UNARY(erfc, float, .doc = "1 - erf(x), accurate for large x.", .vjp = erfc_vjp,
         .saves = GR_IN(0));

static void erfinv_vjp(gr_vjp *v) {
    v->grad_in[0] = gr_mul(gr_scale(v->grad_out[0], 1 / M_2_SQRTPI), gr_exp(gr_square(v->out[0])));
}
GR_UNARY(erfinv, float, .doc = "The inverse of erf.", .vjp = erfinv_vjp, .saves = GR_OUT(0),
         .autocast = GR_FULL_PRECISION);

extern const gr_op gr_op_digamma_derivative;

static gr_tensor *polygamma(double order, gr_tensor *x) {
    return GR_APPLY(digamma_derivative, &(gr_constants){order}, x);
}

static void polygamma_vjp(gr_vjp *v) {
    double order = ((const gr_constants *)v->attrs)->p;
    v->grad_in[0] = gr_mul(v->grad_out[0], polygamma(order + 1, v->in[0]));
}
GR_OP(digamma_derivative, .attrs_size = sizeof(gr_constants), .infer = gr_infer_float,
      .vjp = polygamma_vjp, .saves = GR_IN(0), .elementwise = true);

static void lgamma_vjp(gr_vjp *v) {
    v->grad_in[0] = gr_mul(v->grad_out[0], polygamma(0, v->in[0]));
}
GR_UNARY(lgamma, float, .doc = "The logarithm of the gamma function's magnitude.",
         .vjp = lgamma_vjp, .saves = GR_IN(0));

static void digamma_decompose(gr_call *c) { gr_return(c, polygamma(0, c->in[0])); }
GR_COMPOSITE(digamma, "The derivative of lgamma.", GR_PARAMS(GR_INPUT(x, TENSOR)));

/* PyTorch's function takes the order first, and its method takes it second. */
static void polygamma_decompose(gr_call *c) {
    enum { HIGHEST_ORDER = 100 };
    bool swapped = !c->in[0]->is_number;
    const gr_tensor *order = c->in[swapped];
    double n = order->number;
    if (GR_REQUIRE(order->is_number, "the order must be a number, not a tensor") &&
        GR_REQUIRE(n >= 0 && n <= HIGHEST_ORDER && n == trunc(n),
                   "the order must be a whole number from 0 to %d, not %g", HIGHEST_ORDER, n))
        gr_return(c, polygamma(n, c->in[!swapped]));
}
GR_COMPOSITE(polygamma, "The n-th derivative of digamma. It may also be called as x:polygamma(n).",
             GR_PARAMS(GR_INPUT(n, OPERAND), GR_INPUT(x, OPERAND)));

static void xlogy_decompose(gr_call *c) {
    gr_dtype dtype = gr_widen_inputs(c, 2);
    gr_tensor *x = c->in[0], *y = c->in[1];
    gr_tensor *unusable = gr_logical_or(gr_le(y, gr_number(0)), gr_eq(y, gr_number(INFINITY)));
    y = gr_where(gr_logical_and(gr_is_zero(x), unusable), gr_number(1), y);
    gr_return(c, gr_cast(gr_mul(x, gr_log(y)), dtype));
}
GR_COMPOSITE(xlogy, "x log(y), but 0 where x is 0 and y is not NaN.",
             GR_PARAMS(GR_INPUT(x, OPERAND), GR_INPUT(y, OPERAND)));

static void logit_decompose(gr_call *c) {
    double eps = *(const double *)c->attrs;
    gr_dtype dtype = gr_widen_inputs(c, 1);
    gr_tensor *p = c->in[0];
    if (!isnan(eps) && GR_REQUIRE(eps >= 0 && eps <= 0.5, "'eps' must be 0 to 0.5, not %g", eps))
        p = gr_clamp(p, gr_number(eps), gr_number(1 - eps));
    gr_return(c, gr_cast(gr_log(gr_div(p, gr_one_minus(p))), dtype));
}
GR_COMPOSITE(logit, "The inverse of sigmoid. With `eps`, x is first kept that far from 0 and 1.",
             GR_PARAMS_OF(double, GR_INPUT(x, TENSOR),
                          GR_INPUT(eps, NUMBER, .optional = true, .fallback = NAN)));

/* An op that reduces the pair of its broadcast operands, by an expression in `pair` and `first`. */
#define OF_PAIR(id, text, reduction)                                                               \
    static void id##_decompose(gr_call *c) {                                                       \
        gr_dtype dtype = gr_widen_inputs(c, 2);                                                    \
        if (!gr_broadcast_inputs(c, 2)) return;                                                    \
        gr_tensor *pair = gr_stack((gr_tensors){2, c->in}, 0);                                     \
        gr_ints first = GR_INTS(0);                                                                \
        gr_return(c, gr_cast(reduction, dtype));                                                   \
    }                                                                                              \
    GR_COMPOSITE(id, text, GR_PARAMS(GR_INPUT(a, OPERAND), GR_INPUT(b, OPERAND)))

OF_PAIR(logaddexp, "log(exp(a) + exp(b)), without overflow.", gr_logsumexp(pair, first, false));
OF_PAIR(hypot, "sqrt(a^2 + b^2), without overflow.", gr_norm(pair, first, 2, false));
