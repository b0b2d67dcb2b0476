/* The float32 LSTM time loop, forward and backward.
 *
 * The recurrent weight is packed once. Each step is then cut into tiles of some rows of the batch
 * by one panel of units: a product into a small buffer, and the gates' arithmetic straight after,
 * while that is in the cache. A tile needs only the previous step of its own rows. */
#include "kernels/cpu/matrices.h"
#include "kernels/cpu/tiled/packed.h"
#include "kernels/sequence_attrs.h"

enum { STEP_ROWS = 32, FEWEST_ROWS = 12 };

typedef struct job job;

/* Rows from `row` and units from `unit`, at a step counted in the order of running. */
typedef struct tile {
    int64_t step, row, rows, unit, units;
} tile;

struct job {
    const gr_launch *k;
    int64_t batch, time, units;
    int64_t steps, step; /* how many to run, and the one that the threads are sharing */
    void (*pack)(const job *j, tile at);
    void (*run)(const job *j, tile at);
};

/* The packed weight for a panel of units: four gates' worth, forward or backward. */
static float *panel_at(const job *j, int64_t unit) {
    return (float *)j->k->workspace + unit * GR_LSTM_GATES * j->units;
}

static const float *input(const job *j, int index) {
    return j->k->in[index] ? j->k->in[index]->data : NULL;
}

static float *output(const job *j, int index) { return j->k->out[index]->data; }

/* ---- Sharing the tiles among threads ---- */

static void run_tiles(const job *j, int64_t step, gr_range rows, gr_range units) {
    int64_t panels = gr_ceil_div(units.end - units.begin, PANEL);
    for (int64_t i = 0; i < panels && !gr_abandoned(j->k); i++) {
        /* To and fro, so that a step starts with the panels that the last one left in the cache. */
        int64_t unit = units.begin + (step % 2 ? panels - 1 - i : i) * PANEL;
        for (int64_t row = rows.begin; row < rows.end; row += STEP_ROWS)
            j->run(j, (tile){step, row, gr_min(STEP_ROWS, rows.end - row), unit,
                             gr_min(PANEL, j->units - unit)});
    }
}

static void pack_part(void *context, gr_part part) {
    const job *j = context;
    for (gr_range r = gr_share(j->units, PANEL, part); r.begin < r.end; r.begin += PANEL)
        j->pack(j, (tile){.unit = r.begin, .units = gr_min(PANEL, r.end - r.begin)});
}

static void rows_part(void *context, gr_part part) {
    const job *j = context;
    for (int64_t step = 0; step < j->steps; step++)
        run_tiles(j, step, gr_share(j->batch, 1, part), (gr_range){0, j->units});
}

static void units_part(void *context, gr_part part) {
    const job *j = context;
    run_tiles(j, j->step, (gr_range){0, j->batch}, gr_share(j->units, PANEL, part));
}

/* Threads that each take rows of the batch never wait for each other, but each streams the whole
 * weight. With too few rows to pay for that, they take units instead, and meet after every step. */
static void run_steps(job *j) {
    double step_work = (double)gr_max(j->batch, 4) * GR_LSTM_GATES * (double)(j->units * j->units);
    int64_t panels = gr_ceil_div(j->units, PANEL);
    int by_units = (int)gr_min(panels, gr_product_parts(j->k, step_work));
    int by_rows = gr_product_parts(j->k, step_work * (double)j->steps);
    by_rows = (int)gr_max(1, gr_min(by_rows, j->batch / FEWEST_ROWS));
    gr_parallel(by_units, pack_part, j);
    if (by_rows >= by_units) gr_parallel(by_rows, rows_part, j);
    else
        for (j->step = 0; j->step < j->steps; j->step++) gr_parallel(by_units, units_part, j);
}

static job job_for(const gr_launch *k) {
    const int64_t *shape = k->out[0]->shape;
    return (job){k, shape[0], shape[1], k->out[1]->shape[k->out[1]->rank - 1]};
}

static gr_plan prepare(const gr_launch *k) {
    int64_t units = job_for(k).units;
    return (gr_plan){(size_t)gr_packed_size(GR_LSTM_GATES * units, units) * sizeof(float)};
}

/* ---- Forward ---- */

static gr_packed gate_weight(const job *j, tile at, int gate) {
    return (gr_packed){panel_at(j, at.unit) + gate * gr_packed_size(j->units, at.units), j->units,
                       at.units};
}

static void pack_forward(const job *j, tile at) {
    for (int gate = 0; gate < GR_LSTM_GATES; gate++)
        gr_pack((float *)gate_weight(j, at, gate).panels,
                input(j, GR_SCAN_WEIGHT) + gate * j->units + at.unit, GR_LSTM_GATES * j->units, 1,
                j->units, at.units);
}

