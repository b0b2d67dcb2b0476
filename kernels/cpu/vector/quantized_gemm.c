/* The kernel of quantized_linear: float32 rows times a matrix of 8-bit or 4-bit codes.
 *
 * The rows are first rounded to int8, in blocks of 32 with a scale each, as the weights are. The
 * sum over one block is then all in integers, and joins a float32 total times the two scales.
 *
 * The weights are stored in the order of use (kernels/attrs/quantized.h), so nothing is packed. A
 * lane is an output: one broadcast of four activations feeds a whole vector of them, and no sum
 * ever crosses lanes. Each result adds up its blocks in order, so it depends neither on the other
 * rows nor on the threads. */
#include <stdatomic.h>

#include "kernels/attrs/quantized.h"
#include "kernels/cpu/vector/byte_dot.h"
#include "kernels/cpu/vector/epilogue.h"

/* A tile of results is at most TILE_ROWS x PANEL. AVX-512 and NEON have the registers for its
 * integer sums and its totals; the others keep the totals in the L1 cache. */
#if LANES == 16
enum { TILE_ROWS = 6, PANEL = 32 };
#elif GR_ISA == GR_ISA_NEON
enum { TILE_ROWS = 3, PANEL = 16 };
#else
enum { TILE_ROWS = LANES / 2, PANEL = 16 };
#endif

enum {
    SPAN_BYTES = 128 << 10, /* of weights, which stay in the L2 cache while the rows pass */
    PREFETCH_BYTES = 4096,
    MIN_TASK_ROWS = 8 * TILE_ROWS
};

#define UNROLLED _Pragma("GCC unroll 8")

/* 32 activations of one row. The rows of a tile are interleaved block by block. */
typedef struct block {
    int8_t values[GR_BLOCK_INPUTS];
    float scale;
    int32_t offset; /* see byte_dot.h */
} block;

typedef struct job job;
typedef void tile_function(const job *j, const block *x, int64_t row, gr_range columns);

struct job {
    const gr_launch *k;
    const uint8_t *codes;
    const uint16_t *scales;
    const float *bias;
    float *y;
    gr_epilogue epilogue;
    int64_t rows, inputs, outputs, blocks;
    int bits, parts;
    int64_t span, spans, task_rows; /* a task is `task_rows` rows of `span` columns */
    tile_function *const *tiles;    /* by their number of rows, less one */
};

/* ---- Rounding the activations ---- */

/* A NaN or an infinity makes the scale NaN, and so every result of its row. */
GR_INLINE void round_block(block *to, const float *x, int zero) {
    enum { VECTORS = GR_BLOCK_INPUTS / LANES };
    const float rounder = 0x1.8p23F; /* adding it leaves the nearest integer in the low bits */
    vec peaks = {0}, sums = {0};
    UNROLLED for (int64_t v = 0; v < VECTORS; v++) peaks =
        vec_running_max(peaks, (vec)((ivec)vec_load(x + v * LANES) & INT32_MAX));
    float peak = vec_max_lane(peaks), factor = 127 / (peak > 0x1p-120F ? peak : 0x1p-120F);
    int32_t wholes[GR_BLOCK_INPUTS];
    UNROLLED for (int64_t v = 0; v < VECTORS; v++) {
        vec shifted = vec_fma(vec_load(x + v * LANES), vec_of(factor), vec_of(rounder));
        vec_store(wholes + v * LANES, shifted);
        sums += shifted - rounder;
    }
    for (int i = 0; i < GR_BLOCK_INPUTS; i++) to->values[i] = (int8_t)wholes[i];
    float sum = vec_sum(sums);
    to->scale = sum == sum ? peak * (1.0F / 127) : NAN;
    to->offset = sum == sum ? -zero * (int32_t)sum : 0;
}

/* Rounds the tile of rows that starts at `first`. */
static void round_tile(const job *j, block *to, int64_t first) {
    int64_t rows = gr_min(TILE_ROWS, j->rows - first), whole = j->inputs / GR_BLOCK_INPUTS;
    int zero = gr_zero_code(j->bits);
    for (int64_t r = 0; r < rows; r++) {
        const float *x = (const float *)j->k->in[0]->data + (first + r) * j->inputs;
        for (int64_t b = 0; b < whole; b++)
            round_block(to + b * rows + r, x + b * GR_BLOCK_INPUTS, zero);
        if (whole == j->blocks) continue;
        float padded[GR_BLOCK_INPUTS] = {0};
        memcpy(padded, x + whole * GR_BLOCK_INPUTS,
               (size_t)(j->inputs % GR_BLOCK_INPUTS) * sizeof *x);
        round_block(to + whole * rows + r, padded, zero);
    }
}

/* ---- One tile of results ---- */

GR_INLINE ivec load_codes(const uint8_t *tile, int64_t step, int bits) {
    vec_bits bytes = (vec_bits)vec_load(tile + step % bits * GR_STEP_BYTES);
    return (ivec)(bits == 8 ? bytes : (step < bits ? bytes : bytes >> 4) & 0x0f0f0f0fU);
}

