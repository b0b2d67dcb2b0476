/* The GEMM whose B is in half precision. B is converted as it is packed, a block at a time, so no
 * float32 copy of it ever exists.
 *
 * The micro-kernel works on 32-bit words. Usually a word is one element, widened. But AVX-512 may
 * have an instruction that multiplies two pairs of bfloat16 and adds both. If A is bfloat16 too, a
 * word is then two neighbours along the depth, and the same tiles do twice the work. */
#include "kernels/cpu/tiled/half_gemm.h"

#include "kernels/cpu/convert.h"
#include "kernels/cpu/vector/transpose.h"

/* A packed block of B fills half of a small L2 cache at most. */
enum { BLOCK_WORDS = 65536, BLOCK_DEPTH = 1024, BLOCK_COLUMNS = 128 };

/* A strip's sums stay in the first-level cache until they are rounded. */
enum { STRIP_ROWS = 4 * TILE_ROWS, TASK_STRIPS = 2, DEEP_TASK_STRIPS = 16, STAGED_LINES = 8 };

/* An operand as lines along the depth: the rows of A, or the columns of B. */
typedef struct lines {
    const uint16_t *at;
    int64_t count, depth;
    int64_t line_step, depth_step; /* one of the two is 1 */
    gr_dtype dtype;
    bool pairs;
} lines;

static int64_t words_in(const lines *x) { return x->pairs ? (x->depth + 1) / 2 : x->depth; }

/* Some of the lines, and some of their words. */
static lines part_of(lines x, gr_range some, gr_range words) {
    int64_t size = x.pairs ? 2 : 1;
    x.at += some.begin * x.line_step + words.begin * size * x.depth_step;
    x.count = some.end - some.begin;
    x.depth = gr_min(x.depth, words.end * size) - words.begin * size;
    return x;
}

/* ---- From halves to words ---- */

/* For dense lines: each becomes a row of words. */
static void copy_lines(float *to, const lines *x) {
    int64_t words = words_in(x);
    for (int64_t i = 0; i < x->count && words > 0; i++, to += words) {
        const uint16_t *from = x->at + i * x->line_step;
        to[words - 1] = 0;
        if (x->pairs) memcpy(to, from, (size_t)x->depth * sizeof *from);
        else gr_load_run(to, GR_FLOAT32, from, x->dtype, sizeof *from, x->depth);
    }
}

/* For lines that lie side by side: word d of a vector of them. */
GR_INLINE vec words_across(const lines *x, const uint16_t *from, int64_t d, int64_t left) {
    if (!x->pairs) return vec_load_as_upto(x->dtype, from + d * x->depth_step, left);
    vec_halves first = halves_upto(from + 2 * d * x->depth_step, left), second = {0};
    if (2 * d + 1 < x->depth) second = halves_upto(from + (2 * d + 1) * x->depth_step, left);
    return (vec)(load_half_bits(&first) | load_half_bits(&second) << 16);
}

/* Lays such lines out as gr_pack does, in panels of `panel` lines. */
GR_INLINE void pack_across(float *packed, lines x, int64_t panel) {
    int64_t words = words_in(&x), padded = gr_panel_width(x.count);
    for (int64_t d = 0; d < words; d++) {
        EACH_VECTOR(0, x.count, {
            int64_t first = c / panel * panel, width = gr_min(panel, padded - first);
            vec_store(packed + first * words + d * width + c - first,
                      words_across(&x, x.at + c, d, left));
        });
    }
}

/* Dense lines are transposed, from where they lie if they are whole words already. */
static void pack(float *packed, const lines *x, float *stage) {
    if (x->depth_step != 1) return pack_across(packed, *x, PANEL);
    int64_t words = words_in(x);
    if (x->pairs && (x->depth | x->line_step | (intptr_t)x->at / 2) % 2 == 0)
        return gr_pack(packed, (const float *)x->at, 1, x->line_step / 2, words, x->count);
    for (int64_t first = 0; first < x->count; first += PANEL, packed += PANEL * words) {
        int64_t count = gr_min(PANEL, x->count - first), width = gr_panel_width(count);
        if (count < width) memset(packed, 0, (size_t)(words * width) * sizeof(float));
        for (int64_t i = 0; i < count; i += STAGED_LINES) {
            gr_range some = {first + i, first + gr_min(i + STAGED_LINES, count)};
            lines staged = part_of(*x, some, (gr_range){0, words});
            copy_lines(stage, &staged);
            gr_transpose_floats(packed + i, width, stage, words, staged.count, words);
        }
    }
}

/* ---- The job ---- */

typedef struct job {
    const gr_launch *k;
    gr_matrices m;
    lines a, b;
    int parts;
    int64_t words, depth, width;   /* of the whole depth, and of a block */
    int64_t height, row_pieces;    /* a task's rows, and the tasks that share its columns */
    int64_t a_matrix, a_space;     /* floats for one matrix of A as words, and for them all */
    int64_t sums_rows, part_space; /* the sums that a part keeps, and all its floats */
    bool copies_a;
} job;

