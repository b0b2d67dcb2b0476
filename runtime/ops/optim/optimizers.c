/* The optimizers' rules, written with ops. They are PyTorch's. */
#include "runtime/ops/optim/rules.h"

static void sgd_rule(gr_tensor **s, gr_tensor **t) {
    gr_tensor *g = decayed_gradient(t, s[GR_SGD_DECAY]), *velocity = t[GR_UPDATE_STATE];
    gr_tensor *momentum = s[GR_SGD_MOMENTUM], *zero = gr_number(0);
    gr_tensor *damped = gr_mul(gr_gt(t[GR_UPDATE_STEPS], gr_number(1)), gr_ne(momentum, zero));
    gr_tensor *share = gr_one_minus(gr_only_where(damped, s[GR_SGD_DAMPENING]));
    gr_update_write(velocity, gr_add(term(momentum, velocity), gr_mul(g, share)));
    gr_tensor *step =
        gr_where(gr_ne(s[GR_SGD_NESTEROV], zero), gr_add(g, gr_mul(velocity, momentum)), velocity);
    descend(t, step, s[GR_SGD_LR]);
}

GR_OPTIMIZER(sgd, 1, sgd_rule);

/* GR_ADAM_SHRINK is AdamW's weight decay, which bypasses the averages. Given `largest`, the divisor
 * comes from the largest mean square so far. */
static void adam_with(gr_tensor **s, gr_tensor **t, gr_tensor *largest) {
    gr_tensor *g = decayed_gradient(t, s[GR_ADAM_DECAY]), *steps = t[GR_UPDATE_STEPS];
    gr_tensor *mean = blend_into(t[GR_UPDATE_STATE], s[GR_ADAM_BETA1], g);
    gr_tensor *square = blend_into(t[GR_UPDATE_STATE + 1], s[GR_ADAM_BETA2], gr_square(g));
    if (largest) square = gr_update_write(largest, gr_maximum(largest, square));
    mean = gr_div(mean, gr_one_minus(gr_pow(s[GR_ADAM_BETA1], steps)));
    square = gr_div(square, gr_one_minus(gr_pow(s[GR_ADAM_BETA2], steps)));
    gr_tensor *step = gr_div(mean, gr_add(gr_sqrt(square), s[GR_ADAM_EPS]));
    gr_tensor *kept = gr_mul(gr_widen(t[GR_UPDATE_PARAM]),
                             gr_one_minus(gr_mul(s[GR_ADAM_LR], s[GR_ADAM_SHRINK])));
    gr_update_write(t[GR_UPDATE_PARAM], gr_sub(kept, gr_mul(step, s[GR_ADAM_LR])));
}

static void adam_rule(gr_tensor **s, gr_tensor **t) { adam_with(s, t, NULL); }
static void amsgrad_rule(gr_tensor **s, gr_tensor **t) { adam_with(s, t, t[GR_UPDATE_STATE + 2]); }

GR_OPTIMIZER(adam, 2, adam_rule);
GR_OPTIMIZER(amsgrad, 3, amsgrad_rule);

/* Adam with the infinity norm, which needs no correction for bias. */
static void adamax_rule(gr_tensor **s, gr_tensor **t) {
    gr_tensor *g = decayed_gradient(t, s[GR_ADAM_DECAY]), *peak = t[GR_UPDATE_STATE + 1];
    gr_tensor *mean = blend_into(t[GR_UPDATE_STATE], s[GR_ADAM_BETA1], g);
    gr_update_write(peak,
                    gr_maximum(gr_mul(peak, s[GR_ADAM_BETA2]), gr_add(gr_abs(g), s[GR_ADAM_EPS])));
    gr_tensor *bias = gr_one_minus(gr_pow(s[GR_ADAM_BETA1], t[GR_UPDATE_STEPS]));
    descend(t, gr_div(mean, peak), gr_div(s[GR_ADAM_LR], bias));
}

GR_OPTIMIZER(adamax, 2, adamax_rule);

static void adagrad_rule(gr_tensor **s, gr_tensor **t) {
    gr_tensor *g = decayed_gradient(t, s[GR_ADAGRAD_DECAY]), *sum = t[GR_UPDATE_STATE];
    gr_update_write(sum, gr_add(sum, gr_square(g)));
    gr_tensor *age = gr_mul(gr_shift(t[GR_UPDATE_STEPS], -1), s[GR_ADAGRAD_LR_DECAY]);
    descend(t, gr_div(g, gr_add(gr_sqrt(sum), s[GR_ADAGRAD_EPS])),
            gr_div(s[GR_ADAGRAD_LR], gr_shift(age, 1)));
}

GR_OPTIMIZER(adagrad, 1, adagrad_rule);

/* step = g RMS(earlier steps) / RMS(gradients) */
static void adadelta_rule(gr_tensor **s, gr_tensor **t) {
    gr_tensor *g = decayed_gradient(t, s[GR_ADADELTA_DECAY]), *eps = s[GR_ADADELTA_EPS];
    gr_tensor *square = blend_into(t[GR_UPDATE_STATE], s[GR_ADADELTA_RHO], gr_square(g));
    gr_tensor *moved = t[GR_UPDATE_STATE + 1];
    gr_tensor *step = gr_mul(g, gr_sqrt(gr_div(gr_add(moved, eps), gr_add(square, eps))));
    blend_into(moved, s[GR_ADADELTA_RHO], gr_square(step));
    descend(t, step, s[GR_ADADELTA_LR]);
}

GR_OPTIMIZER(adadelta, 2, adadelta_rule);

/* Rounding can take the centered variance of a steady gradient below zero, where it is held. */
static void rmsprop_rule(gr_tensor **s, gr_tensor **t) {
    gr_tensor *g = decayed_gradient(t, s[GR_RMSPROP_DECAY]), *velocity = t[GR_UPDATE_STATE + 2];
    gr_tensor *square = blend_into(t[GR_UPDATE_STATE], s[GR_RMSPROP_ALPHA], gr_square(g));
    gr_tensor *mean = blend_into(t[GR_UPDATE_STATE + 1], s[GR_RMSPROP_ALPHA], g);
    gr_tensor *variance = gr_sub(square, gr_mul(gr_square(mean), s[GR_RMSPROP_CENTERED]));
    gr_tensor *spread = gr_add(gr_sqrt(gr_maximum(variance, gr_number(0))), s[GR_RMSPROP_EPS]);
    gr_update_write(velocity, gr_add(gr_mul(velocity, s[GR_RMSPROP_MOMENTUM]), gr_div(g, spread)));
    descend(t, velocity, s[GR_RMSPROP_LR]);
}

GR_OPTIMIZER(rmsprop, 3, rmsprop_rule);
