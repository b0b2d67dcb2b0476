/* The LSTM's time loop as one product and one fused cell for each step, on a device that has the
 * cell's kernel. Nothing here is recorded. */
#ifndef GRAIN_OPS_LSTM_CELL_H
#define GRAIN_OPS_LSTM_CELL_H

#include "runtime/ops/ops.h"

bool gr_has_lstm_cell(const gr_tensor *x);
/* Writes the declared outputs of lstm_scan. */
void gr_scan_by_cells(gr_call *c);
/* Returns the results of lstm_scan_grad. */
void gr_scan_back_by_cells(gr_call *c);

#endif