/* A part's workspace: this, a packed block, the sums, and the stage. */
typedef struct held_block {
    _Alignas(64) const uint16_t *at;
    int64_t count;
} held_block;

static held_block *workspace_of(const job *j, int part) {
    return (held_block *)((float *)j->k->workspace + j->a_space + part * j->part_space);
}

static lines matrix_of(const job *j, int input, int64_t batch) {
    lines x = input == 0 ? j->a : j->b;
    x.at = (const uint16_t *)matrix_at(j->k, input, batch);
    return x;
}

/* A becomes words once, for all the blocks of B. A transposed one is packed in narrow panels. */
static void copy_a(void *context, gr_part part) {
    const job *j = context;
    int64_t panels = gr_ceil_div(j->m.rows, LANES);
    for (gr_range r = gr_share(j->m.batches * panels, 1, part); r.begin < r.end; r.begin++) {
        gr_range rows = gr_piece(r.begin % panels, LANES, j->m.rows);
        lines x = part_of(matrix_of(j, 0, r.begin / panels), rows, (gr_range){0, j->words});
        float *to = (float *)j->k->workspace + r.begin * LANES * j->words;
        if (x.depth_step == 1) copy_lines(to, &x);
        else pack_across(to, x, LANES);
    }
}

/* Where word d of a row of A lies: the sum of these two. */
static int64_t row_offset(const job *j, int64_t row) {
    if (!j->copies_a) return j->a.pairs ? row * j->m.a_row / 2 : row * j->m.a_row;
    return j->a.depth_step == 1 ? row * j->words : (row - row % LANES) * j->words + row % LANES;
}

static int64_t word_step(const job *j) {
    return j->copies_a && j->a.depth_step != 1 ? LANES : j->m.a_column;
}

static void run_task(void *context, int64_t item, int part) {
    const job *j = context;
    const gr_matrices *m = &j->m;
    int64_t blocks = gr_ceil_div(m->columns, j->width), block = item / j->row_pieces % blocks;
    int64_t batch = item / j->row_pieces / blocks;
    gr_range rows = gr_piece(item % j->row_pieces, j->height, m->rows);
    gr_range columns = gr_piece(block, j->width, m->columns);
    held_block *held = workspace_of(j, part);
    float *packed = (float *)(held + 1), *sums = packed + j->depth * j->width;
    const float *a = j->copies_a ? (float *)j->k->workspace + batch * j->a_matrix
                                 : (const float *)matrix_at(j->k, 0, batch);
    lines b = matrix_of(j, 1, batch);

    int64_t a_rows[STRIP_ROWS], c_rows[STRIP_ROWS], a_depths[BLOCK_DEPTH], step = word_step(j);
    for (int64_t d = 0; d < j->depth; d++) a_depths[d] = d * step;
    for (int64_t i = 0; i < STRIP_ROWS; i++) c_rows[i] = i * j->width;
    gr_micro_gemm p = {.columns = columns.end - columns.begin,
                       .a_rows = a_rows,
                       .a_depths = a_depths,
                       .b = packed,
                       .c_rows = c_rows,
                       .pairs = b.pairs};
    /* At least once, since a GEMM of depth 0 still writes its zeros. */
    for (int64_t d = 0; (d == 0 || d < j->words) && !gr_interrupted(j->k); d += j->depth) {
        bool is_last = d + j->depth >= j->words, is_only = is_last && d == 0;
        lines now = part_of(b, columns, (gr_range){d, d + j->depth});
        if (held->at != now.at || held->count != now.count)
            pack(packed, &now, sums + j->sums_rows * j->width);
        *held = (held_block){now.at, now.count};
        p.a = a + d * step;
        p.depth = words_in(&now);
        p.accumulate = d > 0;
        for (int64_t row = rows.begin; row < rows.end; row += STRIP_ROWS) {
            p.rows = gr_min(STRIP_ROWS, rows.end - row);
            for (int64_t i = 0; i < p.rows; i++) a_rows[i] = row_offset(j, row + i);
            p.c = is_only ? sums : sums + (row - rows.begin) * j->width;
            gr_micro_kernel(&p);
            int64_t first = batch * m->rows + row;
            if (is_last)
                gr_store_sums(j->k, (gr_sums){p.c, j->width, {first, first + p.rows}, columns});
        }
    }
}

/* If a block has the whole depth, consecutive tasks share it, and so they can be small. Otherwise
 * each packs its own blocks, which takes many rows to repay. */
