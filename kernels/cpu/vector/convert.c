/* Moving runs of elements between dtypes. */
#include "kernels/cpu/convert.h"

#include <math.h>

#include "kernels/common/half.h"

/* gr_to_bfloat16, in a form that vectorises in one width. */
static inline uint32_t to_bfloat16(float x) {
    return gr_round_bits(gr_float_bits(x == x ? x : NAN), 16);
}

#define PLAIN(x) (x)
#define WHOLE(x)                                                                                   \
    _Generic((x), float                                                                            \
             : gr_to_int64((double)(x)), double                                                    \
             : gr_to_int64((double)(x)), default                                                   \
             : (x))
#define SMALL(x) ((int32_t)(x))
#define TRUTH(x) ((x) != 0)
#define TO_FLOAT16(x) gr_to_float16((float)(x))
#define TO_BFLOAT16(x) to_bfloat16((float)(x))

/* X(dtype, its C type, how it is read, how it is written, ...) */
/* clang-format off */
#define DTYPES(X, ...)                                                   \
    X(GR_BOOL, uint8_t, TRUTH, TRUTH, __VA_ARGS__)                       \
    X(GR_UINT8, uint8_t, PLAIN, WHOLE, __VA_ARGS__)                      \
    X(GR_INT8, int8_t, PLAIN, WHOLE, __VA_ARGS__)                        \
    X(GR_INT16, int16_t, PLAIN, WHOLE, __VA_ARGS__)                      \
    X(GR_INT32, int32_t, PLAIN, WHOLE, __VA_ARGS__)                      \
    X(GR_INT64, int64_t, PLAIN, WHOLE, __VA_ARGS__)                      \
    X(GR_FLOAT16, uint16_t, gr_from_float16, TO_FLOAT16, __VA_ARGS__)    \
    X(GR_BFLOAT16, uint16_t, gr_from_bfloat16, TO_BFLOAT16, __VA_ARGS__) \
    X(GR_FLOAT32, float, PLAIN, PLAIN, __VA_ARGS__)                      \
    X(GR_FLOAT64, double, PLAIN, PLAIN, __VA_ARGS__)

/* The separate loops for common steps are the ones that the compiler vectorises. */
#define LOAD(dtype, type, read, write, T, narrow)                                                  \
    case dtype: {                                                                                  \
        const type *from = source;                                                                 \
        int64_t stride = step / (int64_t)sizeof(type);                                             \
        if (stride == 0) for (int64_t i = 0; i < count; i++) ((T *)dense)[i] = (T)narrow(read(*from)); \
        else if (stride == 1) for (int64_t i = first; i < count; i++) ((T *)dense)[i] = (T)narrow(read(from[i])); \
        else for (int64_t i = 0; i < count; i++) ((T *)dense)[i] = (T)narrow(read(from[i * stride])); \
    } break;

#define STORE(dtype, type, read, write, T, narrow)                                                 \
    case dtype: {                                                                                  \
        const T *from = dense;                                                                     \
        int64_t stride = step / (int64_t)sizeof(type);                                             \
        if (stride == 1) for (int64_t i = first; i < count; i++) ((type *)target)[i] = (type)write(narrow(from[i])); \
        else for (int64_t i = 0; i < count; i++) ((type *)target)[i * stride] = (type)write(narrow(from[i])); \
    } break;

/* clang-format on */

/* Every processor with AVX2 or NEON converts float16. Each returns how many elements it did. */
#ifdef __AVX2__
__attribute__((target("f16c"))) static int64_t widen_halves(float *to, const uint16_t *from,
                                                            int64_t count) {
    for (int64_t i = 0; i + 8 <= count; i += 8)
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + i))));
    return count / 8 * 8;
}

__attribute__((target("f16c"))) static int64_t narrow_floats(uint16_t *to, const float *from,
                                                             int64_t count) {
    int64_t i = 0;
#ifdef __AVX512F__
    for (; i + 16 <= count; i += 16) {
        __m512 x = _mm512_loadu_ps(from + i);
        x = _mm512_mask_mov_ps(x, _mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q), _mm512_set1_ps(NAN));
        _mm256_storeu_si256((void *)(to + i), _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
    }
#endif
    for (; i + 8 <= count; i += 8) {
        __m256 x = _mm256_loadu_ps(from + i); /* all NaNs become one, as in gr_to_float16 */
        x = _mm256_blendv_ps(x, _mm256_set1_ps(NAN), _mm256_cmp_ps(x, x, _CMP_UNORD_Q));
        _mm_storeu_si128((void *)(to + i), _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
    }
    return count / 8 * 8;
}
#elif GR_ISA == GR_ISA_NEON
static int64_t widen_halves(float *to, const uint16_t *from, int64_t count) {
    for (int64_t i = 0; i + LANES <= count; i += LANES)
        vec_store(to + i, vcvt_f32_f16((float16x4_t)vld1_u16(from + i)));
    return count / LANES * LANES;
}

static int64_t narrow_floats(uint16_t *to, const float *from, int64_t count) {
    for (int64_t i = 0; i + LANES <= count; i += LANES) {
        vec x = vec_load(from + i);
        vst1_u16(to + i, (uint16x4_t)vcvt_f16_f32(vec_where(x == x, x, vec_of(NAN))));
    }
    return count / LANES * LANES;
}
#else
#define widen_halves(to, from, count) 0
#define narrow_floats(to, from, count) 0
#endif

/* Vectors convert floats to int32, but before AVX-512 not to int64. */
static bool all_fit_int32(const float *x, int64_t count) {
    int32_t out_of_range = 0;
    for (int64_t i = 0; i < count; i++) out_of_range |= !(fabsf(x[i]) < 0x1p31F);
    return !out_of_range;
}

/* clang-format off */
void gr_load_run(void *restrict dense, gr_dtype compute, const void *restrict source, gr_dtype dtype,
                 int64_t step, int64_t count) {
    bool halves = compute == GR_FLOAT32 && dtype == GR_FLOAT16 && step == 2;
    int64_t first = halves ? widen_halves(dense, source, count) : 0;
    if (compute == GR_FLOAT32) switch (dtype) { DTYPES(LOAD, float, PLAIN) default: break; }
    else if (compute == GR_FLOAT64) switch (dtype) { DTYPES(LOAD, double, PLAIN) default: break; }
    else switch (dtype) { DTYPES(LOAD, int64_t, WHOLE) default: break; }
}

void gr_store_run(void *restrict target, gr_dtype dtype, int64_t step, const void *restrict dense,
                  gr_dtype compute, int64_t count) {
    bool halves = compute == GR_FLOAT32 && dtype == GR_FLOAT16 && step == 2;
    int64_t first = halves ? narrow_floats(target, dense, count) : 0;
    if (compute == GR_FLOAT32 && dtype != GR_BOOL && !gr_is_float(dtype) && all_fit_int32(dense, count))
        switch (dtype) { DTYPES(STORE, float, SMALL) default: break; }
    else if (compute == GR_FLOAT32) switch (dtype) { DTYPES(STORE, float, PLAIN) default: break; }
    else if (compute == GR_FLOAT64) switch (dtype) { DTYPES(STORE, double, PLAIN) default: break; }
    else switch (dtype) { DTYPES(STORE, int64_t, PLAIN) default: break; }
}
/* clang-format on */
