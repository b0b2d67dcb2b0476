/* Feeds a GEMM whose B is packed to the micro-kernel, block by block. */
#include "kernels/cpu/tiled/packed_gemm.h"

/* A panel of this depth stays in the first-level cache while all the rows pass over it. AVX-512's
 * is so wide that it would be too shallow, and does better to stream from the second level. */
enum { BLOCK_DEPTH = LANES == 16 ? 256 : 6144 / PANEL, BLOCK_ROWS = 96 };

void gr_multiply_packed(const gr_packed_gemm *m) {
    int64_t a_rows[BLOCK_ROWS], c_rows[BLOCK_ROWS], a_depths[BLOCK_DEPTH];
    int64_t depth = gr_ceil_div(m->depth, gr_max(gr_ceil_div(m->depth, BLOCK_DEPTH), 1));
    for (int64_t d = 0; d < depth; d++) a_depths[d] = d * m->a_column;
    for (int64_t i = 0; i < gr_min(m->rows, BLOCK_ROWS); i++) {
        a_rows[i] = i * m->a_row;
        c_rows[i] = i * m->c_row;
    }
    gr_micro_gemm p = {.a_rows = a_rows, .a_depths = a_depths, .c_rows = c_rows};
    for (int64_t row = 0; row < m->rows; row += BLOCK_ROWS) {
        p.rows = gr_min(BLOCK_ROWS, m->rows - row);
        for (int64_t column = 0; column < m->b.columns; column += PANEL) {
            p.columns = gr_min(PANEL, m->b.columns - column);
            p.c = m->c + row * m->c_row + column;
            int64_t d = 0;
            do { /* at least once, since a GEMM of depth 0 still writes its zeros */
                p.depth = gr_min(depth, m->depth - d);
                p.a = m->a + row * m->a_row + d * m->a_column;
                p.b = m->b.panels + column * m->b.depth + d * gr_panel_width(p.columns);
                p.accumulate = m->accumulate || d > 0;
                gr_micro_kernel(&p);
                d += depth;
            } while (d < m->depth);
        }
    }
}
