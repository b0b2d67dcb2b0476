/* Smooth activations. Each gradient is an elementwise op of its own, so that it takes one pass. */
#include <math.h>

#include "runtime/ops/elementwise/elementwise.h"

extern const gr_op gr_op_tanh_grad, gr_op_sigmoid_grad;

static void tanh_vjp(gr_vjp *v) { gr_unary_vjp(v, &gr_op_tanh_grad, v->out[0]); }
GR_UNARY(tanh, float, .doc = "The hyperbolic tangent.", .vjp = tanh_vjp, .saves = GR_OUT(0));

/* g (1 - y^2) */
static void tanh_grad_vjp(gr_vjp *v) {
    v->grad_in[0] = GR_APPLY(tanh_grad, NULL, v->grad_out[0], v->in[1]);
    v->grad_in[1] = gr_mul(gr_mul(v->grad_out[0], v->in[0]), gr_scale(v->in[1], -2));
}
GR_BINARY(tanh_grad, float, .vjp = tanh_grad_vjp, .saves = GR_ALL_IN);

static void sigmoid_vjp(gr_vjp *v) { gr_unary_vjp(v, &gr_op_sigmoid_grad, v->out[0]); }
GR_UNARY(sigmoid, float, .doc = "1 / (1 + exp(-x)).", .vjp = sigmoid_vjp, .saves = GR_OUT(0));

/* g y (1 - y) */
static void sigmoid_grad_vjp(gr_vjp *v) {
    v->grad_in[0] = GR_APPLY(sigmoid_grad, NULL, v->grad_out[0], v->in[1]);
    v->grad_in[1] = gr_mul(gr_mul(v->grad_out[0], v->in[0]), gr_one_minus(gr_scale(v->in[1], 2)));
}
GR_BINARY(sigmoid_grad, float, .vjp = sigmoid_grad_vjp, .saves = GR_ALL_IN);

/* The slope of x sigmoid(u), where u has the slope `rate`. */
static gr_tensor *gated_slope(gr_tensor *x, gr_tensor *u, gr_tensor *rate) {
    gr_tensor *gate = gr_sigmoid(u);
    return gr_mul(gate, gr_shift(gr_mul(gr_mul(x, gr_one_minus(gate)), rate), 1));
}

GR_ONE_PASS_GRADIENT(silu, 0, gated_slope(x, x, gr_number(1)));
GR_UNARY(silu, float, .doc = "x sigmoid(x).", .vjp = silu_vjp, .saves = GR_IN(0));

/* ---- silu(gate) x, which saves one tensor fewer than the two ops, and goes over memory less ----
 */

/* (g, gate, x) to the gradient of the gate */
static void swiglu_grad_decompose(gr_call *c) {
    gr_return(c, GR_APPLY(silu_grad, NULL, gr_mul(c->in[0], c->in[2]), c->in[1]));
}
GR_OP(swiglu_grad, .infer = gr_infer_float, .decompose = swiglu_grad_decompose,
      .elementwise = true);

extern const gr_op gr_op_swiglu;

static void swiglu_decompose(gr_call *c) { gr_return(c, gr_mul(gr_silu(c->in[0]), c->in[1])); }

static void swiglu_vjp(gr_vjp *v) {
    gr_tensor *g = v->grad_out[0], *gate = v->in[0];
    if (v->needs[1]) v->grad_in[1] = GR_APPLY(swiglu, NULL, gate, g);
    bool in_place = v->may_overwrite && gr_find_kernel(&gr_op_swiglu_grad, g->device, g->dtype);
    if (v->needs[0])
        v->grad_in[0] = gr_apply_into(in_place ? g : NULL, &gr_op_swiglu_grad, NULL,
                                      GR_TENSORS(g, gate, v->in[1]));
}
GR_OP(swiglu, .doc = "silu(gate) times x, in one pass.",
      GR_PARAMS(GR_INPUT(gate, TENSOR), GR_INPUT(x, TENSOR)), .infer = gr_infer_float,
      .decompose = swiglu_decompose, .vjp = swiglu_vjp, .saves = GR_ALL_IN, .elementwise = true);

