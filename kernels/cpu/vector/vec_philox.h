/* gr_philox (kernels/common/philox.h) on vectors: LANES / 2 blocks at a time. */
#pragma once

#include "kernels/cpu/vector/vec.h"

/* A word in the low half of each lane. The high halves are ignored. */
typedef uint64_t wide_words __attribute__((vector_size(sizeof(vec))));

GR_INLINE wide_words times(wide_words x, uint32_t factor) {
#if GR_ISA == GR_ISA_AVX512 && defined(__AVX512F__)
    return (wide_words)_mm512_mul_epu32((__m512i)x, _mm512_set1_epi64(factor));
#elif GR_ISA == GR_ISA_AVX2
    return (wide_words)_mm256_mul_epu32((__m256i)x, _mm256_set1_epi64x(factor));
#elif GR_ISA == GR_ISA_NEON
    return vmull_n_u32(vmovn_u64(x), factor);
#else
    for (int i = 0; i < LANES / 2; i++) x[i] = (uint64_t)(uint32_t)x[i] * factor;
    return x;
#endif
}

typedef struct vec_random_block {
    wide_words word[4];
} vec_random_block;

/* `generator` is {seed, draw}. Each lane of `counter` is the 64-bit number of a block. */
GR_INLINE vec_random_block vec_philox(const uint64_t *generator, wide_words counter) {
    uint64_t seed = generator[0];
    wide_words draw = (wide_words){0} + generator[1];
    wide_words w0 = counter, w1 = counter >> 32, w2 = draw, w3 = draw >> 32;
#pragma GCC unroll 10
    for (uint64_t round = 0; round < 10; round++) {
        wide_words left = times(w0, 0xD2511F53), right = times(w2, 0xCD9E8D57);
        w0 = right >> 32 ^ (w1 ^ (seed + round * 0x9E3779B9));
        w2 = left >> 32 ^ (w3 ^ ((seed >> 32) + round * 0xBB67AE85));
        w1 = right;
        w3 = left;
    }
    return (vec_random_block){{w0, w1, w2, w3}};
}

/* A vector of 32-bit words that alternate between those of `even` and of `odd`. */
GR_INLINE wide_words vec_join_words(wide_words even, wide_words odd) {
    return (even & UINT32_MAX) | odd << 32;
}