static void forward_tile(const job *j, tile at) {
    _Alignas(vec) float sums[GR_LSTM_GATES][STEP_ROWS][PANEL];
    int64_t n = j->units, t = at.step;
    float *y = output(j, GR_SCAN_Y), *cells = output(j, GR_SCAN_CELLS);
    int64_t state_row = t ? j->time * n : n;
    const float *h = (t ? y + (t - 1) * n : input(j, GR_SCAN_H0)) + at.row * state_row;
    const float *c = (t ? cells + (t - 1) * n : input(j, GR_SCAN_C0)) + at.row * state_row;
    for (int gate = 0; gate < GR_LSTM_GATES; gate++)
        gr_multiply_packed(&(gr_packed_product){at.rows, n, h, state_row, 1,
                                                gate_weight(j, at, gate), sums[gate][0], PANEL});

    for (int64_t row = 0; row < at.rows; row++) {
        int64_t first = ((at.row + row) * j->time + t) * n;
        const float *projected = input(j, GR_SCAN_PROJECTED) + GR_LSTM_GATES * first + at.unit;
        float *gates = output(j, GR_SCAN_GATES) + GR_LSTM_GATES * first + at.unit;
        for (int64_t u = 0; u < at.units; u += LANES) {
            int64_t left = at.units - u, unit = at.unit + u;
            vec a[GR_LSTM_GATES];
            for (int i = 0; i < GR_LSTM_GATES; i++) {
                vec z = vec_load_upto(&sums[i][row][u], left) +
                        vec_load_upto(projected + i * n + u, left);
                a[i] = i == GR_GATE_CANDIDATE ? vec_tanh(z) : vec_sigmoid(z);
                vec_store_upto(gates + i * n + u, a[i], left);
            }
            vec cell = a[GR_GATE_FORGET] * vec_load_upto(c + row * state_row + unit, left) +
                       a[GR_GATE_INPUT] * a[GR_GATE_CANDIDATE];
            vec_store_upto(cells + first + unit, cell, left);
            vec_store_upto(y + first + unit, a[GR_GATE_OUTPUT] * vec_tanh(cell), left);
        }
    }
}

static void lstm_scan(const gr_launch *k) {
    job j = job_for(k);
    j.steps = j.time;
    j.pack = pack_forward;
    j.run = forward_tile;
    run_steps(&j);
}

GR_CPU_KERNEL(lstm_scan, GR_ONLY(GR_FLOAT32), lstm_scan, prepare);

/* ---- Backward. The gradients of h0 and c0 carry those of h and c from step to step. ---- */

enum { GRAD_PROJECTED, GRAD_H, GRAD_C };

static void pack_backward(const job *j, tile at) {
    int64_t width = GR_LSTM_GATES * j->units;
    gr_pack(panel_at(j, at.unit), input(j, GR_BACK_WEIGHT) + at.unit * width, 1, width, width,
            at.units);
}

GR_INLINE vec load_if_any(const float *x, int64_t offset, int64_t left) {
    return x ? vec_load_upto(x + offset, left) : (vec){0};
}

static void backward_row(const job *j, tile at, int64_t row, int64_t t) {
    int64_t n = j->units, first = (row * j->time + t) * n;
    const float *cells = input(j, GR_BACK_CELLS) + first;
    const float *earlier = t ? cells - n : input(j, GR_BACK_C0) + row * n;
    const float *gates = input(j, GR_BACK_GATES) + GR_LSTM_GATES * first;
    float *dz = output(j, GRAD_PROJECTED) + GR_LSTM_GATES * first;
    const float *later_dh = at.step ? output(j, GRAD_H) + row * n : NULL;
    float *carried = output(j, GRAD_C) + row * n;
    for (int64_t u = at.unit; u < at.unit + at.units; u += LANES) {
        int64_t left = n - u;
        vec squashed = vec_tanh(vec_load_upto(cells + u, left)), a[GR_LSTM_GATES];
        for (int i = 0; i < GR_LSTM_GATES; i++) a[i] = vec_load_upto(gates + i * n + u, left);
        vec dh =
            load_if_any(later_dh, u, left) + load_if_any(input(j, GR_BACK_GRAD_Y), first + u, left);
        vec dc = load_if_any(at.step ? carried : NULL, u, left) +
                 load_if_any(input(j, GR_BACK_GRAD_CELLS), first + u, left) +
                 dh * a[GR_GATE_OUTPUT] * (1 - squashed * squashed);
        vec da[] = {dc * a[GR_GATE_CANDIDATE], dc * vec_load_upto(earlier + u, left),
                    dc * a[GR_GATE_INPUT], dh * squashed};
        for (int i = 0; i < GR_LSTM_GATES; i++) {
            vec slope = i == GR_GATE_CANDIDATE ? 1 - a[i] * a[i] : a[i] * (1 - a[i]);
            vec_store_upto(dz + i * n + u, da[i] * slope, left);
        }
        vec_store_upto(carried + u, dc * a[GR_GATE_FORGET], left);
    }
}

/* The first step has no product, and one more step at the end has nothing else. */
static void backward_tile(const job *j, tile at) {
    int64_t n = j->units, width = GR_LSTM_GATES * n, t = j->time - 1 - at.step;
    if (at.step > 0) {
        const float *later = output(j, GRAD_PROJECTED) + (at.row * j->time + t + 1) * width;
        gr_packed weight = {panel_at(j, at.unit), width, at.units};
        gr_multiply_packed(&(gr_packed_product){at.rows, width, later, j->time * width, 1, weight,
                                                output(j, GRAD_H) + at.row * n + at.unit, n});
    }
    for (int64_t row = 0; row < at.rows && t >= 0; row++) backward_row(j, at, at.row + row, t);
}

static gr_plan prepare_backward(const gr_launch *k) {
    if (k->in[GR_BACK_GRAD_GATES]) return (gr_plan){.refusal = "this is a second derivative"};
    return prepare(k);
}

static void lstm_scan_grad(const gr_launch *k) {
    job j = job_for(k);
    j.steps = j.time + 1;
    j.pack = pack_backward;
    j.run = backward_tile;
    run_steps(&j);
}

GR_CPU_KERNEL(lstm_scan_grad, GR_ONLY(GR_FLOAT32), lstm_scan_grad, prepare_backward);
