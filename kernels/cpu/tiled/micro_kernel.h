/* The float32 micro-kernel: the inner loop of the blocked GEMM, convolution, attention and LSTM.
 *
 * A plain C = A B loads two floats for each multiply-add, so it waits on memory. The micro-kernel
 * keeps a whole tile of C in registers instead, and adds one outer product to it at each step `d`
 * along the depth (the K of BLAS):
 *
 *                      B(d, ..)   [ vec ][ vec ]     loaded once, used by all 6 rows
 *      broadcast A(0, d)   ->     [ sum ][ sum ]
 *         ...                        ...             the tile: 6 rows x PANEL columns
 *      broadcast A(5, d)   ->     [ sum ][ sum ]
 *
 * With AVX2 that is 12 vector multiply-adds for 8 loads; AVX-512 and NEON have 4 vectors to a row,
 * and do 24 for 10. The sums are independent, which hides the latency of each. The bias and the
 * epilogue (an add, a ReLU or its gradient) are applied before the tile is stored, so they cost no
 * pass.
 *
 * The price is that B is usually packed first: gr_pack copies it into panels of PANEL columns, each
 * in the order in which the loop reads it. That pays once several rows of A reuse the panel. A is
 * not packed, but read through tables of offsets. A "row" may thus be a row of a matrix, a column
 * of one, or the window around a pixel, so convolution needs no im2col buffer. */
#pragma once

#include "kernels/cpu/vector/epilogue.h"

/* The widest tile is 6 rows of PANEL columns: 12 of AVX2's 16 registers, or 24 of the 32 that
 * AVX-512 and NEON have. */
#define PANEL_VECTORS (REGISTERS / 8)
#define PANEL ((int64_t)PANEL_VECTORS * LANES)

#define TILE_ROWS 6

/* A loop whose count is a constant once inlined, and whose arrays must become registers. */
#define UNROLLED _Pragma("GCC unroll 8")

/* What to fetch into the second-level cache while multiplying. The operands of a layer usually come
 * from main memory or another core, in runs too short for the hardware to guess. So every
 * PREFETCH_STEPS steps, a tile asks for a few lines of what will be needed next. */
typedef struct gr_prefetch {
    int64_t a_row; /* the stride of A, if its rows are dense and evenly spaced; or 0 */
    /* The next block of B, as runs of bytes. The micro-kernel moves these on. */
    const char *run;
    int64_t runs, length, stride, done;
    int64_t lines; /* to ask for at a time */
} gr_prefetch;

enum { PREFETCH_STEPS = 32, CACHE_LINE = 64 };

/* c[c_rows[i] + j] = bias[j] + the sum over d of a[a_rows[i] + a_depths[d]] * B(d, j), where `b`
 * holds B as gr_pack lays it out. */
typedef struct gr_micro_gemm {
    int64_t rows, columns, depth;
    const float *a;
    const int64_t *a_rows, *a_depths;
    const float *b;
    float *c;
    const int64_t *c_rows;
    const float *bias; /* or NULL; added after the sum, so that fusing an add changes no bit */
    bool accumulate;   /* add to what c holds */
    bool pairs;        /* on AVX-512 only: each float of A and B is two bfloat16 along the depth */
    gr_epilogue epilogue; /* its operands are laid out like c */
    int64_t b_row; /* if not 0, B is not packed, but has rows of whole vectors this far apart */
    gr_prefetch *prefetch; /* or NULL */
} gr_micro_gemm;

/* Sets the epilogue that the launch's kernel asks for, once `p->c` is set. */
static inline void gr_set_epilogue(gr_micro_gemm *p, const gr_launch *k) {
    p->epilogue = gr_epilogue_from(gr_epilogue_of(k), p->c - (float *)k->out[0]->data);
}

static inline int64_t gr_panel_width(int64_t columns) { return gr_round_up(columns, LANES); }

#define gr_micro_kernel PER_ISA(gr_micro_kernel)
void gr_micro_kernel(const gr_micro_gemm *p);

/* Packs depth x columns of a matrix with these strides as panels, one after another: the panel
 * that starts at column j lies at packed + j * depth. */
#define gr_pack PER_ISA(gr_pack)
void gr_pack(float *packed, const float *b, int64_t row_stride, int64_t column_stride,
             int64_t depth, int64_t columns);
