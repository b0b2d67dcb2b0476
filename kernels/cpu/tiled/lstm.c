/* The float32 LSTM time loop, forward and backward.
 *
 * The recurrent weight is packed once. Each step is then cut into tiles of some rows of the batch
 * by some units: a GEMM, and the gates' arithmetic straight after, while that is in the cache. A
 * tile needs only the previous step of its own rows.
 *
 * In the sequences, a step's rows lie far apart and usually in one set of the cache. So each step
 * also leaves a compact copy of what the next one will multiply. */
#include "kernels/attrs/sequence.h"
#include "kernels/cpu/matrices.h"
#include "kernels/cpu/tiled/packed_gemm.h"

enum { STEP_ROWS = 48, MIN_ROWS = 12 };

typedef struct job job;

/* Steps are counted in the order of running. */
typedef struct tile {
    int64_t step;
    gr_range rows, units;
} tile;

struct job {
    const gr_launch *k;
    int64_t batch, time, units;
    int64_t steps, step; /* how many to run, and the one that the threads are sharing */
    void (*pack)(const job *j, gr_range units);
    void (*multiply)(const job *j, tile at); /* for one panel of units */
    void (*finish)(const job *j, tile at, int64_t row);
};

/* The packed weight for a panel of units: four gates' worth, forward or backward. */
static float *panel_at(const job *j, int64_t unit) {
    return (float *)j->k->workspace + unit * GR_LSTM_GATES * j->units;
}

/* After the weight come three compact matrices, each large enough for every gate of every row. Two
 * take turns to carry a step's result to the next, and one holds the forward GEMM's sums. */
enum { SUMS = 2, COMPACT_MATRICES };

static int64_t compact_width(const job *j) {
    return GR_LSTM_GATES * gr_round_up(j->units, PANEL) + PANEL;
}

static float *compact_row(const job *j, int64_t matrix, int64_t row) {
    return panel_at(j, gr_panel_width(j->units)) + (matrix * j->batch + row) * compact_width(j);
}

static int64_t count_of(gr_range r) { return r.end - r.begin; }

static const float *input(const job *j, int index) {
    return j->k->in[index] ? j->k->in[index]->data : NULL;
}

static float *output(const job *j, int index) { return j->k->out[index]->data; }

/* ---- Sharing the tiles among threads ---- */

static void run_tiles(const job *j, int64_t step, gr_range rows, gr_range units) {
    int64_t panels = gr_ceil_div(count_of(units), PANEL);
    for (; rows.begin < rows.end && !gr_interrupted(j->k); rows.begin += STEP_ROWS) {
        gr_range some = {rows.begin, gr_min(rows.begin + STEP_ROWS, rows.end)};
        /* Alternate directions, so that a step starts with the panels that are still cached. */
        for (int64_t i = 0; i < panels; i++)
            j->multiply(j, (tile){step, some,
                                  gr_piece(units.begin / PANEL + (step % 2 ? panels - 1 - i : i),
                                           PANEL, j->units)});
        for (int64_t row = some.begin; row < some.end; row++)
            j->finish(j, (tile){step, some, units}, row);
    }
}

static void pack_part(void *context, gr_part part) {
    const job *j = context;
    for (gr_range r = gr_share(j->units, PANEL, part); r.begin < r.end; r.begin += PANEL)
        j->pack(j, gr_piece(r.begin / PANEL, PANEL, j->units));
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
    int by_units = (int)gr_min(panels, gr_gemm_parts(j->k, step_work));
    int by_rows = gr_gemm_parts(j->k, step_work * (double)j->steps);
    by_rows = (int)gr_max(1, gr_min(by_rows, j->batch / MIN_ROWS));
    gr_parallel(by_units, pack_part, j);
    if (by_rows >= by_units) gr_parallel(by_rows, rows_part, j);
    else
        for (j->step = 0; j->step < j->steps; j->step++) gr_parallel(by_units, units_part, j);
}

static job job_for(const gr_launch *k) {
    const int64_t *shape = k->out[0]->shape;
    return (job){k, shape[0], shape[1], k->out[1]->shape[k->out[1]->rank - 1]};
}

static gr_kernel_needs prepare(const gr_launch *k) {
    job j = job_for(k);
    int64_t floats = gr_packed_size(GR_LSTM_GATES * j.units, j.units) +
                     COMPACT_MATRICES * j.batch * compact_width(&j);
    return (gr_kernel_needs){(size_t)floats * sizeof(float)};
}

/* ---- Forward ---- */

static gr_packed gate_weight(const job *j, gr_range units, int gate) {
    return (gr_packed){panel_at(j, units.begin) + gate * gr_packed_size(j->units, count_of(units)),
                       j->units, count_of(units)};
}

static void pack_forward(const job *j, gr_range units) {
    for (int gate = 0; gate < GR_LSTM_GATES; gate++)
        gr_pack((float *)gate_weight(j, units, gate).panels,
                input(j, GR_SCAN_WEIGHT) + gate * j->units + units.begin, GR_LSTM_GATES * j->units,
                1, j->units, count_of(units));
}

