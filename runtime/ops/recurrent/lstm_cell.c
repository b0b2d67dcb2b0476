/* The LSTM's time loop and its gradient, from matmuls and fused cells. */
#include "runtime/ops/recurrent/lstm.h"

#include <string.h>

#include "kernels/attrs/lstm_cell.h"

static void cell_infer(gr_call *c) {
    for (int i = GR_CELL_Y; i <= GR_CELL_GATES; i++) gr_return(c, c->in[i]);
}

GR_OP(lstm_cell, .attrs_size = sizeof(gr_cell_attrs), .infer = cell_infer);

static void cell_grad_infer(gr_call *c) {
    gr_return(c, c->in[GR_CELL_DZ]);
    gr_output(c, gr_shape(c->in[GR_BACK_C0]), c->in[GR_BACK_C0]->dtype);
}

GR_OP(lstm_cell_grad, .attrs_size = sizeof(gr_cell_attrs), .infer = cell_grad_infer);

bool gr_has_lstm_cell(const gr_tensor *x) {
    return x->device != GR_META && gr_find_kernel(&gr_op_lstm_cell, x->device, x->dtype);
}

/* Autocast may have narrowed the matmul, and a cell takes only its own dtype. */
static gr_tensor *matmul_in_dtype(gr_tensor *x, gr_tensor *weight) {
    return gr_contiguous(gr_cast(gr_matmul(x, weight), x->dtype));
}

void gr_scan_by_cells(gr_call *c) {
    gr_tensor **in = c->in, **out = c->out;
    for (int64_t t = 0; t < gr_size(out[GR_SCAN_Y], 1) && !gr_failed(); t++) {
        size_t mark = gr_pool_begin();
        gr_tensor *h = t ? gr_select(out[GR_SCAN_Y], 1, t - 1) : in[GR_SCAN_H0];
        GR_APPLY(lstm_cell, &(gr_cell_attrs){t}, matmul_in_dtype(h, in[GR_SCAN_WEIGHT]),
                 in[GR_SCAN_PROJECTED], in[GR_SCAN_C0], out[GR_SCAN_Y], out[GR_SCAN_CELLS],
                 out[GR_SCAN_GATES]);
        gr_pool_end(mark);
    }
}

void gr_scan_back_by_cells(gr_call *c) {
    const gr_tensor *gates = c->in[GR_BACK_GATES];
    gr_tensor *in[GR_CELL_DZ + 1] = {0}, *weight = gr_transposed(c->in[GR_BACK_WEIGHT]);
    memcpy(in, c->in, GR_CELL_DH * sizeof(gr_tensor *));
    in[GR_CELL_DZ] = gr_empty(gr_shape(gates), gates->dtype, c->device);
    size_t mark = gr_pool_begin();
    for (int64_t t = gr_size(gates, 1) - 1; t >= 0; t--) {
        gr_tensors out = gr_apply_all(&gr_op_lstm_cell_grad, &(gr_cell_attrs){t},
                                      (gr_tensors){GR_CELL_DZ + 1, in});
        if (gr_failed()) return;
        in[GR_CELL_DH] = matmul_in_dtype(gr_select(in[GR_CELL_DZ], 1, t), weight);
        in[GR_CELL_DC] = out.at[1];
        gr_pool_end_keeping(mark, (gr_tensors){2, in + GR_CELL_DH});
    }
    gr_return(c, in[GR_CELL_DZ]);
    gr_return(c, in[GR_CELL_DH]);
    gr_return(c, in[GR_CELL_DC]);
}
