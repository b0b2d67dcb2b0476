/* A vector of floats, as wide as the instruction set that this compilation is for. The operators
 * + - * / work on it, with a float on either side too; the rest is here. */
#pragma once

#include <math.h>
#include <string.h>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/parallel.h"

#define GR_INLINE static inline __attribute__((always_inline))

/* REGISTERS is how many vectors fit in the processor's registers. PER_ISA names a function that the
 * files in this folder share. */
#if GR_ISA == GR_ISA_AVX512
#define LANES 16
#define REGISTERS 32
#define PER_ISA(name) name##_avx512
#elif GR_ISA == GR_ISA_AVX2
#define LANES 8
#define REGISTERS 16
#define PER_ISA(name) name##_avx2
#elif GR_ISA == GR_ISA_NEON
#define LANES 4
#define REGISTERS 32
#define PER_ISA(name) name##_neon
#else
#define LANES 4
#define REGISTERS 16
#define PER_ISA(name) name##_portable
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES))); /* comparisons give -1 or 0 */

GR_INLINE vec vec_of(float x) { return x - (vec){0}; }

GR_INLINE vec vec_load(const void *from) {
    vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

GR_INLINE void vec_store(void *to, vec x) { memcpy(to, &x, sizeof x); }

GR_INLINE ivec vec_lanes_below(int64_t count) {
    ivec lane;
    for (int i = 0; i < LANES; i++) lane[i] = i;
    return lane < (int32_t)count;
}

GR_INLINE vec vec_where(ivec mask, vec a, vec b) {
    return (vec)((mask & (ivec)a) | (~mask & (ivec)b));
}

/* The _some forms touch only `count` floats, fewer than LANES; the other lanes load as zero.
 * vec_max and vec_min are the larger and the smaller, and give `y` if either is NaN. */
#if GR_ISA == GR_ISA_AVX512 && defined(__AVX512F__)
#include <immintrin.h>
#include <sleef.h>
GR_INLINE __mmask16 vec_mask(int64_t count) { return (__mmask16)((1U << count) - 1); }
GR_INLINE vec vec_load_some(const void *from, int64_t count) {
    return _mm512_maskz_loadu_ps(vec_mask(count), from);
}
GR_INLINE void vec_store_some(void *to, vec x, int64_t count) {
    _mm512_mask_storeu_ps(to, vec_mask(count), x);
}
GR_INLINE vec vec_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
GR_INLINE vec vec_sqrt(vec x) { return _mm512_sqrt_ps(x); }
GR_INLINE vec vec_max(vec x, vec y) { return _mm512_max_ps(x, y); }
GR_INLINE vec vec_min(vec x, vec y) { return _mm512_min_ps(x, y); }
#define VEC_MATH(name, ulp)                                                                        \
    GR_INLINE vec vec_##name(vec x) { return Sleef_##name##f16_##ulp##avx512f(x); }
GR_INLINE vec vec_pow(vec x, vec y) { return Sleef_powf16_u10avx512f(x, y); }

#elif GR_ISA == GR_ISA_AVX2
#include <immintrin.h>
#include <sleef.h>
GR_INLINE vec vec_load_some(const void *from, int64_t count) {
    return _mm256_maskload_ps(from, (__m256i)vec_lanes_below(count));
}
/* AVX2's masked store is microcoded on AMD's processors, and slower than this. */
GR_INLINE void vec_store_some(void *to, vec x, int64_t count) {
    __m128 rest = _mm256_castps256_ps128(x);
    char *at = to;
    if (count & 4) {
        memcpy(at, &rest, 16);
        rest = _mm256_extractf128_ps(x, 1);
        at += 16;
    }
    if (count & 2) {
        memcpy(at, &rest, 8);
        rest = _mm_movehl_ps(rest, rest);
        at += 8;
    }
    if (count & 1) memcpy(at, &rest, 4);
}
GR_INLINE vec vec_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
GR_INLINE vec vec_sqrt(vec x) { return _mm256_sqrt_ps(x); }
GR_INLINE vec vec_max(vec x, vec y) { return _mm256_max_ps(x, y); }
GR_INLINE vec vec_min(vec x, vec y) { return _mm256_min_ps(x, y); }
#define VEC_MATH(name, ulp)                                                                        \
    GR_INLINE vec vec_##name(vec x) { return Sleef_##name##f8_##ulp##avx2(x); }
GR_INLINE vec vec_pow(vec x, vec y) { return Sleef_powf8_u10avx2(x, y); }

#elif GR_ISA == GR_ISA_NEON
#include <arm_neon.h>
#include <sleef.h>
/* NEON has no masks, and a call to memcpy would push a tile's sums out of their registers. */
GR_INLINE vec vec_load_some(const void *from, int64_t count) {
    const float *at = from;
    vec x = {0};
    if (count > 0) x[0] = at[0];
    if (count > 1) x[1] = at[1];
    if (count > 2) x[2] = at[2];
    return x;
}
GR_INLINE void vec_store_some(void *to, vec x, int64_t count) {
    float *at = to;
    if (count > 0) at[0] = x[0];
    if (count > 1) at[1] = x[1];
    if (count > 2) at[2] = x[2];
}
GR_INLINE vec vec_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
GR_INLINE vec vec_sqrt(vec x) { return vsqrtq_f32(x); }
/* NEON's own maximum and minimum treat both operands' NaNs alike. */
GR_INLINE vec vec_max(vec x, vec y) { return vbslq_f32(vcgtq_f32(x, y), x, y); }
GR_INLINE vec vec_min(vec x, vec y) { return vbslq_f32(vcltq_f32(x, y), x, y); }
#define VEC_MATH(name, ulp)                                                                        \
    GR_INLINE vec vec_##name(vec x) { return Sleef_##name##f4_##ulp##advsimd(x); }
GR_INLINE vec vec_pow(vec x, vec y) { return Sleef_powf4_u10advsimd(x, y); }

#else
GR_INLINE vec vec_load_some(const void *from, int64_t count) {
    vec x = {0};
    memcpy(&x, from, (size_t)count * sizeof(float));
    return x;
}
GR_INLINE void vec_store_some(void *to, vec x, int64_t count) {
    memcpy(to, &x, (size_t)count * sizeof(float));
}
GR_INLINE vec vec_fma(vec a, vec b, vec c) { return a * b + c; }
GR_INLINE vec vec_max(vec x, vec y) { return vec_where(x > y, x, y); }
GR_INLINE vec vec_min(vec x, vec y) { return vec_where(x < y, x, y); }
#define VEC_MATH(name, ulp)                                                                        \
    GR_INLINE vec vec_##name(vec x) {                                                              \
        for (int i = 0; i < LANES; i++) x[i] = name##f(x[i]);                                      \
        return x;                                                                                  \
    }
