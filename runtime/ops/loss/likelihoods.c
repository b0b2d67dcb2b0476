/* Negative log-likelihoods of a target under a predicted Poisson or normal distribution. */
#include <math.h>

#include "runtime/ops/composite.h"
#include "runtime/ops/loss/loss.h"

typedef struct likelihood_attrs {
    bool log_input, full;
    double eps;
    int reduction;
} likelihood_attrs;

#define SETTINGS(usual_eps)                                                                        \
    GR_OPTION(likelihood_attrs, full, BOOL),                                                       \
        GR_OPTION(likelihood_attrs, eps, NUMBER, .fallback = (usual_eps)),                         \
        GR_REDUCTION(likelihood_attrs)

/* Stirling's approximation of log(k!), which counts as 0 up to 1. */
static gr_tensor *log_factorial(gr_tensor *k) {
    gr_tensor *small = gr_le(k, gr_number(1));
    k = gr_where(small, gr_number(1), k);
    gr_tensor *y = gr_shift(gr_sub(gr_mul(gr_shift(k, 0.5), gr_log(k)), k), log(2 * M_PI) / 2);
    return gr_where(small, gr_number(0), y);
}

static void poisson_nll_loss_decompose(gr_call *c) {
    const likelihood_attrs *a = c->attrs;
    if (!gr_check_pair(c->in[0], c->in[1], "the target")) return;
    gr_dtype dtype = gr_widen_inputs(c, 2);
    gr_tensor *x = c->in[0], *counts = c->in[1];
    gr_tensor *losses =
        gr_sub(a->log_input ? gr_exp(x) : x,
               gr_times_log(counts, a->log_input ? x : gr_log(gr_shift(x, a->eps))));
    if (a->full) losses = gr_add(losses, log_factorial(counts));
    gr_return(c, gr_cast(gr_reduce_loss(losses, a->reduction), dtype));
}

GR_COMPOSITE(
    poisson_nll_loss,
    "rate - target log(rate), where x is the rate's logarithm if `log_input`, or else the rate.",
    GR_PARAMS_OF(likelihood_attrs, GR_INPUT(x, TENSOR), GR_INPUT(target, TENSOR),
                 GR_OPTION(likelihood_attrs, log_input, BOOL, .fallback = true), SETTINGS(1e-8)),
    .autocast = GR_FULL_PRECISION);

static void gaussian_nll_loss_decompose(gr_call *c) {
    const likelihood_attrs *a = c->attrs;
    if (!gr_check_pair(c->in[0], c->in[1], "the target")) return;
    gr_dtype dtype = gr_widen_inputs(c, 3);
    gr_tensor *mean = c->in[0], *variance = c->in[2];
    /* As in PyTorch, a variance without the last axis is shared along it. */
    if (variance->rank > 0 && variance->rank == mean->rank - 1)
        variance = gr_unsqueeze(variance, -1);
    if (!gr_check_broadcast(variance, gr_shape(mean)) ||
        !gr_check_range(variance, 0, INFINITY, "a variance must be at least 0"))
        return;
    /* The floor leaves the gradient alone, so a variance that has fallen below it can recover. */
    gr_tensor *value = gr_detach(variance), *floor = gr_number(a->eps);
    variance = gr_where(gr_lt(value, floor), gr_add(gr_sub(variance, value), floor), variance);
    gr_tensor *twice =
        gr_add(gr_log(variance), gr_div(gr_square(gr_sub(mean, c->in[1])), variance));
    gr_tensor *losses = gr_scale(a->full ? gr_shift(twice, log(2 * M_PI)) : twice, 0.5);
    gr_return(c, gr_cast(gr_reduce_loss(losses, a->reduction), dtype));
}

GR_COMPOSITE(
    gaussian_nll_loss,
    "(log(variance) + (mean - target)^2 / variance) / 2, with a variance of at least `eps`.",
    GR_PARAMS_OF(likelihood_attrs, GR_INPUT(mean, TENSOR), GR_INPUT(target, TENSOR),
                 GR_INPUT(variance, OPERAND), SETTINGS(1e-6)),
    .autocast = GR_FULL_PRECISION);
