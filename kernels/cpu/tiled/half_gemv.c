/* A few rows times a half-precision matrix, as when a model decodes.
 *
 * Memory sets the speed, since each weight serves only a few multiply-adds. So the matrix is read
 * once and in order, widened in registers, and prefetched well ahead: the processor's own
 * prefetcher stops at the end of each page. Each sum is taken in an order that only the depth
 * decides, so neither the threads nor the other rows change it. */
#include "kernels/cpu/convert.h"
#include "kernels/cpu/tiled/half_gemm.h"

enum {
    MOST_ROWS = 8,
    ROWS = REGISTERS / 8, /* that share a load of the weights */
    LINES = 4,            /* columns of B that are summed together, if those are dense */
    STEPS = 4,            /* rows of B that are added together, otherwise */
    ITEM_BYTES = 32 << 10,
    MOST_COLUMNS = 2048,
    AHEAD_BYTES = 4096
};

typedef struct job {
    const gr_launch *k;
    gr_matrices m;
    int parts;
    int64_t width, pieces; /* columns in an item of work, and items in a matrix */
    int64_t padded_depth, part_space;
} job;

/* Some rows of A against some columns of B. */
typedef struct task {
    const float *a; /* rows of `padded_depth`, with zeros up to a whole vector */
    const uint16_t *b;
    int64_t columns;
    float *sums; /* rows of `width` */
} task;

/* The address may lie outside the tensor, which a prefetch does not mind. */
GR_INLINE void prefetch_beyond(const void *at, intptr_t bytes) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    __builtin_prefetch((const void *)((intptr_t)at + bytes), 0, 2);
}

/* ---- Where B's columns are dense, as in a file's outputs x inputs: dot products ---- */

/* `dtype`, `rows` and `lines` are constants. */
GR_INLINE void dot_lines(const job *j, task t, int64_t first, gr_dtype dtype, int rows, int lines) {
    vec sums[ROWS][LINES] = {0};
    int64_t step = j->m.b_column, depth = j->m.depth;
    const uint16_t *b = t.b + first * step;
    /* Lines that lie end to end are one stream, which is asked for in the order of memory. */
    intptr_t ahead = AHEAD_BYTES + 2 * step * LINES;
    EACH_VECTOR(0, depth, {
        for (int64_t i = 0; i < 2L * LANES * lines; i += 64)
            prefetch_beyond(b, ahead + 2 * c * lines + i);
        UNROLLED for (int line = 0; line < lines; line++) {
            vec weights = vec_load_as_upto(dtype, b + line * step + c, left);
            UNROLLED for (int i = 0; i < rows; i++) sums[i][line] =
                vec_fma(weights, vec_load(t.a + i * j->padded_depth + c), sums[i][line]);
        }
    });
    UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int line = 0; line < lines; line++)
        t.sums[i * j->width + first + line] = vec_sum(sums[i][line]);
}

/* ---- Where its rows are: sums of their multiples ---- */

GR_INLINE void add_steps(const job *j, task t, int64_t first, gr_dtype dtype, int rows, int steps) {
    vec factors[ROWS][STEPS];
    UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int d = 0; d < steps; d++) factors[i][d] =
        vec_of(t.a[i * j->padded_depth + first + d]);
    int64_t step = j->m.b_row, width = j->width;
    const uint16_t *b = t.b + first * step;
    intptr_t ahead = 2 * step * gr_round_up(gr_ceil_div(AHEAD_BYTES, t.columns), STEPS);
    EACH_VECTOR(0, t.columns, {
        vec sums[ROWS];
        UNROLLED for (int i = 0; i < rows; i++) sums[i] = vec_load(t.sums + i * width + c);
        UNROLLED for (int d = 0; d < steps; d++) {
            if (c % 32 == 0) prefetch_beyond(b + d * step + c, ahead);
            vec weights = vec_load_as_upto(dtype, b + d * step + c, left);
            UNROLLED for (int i = 0; i < rows; i++) sums[i] =
                vec_fma(weights, factors[i][d], sums[i]);
        }
        UNROLLED for (int i = 0; i < rows; i++) vec_store(t.sums + i * width + c, sums[i]);
    });
}

/* ---- Both ---- */

GR_INLINE void multiply_some(const job *j, task t, int64_t first, gr_dtype dtype, int rows,
                             bool is_whole) {
    if (j->m.b_row == 1) dot_lines(j, t, first, dtype, rows, is_whole ? LINES : 1);
    else add_steps(j, t, first, dtype, rows, is_whole ? STEPS : 1);
}

