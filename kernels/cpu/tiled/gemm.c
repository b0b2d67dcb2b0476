/* The float32 GEMM, C = A B: blocking for the caches, and splitting the work among threads. */
#include "kernels/cpu/tiled/skinny_gemm.h"

/* There are two ways to block. Usually A is read in place, against a packed block of B that fills
 * half of a small L2 cache. For a transposed A, a copy of a block of A stays in L2 instead, and
 * serves a much wider block of B. Processors with AVX-512 have a larger L2 cache, and do best with
 * narrow, deep blocks, which go over C less often. */
#if LANES == 16
enum { BLOCK_FLOATS = 98304, BLOCK_COLUMNS = 128, BLOCK_DEPTH = 768, WIDE_COLUMNS = 384 };
#else
enum { BLOCK_FLOATS = 65536, BLOCK_COLUMNS = 256, BLOCK_DEPTH = 512, WIDE_COLUMNS = 1024 };
#endif
enum { BLOCK_ROWS = 96, WIDE_DEPTH = 256 };

/* A few rows of A do not repay packing B, so they read square blocks of it in place; unless its
 * rows lie a multiple of COLLIDING_STRIDE apart, and so would crowd a few sets of the cache. */
enum { IN_PLACE_ROWS = 96, IN_PLACE_SIDE = 256, COLLIDING_STRIDE = LANES == 16 ? 4096 : 1024 };
/* A small cache is also crowded by a shorter stride, though packing then takes more rows to pay. */
enum { CROWDED_STRIDE = LANES == 16 ? COLLIDING_STRIDE : 512, CROWDED_ROWS = 32 };

enum {
    MIN_TASK_ROWS = 384,
    MIN_TASK_COLUMNS = LANES == 16 ? 256 : 64,
    MIN_TALL_TASK_COLUMNS = 1024,
    MIN_TASK_DEPTH = 256
};
/* Tasks are cut at multiples of this many columns. Two vectors still make an efficient tile. */
#define COLUMN_UNIT (2L * LANES)

/* The block of B that a part packed last, so that its next task need not pack it again. */
typedef struct packed_block {
    _Alignas(64) const float *block;
    int64_t depth, width;
} packed_block;

typedef struct job {
    const gr_launch *k;
    gr_matrices m;
    int parts;
    int row_parts, column_parts, depth_parts; /* these cut each GEMM into tasks */
    int64_t depth, width;                     /* of a block */
    int64_t b_space, part_space; /* in floats: for packed B, and with a copy of A after it */
    bool copies_a, packs_b, prefetches;
} job;

/* Part of one GEMM, and where its sums go. */
typedef struct task {
    gr_range rows, columns, depths;
    const float *a, *b;
    float *c;
    packed_block *cached;
} task;

/* Copies rows of a transposed A, so that each tile's elements lie together in the order of use. */
static void copy_strips(float *copy, const float *a, int64_t stride, int64_t rows, int64_t depth) {
    enum { RUN = 8 }; /* whole cache lines are written at a time */
    for (int64_t first = 0; first < depth; first += RUN) {
        int64_t end = gr_min(depth, first + RUN), row = 0;
        for (; row + TILE_ROWS <= rows; row += TILE_ROWS) {
            for (int64_t d = first; d < end; d++) {
                const float *from = a + d * stride + row;
                /* Too far for the hardware to guess. */
                __builtin_prefetch(from + 2L * RUN * stride, 0, 2);
                memcpy(copy + row * depth + d * TILE_ROWS, from, TILE_ROWS * sizeof(float));
            }
        }
        for (int64_t d = first; d < end; d++)
            for (int64_t i = row; i < rows; i++)
                copy[row * depth + d * TILE_ROWS + i - row] = a[d * stride + i];
    }
}

/* With a copy of A, one panel of B stays in the L1 cache while all the rows stream past it.
 * AVX-512's panels are too large for that. */
static void multiply_by_panels(const gr_micro_gemm *p) {
    for (int64_t first = 0; first < p->columns; first += PANEL) {
        gr_micro_gemm one = *p;
        one.columns = gr_min(PANEL, p->columns - first);
        one.b += first * p->depth;
        one.c += first;
        one.bias = p->bias ? p->bias + first : NULL;
        one.epilogue = gr_epilogue_from(p->epilogue, first);
        gr_micro_kernel(&one);
    }
}

