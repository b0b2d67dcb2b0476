/* Muon and Adafactor, which treat a parameter as a matrix. Both follow PyTorch. A state that a
 * parameter does not use is a scalar. */
#include <float.h>
#include <math.h>

#include "runtime/ops/optim/rules.h"

static gr_tensor *length_of(gr_tensor *x) { return gr_norm(x, GR_ALL_AXES, 2, false); }

/* ---- Muon (Jordan et al., 2024) ---- */

enum { MOMENTUM = GR_UPDATE_STATE, SQUARE };

/* AdamW's settings come first, for what Muon does not take. Three coefficients follow for each
 * Newton-Schulz step. */
enum {
    MUON_LR = GR_ADAM_SHRINK + 1,
    MUON_MOMENTUM,
    MUON_NESTEROV,
    MUON_EPS,
    MUON_MATCHES_ADAMW,
    MUON_COEFFICIENTS
};

/* Each step maps every singular value s to a s + b s^3 + c s^5, which takes them all near 1. The
 * matrix is made wide, so that x x^T is the smaller of its two Gram matrices. */
static gr_tensor *orthogonalized(gr_tensor *x, gr_tensor **s) {
    bool is_tall = gr_size(x, 0) > gr_size(x, 1);
    if (is_tall) x = gr_transposed(x);
    x = gr_div(x, gr_maximum(length_of(x), s[MUON_EPS]));
    for (gr_tensor **k = s + MUON_COEFFICIENTS; k[0] && k[1] && k[2]; k += 3) {
        size_t mark = gr_pool_begin();
        gr_tensor *gram = gr_matmul(x, gr_transposed(x));
        gr_tensor *odd = gr_add(gr_mul(gram, k[1]), gr_mul(gr_matmul(gram, gram), k[2]));
        x = gr_add(gr_mul(x, k[0]), gr_matmul(odd, x));
        gr_pool_end_keeping(mark, (gr_tensors){1, &x});
    }
    return is_tall ? gr_transposed(x) : x;
}

static void adamw_rule(gr_tensor **s, gr_tensor **t) {
    gr_tensor *g = gr_widen(t[GR_UPDATE_GRAD]);
    gr_tensor *mean = blend_into(t[MOMENTUM], s[GR_ADAM_BETA1], g);
    gr_tensor *square = blend_into(t[SQUARE], s[GR_ADAM_BETA2], gr_square(g));
    gr_tensor *spread =
        gr_add(gr_sqrt(gr_div(square, bias_of(s[GR_ADAM_BETA2], t))), s[GR_ADAM_EPS]);
    shrink_and_descend(t, gr_mul(s[GR_ADAM_LR], s[GR_ADAM_SHRINK]), gr_div(mean, spread),
                       gr_div(s[GR_ADAM_LR], bias_of(s[GR_ADAM_BETA1], t)));
}

/* A matrix is inputs x outputs, as a Linear's weight is. A filter has its outputs first. */
static void muon_rule(gr_tensor **s, gr_tensor **t) {
    gr_tensor *g = gr_widen(t[GR_UPDATE_GRAD]), *beta = s[MUON_MOMENTUM];
    if (gr_same_shape(t[SQUARE], g)) return adamw_rule(s, t);
    if (gr_numel(g) == 0) return;
    gr_tensor *mean = blend_into(t[MOMENTUM], beta, g);
    gr_tensor *share = gr_where(gr_ne(s[MUON_NESTEROV], gr_number(0)), beta, gr_number(1));
    gr_tensor *ahead = gr_add(gr_mul(mean, share), gr_mul(g, gr_one_minus(share)));
    gr_tensor *step = orthogonalized(gr_reshape(ahead, GR_INTS(gr_size(g, 0), -1)), s);

    double outputs = (double)gr_size(g, g->rank == 2), inputs = (double)gr_numel(g) / outputs;
    gr_tensor *rate = gr_where(gr_ne(s[MUON_MATCHES_ADAMW], gr_number(0)),
                               gr_scale(s[MUON_LR], 0.2 * sqrt(fmax(outputs, inputs))),
                               gr_scale(s[MUON_LR], sqrt(fmax(outputs / inputs, 1))));
    shrink_and_descend(t, gr_mul(s[MUON_LR], s[GR_ADAM_SHRINK]), gr_reshape(step, gr_shape(g)),
                       rate);
}

GR_COMPOSED_OPTIMIZER(muon, 2, muon_rule);

/* ---- Adafactor (Shazeer and Stern, 2018) ---- */

enum { ROWS = GR_UPDATE_STATE, COLUMNS, VARIANCE };
enum { LR, BETA2_DECAY, EPS1, EPS2, CLIP, DECAY };

static gr_tensor *root_mean_square(gr_tensor *x) {
    return gr_scale(length_of(x), 1 / sqrt((double)gr_max(gr_numel(x), 1)));
}

/* The mean square of a matrix's gradient is kept only by row and by column. A step's size is
 * relative to the parameter's. An EPS1 of 0 stands for the dtype's epsilon. */
static void adafactor_rule(gr_tensor **s, gr_tensor **t) {
    gr_tensor *g = gr_widen(t[GR_UPDATE_GRAD]), *square = gr_square(g), *steps = t[GR_UPDATE_STEPS];
    gr_tensor *keep = gr_one_minus(gr_pow(steps, s[BETA2_DECAY])), *variance;
    gr_tensor *least = gr_where(gr_gt(s[EPS1], gr_number(0)), s[EPS1],
                                gr_number(g->dtype == GR_FLOAT64 ? DBL_EPSILON : FLT_EPSILON));
    if (g->rank > 1) {
        gr_tensor *rows = blend_into(t[ROWS], keep, gr_mean(square, GR_INTS(-1), true));
        gr_tensor *columns = blend_into(t[COLUMNS], keep, gr_mean(square, GR_INTS(-2), true));
        variance =
            gr_mul(gr_div(rows, gr_maximum(gr_mean(rows, GR_INTS(-2), true), least)), columns);
    } else {
        variance = blend_into(t[VARIANCE], keep, square);
    }
    gr_tensor *step = gr_div(g, gr_sqrt(gr_maximum(variance, gr_square(least))));
    gr_tensor *size = gr_maximum(root_mean_square(gr_widen(t[GR_UPDATE_PARAM])), s[EPS2]);
    gr_tensor *rate = gr_mul(size, gr_minimum(s[LR], gr_pow(steps, gr_number(-0.5))));
    gr_tensor *excess = gr_maximum(gr_div(root_mean_square(step), s[CLIP]), gr_number(1));
    shrink_and_descend(t, gr_mul(s[LR], s[DECAY]), step, gr_div(rate, excess));
}

GR_COMPOSED_OPTIMIZER(adafactor, 3, adafactor_rule);