/* A few lines or steps meet all the rows of A, while they are in the first-level cache. */
GR_INLINE void multiply(const job *j, task t, gr_dtype dtype) {
    int64_t count = j->m.b_row == 1 ? t.columns : j->m.depth,
            some = j->m.b_row == 1 ? LINES : STEPS;
    for (int64_t first = 0; first < count; first += count - first >= some ? some : 1) {
        for (int64_t row = 0, rows; row < j->m.rows; row += rows) {
            task part = {t.a + row * j->padded_depth, t.b, t.columns, t.sums + row * j->width};
            int64_t left = count - first >= some ? j->m.rows - row : 0;
            rows = left >= ROWS ? ROWS : left >= 2 ? 2 : 1;
            if (left == 0) multiply_some(j, part, first, dtype, 1, false);
            else if (rows == 1) multiply_some(j, part, first, dtype, 1, true);
            else if (ROWS > 2 && rows == 2) multiply_some(j, part, first, dtype, 2, true);
            else multiply_some(j, part, first, dtype, ROWS, true);
        }
    }
}

/* A part's workspace starts with a vector that says which batch of A it holds. */
static int64_t *batch_held_by(const job *j, int part) {
    return (int64_t *)((float *)j->k->workspace + part * j->part_space);
}

static void widen_rows(const job *j, float *to, int64_t batch) {
    gr_dtype dtype = j->k->in[0]->dtype;
    int64_t size = gr_dtype_size(dtype);
    for (int64_t i = 0; i < j->m.rows; i++, to += j->padded_depth) {
        vec_store(to + (j->m.depth - 1) / LANES * LANES, (vec){0});
        gr_load_run(to, GR_FLOAT32, matrix_at(j->k, 0, batch) + i * j->m.a_row * size, dtype,
                    j->m.a_column * size, j->m.depth);
    }
}

static void multiply_piece(void *context, int64_t item, int part) {
    const job *j = context;
    const gr_matrices *m = &j->m;
    int64_t batch = item / j->pieces, *held = batch_held_by(j, part);
    gr_range columns = gr_piece(item % j->pieces, j->width, m->columns);
    float *a = (float *)held + LANES;
    if (*held != batch) widen_rows(j, a, *held = batch);
    task t = {a, (const uint16_t *)matrix_at(j->k, 1, batch) + columns.begin * m->b_column,
              columns.end - columns.begin, a + m->rows * j->padded_depth};
    if (m->b_row != 1) memset(t.sums, 0, (size_t)(m->rows * j->width) * sizeof(float));
    if (j->k->in[1]->dtype == GR_FLOAT16) multiply(j, t, GR_FLOAT16);
    else multiply(j, t, GR_BFLOAT16);
    gr_store_sums(j->k,
                  (gr_sums){t.sums, j->width, {batch * m->rows, (batch + 1) * m->rows}, columns});
}

/* Dense columns make small items, which balance the threads. Dense rows need long ones. */
static job job_for(const gr_launch *k) {
    job j = {k, gr_matrices_of(k)};
    const gr_matrices *m = &j.m;
    j.parts = gr_gemm_parts(k, 16 * (double)m->batches * (double)m->columns * (double)m->depth);
    int64_t pieces = m->b_row == 1 ? m->columns * m->depth * 2 / ITEM_BYTES : 1;
    pieces = gr_max(pieces, gr_ceil_div(m->columns, MOST_COLUMNS));
    pieces = gr_round_up(pieces, gr_ceil_div(j.parts, m->batches));
    j.width = gr_round_up(gr_ceil_div(m->columns, pieces), 16);
    j.pieces = gr_ceil_div(m->columns, j.width);
    j.parts = (int)gr_min(j.parts, j.pieces * m->batches);
    j.padded_depth = gr_round_up(m->depth, 16);
    j.part_space = gr_round_up(LANES + m->rows * (j.padded_depth + j.width), 16);
    return j;
}

bool gr_has_few_rows(const gr_launch *k) {
    gr_matrices m = gr_matrices_of(k);
    return m.rows <= MOST_ROWS && m.depth >= 2L * LANES;
}

int64_t gr_half_gemv_space(const gr_launch *k) {
    job j = job_for(k);
    return j.parts * j.part_space;
}

void gr_half_gemv(const gr_launch *k) {
    job j = job_for(k);
    for (int part = 0; part < j.parts; part++) *batch_held_by(&j, part) = -1;
    gr_parallel_items(j.parts, j.m.batches * j.pieces, multiply_piece, &j);
}
