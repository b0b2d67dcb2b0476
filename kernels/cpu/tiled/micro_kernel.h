/* The float32 micro-kernel, under every product and convolution.
 *
 * It multiplies rows of A by panels of B: strips of PANEL columns, packed so that they stream
 * through the cache. A is read where it lies, through tables of offsets. So a row may be a row of a
 * matrix, a column of one, or the window of a pixel, and convolution needs no im2col buffer. */
#ifndef GRAIN_CPU_PANEL_H
#define GRAIN_CPU_PANEL_H

#include "kernels/cpu/vector/epilogue.h"

/* The widest tile is 6 rows of PANEL columns: 12 of AVX2's 16 registers, or 24 of AVX-512's 32. */
#define PANEL_VECTORS (LANES / 4)
#define PANEL ((int64_t)PANEL_VECTORS * LANES)

#define TILE_ROWS 6

/* A loop whose count is a constant once inlined, and whose arrays must become registers. */
#define UNROLLED _Pragma("GCC unroll 8")

/* c[c_rows[i] + j] = bias[j] + the sum over d of a[a_rows[i] + a_depths[d]] * B(d, j), where `b`
 * holds B as gr_pack lays it out. */
typedef struct gr_panel {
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
} gr_panel;

/* Sets the epilogue that the launch's kernel asks for, once `p->c` is set. */
static inline void gr_set_epilogue(gr_panel *p, const gr_launch *k) {
    p->epilogue = gr_epilogue_from(gr_epilogue_of(k), p->c - (float *)k->out[0]->data);
}

static inline int64_t gr_panel_width(int64_t columns) { return gr_round_up(columns, LANES); }

#define gr_multiply_panel PER_ISA(gr_multiply_panel)
void gr_multiply_panel(const gr_panel *p);

/* Packs depth x columns of a matrix with these strides as panels, one after another: the panel
 * that starts at column j lies at packed + j * depth. */
#define gr_pack PER_ISA(gr_pack)
void gr_pack(float *packed, const float *b, int64_t row_stride, int64_t column_stride,
             int64_t depth, int64_t columns);

#endif