static const float *block_at(const job *j, const task *c, int64_t d, int64_t column) {
    return c->b + d * j->m.b_row + column * j->m.b_column;
}

/* Spreads the fetching of the task's next block of B over the tiles of this one. */
static gr_prefetch plan_prefetch(const job *j, const task *c, const gr_micro_gemm *p, int64_t d,
                                 int64_t column) {
    const gr_matrices *m = &j->m;
    gr_prefetch f = {.a_row = m->a_column == 1 ? m->a_row : 0};
    d += j->depth;
    if (d >= c->depths.end) d = c->depths.begin, column += j->width;
    if (column >= c->columns.end) return f;
    int64_t depth = gr_min(j->depth, c->depths.end - d);
    int64_t width = gr_min(j->width, c->columns.end - column);
    bool by_rows = m->b_column == 1;
    f.run = (const char *)block_at(j, c, d, column);
    f.runs = by_rows ? depth : width;
    f.length = (by_rows ? width : depth) * (int64_t)sizeof(float);
    f.stride = (by_rows ? m->b_row : m->b_column) * (int64_t)sizeof(float);
    int64_t tiles = (c->rows.end - c->rows.begin) / TILE_ROWS * gr_ceil_div(p->columns, PANEL);
    int64_t turns_per_run = gr_max(1, tiles * (p->depth / PREFETCH_STEPS) / gr_max(f.runs, 1));
    /* Many more requests at once would hold up the tile's own loads. */
    f.lines = gr_min(16, gr_ceil_div(f.length, turns_per_run * CACHE_LINE));
    return f;
}

/* The packed form of a block of B, in the part's workspace. */
static const float *pack_block(const job *j, const task *c, packed_block block) {
    float *space = (float *)(c->cached + 1);
    if (block.block != c->cached->block || block.depth != c->cached->depth ||
        block.width != c->cached->width)
        gr_pack(space, block.block, j->m.b_row, j->m.b_column, block.depth, block.width);
    *c->cached = block;
    return space;
}

/* All the task's rows against the block of B that starts at this depth and column. */
static void multiply_block(const job *j, const task *c, gr_micro_gemm p, int64_t d,
                           int64_t column) {
    const gr_matrices *m = &j->m;
    float *copy = (float *)(c->cached + 1) + j->b_space;
    p.b = block_at(j, c, d, column);
    if (j->packs_b) p.b = pack_block(j, c, (packed_block){p.b, p.depth, p.columns});
    else p.b_row = m->b_row;
    gr_prefetch prefetch;
    if (j->prefetches) {
        prefetch = plan_prefetch(j, c, &p, d, column);
        p.prefetch = &prefetch;
    }

    int64_t a_rows[BLOCK_ROWS], c_rows[BLOCK_ROWS];
    for (int64_t i = 0; i < gr_min(BLOCK_ROWS, m->rows); i++) {
        a_rows[i] = !j->copies_a ? i * m->a_row : (i - i % TILE_ROWS) * p.depth + i % TILE_ROWS;
        c_rows[i] = i * m->columns;
    }
    p.a_rows = a_rows;
    p.c_rows = c_rows;
    bool finishes = j->depth_parts == 1 && d + p.depth == m->depth;
    if (finishes && j->k->in[2]) p.bias = (const float *)j->k->in[2]->data + column;
    for (int64_t row = c->rows.begin; row < c->rows.end && !gr_interrupted(j->k);
         row += BLOCK_ROWS) {
        const float *a = c->a + row * m->a_row + d * m->a_column;
        p.rows = gr_min(BLOCK_ROWS, c->rows.end - row);
        if (j->copies_a) copy_strips(copy, a, m->a_column, p.rows, p.depth);
        p.a = j->copies_a ? copy : a;
        p.c = c->c + row * m->columns + column;
        if (finishes) gr_set_epilogue(&p, j->k);
        (j->copies_a && LANES < 16 ? multiply_by_panels : gr_micro_kernel)(&p);
    }
}

