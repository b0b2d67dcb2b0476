/* What the fused LSTM ops hand to their kernels, on any back end. */
#pragma once

#include "kernels/common/kernel.h"

/* The order of an LSTM's gates along the last axis, which is PyTorch's. */
enum { GR_GATE_INPUT, GR_GATE_FORGET, GR_GATE_CANDIDATE, GR_GATE_OUTPUT, GR_LSTM_GATES };

/* The operands of lstm_scan, all row-major. `projected` is x W + b for every step. It and the
 * results are batch x time x units, with four times the units where they hold gates. */
enum { GR_SCAN_PROJECTED, GR_SCAN_WEIGHT, GR_SCAN_H0, GR_SCAN_C0 };
enum { GR_SCAN_Y, GR_SCAN_CELLS, GR_SCAN_GATES };

/* The inputs of lstm_scan_grad, of which the three gradients may be absent. Its results are the
 * gradients of `projected`, h0 and c0. */
enum {
    GR_BACK_GRAD_Y,
    GR_BACK_GRAD_CELLS,
    GR_BACK_GRAD_GATES,
    GR_BACK_WEIGHT,
    GR_BACK_C0,
    GR_BACK_CELLS,
    GR_BACK_GATES
};

typedef struct gr_attention_attrs {
    double scale;
    bool causal; /* the last query sees every key, and each earlier query one fewer */
} gr_attention_attrs;
