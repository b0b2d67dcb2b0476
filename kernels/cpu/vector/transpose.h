/* Transposing a matrix of floats, or of any other four-byte elements. */
#pragma once

#include "kernels/cpu/vector/vec.h"

/* to[j * to_stride + i] = from[i * from_stride + j], for i below `rows` and j below `columns`. */
#define gr_transpose_floats PER_ISA(gr_transpose_floats)
void gr_transpose_floats(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                         int64_t rows, int64_t columns);
