/* One step of the LSTM's time loop, except for its matmul, on operands laid out as in sequence.h. A
 * cell reads and writes whole sequences at its step, so nothing is copied. */
#pragma once

#include "kernels/attrs/sequence.h"

typedef struct gr_cell_attrs {
    int64_t step;
} gr_cell_attrs;

/* The inputs of lstm_cell. `recurrent` is h W, and the last three are also its outputs. */
enum { GR_CELL_RECURRENT, GR_CELL_PROJECTED, GR_CELL_C0, GR_CELL_Y, GR_CELL_CELLS, GR_CELL_GATES };

/* lstm_cell_grad takes the inputs of lstm_scan_grad and then these. The first two come from the
 * next step, and are absent at the last. It gives `dz`, written at its step, and a new `dc`. */
enum { GR_CELL_DH = GR_BACK_GATES + 1, GR_CELL_DC, GR_CELL_DZ };