static void multiply(const job *j, const task *c) {
    int64_t a_depths[BLOCK_DEPTH];
    for (int64_t d = 0; d < j->depth; d++)
        a_depths[d] = d * (j->copies_a ? TILE_ROWS : j->m.a_column);
    for (int64_t column = c->columns.begin; column < c->columns.end; column += j->width) {
        int64_t d = c->depths.begin;
        do { /* at least once, since a GEMM of depth 0 still writes its zeros */
            gr_micro_gemm p = {.columns = gr_min(j->width, c->columns.end - column),
                               .depth = gr_min(j->depth, c->depths.end - d),
                               .a_depths = a_depths,
                               .accumulate = d > c->depths.begin};
            multiply_block(j, c, p, d, column);
            d += j->depth;
        } while (d < c->depths.end && !gr_interrupted(j->k));
    }
}

static packed_block *workspace_of(const job *j, int part) {
    return (packed_block *)((float *)j->k->workspace + part * j->part_space);
}

/* Splitting the depth (split-K) gives partial results. The first lies in the output itself. */
static float *partial_at(const job *j, int partial) {
    if (partial == 0) return j->k->out[0]->data;
    return (float *)workspace_of(j, j->parts) + (partial - 1) * gr_count(j->k->out[0]);
}

static gr_range next_share(int64_t *item, int parts, int64_t count, int64_t unit) {
    if (parts == 1) return (gr_range){0, count}; /* a tiny GEMM would feel the divisions */
    gr_part part = {(int)(*item % parts), parts};
    *item /= parts;
    return gr_share(count, unit, part);
}

static void run_task(void *context, int64_t item, int part) {
    const job *j = context;
    const gr_launch *k = j->k;
    task c = {.cached = workspace_of(j, part)};
    c.columns = next_share(&item, j->column_parts, j->m.columns, COLUMN_UNIT);
    c.rows = next_share(&item, j->row_parts, j->m.rows, 2);
    c.c = partial_at(j, j->depth_parts == 1 ? 0 : (int)(item % j->depth_parts));
    c.depths = next_share(&item, j->depth_parts, j->m.depth, 8);
    c.a = (const float *)k->in[0]->data + gr_batch_offset(k->in[0], k->out[0], item);
    c.b = (const float *)k->in[1]->data + gr_batch_offset(k->in[1], k->out[0], item);
    c.c += item * j->m.rows * j->m.columns;
    multiply(j, &c);
}

static void add_partials(void *context, gr_part part) {
    const job *j = context;
    int64_t columns = j->m.columns, size = gr_count(j->k->out[0]);
    const float *others = partial_at(j, 1);
    gr_float_mode flushing = gr_enter_float_mode(false);
    for (gr_range rows = gr_share(size / columns, 1, part); rows.begin < rows.end; rows.begin++) {
        float *sums = partial_at(j, 0) + rows.begin * columns;
        for (int partial = 0; partial < j->depth_parts - 1; partial++)
            for (int64_t i = 0; i < columns; i++)
                sums[i] += others[partial * size + rows.begin * columns + i];
        gr_finish_run(j->k, sums, j->k->in[2] ? j->k->in[2]->data : NULL, rows.begin * columns,
                      columns);
    }
    gr_set_float_mode(flushing);
}

static int64_t widest_share(int64_t columns, int parts) {
    return gr_ceil_div(gr_ceil_div(columns, COLUMN_UNIT), parts) * COLUMN_UNIT;
}

/* Picks the split whose largest task costs least. Packing a column of B, or reading a row of A,
 * costs about as much as 16 rows or columns of arithmetic; adding up partial results, 64 of
 * depth. */
static void choose_grid(job *j, int tasks) {
    const gr_matrices *m = &j->m;
    double least = INFINITY;
    for (int partials = 1; partials <= gr_max(1, gr_min(tasks, m->depth / MIN_TASK_DEPTH));
         partials++) {
        int64_t depth = gr_ceil_div(m->depth, partials) + (partials > 1 ? 64 : 0);
        for (int across = 1; across <= tasks / partials; across++) {
            int down = tasks / partials / across;
            int64_t columns = widest_share(m->columns, across);
            double cost =
                (double)((gr_ceil_div(m->rows, down) + 16) * (columns + 16)) * (double)depth;
            if (cost >= least) continue;
            least = cost;
            j->row_parts = down;
            j->column_parts = across;
            j->depth_parts = partials;
        }
    }
    /* Smaller tasks balance the threads' loads, and cost little if they stay large. */
    int64_t min_columns = m->rows > BLOCK_ROWS ? MIN_TALL_TASK_COLUMNS : MIN_TASK_COLUMNS;
    j->column_parts *=
        (int)gr_max(1, gr_min(GR_ITEMS_PER_PART, m->columns / j->column_parts / min_columns));
    j->row_parts *=
        (int)gr_max(1, gr_min(GR_ITEMS_PER_PART, m->rows / j->row_parts / MIN_TASK_ROWS));
}

