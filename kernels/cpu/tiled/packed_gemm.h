/* A single-threaded GEMM whose B is already packed, for kernels that reuse B many times. */
#pragma once

#include "kernels/cpu/tiled/micro_kernel.h"

/* A matrix that gr_pack laid out. */
typedef struct gr_packed {
    const float *panels;
    int64_t depth, columns;
} gr_packed;

/* In floats, and a whole number of vectors. */
static inline int64_t gr_packed_size(int64_t depth, int64_t columns) {
    return depth * gr_panel_width(columns);
}

static inline gr_packed gr_pack_into(float *space, const float *b, int64_t row_stride,
                                     int64_t column_stride, int64_t depth, int64_t columns) {
    gr_pack(space, b, row_stride, column_stride, depth, columns);
    return (gr_packed){space, depth, columns};
}

/* c = a b, where a is rows x depth. Only the first `depth` rows of b are used. */
typedef struct gr_packed_gemm {
    int64_t rows, depth;
    const float *a;
    int64_t a_row, a_column; /* strides */
    gr_packed b;
    float *c;
    int64_t c_row;
    bool accumulate;
} gr_packed_gemm;

#define gr_multiply_packed PER_ISA(gr_multiply_packed)
void gr_multiply_packed(const gr_packed_gemm *m);
