/* Products of matrices that already lie in the first-level cache. They are about 64 x 64 x 64 or
 * less, where the micro-kernel's packing, offset tables and epilogue would cost as much as a good
 * part of the arithmetic. So this reads both operands where they are. */
#include "kernels/cpu/vector/attention_gemm.h"

/* The widest tile is 6 rows of this many vectors: 12 of 16 registers, or 24 of 32. */
enum { WIDEST = REGISTERS / 8, TALLEST = 8 };

/* `rows` and `vectors` are constants. A tile that passes the last row computes that one again. */
GR_INLINE void multiply_tile(const small_gemm *m, int64_t row, int64_t column, int rows,
                             int vectors) {
    vec sums[TALLEST][WIDEST];
    const float *a[TALLEST], *b = m->b + column;
    int64_t last = m->rows - 1, a_depth = m->a_depth, b_row = m->b_row, c_row = m->c_row;
    IN_REGISTERS for (int i = 0; i < rows; i++) {
        a[i] = m->a + gr_min(row + i, last) * m->a_row;
        IN_REGISTERS for (int v = 0; v < vectors; v++) sums[i][v] = (vec){0};
    }
#pragma GCC unroll 2
    for (int64_t at = 0, end = m->depth * a_depth; at < end; at += a_depth, b += b_row) {
        vec factors[WIDEST];
        IN_REGISTERS for (int64_t v = 0; v < vectors; v++) factors[v] = vec_load(b + v * LANES);
        IN_REGISTERS for (int i = 0; i < rows; i++) {
            vec x = vec_of(a[i][at]);
            IN_REGISTERS for (int v = 0; v < vectors; v++) {
                sums[i][v] = vec_fma(x, factors[v], sums[i][v]);
            }
        }
    }
    float *c = m->c + row * c_row + column;
    bool accumulate = m->accumulate;
    IN_REGISTERS for (int i = 0; i < rows; i++) {
        if (row + i > last) break;
        IN_REGISTERS for (int64_t v = 0; v < vectors; v++) {
            float *to = c + i * c_row + v * LANES;
            vec_store(to, accumulate ? vec_load(to) + sums[i][v] : sums[i][v]);
        }
    }
}

/* A narrow strip takes taller tiles, to keep enough independent sums in flight. */
GR_INLINE void multiply_strip(const small_gemm *m, int64_t column, int vectors) {
    int tall = vectors == WIDEST ? 6 : TALLEST;
    for (int64_t row = 0; row < m->rows;) {
        int64_t left = m->rows - row;
        /* Two tiles of 4 rows cover 7 or 8 with less waste than one of 6 and one of 4. */
        bool is_short = left <= 4 || (left > tall && left <= 8);
        if (is_short) multiply_tile(m, row, column, 4, vectors);
        else multiply_tile(m, row, column, tall, vectors);
        row += is_short ? 4 : tall;
    }
}

void gr_small_gemm(const small_gemm *m) {
    for (int64_t column = 0; column < m->columns; column += (int64_t)WIDEST * LANES) {
        int64_t vectors = (m->columns - column) / LANES;
        if (vectors >= WIDEST) multiply_strip(m, column, WIDEST);
        else if (vectors == 1) multiply_strip(m, column, 1);
#if REGISTERS == 32
        else if (vectors == 2) multiply_strip(m, column, 2);
        else multiply_strip(m, column, 3);
#endif
    }
}
