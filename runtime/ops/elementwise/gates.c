/* Activations that are composed of others: gates, and those that cut at a threshold. */
#include <math.h>

#include "runtime/ops/composite.h"

static gr_tensor *relu6(gr_tensor *x) { return gr_clamp(x, gr_number(0), gr_number(6)); }
static gr_tensor *hard_gate(gr_tensor *x) { return gr_div(relu6(gr_shift(x, 3)), gr_number(6)); }

static void relu6_decompose(gr_call *c) { gr_return(c, relu6(c->in[0])); }
GR_COMPOSITE(relu6, "x, clamped between 0 and 6.", GR_PARAMS(GR_INPUT(x, TENSOR)),
             .in_place = true);

GR_FLOAT_COMPOSITE(hardsigmoid, "relu6(x + 3) / 6.", hard_gate(x));
GR_FLOAT_COMPOSITE(hardswish, "x hardsigmoid(x).", gr_mul(x, hard_gate(x)));
GR_FLOAT_COMPOSITE(mish, "x tanh(softplus(x)).", gr_mul(x, gr_tanh(gr_softplus(x, 1, 20))));
GR_FLOAT_COMPOSITE(softsign, "x / (1 + |x|).", gr_div(x, gr_shift(gr_abs(x), 1)));

static void celu_decompose(gr_call *c) {
    double alpha = *(const double *)c->attrs;
    gr_dtype dtype = gr_widen_inputs(c, 1);
    if (!GR_REQUIRE(alpha != 0 && isfinite(alpha), "'alpha' must be finite and not 0, but is %g",
                    alpha))
        return;
    gr_tensor *x = c->in[0], *positive = gr_gt(x, gr_number(0));
    gr_tensor *below = gr_expm1(gr_div(gr_where(positive, gr_number(0), x), gr_number(alpha)));
    gr_return(c, gr_cast(gr_where(positive, x, gr_scale(below, alpha)), dtype));
}
GR_COMPOSITE(celu, "x where it is positive, and alpha (exp(x / alpha) - 1) elsewhere.",
             GR_PARAMS_OF(double, GR_INPUT(x, TENSOR),
                          GR_INPUT(alpha, NUMBER, .optional = true, .fallback = 1)),
             .in_place = true);

static void glu_decompose(gr_call *c) {
    int axis = ((const gr_axis_attrs *)c->attrs)->axis;
    gr_dtype dtype = gr_widen_inputs(c, 1);
    gr_tensor *x = c->in[0];
    if (!gr_check_real_axis(&axis, x) ||
        !GR_REQUIRE(x->shape[axis] % 2 == 0, "axis %lld of shape %s cannot be halved",
                    gr_shown(axis), gr_shape_text(x)))
        return;
    gr_tensors halves = gr_split(x, GR_INTS(x->shape[axis] / 2, x->shape[axis] / 2), axis);
    if (halves.count) gr_return(c, gr_cast(gr_mul(halves.at[0], gr_sigmoid(halves.at[1])), dtype));
}
GR_COMPOSITE(glu, "The first half of an axis, times the sigmoid of its second half.",
             GR_PARAMS_OF(gr_axis_attrs, GR_INPUT(x, TENSOR),
                          GR_ATTR(gr_axis_attrs, axis, AXIS, .optional = true, .fallback = -1)));

static void softshrink_decompose(gr_call *c) {
    double amount = *(const double *)c->attrs;
    gr_dtype dtype = gr_widen_inputs(c, 1);
    if (!GR_REQUIRE(amount >= 0, "'lambd' must be at least 0, not %g", amount)) return;
    gr_tensor *x = c->in[0], *values = gr_detach(x);
    gr_tensor *shrunk = gr_scaled_add(1, x, -amount, gr_sign(values));
    gr_return(c, gr_cast(gr_where(gr_le(gr_abs(values), gr_number(amount)), gr_number(0), shrunk),
                         dtype));
}
GR_COMPOSITE(softshrink, "x moved towards 0 by `lambd`, and no further.",
             GR_PARAMS_OF(double, GR_INPUT(x, TENSOR),
                          GR_INPUT(lambd, NUMBER, .optional = true, .fallback = 0.5)));

typedef struct threshold_attrs {
    double threshold, value;
} threshold_attrs;

static void threshold_decompose(gr_call *c) {
    const threshold_attrs *a = c->attrs;
    gr_return(c, gr_where(gr_le(c->in[0], gr_number(a->threshold)), gr_number(a->value), c->in[0]));
}
GR_COMPOSITE(threshold, "x where it is above `threshold`, and `value` elsewhere.",
             GR_PARAMS_OF(threshold_attrs, GR_INPUT(x, TENSOR),
                          GR_ATTR(threshold_attrs, threshold, NUMBER),
                          GR_ATTR(threshold_attrs, value, NUMBER)),
             .in_place = true);
