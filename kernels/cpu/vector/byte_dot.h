/* The dot product of bytes: each 32-bit lane gains the sum of four codes times four activations.
 *
 * Codes are unsigned, and stand for code - zero. Activations are signed, within 127 of 0. A sum
 * runs over one block: dot_begin, dot_add for each of the 8 steps, and dot_end. Those two are given
 * `offset`, which is -zero times the sum of the block's activations. Every form is exact, so they
 * all give the same bits.
 *
 * `native` says that the processor has one instruction for this. It and `bits` must be constants
 * once inlined. The instruction is written as assembly so that one compilation serves both ways. */
#pragma once

#include <stdlib.h>

#include "kernels/cpu/vector/halves.h"

typedef int16_t shorts __attribute__((vector_size(sizeof(vec))));

GR_INLINE ivec ivec_of(int32_t x) { return x + (ivec){0}; }

#if GR_ISA == GR_ISA_AVX2 || (GR_ISA == GR_ISA_AVX512 && defined(__AVX512F__))
#include <cpuid.h>
#define MAY_HAVE_NATIVE_DOT true

#if GR_ISA == GR_ISA_AVX512
#define X86(name, ...) _mm512_##name(__VA_ARGS__)
#define DOT_INSTRUCTION "vpdpbusd"
typedef __m512i x86_ints;

static inline bool processor_has_dot(void) { return __builtin_cpu_supports("avx512vnni"); }

/* Negates the bytes of `x` where those of `signs` are negative. */
GR_INLINE x86_ints with_signs(x86_ints x, x86_ints signs) {
    return _mm512_mask_sub_epi8(x, _mm512_movepi8_mask(signs), _mm512_setzero_si512(), x);
}
#else
#define X86(name, ...) _mm256_##name(__VA_ARGS__)
#define DOT_INSTRUCTION "%{vex%} vpdpbusd"
typedef __m256i x86_ints;

static inline bool processor_has_dot(void) {
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & 1U << 4); /* AVX-VNNI */
}

GR_INLINE x86_ints with_signs(x86_ints x, x86_ints signs) { return _mm256_sign_epi8(x, signs); }
#endif

/* GRAIN_ISA=avx2 on an AVX-512 processor stands for a plain AVX2 one, unless GRAIN_VNNI=1. */
static inline bool wants_native_dot(void) {
    const char *setting = getenv("GRAIN_VNNI");
    bool is_widest = GR_ISA == GR_ISA_AVX512 || !__builtin_cpu_supports("avx512f");
    return (setting && *setting ? *setting != '0' : is_widest) && processor_has_dot();
}

GR_INLINE ivec add_pairs(x86_ints x) { return (ivec)X86(madd_epi16, x, X86(set1_epi16, 1)); }

GR_INLINE ivec dot_begin(int32_t offset, bool native) { return ivec_of(native ? offset : 0); }

/* Without VNNI, maddubs adds pairs of products in 16 bits, and saturates. With 4-bit codes a whole
 * block fits there: 16 * 15 * 127 < 2^15. An 8-bit code does not fit even once, so its size and its
 * sign go separately: 2 * 128 * 127 < 2^15. */
GR_INLINE ivec dot_add(ivec sum, ivec codes, ivec x, int bits, bool native) {
    if (native) {
        __asm__(DOT_INSTRUCTION " %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(x));
        return sum;
    }
    if (bits == 4) {
        sum = (ivec)((shorts)sum + (shorts)X86(maddubs_epi16, (x86_ints)codes, (x86_ints)x));
    } else {
        x86_ints weights = (x86_ints)((vec_bits)codes ^ 0x80808080U);
        sum +=
            add_pairs(X86(maddubs_epi16, X86(abs_epi8, weights), with_signs((x86_ints)x, weights)));
    }
    __asm__("" : "+v"(sum)); /* or the compiler regroups the additions, and runs out of registers */
    return sum;
}

GR_INLINE ivec dot_end(ivec sum, int32_t offset, int bits, bool native) {
    return !native && bits == 4 ? add_pairs((x86_ints)sum) + offset : sum;
}

#elif GR_ISA == GR_ISA_NEON
#include <sys/auxv.h>

/* The assembler must be told of the extension, unless the whole build is for such a processor.
 * That of clang 14 cannot be told in this way. */
#if defined(__ARM_FEATURE_DOTPROD)
#define MAY_HAVE_NATIVE_DOT true
#define DOT_INSTRUCTION "sdot"
#elif defined(__clang__)
#define MAY_HAVE_NATIVE_DOT false
#else
#define MAY_HAVE_NATIVE_DOT true
#define DOT_INSTRUCTION ".arch armv8.2-a+dotprod\n\tsdot"
#endif

static inline bool wants_native_dot(void) {
    const char *setting = getenv("GRAIN_VNNI");
    bool is_refused = setting && *setting == '0';
    return MAY_HAVE_NATIVE_DOT && !is_refused && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP);
}

GR_INLINE ivec dot_begin(int32_t offset, bool native) {
    return (void)offset, (void)native, ivec_of(0);
}

/* NEON multiplies signed bytes by signed bytes. A 4-bit code is one already. Flipping the top bit
 * of an 8-bit code subtracts its zero, so that needs no offset. Without sdot, two products fit in
 * 16 bits: 2 * 128 * 127 < 2^15. All lanes of `x` are the same, so sdot reads only the first. */
GR_INLINE ivec dot_add(ivec sum, ivec codes, ivec x, int bits, bool native) {
    int8x16_t weights = (int8x16_t)(bits == 8 ? (vec_bits)codes ^ 0x80808080U : (vec_bits)codes);
    if (native) {
#ifdef DOT_INSTRUCTION
        __asm__(DOT_INSTRUCTION " %0.4s, %1.16b, %2.4b[0]"
                : "+w"(sum)
                : "w"(weights), "w"(((vec)x)[0]));
#endif
        return sum;
    }
    int16x8_t low = vmull_s8(vget_low_s8(weights), vget_low_s8((int8x16_t)x));
    return vpadalq_s16(sum, vpaddq_s16(low, vmull_high_s8(weights, (int8x16_t)x)));
}

GR_INLINE ivec dot_end(ivec sum, int32_t offset, int bits, bool native) {
    return (void)native, bits == 4 ? sum + offset : sum;
}

#else
#define MAY_HAVE_NATIVE_DOT false
static inline bool wants_native_dot(void) { return false; }

GR_INLINE ivec dot_begin(int32_t offset, bool native) { return (void)native, ivec_of(offset); }

/* The sum of the two signed halves of each lane. */
GR_INLINE ivec add_pairs(shorts x) { return ((ivec)((vec_bits)x << 16) >> 16) + ((ivec)x >> 16); }

/* One product fits in 16 bits: 255 * 127 < 2^15. */
GR_INLINE ivec dot_add(ivec sum, ivec codes, ivec x, int bits, bool native) {
    (void)native;
    shorts even = ((shorts)codes & 0xff) * ((shorts)((vec_bits)x << 8) >> 8);
    shorts odd = ((shorts)codes >> 8 & 0xff) * ((shorts)x >> 8);
    return sum + (bits == 4 ? add_pairs(even + odd) : add_pairs(even) + add_pairs(odd));
}

GR_INLINE ivec dot_end(ivec sum, int32_t offset, int bits, bool native) {
    return (void)offset, (void)bits, (void)native, sum;
}
#endif