/* The last four arguments are constants once inlined. */
GR_INLINE void multiply_tile(const job *j, const block *x, int64_t row, int64_t column, int rows,
                             int vectors, int bits, bool native) {
    enum { MOST_VECTORS = PANEL / LANES, PER_GROUP = GR_GROUP_OUTPUTS / LANES };
    int64_t blocks = j->blocks, first = column / GR_GROUP_OUTPUTS * blocks;
    const uint8_t *codes = j->codes + first * gr_tile_bytes(bits);
    const uint16_t *scales = j->scales + first * GR_GROUP_OUTPUTS;
    /* In tiles. A panel that reaches past the last group reads that one twice. */
    int64_t next_group = column + GR_GROUP_OUTPUTS < j->outputs ? blocks : 0;
    vec totals[TILE_ROWS][MOST_VECTORS];
    UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)
        totals[r][v] = (vec){0};

    for (int64_t b = 0; b < blocks; b++, x += rows) {
        ivec sums[TILE_ROWS][MOST_VECTORS];
        UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)
            sums[r][v] = dot_begin(x[r].offset, native);
        UNROLLED for (int64_t step = 0; step < GR_BLOCK_STEPS; step++) {
            ivec w[MOST_VECTORS];
            UNROLLED for (int64_t v = 0; v < vectors; v++) {
                const uint8_t *tile =
                    codes + (b + v / PER_GROUP * next_group) * gr_tile_bytes(bits);
                w[v] = load_codes(tile + v % PER_GROUP * (int64_t)sizeof(vec), step, bits);
                if (v % PER_GROUP == 0 && step < bits)
                    __builtin_prefetch(tile + step * GR_STEP_BYTES + PREFETCH_BYTES);
            }
            UNROLLED for (int r = 0; r < rows; r++) {
                int32_t four;
                memcpy(&four, x[r].values + step * GR_STEP_INPUTS, sizeof four);
                UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] =
                    dot_add(sums[r][v], w[v], ivec_of(four), bits, native);
            }
        }
        UNROLLED for (int64_t v = 0; v < vectors; v++) {
            const uint16_t *at = scales + (b + v / PER_GROUP * next_group) * GR_GROUP_OUTPUTS;
            if (v % PER_GROUP == 0) __builtin_prefetch(at + PREFETCH_BYTES / 16);
            vec scale = vec_load_as(GR_BFLOAT16, at + v % PER_GROUP * LANES);
            UNROLLED for (int r = 0; r < rows; r++) {
                ivec sum = dot_end(sums[r][v], x[r].offset, bits, native);
                totals[r][v] =
                    vec_fma(__builtin_convertvector(sum, vec), scale * x[r].scale, totals[r][v]);
            }
        }
    }

    UNROLLED for (int64_t v = 0; v < vectors; v++) {
        int64_t c = column + v * LANES, left = j->outputs - c;
        if (left <= 0) break;
        vec bias = j->bias ? vec_load_upto(j->bias + c, left) : (vec){0};
        UNROLLED for (int r = 0; r < rows; r++) {
            int64_t at = (row + r) * j->outputs + c;
            vec y = totals[r][v] + bias;
            if (j->epilogue.addend) y += vec_load_upto(j->epilogue.addend + at, left);
            vec_store_upto(j->y + at, y, left);
        }
    }
}

/* A single row waits only on memory, which is quickest when read in order: a group at a time. */
#define TILE(rows, bits, native)                                                                   \
    static void tile_##rows##_##bits##_##native(const job *j, const block *x, int64_t row,         \
                                                gr_range columns) {                                \
        enum { WIDTH = (rows) == 1 ? (int)GR_GROUP_OUTPUTS : (int)PANEL };                         \
        if ((rows) > TILE_ROWS || ((native) && !MAY_HAVE_NATIVE_DOT)) return;                      \
        for (int64_t column = columns.begin; column < columns.end; column += WIDTH)                \
            multiply_tile(j, x, row, column, rows, WIDTH / LANES, bits, native);                   \
    }
#define TILE_NAME(rows, bits, native) tile_##rows##_##bits##_##native,
#define EACH_HEIGHT(X, ...)                                                                        \
    X(1, __VA_ARGS__)                                                                              \
    X(2, __VA_ARGS__) X(3, __VA_ARGS__) X(4, __VA_ARGS__) X(5, __VA_ARGS__) X(6, __VA_ARGS__)

EACH_HEIGHT(TILE, 4, 0)
EACH_HEIGHT(TILE, 4, 1)
EACH_HEIGHT(TILE, 8, 0)
EACH_HEIGHT(TILE, 8, 1)

static tile_function *const *tiles_for(int bits) {
    static tile_function *const tiles[2][2][6] = {
        {{EACH_HEIGHT(TILE_NAME, 4, 0)}, {EACH_HEIGHT(TILE_NAME, 4, 1)}},
        {{EACH_HEIGHT(TILE_NAME, 8, 0)}, {EACH_HEIGHT(TILE_NAME, 8, 1)}}};
    static atomic_int native = -1;
    if (native < 0) native = wants_native_dot();
    return tiles[bits == 8][native];
}

