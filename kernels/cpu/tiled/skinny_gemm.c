/* Float32 GEMMs with only a few rows or columns.
 *
 * Each element of the large operand is used so seldom that packing it would cost more than the
 * arithmetic. So it is read once, in place and in memory order, against the small operand's few
 * vectors. */
#include "kernels/cpu/tiled/skinny_gemm.h"

#include "kernels/cpu/vector/lane_sums.h"

enum { FEW = 4, MAX_LINES = 4096, SMALLEST = 1024 };

/* sums[i][line] is the dot product of vector i and that line of the large operand. */
typedef struct job {
    const gr_launch *k;
    gr_matrices m;
    bool few_rows; /* or few columns */
    int64_t few, lines;
    int64_t vector_step, vector_depth_step, line_step, depth_step; /* strides */
    int parts;
    int64_t piece, pieces; /* lines in an item of work, and items in a GEMM */
} job;

typedef struct operands {
    const float *vectors; /* dense, one after another */
    const float *large;
    int64_t lines;
    float *sums; /* `piece` for each vector */
} operands;

/* Where lines are dense: inner products, of `some` lines at once. */
GR_INLINE void dot_lines(const job *j, operands o, int64_t first, int some, int few) {
    vec sums[FEW][8] = {0};
    const float *large = o.large + first * j->line_step;
    int64_t depth = j->m.depth;
    EACH_VECTOR(
        0, depth, UNROLLED for (int line = 0; line < some; line++) {
            vec x = vec_load_upto(large + line * j->line_step + c, left);
            UNROLLED for (int i = 0; i < few; i++) sums[i][line] =
                vec_fma(x, vec_load_upto(o.vectors + i * depth + c, left), sums[i][line]);
        });
    UNROLLED for (int i = 0; i < few; i++)
        vec_store_upto(o.sums + i * j->piece + first, vec_sum_each(sums[i], some), some);
}

/* Where they lie side by side: adds multiples of `some` of the large operand's rows. */
GR_INLINE void add_multiples(const job *j, operands o, int64_t first, int some, int few) {
    vec factors[FEW][8];
    UNROLLED for (int i = 0; i < few; i++) UNROLLED for (int d = 0; d < some; d++) factors[i][d] =
        vec_of(o.vectors[i * j->m.depth + first + d]);
    const float *large = o.large + first * j->depth_step;
    int64_t step = j->depth_step, piece = j->piece;
    EACH_VECTOR(
        0, o.lines, UNROLLED for (int i = 0; i < few; i++) {
            vec sum = {0};
            UNROLLED for (int d = 0; d < some; d++) sum =
                vec_fma(vec_load_upto(large + d * step + c, left), factors[i][d], sum);
            float *to = o.sums + i * piece + c;
            vec_store(to, vec_load(to) + sum);
        });
}

GR_INLINE void multiply(const job *j, operands o, int few) {
    int most = (int)gr_min(LANES, 8); /* their sums end up in one vector */
    int some = few == 1 ? most : few == 2 ? 4 : 3;
    int64_t i = 0;
    if (j->depth_step == 1) {
        for (; i + some <= o.lines; i += some) dot_lines(j, o, i, some, few);
        for (; i < o.lines; i++) dot_lines(j, o, i, 1, few);
    } else {
        memset(o.sums, 0, (size_t)(few * j->piece) * sizeof(float));
        for (; i + some <= j->m.depth; i += some) add_multiples(j, o, i, some, few);
        for (; i < j->m.depth; i++) add_multiples(j, o, i, 1, few);
    }
}

