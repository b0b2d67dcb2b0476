/* Defining an optimizer's update: one op over all parameters, laid out as kernels/attrs/attrs.h
 * says. */
#pragma once

#include "runtime/ops/ops.h"

/* The update of one parameter. `t[GR_UPDATE_STEPS]` already counts this step. */
typedef void gr_update_rule(gr_tensor **settings, gr_tensor **t);

/* Rules and running statistics write through this. On a GPU it does nothing while a fault is
 * pending, so a bad batch changes no weight. */
gr_tensor *gr_update_write(gr_tensor *target, gr_tensor *value);

void gr_update_infer(gr_call *c, int n_states);
void gr_update_decompose(gr_call *c, int n_states, gr_update_rule *rule);
/* Takes (settings, then param, steps, state... for each), and updates those with a gradient. A
 * half-precision parameter has one more tensor after its states: its master copy. */
void gr_update_step(gr_call *c, int n_states, const gr_op *update);

/* Defines the fused op <id>_update, whose decomposition is `rule`, and <id>_step for Lua. */
#define GR_OPTIMIZER(id, n_states, rule)                                                           \
    static void id##_infer(gr_call *c) { gr_update_infer(c, n_states); }                           \
    static void id##_decompose(gr_call *c) { gr_update_decompose(c, n_states, rule); }             \
    GR_OP(id##_update, .infer = id##_infer, .decompose = id##_decompose);                          \
    static void id##_step(gr_call *c) { gr_update_step(c, n_states, &gr_op_##id##_update); }       \
    GR_OP(id##_step, GR_PARAMS(GR_INPUT(settings, TENSOR), GR_INPUT(tensors, TENSORS)),            \
          .decompose = id##_step)