/* ---- Dividing the work ---- */

/* With one tile of rows, each thread rounds its own copy, which is quicker than waiting. */
static bool is_thin(const job *j) { return j->rows <= TILE_ROWS; }

static int64_t thin_space(const job *j) { return gr_round_up(j->rows * j->blocks, 8); }

static void run_thin_part(void *context, gr_part part) {
    const job *j = context;
    gr_range columns = gr_share(j->outputs, PANEL, part);
    int64_t first = columns.begin / GR_GROUP_OUTPUTS * j->blocks;
    for (int64_t at = 0; at < PREFETCH_BYTES; at += GR_STEP_BYTES)
        __builtin_prefetch(j->codes + first * gr_tile_bytes(j->bits) + at);
    for (int64_t at = 0; at < PREFETCH_BYTES / 16; at += 32)
        __builtin_prefetch(j->scales + first * GR_GROUP_OUTPUTS + at);
    block *x = (block *)j->k->workspace + part.index * thin_space(j);
    round_tile(j, x, 0);
    j->tiles[j->rows - 1](j, x, 0, columns);
}

static void round_part(void *context, gr_part part) {
    const job *j = context;
    for (gr_range r = gr_share(j->rows, TILE_ROWS, part); r.begin < r.end; r.begin += TILE_ROWS)
        round_tile(j, (block *)j->k->workspace + r.begin * j->blocks, r.begin);
}

static void run_task(void *context, int64_t item, int part) {
    const job *j = context;
    (void)part;
    gr_range columns = gr_piece(item % j->spans, j->span, j->outputs);
    gr_range rows = gr_piece(item / j->spans, j->task_rows, j->rows);
    for (int64_t row = rows.begin; row < rows.end && !gr_interrupted(j->k); row += TILE_ROWS)
        j->tiles[gr_min(TILE_ROWS, rows.end - row) - 1](
            j, (const block *)j->k->workspace + row * j->blocks, row, columns);
}

static job job_for(const gr_launch *k) {
    const int64_t *shape = ((const gr_quantized_attrs *)k->attrs)->shape.at;
    job j = {k,
             .rows = gr_count(k->out[0]) / shape[0],
             .inputs = shape[1],
             .outputs = shape[0],
             .blocks = k->in[1]->shape[1],
             .bits = gr_code_bits(k->in[1])};
    /* Reading a weight from memory takes about as long as multiplying it by 8 rows. */
    double work = (double)(j.rows + 8) * (double)j.inputs * (double)j.outputs / 24;
    j.parts = gr_parts(k, work < 0x1p60 ? (int64_t)work : INT64_MAX);
    if (is_thin(&j)) j.parts = (int)gr_min(j.parts, gr_ceil_div(j.outputs, PANEL));
    return j;
}

/* Tasks are spans of columns. The rows are cut too if that leaves few for each thread. */
static int64_t choose_tasks(job *j) {
    int64_t panels = gr_ceil_div(j->outputs, PANEL);
    int64_t panel_bytes = j->blocks * gr_tile_bytes(j->bits) * (PANEL / GR_GROUP_OUTPUTS);
    int64_t wanted = j->parts > 1 ? 2L * GR_ITEMS_PER_PART * j->parts : 1;
    int64_t row_parts = gr_max(1, gr_min(j->parts, j->rows / MIN_TASK_ROWS));
    int64_t spans =
        gr_max(gr_ceil_div(panels * panel_bytes, SPAN_BYTES), gr_ceil_div(wanted, row_parts));
    j->span = gr_ceil_div(panels, spans) * PANEL;
    j->spans = gr_ceil_div(j->outputs, j->span);
    j->task_rows = gr_round_up(gr_ceil_div(j->rows, row_parts), TILE_ROWS);
    return j->spans * gr_ceil_div(j->rows, j->task_rows);
}

static gr_kernel_needs prepare(const gr_launch *k) {
    job j = job_for(k);
    int64_t blocks = is_thin(&j) ? j.parts * thin_space(&j) : j.rows * j.blocks;
    return (gr_kernel_needs){.workspace = (size_t)blocks * sizeof(block)};
}

static void multiply(const gr_launch *k) {
    job j = job_for(k);
    j.codes = k->in[1]->data;
    j.scales = k->in[2]->data;
    j.bias = k->in[3] ? k->in[3]->data : NULL;
    j.y = k->out[0]->data;
    j.epilogue = gr_epilogue_of(k);
    j.tiles = tiles_for(j.bits);
    if (is_thin(&j)) {
        gr_parallel(j.parts, run_thin_part, &j);
        return;
    }
    gr_parallel(gr_parts(k, 2 * j.rows * j.inputs), round_part, &j);
    gr_parallel_items(j.parts, choose_tasks(&j), run_task, &j);
}

GR_KERNELS_WITH_ADD(quantized_linear, multiply, prepare);