VEC_MATH(sqrt, u05)
GR_INLINE vec vec_pow(vec x, vec y) {
    for (int i = 0; i < LANES; i++) x[i] = powf(x[i], y[i]);
    return x;
}
#endif

/* SLEEF's suffix is the error bound, in tenths of a unit in the last place. */
VEC_MATH(log, u35)
VEC_MATH(expm1, u10)
VEC_MATH(log1p, u10)
VEC_MATH(sin, u35)
VEC_MATH(cos, u35)

/* For the last, ragged vector of a loop as for the others: `left` floats remain. */
GR_INLINE vec vec_load_upto(const void *from, int64_t left) {
    return left >= LANES ? vec_load(from) : vec_load_some(from, left);
}

GR_INLINE void vec_store_upto(void *to, vec x, int64_t left) {
    if (left >= LANES) vec_store(to, x);
    else vec_store_some(to, x, left);
}

/* Runs the statements for each vector of columns from `begin` up to `end`, with `c` as its first
 * column. They are compiled twice, so that whole vectors never test `left`. */
#define EACH_VECTOR(begin, end, ...)                                                               \
    do {                                                                                           \
        int64_t c = (begin);                                                                       \
        for (const int64_t left = LANES; c + LANES <= (end); c += LANES) {                         \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        const int64_t left = ((end)-c) % LANES;                                                    \
        if (left > 0) {                                                                            \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

/* As vec_load_upto, with `filler` in the spare lanes. */
GR_INLINE vec vec_load_filled(const float *from, int64_t left, float filler) {
    return left >= LANES
               ? vec_load(from)
               : vec_where(vec_lanes_below(left), vec_load_some(from, left), vec_of(filler));
}

/* Ignores a NaN in `x`. */
GR_INLINE vec vec_running_max(vec peak, vec x) { return vec_max(x, peak); }

GR_INLINE float vec_sum(vec x) {
    typedef float four __attribute__((vector_size(16)));
    four fours[LANES / 4];
    memcpy(fours, &x, sizeof x);
    for (int half = LANES / 8; half > 0; half /= 2)
        for (int i = 0; i < half; i++) fours[i] += fours[i + half];
    four sums = fours[0] + (four){fours[0][2], fours[0][3], fours[0][2], fours[0][3]};
    return sums[0] + sums[1];
}

/* No lane may be NaN. */
GR_INLINE float vec_max_lane(vec x) {
#pragma GCC unroll 4
    for (int half = LANES / 2; half > 0; half /= 2) {
        vec swapped = x;
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) swapped[i] = x[i ^ half];
        x = vec_max(x, swapped);
    }
    return x[0];
}

/* Bit i says whether lane i of a comparison is true. */
GR_INLINE unsigned true_lanes(ivec mask) {
#if GR_ISA == GR_ISA_AVX512 && defined(__AVX512F__)
    return _mm512_movepi32_mask((__m512i)mask);
#elif GR_ISA == GR_ISA_AVX2
    return (unsigned)_mm256_movemask_ps((vec)mask);
#elif GR_ISA == GR_ISA_NEON
    return (unsigned)vaddvq_s32(mask & (ivec){1, 2, 4, 8});
#else
    unsigned bits = 0;
    for (int i = 0; i < LANES; i++) bits |= (unsigned)mask[i] & 1U << i;
    return bits;
#endif
}

#include "kernels/cpu/vector/exponentials.h"