static void store(const job *j, const float *sums, int64_t batch, gr_range lines) {
    const gr_launch *k = j->k;
    const float *bias = k->in[2] ? k->in[2]->data : NULL;
    int64_t columns = j->m.columns, matrix = batch * j->m.rows * columns,
            count = lines.end - lines.begin;
    if (j->few_rows) {
        for (int64_t i = 0; i < j->few; i++)
            gr_finish_run(k, sums + i * j->piece, bias ? bias + lines.begin : NULL,
                          matrix + i * columns + lines.begin, count);
        return;
    }
    int64_t first = matrix + lines.begin * columns;
    float *to = (float *)k->out[0]->data + first;
    for (int64_t i = 0; i < columns; i++) {
        float shift = bias ? bias[i] : -0.0F;
        for (int64_t line = 0; line < count; line++)
            to[line * columns + i] = sums[i * j->piece + line] + shift;
    }
    gr_finish_run(k, to, NULL, first, count * columns);
}

static int64_t part_space(const job *j) {
    return gr_round_up(j->few * (j->piece + j->m.depth), LANES);
}

static const float *matrix_of(const job *j, int input, int64_t batch) {
    const gr_view *x = j->k->in[input];
    return (const float *)x->data + gr_batch_offset(x, j->k->out[0], batch);
}

static void multiply_piece(void *context, int64_t item, int part) {
    const job *j = context;
    int64_t batch = item / j->pieces, first = item % j->pieces * j->piece, depth = j->m.depth;
    operands o = {.vectors = matrix_of(j, !j->few_rows, batch),
                  .large = matrix_of(j, j->few_rows, batch) + first * j->line_step,
                  .lines = gr_min(j->piece, j->lines - first),
                  .sums = (float *)j->k->workspace + part * part_space(j)};
    if (j->vector_depth_step != 1 || (j->few > 1 && j->vector_step != depth)) {
        float *dense = o.sums + j->few * j->piece;
        for (int64_t i = 0; i < j->few; i++)
            for (int64_t d = 0; d < depth; d++)
                dense[i * depth + d] = o.vectors[i * j->vector_step + d * j->vector_depth_step];
        o.vectors = dense;
    }
    if (j->few == 1) multiply(j, o, 1);
    else if (j->few == 2) multiply(j, o, 2);
    else if (j->few == 3) multiply(j, o, 3);
    else multiply(j, o, FEW);
    gr_float_mode flushing = gr_enter_float_mode(false);
    store(j, o.sums, batch, (gr_range){first, first + o.lines});
    gr_set_float_mode(flushing);
}

static job describe(const gr_launch *k) {
    gr_matrices m = gr_matrices_of(k);
    if (m.rows <= m.columns)
        return (job){k, m, true, m.rows, m.columns, m.a_row, m.a_column, m.b_column, m.b_row};
    return (job){k, m, false, m.columns, m.rows, m.b_column, m.b_row, m.a_row, m.a_column};
}

static job job_for(const gr_launch *k) {
    job j = describe(k);
    j.parts = gr_gemm_parts(k, 16 * (double)j.m.batches * (double)j.lines * (double)j.m.depth);
    int64_t pieces = gr_max(gr_ceil_div(j.parts, j.m.batches), gr_ceil_div(j.lines, MAX_LINES));
    j.piece = gr_round_up(gr_ceil_div(j.lines, pieces), 2L * LANES);
    j.pieces = gr_ceil_div(j.lines, j.piece);
    j.parts = (int)gr_min(j.parts, j.pieces * j.m.batches);
    return j;
}

/* The large operand must have runs of a few vectors' length. */
bool gr_is_skinny(const gr_launch *k) {
    job j = describe(k);
    int64_t run = j.depth_step == 1 ? j.m.depth : j.lines;
    return j.few <= FEW && run >= 4L * LANES && j.m.depth >= SMALLEST / j.lines;
}

int64_t gr_skinny_gemm_space(const gr_launch *k) {
    job j = job_for(k);
    return j.parts * part_space(&j);
}

void gr_skinny_gemm(const gr_launch *k) {
    job j = job_for(k);
    gr_parallel_items(j.parts, j.m.batches * j.pieces, multiply_piece, &j);
}
