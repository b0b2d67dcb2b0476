/* Summing the lanes of several vectors at once, for kernels made of many short dot products. */
#pragma once

#include "kernels/cpu/vector/vec.h"

/* Lane i is lane from[i] of a and b, laid end to end. Only clang makes a shuffle of the loop. */
GR_INLINE vec vec_shuffle(vec a, vec b, ivec from) {
#ifdef __clang__
    vec x = a;
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        x[i] = from[i] < LANES ? a[from[i] % LANES] : b[from[i] % LANES];
    return x;
#else
    return __builtin_shuffle(a, b, from);
#endif
}

/* Lanes without the bit `apart` get sums of two lanes of a, and the others of two lanes of b. */
GR_INLINE vec vec_fold_pair(vec a, vec b, int apart) {
    ivec own = {0};
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) own[i] = i & apart ? LANES + i : i;
    return vec_shuffle(a, b, own) + vec_shuffle(a, b, own ^ apart);
}

/* Lane i is the sum of vector i, of a constant `count` up to LANES; `x` is overwritten. It takes
 * about one addition for each vector, where vec_sum takes 4. */
GR_INLINE vec vec_sum_each(vec *x, int count) {
#pragma GCC unroll 4
    for (int level = 0; level < __builtin_ctz(LANES); level++) {
#pragma GCC unroll 8
        for (int i = 0; i < count; i += 2)
            x[i / 2] = vec_fold_pair(x[i], x[i + 1 < count ? i + 1 : i], 1 << level);
        count = (count + 1) / 2;
    }
    return x[0];
}
