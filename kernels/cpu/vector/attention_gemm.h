/* The small matrix products inside attention. */
#pragma once

#include "kernels/cpu/vector/attention.h"

/* c = a b, or c += a b. The rows of b and c are dense, and `columns` is a multiple of LANES. */
typedef struct small_gemm {
    int64_t rows, depth, columns;
    const float *a;
    int64_t a_row, a_depth; /* strides */
    const float *b;
    int64_t b_row;
    float *c;
    int64_t c_row;
    bool accumulate;
} small_gemm;

#define gr_small_gemm PER_ISA(gr_small_gemm)
void gr_small_gemm(const small_gemm *m);