static void multiply_forward(const job *j, tile at) {
    int64_t n = j->units, row = at.rows.begin;
    const float *h =
        at.step ? compact_row(j, (at.step - 1) % 2, row) : input(j, GR_SCAN_H0) + row * n;
    for (int gate = 0; gate < GR_LSTM_GATES; gate++)
        gr_multiply_packed(&(gr_packed_gemm){
            count_of(at.rows), n, h, at.step ? compact_width(j) : n, 1,
            gate_weight(j, at.units, gate), compact_row(j, SUMS, row) + gate * n + at.units.begin,
            compact_width(j)});
}

/* Two loops, each with short chains of dependence, overlap better than one with a long chain. */
static void finish_forward(const job *j, tile at, int64_t row) {
    int64_t n = j->units, first = (row * j->time + at.step) * n;
    const float *projected = input(j, GR_SCAN_PROJECTED) + GR_LSTM_GATES * first;
    const float *sums = compact_row(j, SUMS, row);
    float *gates = output(j, GR_SCAN_GATES) + GR_LSTM_GATES * first;
    for (int64_t gate = 0; gate < GR_LSTM_GATES; gate++)
        EACH_VECTOR(gate * n + at.units.begin, gate * n + at.units.end, {
            vec z = vec_load_upto(sums + c, left) + vec_load_upto(projected + c, left);
            vec_store_upto(gates + c, gate == GR_GATE_CANDIDATE ? vec_tanh(z) : vec_sigmoid(z),
                           left);
        });

    float *cells = output(j, GR_SCAN_CELLS) + first, *y = output(j, GR_SCAN_Y) + first;
    const float *earlier = at.step ? cells - n : input(j, GR_SCAN_C0) + row * n;
    float *carried = compact_row(j, at.step % 2, row);
    EACH_VECTOR(at.units.begin, at.units.end, {
        vec a[GR_LSTM_GATES];
        for (int i = 0; i < GR_LSTM_GATES; i++) a[i] = vec_load_upto(gates + i * n + c, left);
        vec cell = a[GR_GATE_FORGET] * vec_load_upto(earlier + c, left) +
                   a[GR_GATE_INPUT] * a[GR_GATE_CANDIDATE];
        vec h = a[GR_GATE_OUTPUT] * vec_tanh(cell);
        vec_store_upto(cells + c, cell, left);
        vec_store_upto(y + c, h, left);
        vec_store_upto(carried + c, h, left);
    });
}

static void lstm_scan(const gr_launch *k) {
    job j = job_for(k);
    j.steps = j.time;
    j.pack = pack_forward;
    j.multiply = multiply_forward;
    j.finish = finish_forward;
    run_steps(&j);
}

GR_CPU_KERNEL(lstm_scan, GR_ONLY(GR_FLOAT32), lstm_scan, prepare);

/* ---- Backward. The gradients of h0 and c0 carry those of h and c from step to step. ---- */

enum { GRAD_PROJECTED, GRAD_H, GRAD_C };

static void pack_backward(const job *j, gr_range units) {
    int64_t width = GR_LSTM_GATES * j->units;
    gr_pack(panel_at(j, units.begin), input(j, GR_BACK_WEIGHT) + units.begin * width, 1, width,
            width, count_of(units));
}

/* The first step has no GEMM, and one more step at the end has nothing else. */
static void multiply_backward(const job *j, tile at) {
    int64_t n = j->units, row = at.rows.begin;
    gr_packed weight = {panel_at(j, at.units.begin), GR_LSTM_GATES * n, count_of(at.units)};
    if (at.step > 0)
        gr_multiply_packed(&(gr_packed_gemm){
            count_of(at.rows), weight.depth, compact_row(j, (at.step - 1) % 2, row),
            compact_width(j), 1, weight, output(j, GRAD_H) + row * n + at.units.begin, n});
}

GR_INLINE vec load_if_any(const float *x, int64_t offset, int64_t left) {
    return x ? vec_load_upto(x + offset, left) : (vec){0};
}

static void finish_backward(const job *j, tile at, int64_t row) {
    int64_t n = j->units, t = j->time - 1 - at.step, first = (row * j->time + t) * n;
    if (t < 0) return;
    const float *cells = input(j, GR_BACK_CELLS) + first;
    const float *earlier = t ? cells - n : input(j, GR_BACK_C0) + row * n;
    const float *gates = input(j, GR_BACK_GATES) + GR_LSTM_GATES * first;
    float *dz = output(j, GRAD_PROJECTED) + GR_LSTM_GATES * first;
    const float *later_dh = at.step ? output(j, GRAD_H) + row * n : NULL;
    float *carried = output(j, GRAD_C) + row * n;
    float *compact = compact_row(j, at.step % 2, row);
    for (int64_t u = at.units.begin; u < at.units.end; u += LANES) {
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
            vec_store_upto(compact + i * n + u, da[i] * slope, left);
        }
        vec_store_upto(carried + u, dc * a[GR_GATE_FORGET], left);
    }
}

static gr_kernel_needs prepare_backward(const gr_launch *k) {
    if (k->in[GR_BACK_GRAD_GATES])
        return (gr_kernel_needs){.refusal = "this is a second derivative"};
    return prepare(k);
}

static void lstm_scan_grad(const gr_launch *k) {
    job j = job_for(k);
    j.steps = j.time + 1;
    j.pack = pack_backward;
    j.multiply = multiply_backward;
    j.finish = finish_backward;
    run_steps(&j);
}

GR_CPU_KERNEL(lstm_scan_grad, GR_ONLY(GR_FLOAT32), lstm_scan_grad, prepare_backward);
