/* relu, and the activations that differ from it below zero or above a bound. */
#include <math.h>

#include "runtime/ops/elementwise/elementwise.h"

extern const gr_op gr_op_relu_grad;

static void relu_vjp(gr_vjp *v) { gr_unary_vjp(v, &gr_op_relu_grad, v->out[0]); }
GR_UNARY(relu, numeric, .doc = "max(x, 0).", .vjp = relu_vjp, .saves = GR_OUT(0));

/* g where y > 0 */
static void relu_grad_vjp(gr_vjp *v) {
    v->grad_in[0] = GR_APPLY(relu_grad, NULL, v->grad_out[0], v->in[1]);
    if (v->needs[1]) v->grad_in[1] = gr_constant_like(v->in[1], 0);
}
GR_BINARY(relu_grad, float, .vjp = relu_grad_vjp, .saves = GR_IN(1));

static gr_tensor *positive(gr_tensor *x) { return gr_gt(x, gr_number(0)); }

static gr_tensor *leaky_relu_slope(gr_tensor *x, const gr_constants *k) {
    return gr_where(positive(x), gr_number(1), gr_constant_like(x, k->p));
}
GR_ONE_PASS_GRADIENT(leaky_relu, sizeof(gr_constants), leaky_relu_slope(x, c->attrs));
GR_OP(leaky_relu, .doc = "x where it is positive, and negative_slope x elsewhere.",
      GR_WITH_CONSTANTS(GR_CONSTANT(negative_slope, p, 0.01)), .infer = gr_infer_float,
      .vjp = leaky_relu_vjp, .saves = GR_IN(0));

/* The exponential never sees a positive x, since its overflow would spoil the next derivative. */
static gr_tensor *elu_slope(gr_tensor *x, const gr_constants *k) {
    return gr_where(positive(x), gr_number(1),
                    gr_scale(gr_exp(gr_where(gr_ge(x, gr_number(0)), gr_number(0), x)), k->p));
}
GR_ONE_PASS_GRADIENT(elu, sizeof(gr_constants), elu_slope(x, c->attrs));
GR_OP(elu, .doc = "x where it is positive, and alpha (exp(x) - 1) elsewhere.",
      GR_WITH_CONSTANTS(GR_CONSTANT(alpha, p, 1)), .infer = gr_infer_float, .vjp = elu_vjp,
      .saves = GR_IN(0));

/* The constants are from Klambauer et al., "Self-normalizing neural networks", 2017. */
static void selu_decompose(gr_call *c) {
    gr_constants alpha = {1.6732632423543772};
    gr_return(c, gr_scale(GR_APPLY(elu, &alpha, c->in[0]), 1.0507009873554805));
}
GR_OP(selu, .doc = "elu, scaled to keep a mean of 0 and a variance of 1.",
      GR_PARAMS(GR_INPUT(x, TENSOR)), .decompose = selu_decompose, .in_place = true);

static void hardtanh_decompose(gr_call *c) {
    const gr_constants *k = c->attrs;
    if (GR_REQUIRE(k->p <= k->q, "'min_val' (%g) must not be above 'max_val' (%g)", k->p, k->q))
        gr_return(c, gr_clamp(c->in[0], gr_number(k->p), gr_number(k->q)));
}
GR_OP(hardtanh, .doc = "clamp, by default from -1 to 1.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_CONSTANT(min_val, p, -1), GR_CONSTANT(max_val, q, 1)),
      .attrs_size = sizeof(gr_constants), .decompose = hardtanh_decompose, .in_place = true);

static gr_tensor *with_slopes(gr_tensor *x, gr_tensor *slopes) {
    return gr_mul(x, gr_where(positive(x), gr_number(1), slopes));
}

static gr_tensor *prelu(gr_tensor *x, gr_tensor *weight) {
    int64_t count = gr_numel(weight), channels = gr_size(x, 1);
    if (!gr_check_float(x, "the input") ||
        !GR_REQUIRE(weight->rank <= 1 && (count == 1 || count == channels),
                    "the weight (shape %s) must hold one slope, or one for each of the %lld "
                    "channels of shape %s",
                    gr_shape_text(weight), (long long)channels, gr_shape_text(x)))
        return gr_poison();
    gr_ints shape = GR_SCALAR;
    for (int axis = 1; axis < x->rank; axis++) gr_ints_push(&shape, axis == 1 ? count : 1);
    return with_slopes(x, gr_reshape(weight, shape));
}

static void prelu_decompose(gr_call *c) { gr_return(c, prelu(c->in[0], c->in[1])); }
GR_OP(prelu,
      .doc = "leaky_relu with learnt slopes: one, or one for each channel on the second axis.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(weight, TENSOR)), .decompose = prelu_decompose,
      .autocast = GR_LOW_PRECISION);

static gr_tensor *rrelu(gr_tensor *x, double lower, double upper, bool training) {
    if (!gr_check_float(x, "the input") ||
        !GR_REQUIRE(lower <= upper && isfinite(upper - lower), "cannot draw slopes from %g to %g",
                    lower, upper))
        return gr_poison();
    if (!training) return GR_APPLY(leaky_relu, &(gr_constants){(lower + upper) / 2}, x);
    gr_tensor *draws = gr_rand(gr_shape(x), x->dtype, x->device);
    return with_slopes(x, gr_scaled_add(upper - lower, draws, lower, gr_number(1)));
}

typedef struct rrelu_attrs {
    double lower, upper;
    bool training;
} rrelu_attrs;

static void rrelu_decompose(gr_call *c) {
    const rrelu_attrs *a = c->attrs;
    gr_return(c, rrelu(c->in[0], a->lower, a->upper, a->training));
}
GR_OP(
    rrelu,
    .doc = "leaky_relu with a random slope for each element in training, and their mean otherwise.",
    GR_PARAMS(GR_INPUT(x, TENSOR),
              GR_ATTR(rrelu_attrs, lower, NUMBER, .optional = true, .fallback = 1.0 / 8),
              GR_ATTR(rrelu_attrs, upper, NUMBER, .optional = true, .fallback = 1.0 / 3),
              GR_ATTR(rrelu_attrs, training, BOOL, .optional = true)),
    .attrs_size = sizeof(rrelu_attrs), .decompose = rrelu_decompose, .in_place = true);