/* ---- GELU ---- */

static gr_tensor *gelu_erf_slope(gr_tensor *x) {
    gr_tensor *cdf = gr_scale(gr_shift(gr_erf(gr_scale(x, M_SQRT1_2)), 1), 0.5);
    return gr_scaled_add(1, cdf, GR_NORMAL_PEAK, gr_mul(x, gr_exp(gr_scale(gr_square(x), -0.5))));
}
GR_ONE_PASS_GRADIENT(gelu_erf, 0, gelu_erf_slope(x));
GR_UNARY(gelu_erf, float, .vjp = gelu_erf_vjp, .saves = GR_IN(0));

static gr_tensor *gelu_tanh_slope(gr_tensor *x) {
    x = gr_clamp(x, gr_number(-GR_GELU_FLAT), gr_number(GR_GELU_FLAT));
    gr_tensor *bend = gr_scale(gr_square(x), GR_GELU_CUBIC);
    return gated_slope(x, gr_mul(x, gr_shift(bend, GR_GELU_LINEAR)),
                       gr_shift(gr_scale(bend, 3), GR_GELU_LINEAR));
}
GR_ONE_PASS_GRADIENT(gelu_tanh, 0, gelu_tanh_slope(x));
GR_UNARY(gelu_tanh, float, .vjp = gelu_tanh_vjp, .saves = GR_IN(0));

static gr_tensor *gelu(gr_tensor *x, bool by_tanh) {
    return by_tanh ? gr_gelu_tanh(x) : gr_gelu_erf(x);
}

typedef struct gelu_attrs {
    int approximate;
} gelu_attrs;

static void gelu_decompose(gr_call *c) {
    gr_return(c, gelu(c->in[0], ((const gelu_attrs *)c->attrs)->approximate));
}
GR_OP(gelu, .doc = "x times the chance that a standard normal number is below x.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(gelu_attrs, approximate, CHOICE, .optional = true,
                                             GR_CHOICES("none", "tanh"))),
      .attrs_size = sizeof(gelu_attrs), .decompose = gelu_decompose, .in_place = true);

/* ---- Softplus ---- */

static void softplus_infer(gr_call *c) {
    double beta = ((const gr_constants *)c->attrs)->p;
    if (GR_REQUIRE(beta != 0 && isfinite(beta),
                   "'beta' must be a finite number other than 0, not %g", beta))
        gr_infer_float(c);
}

static gr_tensor *softplus_slope(gr_tensor *x, const gr_constants *k) {
    gr_tensor *z = gr_scale(x, k->p);
    return gr_where(gr_gt(z, gr_number(k->q)), gr_number(1), gr_sigmoid(z));
}
GR_ONE_PASS_GRADIENT(softplus, sizeof(gr_constants), softplus_slope(x, c->attrs));
GR_OP(softplus, .doc = "log(1 + exp(beta x)) / beta; x itself where beta x is above the threshold.",
      GR_WITH_CONSTANTS(GR_CONSTANT(beta, p, 1), GR_CONSTANT(threshold, q, 20)),
      .infer = softplus_infer, .vjp = softplus_vjp, .saves = GR_IN(0),
      .autocast = GR_FULL_PRECISION);

gr_tensor *gr_softplus(gr_tensor *x, double beta, double threshold) {
    return GR_APPLY(softplus, (&(gr_constants){beta, threshold}), x);
}

gr_tensor *gr_log_sigmoid(gr_tensor *x) { return gr_softplus(x, -1, INFINITY); }

static void log_sigmoid_decompose(gr_call *c) { gr_return(c, gr_log_sigmoid(c->in[0])); }
GR_OP(log_sigmoid, .doc = "The logarithm of sigmoid, accurate at any magnitude.",
      GR_PARAMS(GR_INPUT(x, TENSOR)), .decompose = log_sigmoid_decompose, .in_place = true);