static job job_for(const gr_launch *k) {
    job j = {k, gr_matrices_of(k)};
    const gr_matrices *m = &j.m;
    bool pairs = GR_ISA == GR_ISA_AVX512 && k->dtype == GR_BFLOAT16 && gr_cpu_has_bfloat16_dot();
    j.a = (lines){NULL, m->rows, m->depth, m->a_row, m->a_column, k->dtype, pairs};
    j.b = (lines){NULL, m->columns, m->depth, m->b_column, m->b_row, k->in[1]->dtype, pairs};
    j.parts = gr_gemm_parts(k, (double)m->batches * (double)(m->rows + 16) *
                                   (double)gr_panel_width(m->columns) * (double)m->depth);
    j.words = words_in(&j.a);
    int64_t depth_blocks = gr_max(1, gr_ceil_div(j.words, BLOCK_DEPTH));
    j.depth = gr_max(1, gr_ceil_div(j.words, depth_blocks));
    j.width = gr_min(BLOCK_COLUMNS, gr_max(PANEL, BLOCK_WORDS / 2 / j.depth / PANEL * PANEL));
    int64_t strips = gr_ceil_div(m->rows, STRIP_ROWS);
    int64_t pieces = gr_ceil_div(strips, depth_blocks > 1 ? DEEP_TASK_STRIPS : TASK_STRIPS);
    int64_t blocks = m->batches * gr_ceil_div(m->columns, j.width);
    if (blocks % j.parts != 0 && blocks < 8L * j.parts) pieces = gr_round_up(pieces, j.parts);
    j.height = gr_round_up(gr_ceil_div(m->rows, pieces), TILE_ROWS);
    j.row_pieces = gr_ceil_div(m->rows, j.height);
    j.a_matrix = gr_panel_width(m->rows) * j.words;
    j.a_space = k->dtype == GR_FLOAT32 ? 0 : gr_round_up(m->batches * j.a_matrix, 16);
    j.sums_rows = depth_blocks > 1 ? j.height : STRIP_ROWS;
    j.part_space = (int64_t)(sizeof(held_block) / sizeof(float)) +
                   (j.depth + j.sums_rows) * j.width + gr_round_up(STAGED_LINES * j.depth, 16);
    return j;
}

/* Whether each pair of A lies in memory as a word. */
static bool is_paired(const job *j) {
    const gr_view *a = j->k->in[0];
    int64_t all = j->m.depth | j->m.a_row | (intptr_t)a->data / 2;
    for (int i = 0; i < a->rank - 2; i++) all |= a->stride[i];
    return j->a.pairs && j->m.a_column == 1 && all % 2 == 0;
}

static gr_kernel_needs prepare(const gr_launch *k) {
    if (gr_has_few_rows(k))
        return (gr_kernel_needs){.workspace = (size_t)gr_half_gemv_space(k) * sizeof(float)};
    job j = job_for(k);
    size_t floats = (size_t)(j.a_space + j.parts * j.part_space);
    return (gr_kernel_needs){.workspace = floats * sizeof(float)};
}

static void gemm(const gr_launch *k) {
    if (gr_has_few_rows(k)) return gr_half_gemv(k);
    job j = job_for(k);
    j.copies_a = k->dtype != GR_FLOAT32 && !is_paired(&j);
    if (j.copies_a) gr_parallel(gr_parts(k, j.a_space), copy_a, &j);
    for (int part = 0; part < j.parts; part++) *workspace_of(&j, part) = (held_block){0};
    int64_t tasks = j.m.batches * gr_ceil_div(j.m.columns, j.width) * j.row_pieces;
    gr_parallel_items(j.parts, tasks, run_task, &j);
}

/* ---- The result ---- */

GR_INLINE void store_rows(const gr_launch *k, gr_sums s, gr_dtype dtype) {
    const gr_view *out = k->out[0], *bias = k->in[2];
    const float *addend = gr_epilogue_of(k).addend;
    gr_dtype bias_dtype = bias ? bias->dtype : dtype;
    const char *shifts = bias ? bias->data : NULL;
    int64_t size = gr_dtype_size(dtype), bias_size = gr_dtype_size(bias_dtype);
    for (int64_t row = s.rows.begin; row < s.rows.end; row++, s.at += s.stride) {
        int64_t at = row * out->shape[out->rank - 1];
        char *to = (char *)out->data + at * size;
        EACH_VECTOR(s.columns.begin, s.columns.end, {
            vec y = vec_load_upto(s.at + c - s.columns.begin, left);
            if (shifts) y += vec_load_as_upto(bias_dtype, shifts + c * bias_size, left);
            if (dtype == GR_FLOAT32 && addend) y += vec_load_upto(addend + at + c, left);
            vec_store_as_upto(dtype, to + c * size, y, left);
        });
    }
}

/* A separate add would keep denormals, so the fused one does too. */
void gr_store_sums(const gr_launch *k, gr_sums sums) {
    gr_float_mode flushing = gr_enter_float_mode(false);
    if (k->dtype == GR_FLOAT32) store_rows(k, sums, GR_FLOAT32);
    else if (k->dtype == GR_FLOAT16) store_rows(k, sums, GR_FLOAT16);
    else store_rows(k, sums, GR_BFLOAT16);
    gr_set_float_mode(flushing);
}

GR_KERNELS_WITH_ADD(half_product, gemm, prepare, .flushes = true);
GR_CPU_KERNEL_AS(rounded, half_product, GR_ONLY(GR_FLOAT16) | GR_ONLY(GR_BFLOAT16), gemm, prepare);
