/* Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011).
 *
 * It maps a key and a counter straight to 128 random bits. The key is the seed; the counter is the
 * number of the draw and of the block within it. So no value depends on which thread made it. */
#pragma once

#include <stdint.h>

#include "kernels/common/host_device.h"

typedef struct gr_random_block {
    uint32_t word[4];
} gr_random_block;

GR_HOST_DEVICE gr_random_block gr_philox(uint64_t seed, uint64_t draw, uint64_t block) {
    uint32_t key0 = (uint32_t)seed, key1 = (uint32_t)(seed >> 32);
    uint32_t w0 = (uint32_t)block, w1 = (uint32_t)(block >> 32);
    uint32_t w2 = (uint32_t)draw, w3 = (uint32_t)(draw >> 32);
#ifndef __CUDACC__
#pragma GCC unroll 10
#endif
    for (int round = 0; round < 10; round++) {
        uint64_t left = (uint64_t)0xD2511F53 * w0, right = (uint64_t)0xCD9E8D57 * w2;
        w0 = (uint32_t)(right >> 32) ^ w1 ^ key0;
        w1 = (uint32_t)right;
        w2 = (uint32_t)(left >> 32) ^ w3 ^ key1;
        w3 = (uint32_t)left;
        key0 += 0x9E3779B9;
        key1 += 0xBB67AE85;
    }
    gr_random_block bits = {{w0, w1, w2, w3}};
    return bits;
}

/* Uniform in [0, 1), on a grid of 2^-bits so that a dtype with that precision never rounds to 1. */
GR_HOST_DEVICE float gr_unit_float(uint32_t word, int bits) {
    return (float)(int32_t)(word >> (32 - bits)) / (float)(1 << bits);
}

GR_HOST_DEVICE uint64_t gr_join_words(const uint32_t *words) {
    return (uint64_t)words[0] << 32 | words[1];
}

/* Uniform below `range`: the high half of a 128-bit product. Its bias is at most range / 2^64. */
GR_HOST_DEVICE uint64_t gr_random_below(uint64_t range, const uint32_t *words) {
    return (uint64_t)((unsigned __int128)gr_join_words(words) * range >> 64);
}

GR_HOST_DEVICE double gr_unit_double(const uint32_t *words) {
    return (double)(gr_join_words(words) >> 11) * 0x1p-53;
}
