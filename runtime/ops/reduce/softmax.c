/* softmax and log_softmax. A row that is all -inf is masked out: its probabilities are zero. */
#include <math.h>

#include "kernels/common/constants.h"
#include "runtime/ops/elementwise/math_ops.h"

extern const gr_op gr_op_log_softmax, gr_op_log_softmax_by_parts;

static gr_ints axis_of(const void *attrs) { return GR_INTS(((const gr_axis_attrs *)attrs)->axis); }

static void softmax_infer(gr_call *c) {
    int *axis = &((gr_axis_attrs *)c->attrs)->axis;
    if (!gr_check_float(c->in[0], "the input") || !gr_check_axis(axis, c->in[0]->rank)) return;
    if (*axis == c->in[0]->rank - 1) c->in[0] = gr_contiguous(c->in[0]);
    gr_output_like(c, c->in[0], c->in[0]->dtype);
}

/* x less its row's largest value, so that no exponential overflows. */
static gr_tensor *centred(const gr_call *c) {
    gr_tensor *x = gr_widen(c->in[0]);
    if (gr_numel(x) == 0) return x;
    gr_tensor *peak = gr_largest(gr_detach(x), axis_of(c->attrs), true);
    return gr_sub(x, gr_only_where(gr_ne(peak, gr_number(-INFINITY)), peak));
}

/* At least 1, from the largest value, unless the row is masked. */
static gr_tensor *row_total(const gr_call *c, gr_tensor *exponentials) {
    gr_tensor *total = gr_sum(exponentials, axis_of(c->attrs), true);
    return gr_where(gr_eq(total, gr_number(0)), gr_number(1), total);
}

static void softmax_decompose(gr_call *c) {
    gr_tensor *exponentials = gr_exp(centred(c));
    gr_return(c, gr_cast(gr_div(exponentials, row_total(c, exponentials)), c->in[0]->dtype));
}

/* Through log1p, so that a probability near 1 keeps the digits of its logarithm. */
static void log_softmax_fill(gr_call *c) {
    gr_tensor *x = centred(c), *rest = gr_sum_exp_less_one(x, axis_of(c->attrs));
    gr_write(c->out[0], gr_sub(x, gr_log1p(gr_maximum(rest, gr_number(0)))));
}

/* Differentiating that formula would lose those digits again, so it is an op with its own rule. */
static void log_softmax_decompose(gr_call *c) {
    gr_tensor *x = gr_widen(c->in[0]);
    gr_tensor *y = x == c->in[0] ? GR_APPLY(log_softmax_by_parts, c->attrs, x)
                                 : GR_APPLY(log_softmax, c->attrs, x);
    gr_return(c, gr_cast(y, c->in[0]->dtype));
}

/* ---- The gradients, from the incoming one, g, and the result, y ---- */

static void grad_infer(gr_call *c) { gr_output_like(c, c->in[1], c->in[1]->dtype); }

/* y (g - sum(g y)) */
static void softmax_grad_decompose(gr_call *c) {
    gr_tensor *g = c->in[0], *y = c->in[1];
    gr_return(c, gr_mul(y, gr_sub(g, gr_sum(gr_mul(g, y), axis_of(c->attrs), true))));
}

/* g - exp(y) sum(g); where exp(y) is near 1, as (g - sum(g)) - expm1(y) sum(g). */
static void log_softmax_grad_decompose(gr_call *c) {
    gr_tensor *g = c->in[0], *y = c->in[1], *sum = gr_sum(g, axis_of(c->attrs), true);
    gr_tensor *likely = gr_gt(y, gr_number(GR_LOG_LIKELY));
    gr_return(c, gr_sub(gr_sub(g, gr_only_where(likely, sum)),
                        gr_mul(gr_where(likely, gr_expm1(y), gr_exp(y)), sum)));
}

#define SOFTMAX(id, text)                                                                          \
    GR_OP(id##_grad, .attrs_size = sizeof(gr_axis_attrs), .infer = grad_infer,                     \
          .batch = gr_batch_along_axis, .decompose = id##_grad_decompose);                         \
    static void id##_vjp(gr_vjp *v) {                                                              \
        v->grad_in[0] = GR_APPLY(id##_grad, v->attrs, v->grad_out[0], v->out[0]);                  \
    }                                                                                              \
    GR_OP(id, .doc = (text), .autocast = GR_FULL_PRECISION,                                        \
          GR_PARAMS(GR_INPUT(x, TENSOR),                                                           \
                    GR_ATTR(gr_axis_attrs, axis, AXIS, .optional = true, .fallback = -1)),         \
          .attrs_size = sizeof(gr_axis_attrs), .infer = softmax_infer,                             \
          .batch = gr_batch_along_axis, .decompose = id##_decompose, .vjp = id##_vjp,              \
          .saves = GR_OUT(0), .never_faults = true)
SOFTMAX(softmax, "Probabilities in proportion to exp(x) along an axis, by default the last.");
SOFTMAX(log_softmax, "The logarithm of softmax, accurate at any magnitude.");
GR_OP(log_softmax_by_parts, .attrs_size = sizeof(gr_axis_attrs), .infer = softmax_infer,
      .batch = gr_batch_by_fill, .fill = log_softmax_fill, .vjp = log_softmax_vjp,
      .saves = GR_OUT(0));

gr_tensor *gr_softmax(gr_tensor *x, int axis) {
    return GR_APPLY(softmax, &(gr_axis_attrs){axis}, x);
}
gr_tensor *gr_log_softmax(gr_tensor *x, int axis) {
    return GR_APPLY(log_softmax, &(gr_axis_attrs){axis}, x);
}
