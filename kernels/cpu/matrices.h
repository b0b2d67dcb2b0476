/* The operands of a GEMM, which is the op `product`: (a, b, bias) with broadcast batch axes, to a
 * row-major result. */
#pragma once

#include "kernels/cpu/parallel.h"

typedef struct gr_matrices {
    int64_t batches, rows, columns, depth;
    int64_t a_row, a_column, b_row, b_column; /* strides; in each matrix, one of the two is 1 */
} gr_matrices;

/* The stride of an axis of size 1 is arbitrary; this picks one that BLAS accepts. */
static inline void gr_matrix_strides(const gr_view *x, int64_t *row, int64_t *column) {
    int64_t rows = x->shape[x->rank - 2], columns = x->shape[x->rank - 1];
    *row = x->stride[x->rank - 2];
    *column = x->stride[x->rank - 1];
    if (columns <= 1) *column = 1;
    if (rows <= 1) *row = *column == 1 ? gr_max(columns, 1) : 1;
}

static inline gr_matrices gr_matrices_of(const gr_launch *k) {
    const gr_view *a = k->in[0], *out = k->out[0];
    gr_matrices m = {.batches = gr_product_of(out->shape, out->rank - 2),
                     .rows = out->shape[out->rank - 2],
                     .columns = out->shape[out->rank - 1],
                     .depth = a->shape[a->rank - 1]};
    gr_matrix_strides(a, &m.a_row, &m.a_column);
    gr_matrix_strides(k->in[1], &m.b_row, &m.b_column);
    return m;
}

/* Where, in elements, the matrix of `x` for a batch of the result starts. */
static inline int64_t gr_batch_offset(const gr_view *x, const gr_view *out, int64_t batch) {
    int64_t offset = 0;
    for (int from_end = 3; from_end <= x->rank; from_end++) {
        int64_t size = out->shape[out->rank - from_end];
        if (x->shape[x->rank - from_end] != 1)
            offset += batch % size * x->stride[x->rank - from_end];
        batch /= size;
    }
    return offset;
}

/* A multiply-add in a register tile takes about a sixteenth of the time of a pass over a float. */
static inline int gr_gemm_parts(const gr_launch *k, double multiply_adds) {
    return gr_parts(k, multiply_adds < 0x1p60 ? (int64_t)multiply_adds / 16 : INT64_MAX);
}
