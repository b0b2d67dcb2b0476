/* The LSTM's cell and its gradient, in float32. A thread takes one unit of one sample. */
#include "kernels/attrs/lstm_cell.h"
#include "kernels/cuda/launch.cuh"

namespace {

/* A launch's inputs, of which the absent are NULL. */
struct cell {
    float *in[GR_CELL_DZ + 1];
    int64_t count, time, units, step;
};

/* Where a unit lies among the states, in a sequence of them, and in a sequence of gates. */
struct place {
    int64_t sample, unit, state, gate;
};

__device__ place place_of(const cell &c, int64_t i) {
    int64_t unit = gr_divmod(i, c.units), row = (i * c.time + c.step) * c.units;
    return {i, unit, row + unit, GR_LSTM_GATES * row + unit};
}

__global__ void forward(cell c) {
    GR_GRID_LOOP(i, c.count) {
        place p = place_of(c, i);
        const float *recurrent =
            c.in[GR_CELL_RECURRENT] + p.sample * GR_LSTM_GATES * c.units + p.unit;
        float a[GR_LSTM_GATES], *cells = c.in[GR_CELL_CELLS];
        for (int gate = 0; gate < GR_LSTM_GATES; gate++) {
            float z = c.in[GR_CELL_PROJECTED][p.gate + gate * c.units] + recurrent[gate * c.units];
            a[gate] = gate == GR_GATE_CANDIDATE ? tanhf(z) : 1 / (1 + expf(-z));
        }
        float before = c.step > 0 ? cells[p.state - c.units] : c.in[GR_CELL_C0][i];
        float after = a[GR_GATE_FORGET] * before + a[GR_GATE_INPUT] * a[GR_GATE_CANDIDATE];
        for (int gate = 0; gate < GR_LSTM_GATES; gate++)
            c.in[GR_CELL_GATES][p.gate + gate * c.units] = a[gate];
        cells[p.state] = after;
        c.in[GR_CELL_Y][p.state] = a[GR_GATE_OUTPUT] * tanhf(after);
    }
}

__global__ void backward(cell c, float *earlier_dc) {
    auto given = [&](int input, int64_t at) { return c.in[input] ? c.in[input][at] : 0.0F; };
    GR_GRID_LOOP(i, c.count) {
        place p = place_of(c, i);
        const float *cells = c.in[GR_BACK_CELLS];
        float a[GR_LSTM_GATES], da[GR_LSTM_GATES], squashed = tanhf(cells[p.state]);
        for (int gate = 0; gate < GR_LSTM_GATES; gate++)
            a[gate] = c.in[GR_BACK_GATES][p.gate + gate * c.units];
        float dh = given(GR_CELL_DH, i) + given(GR_BACK_GRAD_Y, p.state);
        float dc = given(GR_CELL_DC, i) + dh * a[GR_GATE_OUTPUT] * (1 - squashed * squashed) +
                   given(GR_BACK_GRAD_CELLS, p.state);
        da[GR_GATE_INPUT] = dc * a[GR_GATE_CANDIDATE];
        da[GR_GATE_FORGET] = dc * (c.step > 0 ? cells[p.state - c.units] : c.in[GR_BACK_C0][i]);
        da[GR_GATE_CANDIDATE] = dc * a[GR_GATE_INPUT];
        da[GR_GATE_OUTPUT] = dh * squashed;
        for (int gate = 0; gate < GR_LSTM_GATES; gate++) {
            int64_t at = p.gate + gate * c.units;
            float slope = (gate == GR_GATE_CANDIDATE ? 1 : a[gate]) - a[gate] * a[gate];
            c.in[GR_CELL_DZ][at] = (da[gate] + given(GR_BACK_GRAD_GATES, at)) * slope;
        }
        earlier_dc[i] = dc * a[GR_GATE_FORGET];
    }
}

cell cell_of(const gr_launch *k, const gr_view *cells) {
    cell c = {{},
              cells->shape[0] * cells->shape[2],
              cells->shape[1],
              cells->shape[2],
              ((const gr_cell_attrs *)k->attrs)->step};
    for (int i = 0; i < k->n_in; i++) c.in[i] = k->in[i] ? (float *)k->in[i]->data : nullptr;
    return c;
}

void lstm_cell(const gr_launch *k) {
    cell c = cell_of(k, k->in[GR_CELL_CELLS]);
    GR_LAUNCH(forward, gr_blocks(c.count), GR_BLOCK, 0, k, c);
}

void lstm_cell_grad(const gr_launch *k) {
    cell c = cell_of(k, k->in[GR_BACK_CELLS]);
    GR_LAUNCH(backward, gr_blocks(c.count), GR_BLOCK, 0, k, c, (float *)k->out[1]->data);
}

} // namespace

GR_CUDA_KERNEL(lstm_cell, GR_ONLY(GR_FLOAT32), lstm_cell);
GR_CUDA_KERNEL(lstm_cell_grad, GR_ONLY(GR_FLOAT32), lstm_cell_grad);
