/* Loading and storing vectors of floats that lie in memory as float32, float16 or bfloat16. */
#pragma once

#include "kernels/common/half.h"
#include "kernels/cpu/vector/vec.h"

typedef uint32_t vec_bits __attribute__((vector_size(sizeof(vec))));
typedef uint16_t vec_halves __attribute__((vector_size(sizeof(vec) / 2)));

/* Each lane gets 16 bits, with zeros above them. */
GR_INLINE vec_bits load_half_bits(const void *from) {
    vec_halves halves;
    memcpy(&halves, from, sizeof halves);
#if GR_ISA == GR_ISA_AVX512 && defined(__AVX512F__)
    return (vec_bits)_mm512_cvtepu16_epi32((__m256i)halves);
#elif GR_ISA == GR_ISA_AVX2 && defined(__AVX2__)
    return (vec_bits)_mm256_cvtepu16_epi32((__m128i)halves);
#elif GR_ISA == GR_ISA_NEON
    return vmovl_u16(halves);
#else
    return __builtin_convertvector(halves, vec_bits);
#endif
}

/* Every processor with AVX2 converts float16 itself, though the compiler is not told so. */
GR_INLINE vec vec_load_as(gr_dtype dtype, const void *from) {
    if (dtype == GR_FLOAT32) return vec_load(from);
#if GR_ISA == GR_ISA_NEON
    if (dtype == GR_BFLOAT16) return (vec)vshll_n_u16(vld1_u16(from), 16);
#else
    if (dtype == GR_BFLOAT16) return (vec)(load_half_bits(from) << 16);
#endif
    vec_halves halves;
    vec x;
    memcpy(&halves, from, sizeof halves);
#ifdef __AVX2__
    __asm__("vcvtph2ps %1, %0" : "=v"(x) : "vm"(halves));
#elif GR_ISA == GR_ISA_NEON
    x = vcvt_f32_f16((float16x4_t)halves);
#else
    for (int i = 0; i < LANES; i++) x[i] = gr_from_float16(halves[i]);
#endif
    return x;
}

/* As gr_to_bfloat16, into the upper half of each lane. The lower half is left over. */
GR_INLINE vec_bits round_to_bfloat16(vec x) {
    vec_bits bits = (vec_bits)vec_where(x == x, x, vec_of(NAN));
    return bits + 0x7fff + (bits >> 16 & 1);
}

GR_INLINE vec_halves vec_narrow(gr_dtype dtype, vec x) {
    if (dtype == GR_BFLOAT16)
        return __builtin_convertvector(round_to_bfloat16(x) >> 16, vec_halves);
    vec_halves halves;
#ifdef __AVX2__
    __asm__("vcvtps2ph $0, %1, %0" : "=v"(halves) : "v"(vec_where(x == x, x, vec_of(NAN))));
#elif GR_ISA == GR_ISA_NEON
    halves = (vec_halves)vcvt_f16_f32(vec_where(x == x, x, vec_of(NAN)));
#else
    for (int i = 0; i < LANES; i++) halves[i] = gr_to_float16(x[i]);
#endif
    return halves;
}

/* These are for the ragged end of a loop too, as vec_load_upto is: `left` elements remain. */
GR_INLINE vec_halves halves_upto(const void *from, int64_t left) {
    vec_halves halves = {0};
    if (left >= LANES) memcpy(&halves, from, sizeof halves);
    else memcpy(&halves, from, (size_t)left % LANES * sizeof(uint16_t));
    return halves;
}

GR_INLINE vec vec_load_as_upto(gr_dtype dtype, const void *from, int64_t left) {
    if (left >= LANES) return vec_load_as(dtype, from);
    if (dtype == GR_FLOAT32) return vec_load_some(from, left);
    vec_halves halves = halves_upto(from, left);
    return vec_load_as(dtype, &halves);
}

GR_INLINE void vec_store_as_upto(gr_dtype dtype, void *to, vec x, int64_t left) {
    if (dtype == GR_FLOAT32) return vec_store_upto(to, x, left);
    vec_halves halves = vec_narrow(dtype, x);
    if (left >= LANES) memcpy(to, &halves, sizeof halves);
    else memcpy(to, &halves, (size_t)left % LANES * sizeof(uint16_t));
}
