/* The float32 matrix product: blocking for the caches, and sharing among threads. */
#include "kernels/cpu/matrices.h"
#include "kernels/cpu/tiled/panel.h"

/* A panel of this depth fills half of a small first-level cache. A block of A and the packed block
 * of B share the second level. */
enum { BLOCK_DEPTH = 256, BLOCK_ROWS = 96, BLOCK_COLUMNS = 256 };

enum { FINER = 4, FINEST_ROWS = 384, FINEST_COLUMNS = 64 };

typedef struct job {
    const gr_launch *k;
    gr_matrices m;
    int parts, row_parts, column_parts; /* the last two cut each matrix of the result */
    int64_t depth;                      /* of a block */
    int64_t b_space, part_space;        /* in floats: for packed B, and with a copy of A after it */
    bool copies_a;
} job;

/* One block of C from one packed block of B. */
static void multiply_block(const job *j, gr_panel p, int64_t columns, float *space) {
    int64_t a_rows[BLOCK_ROWS], c_rows[BLOCK_ROWS];
    if (j->copies_a) {
        float *copy = space + j->b_space;
        for (int64_t d = 0; d < p.depth; d++)
            memcpy(copy + d * BLOCK_ROWS, p.a + d * j->m.a_column, (size_t)p.rows * sizeof(float));
        p.a = copy;
    }
    for (int64_t i = 0; i < p.rows; i++) {
        a_rows[i] = i * j->m.a_row;
        c_rows[i] = i * j->m.columns;
    }
    p.a_rows = a_rows;
    p.c_rows = c_rows;
    for (int64_t first = 0; first < columns; first += PANEL) {
        gr_panel panel = p;
        panel.columns = gr_min(PANEL, columns - first);
        panel.b = space + first * p.depth;
        panel.c += first;
        if (panel.bias) panel.bias += first;
        if (panel.gate) panel.gate += first;
        gr_multiply_panel(&panel);
    }
}

static void multiply(const job *j, int64_t batch, gr_range rows, gr_range columns, float *space) {
    int64_t a_depths[BLOCK_DEPTH];
    for (int64_t d = 0; d < j->depth; d++)
        a_depths[d] = d * (j->copies_a ? BLOCK_ROWS : j->m.a_column);
    const gr_launch *k = j->k;
    const gr_matrices *m = &j->m;
    const float *a = (const float *)k->in[0]->data + gr_batch_offset(k->in[0], k->out[0], batch);
    const float *b = (const float *)k->in[1]->data + gr_batch_offset(k->in[1], k->out[0], batch);
    const float *bias = k->in[2] ? k->in[2]->data : NULL;
    float *c = (float *)k->out[0]->data + batch * m->rows * m->columns;
    for (int64_t column = columns.begin; column < columns.end && !gr_abandoned(k);
         column += BLOCK_COLUMNS) {
        int64_t width = gr_min(BLOCK_COLUMNS, columns.end - column);
        for (int64_t d = 0; d == 0 || d < m->depth; d += j->depth) {
            gr_panel p = {.depth = gr_min(j->depth, m->depth - d),
                          .a_depths = a_depths,
                          .bias = bias && d + j->depth >= m->depth ? bias + column : NULL,
                          .accumulate = d > 0};
            gr_pack(space, b + d * m->b_row + column * m->b_column, m->b_row, m->b_column, p.depth,
                    width);
            for (int64_t row = rows.begin; row < rows.end && !gr_abandoned(k); row += BLOCK_ROWS) {
                p.rows = gr_min(BLOCK_ROWS, rows.end - row);
                p.a = a + row * m->a_row + d * m->a_column;
                p.c = c + row * m->columns + column;
                if (d + p.depth == m->depth) gr_set_epilogue(&p, k);
                multiply_block(j, p, width, space);
            }
        }
    }
}

static void multiply_cell(void *context, int64_t item, int part) {
    const job *j = context;
    int cells = j->row_parts * j->column_parts, cell = (int)(item % cells);
    gr_range rows = gr_share(j->m.rows, 2, (gr_part){cell / j->column_parts, j->row_parts});
    gr_range columns =
        gr_share(j->m.columns, PANEL, (gr_part){cell % j->column_parts, j->column_parts});
    multiply(j, item / cells, rows, columns, (float *)j->k->workspace + part * j->part_space);
}

/* Picks the grid whose largest cell costs least. Packing a column of B, or reading a row of A,
 * costs about as much as 16 rows, or columns, of arithmetic. */
static void choose_grid(job *j, int cells) {
    int64_t least = INT64_MAX;
    for (int across = 1; across <= cells; across++) {
        int down = cells / across;
        int64_t columns = gr_ceil_div(gr_ceil_div(j->m.columns, PANEL), across) * PANEL;
        int64_t cost = (gr_ceil_div(j->m.rows, down) + 16) * (columns + 16);
        if (cost >= least) continue;
        least = cost;
        j->row_parts = down;
        j->column_parts = across;
    }
    /* Finer cells let the parts even out their times, and cost little while they stay this large.
     */
    j->column_parts *=
        (int)gr_max(1, gr_min(FINER, j->m.columns / j->column_parts / FINEST_COLUMNS));
    j->row_parts *= (int)gr_max(1, gr_min(FINER, j->m.rows / j->row_parts / FINEST_ROWS));
}

static job plan(const gr_launch *k) {
    job j = {k, gr_matrices_of(k), .row_parts = 1, .column_parts = 1};
    const gr_matrices *m = &j.m;
    j.parts = gr_product_parts(k, (double)m->batches * (double)(m->rows + 16) *
                                      (double)gr_panel_width(m->columns) * (double)m->depth);
    if (j.parts > 1 && m->batches % j.parts != 0 && m->batches < 4L * j.parts)
        choose_grid(&j, j.parts);
    j.depth = m->depth > BLOCK_DEPTH
                  ? gr_round_up(gr_ceil_div(m->depth, gr_ceil_div(m->depth, BLOCK_DEPTH)), 8)
                  : gr_max(m->depth, 1);
    /* A transposed A steps a whole row at each d, and long rows collide in the cache. */
    j.copies_a = m->a_column > 2L * BLOCK_ROWS && m->a_row == 1 && m->columns > PANEL;
    j.b_space = j.depth * gr_round_up(gr_min(m->columns, BLOCK_COLUMNS), PANEL);
    j.part_space = j.b_space + (j.copies_a ? j.depth * BLOCK_ROWS : 0);
    return j;
}

static gr_plan prepare(const gr_launch *k) {
    job j = plan(k);
    return (gr_plan){.workspace = (size_t)(j.parts * j.part_space) * sizeof(float)};
}

static void product(const gr_launch *k) {
    job j = plan(k);
    gr_parallel_items(j.parts, j.m.batches * j.row_parts * j.column_parts, multiply_cell, &j);
}

GR_CPU_KERNEL(product, GR_ONLY(GR_FLOAT32), product, prepare, .tuned = true);
GR_CPU_KERNEL(product_then_relu, GR_ONLY(GR_FLOAT32), product, prepare, GR_THEN(GR_RELU));
GR_CPU_KERNEL(product_then_relu_grad, GR_ONLY(GR_FLOAT32), product, prepare, GR_THEN(GR_GATE));
