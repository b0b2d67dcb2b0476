/* Losses that compare a prediction with a target of the same shape. */
#include "runtime/ops/loss/loss.h"

#include <math.h>

#include "runtime/ops/elementwise/elementwise.h"
#include "runtime/ops/norm/magnitude.h"

typedef struct loss_attrs {
    int reduction;
    double delta, beta;
    bool log_target;
} loss_attrs;

/* The one reduction past the usual three is kl_div's "batchmean". */
gr_tensor *gr_reduce_loss(gr_tensor *losses, int reduction) {
    if (reduction == GR_REDUCE_NONE) return losses;
    if (reduction == GR_REDUCE_MEAN) return gr_mean(losses, GR_ALL_AXES, false);
    gr_tensor *sum = gr_sum(losses, GR_ALL_AXES, false);
    return reduction == GR_REDUCE_SUM ? sum : gr_div(sum, gr_number((double)gr_size(losses, 0)));
}

/* Broadcasting N against Nx1 would silently compare every pair. */
bool gr_check_pair(const gr_tensor *x, const gr_tensor *other, const char *what) {
    return gr_check_float(x, "the prediction") &&
           GR_REQUIRE(gr_same_shape(x, other), "the prediction has shape %s but %s has shape %s",
                      gr_shape_text(x), what, gr_shape_text(other));
}

gr_tensor *gr_times_log(gr_tensor *weight, gr_tensor *logarithm) {
    gr_tensor *defined = gr_logical_or(weight, gr_ne(logarithm, gr_number(-INFINITY)));
    return gr_mul(weight, gr_only_where(defined, logarithm));
}

/* A prediction and its target, of one shape and dtype. */
typedef struct pair {
    gr_tensor *x, *target;
    gr_tensor *pos_weight; /* or NULL */
    const loss_attrs *attrs;
} pair;

/* The inputs are the prediction, the target, and perhaps `weight` and `pos_weight`. */
static void element_by_element(gr_call *c, gr_tensor *(*loss)(pair)) {
    if (!gr_check_pair(c->in[0], c->in[1], "the target")) return;
    for (int i = 2; i < c->n_in; i++)
        if (c->in[i] &&
            !GR_REQUIRE(gr_broadcasts_to(c->in[i], gr_shape(c->in[0])),
                        "'%s' has shape %s, which does not broadcast to the prediction's, %s",
                        c->op->params[i].name, gr_shape_text(c->in[i]), gr_shape_text(c->in[0])))
            return;
    gr_dtype dtype = gr_common_dtype((gr_tensors){2, c->in}), wide = gr_compute_dtype(dtype);
    gr_tensor *losses = loss((pair){gr_cast(c->in[0], wide), gr_cast(c->in[1], wide),
                                    c->n_in > 3 ? c->in[3] : NULL, c->attrs});
    if (c->n_in > 2 && c->in[2]) losses = gr_mul(losses, c->in[2]);
    gr_return(c, gr_cast(gr_reduce_loss(losses, ((const loss_attrs *)c->attrs)->reduction), dtype));
}

