/* RAdam, NAdam and Lion. The first two follow PyTorch. All start with Adam's settings. */
#include "runtime/ops/optim/rules.h"

enum { MEAN = GR_UPDATE_STATE, SQUARE, MU_PRODUCT };
enum { MOMENTUM_DECAY = GR_ADAM_SHRINK + 1 };

/* Liu et al., 2020. `length` estimates how many gradients the mean square stands for. Until that is
 * above 5, its variance is too large to divide by, and the step is plain momentum. */
static void radam_rule(gr_tensor **s, gr_tensor **t) {
    gr_tensor *g = decayed_gradient(t, s[GR_ADAM_DECAY]), *beta2 = s[GR_ADAM_BETA2];
    gr_tensor *mean = blend_into(t[MEAN], s[GR_ADAM_BETA1], g), *bias2 = bias_of(beta2, t);
    gr_tensor *spread = gr_add(gr_sqrt(blend_into(t[SQUARE], beta2, gr_square(g))), s[GR_ADAM_EPS]);
    gr_tensor *limit = gr_shift(gr_div(gr_number(2), gr_one_minus(beta2)), -1);
    gr_tensor *lost = gr_mul(gr_scale(t[GR_UPDATE_STEPS], 2), gr_pow(beta2, t[GR_UPDATE_STEPS]));
    gr_tensor *length = gr_sub(limit, gr_div(lost, bias2));
    gr_tensor *now = gr_div(gr_mul(gr_shift(length, -4), gr_shift(length, -2)), length);
    gr_tensor *best = gr_div(gr_mul(gr_shift(limit, -4), gr_shift(limit, -2)), limit);
    gr_tensor *rectified = gr_div(gr_sqrt(gr_mul(gr_div(now, best), bias2)), spread);
    gr_tensor *step = gr_mul(mean, gr_where(gr_gt(length, gr_number(5)), rectified, gr_number(1)));
    shrink_and_descend(t, gr_mul(s[GR_ADAM_LR], s[GR_ADAM_SHRINK]), step,
                       gr_div(s[GR_ADAM_LR], bias_of(s[GR_ADAM_BETA1], t)));
}

GR_COMPOSED_OPTIMIZER(radam, 2, radam_rule);

static gr_tensor *momentum_at(gr_tensor **s, gr_tensor *step) {
    gr_tensor *fading = gr_pow(gr_number(0.96), gr_mul(step, s[MOMENTUM_DECAY]));
    return gr_mul(s[GR_ADAM_BETA1], gr_one_minus(gr_scale(fading, 0.5)));
}

/* Dozat, 2016: Adam that looks one step of momentum ahead. The momentum rises with the steps. */
static void nadam_rule(gr_tensor **s, gr_tensor **t) {
    gr_tensor *g = decayed_gradient(t, s[GR_ADAM_DECAY]), *steps = t[GR_UPDATE_STEPS];
    gr_tensor *mu = momentum_at(s, steps), *next = momentum_at(s, gr_shift(steps, 1));
    gr_tensor *product = gr_where(gr_gt(steps, gr_number(1)), gr_mul(t[MU_PRODUCT], mu), mu);
    gr_update_write(t[MU_PRODUCT], product);
    gr_tensor *mean = blend_into(t[MEAN], s[GR_ADAM_BETA1], g);
    gr_tensor *square = blend_into(t[SQUARE], s[GR_ADAM_BETA2], gr_square(g));
    gr_tensor *spread =
        gr_add(gr_sqrt(gr_div(square, bias_of(s[GR_ADAM_BETA2], t))), s[GR_ADAM_EPS]);
    gr_tensor *ahead = gr_add(gr_mul(g, gr_div(gr_one_minus(mu), gr_one_minus(product))),
                              gr_mul(mean, gr_div(next, gr_one_minus(gr_mul(product, next)))));
    shrink_and_descend(t, gr_mul(s[GR_ADAM_LR], s[GR_ADAM_SHRINK]), gr_div(ahead, spread),
                       s[GR_ADAM_LR]);
}

GR_COMPOSED_OPTIMIZER(nadam, 3, nadam_rule);

/* Chen et al., 2023: every element moves by the rate, in the direction of its momentum. */
static void lion_rule(gr_tensor **s, gr_tensor **t) {
    gr_tensor *g = gr_widen(t[GR_UPDATE_GRAD]), *beta1 = s[GR_ADAM_BETA1];
    gr_tensor *step = gr_sign(gr_add(gr_mul(t[MEAN], beta1), gr_mul(g, gr_one_minus(beta1))));
    shrink_and_descend(t, gr_mul(s[GR_ADAM_LR], s[GR_ADAM_SHRINK]), step, s[GR_ADAM_LR]);
    blend_into(t[MEAN], s[GR_ADAM_BETA2], g);
}

GR_COMPOSED_OPTIMIZER(lion, 1, lion_rule);
