/* Transposing in square blocks that go through registers. */
#include "kernels/cpu/vector/transpose.h"

enum { SIDE = 8 };

#ifdef __AVX2__
/* Loading each half of a register from a different row does the first of the three exchanges. */
GR_INLINE void transpose_block(float *to, int64_t to_stride, const float *from,
                               int64_t from_stride) {
    for (int half = 0; half < SIDE; half += 4, to += 4 * to_stride) {
        __m256 r[4];
        for (int i = 0; i < 4; i++)
            r[i] = _mm256_loadu2_m128(from + (i + 4) * from_stride + half,
                                      from + i * from_stride + half);
        __m256 low01 = _mm256_unpacklo_ps(r[0], r[1]), high01 = _mm256_unpackhi_ps(r[0], r[1]);
        __m256 low23 = _mm256_unpacklo_ps(r[2], r[3]), high23 = _mm256_unpackhi_ps(r[2], r[3]);
        _mm256_storeu_ps(to, _mm256_shuffle_ps(low01, low23, 0x44));
        _mm256_storeu_ps(to + to_stride, _mm256_shuffle_ps(low01, low23, 0xee));
        _mm256_storeu_ps(to + 2 * to_stride, _mm256_shuffle_ps(high01, high23, 0x44));
        _mm256_storeu_ps(to + 3 * to_stride, _mm256_shuffle_ps(high01, high23, 0xee));
    }
}
#elif GR_ISA == GR_ISA_NEON
/* Four squares of 4 x 4. Interleaving rows that are two apart, twice over, transposes one. */
GR_INLINE void transpose_block(float *to, int64_t to_stride, const float *from,
                               int64_t from_stride) {
    for (int i = 0; i < SIDE; i += 4) {
        for (int j = 0; j < SIDE; j += 4) {
            vec r[4];
            for (int k = 0; k < 4; k++) r[k] = vec_load(from + (i + k) * from_stride + j);
            float32x4x2_t even = vzipq_f32(r[0], r[2]), odd = vzipq_f32(r[1], r[3]);
            for (int half = 0; half < 2; half++) {
                float *pair = to + (j + 2 * half) * to_stride + i;
                vec_store(pair, vzip1q_f32(even.val[half], odd.val[half]));
                vec_store(pair + to_stride, vzip2q_f32(even.val[half], odd.val[half]));
            }
        }
    }
}
#endif

void gr_transpose_floats(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                         int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i += SIDE) {
        int64_t height = gr_min(SIDE, rows - i), j = 0;
#if defined(__AVX2__) || GR_ISA == GR_ISA_NEON
        for (; height == SIDE && j + SIDE <= columns; j += SIDE)
            transpose_block(to + j * to_stride + i, to_stride, from + i * from_stride + j,
                            from_stride);
#endif
        for (; j < columns; j++)
            for (int64_t row = i; row < i + height; row++)
                memcpy(to + j * to_stride + row, from + row * from_stride + j, sizeof(float));
    }
}