/* The size of the fewest equal pieces, of whole units and at most `most`, that cover `size`. */
static int64_t even_piece(int64_t size, int64_t most, int64_t unit) {
    return size <= most ? size : gr_round_up(gr_ceil_div(size, gr_ceil_div(size, most)), unit);
}

static void choose_blocks(job *j) {
    const gr_matrices *m = &j->m;
    int64_t width = widest_share(m->columns, j->column_parts);
    /* A transposed A steps a whole row at each d, and long rows collide in the cache. */
    j->copies_a = m->a_column > 64 && m->a_row == 1 && width > PANEL;
    j->packs_b = j->copies_a || m->rows > (int64_t)IN_PLACE_ROWS * j->row_parts ||
                 m->b_column != 1 || m->columns % LANES != 0 || m->b_row % LANES != 0 ||
                 m->b_row % (m->rows < CROWDED_ROWS ? COLLIDING_STRIDE : CROWDED_STRIDE) == 0;
    /* Small operands are likely to be in the cache already, and a wide block leaves no room. */
    j->prefetches = !j->copies_a && (m->rows + m->columns) * m->depth > 32768;
    int64_t widest = j->copies_a ? WIDE_COLUMNS : j->packs_b ? BLOCK_COLUMNS : IN_PLACE_SIDE;
    j->width = even_piece(width, widest, PANEL);
    int64_t deepest = j->copies_a  ? WIDE_DEPTH
                      : j->packs_b ? gr_min(BLOCK_DEPTH, BLOCK_FLOATS / j->width / 16 * 16)
                                   : IN_PLACE_SIDE;
    int64_t depth = gr_round_up(gr_max(1, gr_ceil_div(m->depth, j->depth_parts)), 8);
    j->depth = even_piece(depth, deepest, 16);
}

static job job_for(const gr_launch *k) {
    job j = {k, gr_matrices_of(k), .row_parts = 1, .column_parts = 1, .depth_parts = 1};
    const gr_matrices *m = &j.m;
    j.parts = gr_gemm_parts(k, (double)m->batches * (double)(m->rows + 16) *
                                   (double)gr_panel_width(m->columns) * (double)m->depth);
    if (j.parts > 1 && m->batches % j.parts != 0 && m->batches < 4L * j.parts)
        choose_grid(&j, j.parts);
    choose_blocks(&j);
    j.b_space = j.packs_b ? j.depth * j.width : 0;
    j.part_space = (int64_t)(sizeof(packed_block) / sizeof(float)) + j.b_space +
                   (j.copies_a ? j.depth * BLOCK_ROWS : 0);
    return j;
}

static int64_t blocked_gemm_space(const gr_launch *k) {
    job j = job_for(k);
    return j.parts * j.part_space + (j.depth_parts - 1) * gr_count(k->out[0]);
}

static void blocked_gemm(const gr_launch *k) {
    job j = job_for(k);
    for (int part = 0; part < j.parts; part++) *workspace_of(&j, part) = (packed_block){0};
    int64_t tasks = j.m.batches * j.row_parts * j.column_parts * j.depth_parts;
    gr_parallel_items(j.parts, tasks, run_task, &j);
    if (j.depth_parts > 1)
        gr_parallel(gr_parts(k, j.depth_parts * gr_count(k->out[0])), add_partials, &j);
}

static gr_kernel_needs prepare(const gr_launch *k) {
    int64_t floats = gr_is_skinny(k) ? gr_skinny_gemm_space(k) : blocked_gemm_space(k);
    return (gr_kernel_needs){.workspace = (size_t)floats * sizeof(float)};
}

static void gemm(const gr_launch *k) { (gr_is_skinny(k) ? gr_skinny_gemm : blocked_gemm)(k); }

GR_KERNELS_WITH_ADD(product, gemm, prepare, .tuned = true, .flushes = true);
GR_KERNELS_WITH_RELU(product, gemm, prepare, .flushes = true);
GR_KERNELS_WITH_RELU_GRAD(product, gemm, prepare, .flushes = true);
