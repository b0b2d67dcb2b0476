/* The pieces that optimizers' rules are written with. */
#pragma once

#include "kernels/attrs/attrs.h"
#include "runtime/ops/optim/update.h"

/* A setting of zero turns its term off, even one that is not finite. */
static inline gr_tensor *term(gr_tensor *setting, gr_tensor *x) {
    return gr_mul(gr_only_where(gr_ne(setting, gr_number(0)), x), setting);
}

/* The gradient with L2 weight decay, in the dtype of the state. */
static inline gr_tensor *decayed_gradient(gr_tensor **t, gr_tensor *decay) {
    return gr_add(gr_widen(t[GR_UPDATE_GRAD]), term(decay, gr_widen(t[GR_UPDATE_PARAM])));
}

/* average = keep * average + (1 - keep) * x */
static inline gr_tensor *blend_into(gr_tensor *average, gr_tensor *keep, gr_tensor *x) {
    return gr_update_write(average, gr_add(gr_mul(average, keep), gr_mul(x, gr_one_minus(keep))));
}

/* parameter -= rate * step */
static inline void descend(gr_tensor **t, gr_tensor *step, gr_tensor *rate) {
    gr_update_write(t[GR_UPDATE_PARAM], gr_sub(gr_widen(t[GR_UPDATE_PARAM]), gr_mul(step, rate)));
}

/* parameter -= rate * step + shrink * parameter, which is weight decay that bypasses the state. */
static inline void shrink_and_descend(gr_tensor **t, gr_tensor *shrink, gr_tensor *step,
                                      gr_tensor *rate) {
    gr_tensor *kept = gr_mul(gr_widen(t[GR_UPDATE_PARAM]), gr_one_minus(shrink));
    gr_update_write(t[GR_UPDATE_PARAM], gr_sub(kept, gr_mul(step, rate)));
}

/* 1 - beta^steps, by which an average that started from zero falls short. */
static inline gr_tensor *bias_of(gr_tensor *beta, gr_tensor **t) {
    return gr_one_minus(gr_pow(beta, t[GR_UPDATE_STEPS]));
}

/* As GR_OPTIMIZER, for an update that has no kernel. Its states may be smaller than the parameter,
 * as long as they broadcast to it. */
#define GR_COMPOSED_OPTIMIZER(id, n_states, rule)                                                  \
    static void id##_decompose(gr_call *c) { gr_update_decompose(c, n_states, rule); }             \
    GR_OP(id##_update, .decompose = id##_decompose);                                               \
    static void id##_step(gr_call *c) { gr_update_step(c, n_states, &gr_op_##id##_update); }       \
    GR_OP(id##_step, GR_PARAMS(GR_INPUT(settings, TENSOR), GR_INPUT(tensors, TENSORS)),            \
          .decompose = id##_step)