#define LOSS(id, loss, text, prediction, ...)                                                      \
    static void id##_decompose(gr_call *c) { element_by_element(c, loss); }                        \
    GR_OP(id, .doc = (text), .autocast = GR_FULL_PRECISION,                                        \
          GR_PARAMS(GR_INPUT(prediction, TENSOR), GR_INPUT(target, TENSOR), __VA_ARGS__),          \
          .attrs_size = sizeof(loss_attrs), .decompose = id##_decompose)

static gr_tensor *squared(pair p) { return gr_square(gr_sub(p.x, p.target)); }
LOSS(mse_loss, squared, "The mean squared difference between a prediction and its target.", x,
     GR_REDUCTION(loss_attrs));

static gr_tensor *absolute(pair p) { return gr_abs(gr_sub(p.x, p.target)); }
LOSS(l1_loss, absolute, "The mean absolute difference between a prediction and its target.", x,
     GR_REDUCTION(loss_attrs));

/* e^2 / 2 up to the bend, and its tangents beyond; all divided by `divisor`. */
static gr_tensor *bent(pair p, double bend, double divisor) {
    gr_tensor *error = gr_sub(p.x, p.target);
    gr_tensor *slope = gr_clamp(error, gr_number(-bend), gr_number(bend));
    return gr_mul(gr_div(slope, gr_number(divisor)), gr_scaled_add(1, error, -0.5, slope));
}

static gr_tensor *huber(pair p) {
    double delta = p.attrs->delta;
    return delta > 0 ? bent(p, delta, 1) : gr_fail("'delta' must be above 0, not %g", delta);
}
LOSS(huber_loss, huber, "Half the squared difference up to `delta`, and linear beyond.", x,
     GR_REDUCTION(loss_attrs), GR_OPTION(loss_attrs, delta, NUMBER, .fallback = 1));

static gr_tensor *smooth_l1(pair p) {
    double beta = p.attrs->beta;
    if (beta == 0) return absolute(p);
    return beta > 0 ? bent(p, beta, beta) : gr_fail("'beta' must be at least 0, not %g", beta);
}
LOSS(smooth_l1_loss, smooth_l1, "l1_loss, rounded off into a parabola within `beta` of the target.",
     x, GR_REDUCTION(loss_attrs), GR_OPTION(loss_attrs, beta, NUMBER, .fallback = 1));

gr_tensor *gr_log_loss(gr_tensor *a, gr_tensor *b);

/* (p - t) / (p (1 - p)). It is kept finite: at 0 and 1 as PyTorch keeps it, and for a denormal p by
 * the dtype's largest number. */
static void log_loss_vjp(gr_vjp *v) {
    gr_tensor *g = v->grad_out[0], *p = v->in[0];
    if (v->needs[0]) {
        gr_tensor *variance = gr_mul(p, gr_one_minus(p));
        variance = gr_where(gr_eq(variance, gr_number(0)), gr_number(1e-12F), variance);
        double most = gr_largest_finite(p->dtype);
        v->grad_in[0] = gr_clamp(gr_div(gr_mul(g, gr_sub(p, v->in[1])), variance), gr_number(-most),
                                 gr_number(most));
    }
    if (v->needs[1])
        v->grad_in[1] =
            gr_mul(g, gr_sub(gr_log_loss(p, gr_number(1)), gr_log_loss(p, gr_number(0))));
}
GR_BINARY(log_loss, float, .vjp = log_loss_vjp, .saves = GR_ALL_IN);

static gr_tensor *binary(pair p) {
    gr_check_range(p.x, 0, 1, "probabilities must be from 0 to 1");
    gr_check_range(p.target, 0, 1, "targets must be from 0 to 1");
    return gr_log_loss(p.x, p.target);
}
LOSS(binary_cross_entropy, binary, "Minus the log-probability of yes-or-no targets.", probs,
     GR_INPUT(weight, TENSOR, .optional = true), GR_REDUCTION(loss_attrs));

/* Both terms have one sign, so nothing cancels at any magnitude. */
static gr_tensor *weighted_logistic(gr_tensor *x, gr_tensor *yes, gr_tensor *no) {
    return gr_sub(gr_neg(gr_times_log(yes, gr_log_sigmoid(x))),
                  gr_times_log(no, gr_log_sigmoid(gr_neg(x))));
}

/* (g, x, t) to g (sigmoid(x) - t) */
static void logistic_grad_decompose(gr_call *c) {
    gr_tensor *x = c->in[1], *t = c->in[2];
    gr_return(c, gr_mul(c->in[0], gr_sub(gr_mul(gr_one_minus(t), gr_sigmoid(x)),
                                         gr_mul(t, gr_sigmoid(gr_neg(x))))));
}
GR_OP(logistic_loss_grad, .infer = gr_infer_float, .decompose = logistic_grad_decompose,
      .elementwise = true);

static void logistic_decompose(gr_call *c) {
    gr_return(c, weighted_logistic(c->in[0], c->in[1], gr_one_minus(c->in[1])));
}

static void logistic_vjp(gr_vjp *v) {
    gr_tensor *g = v->grad_out[0], *x = v->in[0];
    if (v->needs[0]) v->grad_in[0] = GR_APPLY(logistic_loss_grad, NULL, g, x, v->in[1]);
    if (v->needs[1]) v->grad_in[1] = gr_neg(gr_mul(g, x));
}
GR_OP(logistic_loss, .infer = gr_infer_float, .decompose = logistic_decompose, .vjp = logistic_vjp,
      .saves = GR_ALL_IN, .elementwise = true);

static gr_tensor *binary_from_logits(pair p) {
    gr_check_range(p.target, 0, 1, "targets must be from 0 to 1");
    return p.pos_weight
               ? weighted_logistic(p.x, gr_mul(p.target, p.pos_weight), gr_one_minus(p.target))
               : GR_APPLY(logistic_loss, NULL, p.x, p.target);
}
LOSS(binary_cross_entropy_with_logits, binary_from_logits,
     "binary_cross_entropy of sigmoid, in one stable step.", logits,
     GR_INPUT(weight, TENSOR, .optional = true),
     GR_INPUT(pos_weight, TENSOR, .optional = true, .by_name_only = true),
     GR_REDUCTION(loss_attrs));

/* t (log t - x), which is 0 where t is. */
static gr_tensor *divergence(pair p) {
    gr_tensor *t = p.target, *log_t;
    if (p.attrs->log_target) {
        log_t = gr_only_where(gr_ne(t, gr_number(-INFINITY)), t);
        t = gr_exp(t);
    } else {
        gr_check_range(t, 0, INFINITY, "without log_target, targets must be at least 0");
        log_t = gr_log(gr_where(gr_eq(t, gr_number(0)), gr_number(1), t));
    }
    return gr_sub(gr_number(0), gr_times_log(t, gr_sub(p.x, log_t)));
}
LOSS(kl_div, divergence,
     "The Kullback-Leibler divergence of log-probabilities from target probabilities.", log_probs,
     GR_OPTION(loss_attrs, reduction, CHOICE, GR_CHOICES("mean", "sum", "none", "batchmean")),
     GR_OPTION(loss_attrs, log_target, BOOL));
