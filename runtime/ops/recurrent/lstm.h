/* The LSTM's time loop, which recurrent.c builds layers from. */
#pragma once

#include "kernels/attrs/sequence.h"
#include "runtime/ops/ops.h"

typedef gr_tensor *(*gr_activation)(gr_tensor *x);

/* The `index`th run of `units` along the last axis. */
static inline gr_tensor *gr_gate(gr_tensor *x, int index, int64_t units) {
    return gr_narrow(x, -1, index * units, units);
}
/* A state at every step and before the first: batch x (1 + time) x units. */
static inline gr_tensor *gr_with_initial_state(gr_tensor *initial, gr_tensor *steps) {
    return gr_cat(GR_TENSORS(gr_unsqueeze(initial, 1), steps), 1);
}

/* Takes and returns the operands of lstm_scan; the list is empty on failure. */
gr_tensors gr_lstm_scan(gr_tensors in, gr_activation gate, gr_activation output);

/* lstm_cell.c runs the loop unrecorded, as a matmul and a fused cell for each step. That takes a
 * device with the cell's kernel. */
bool gr_has_lstm_cell(const gr_tensor *x);
/* Writes the declared outputs of lstm_scan. */
void gr_scan_by_cells(gr_call *c);
/* Returns the results of lstm_scan_grad. */
void gr_scan_back_by_cells(gr_call *c);
