/* The machine's limits, on every thread. Usage: peak float32|bfloat16|int8|memory
 *
 * It is a contender (see lib/contender.lua). For a dtype, a run is a billion operations, as chains
 * of multiply-adds in registers. For memory, a run is a billion bytes read. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif

/* Enough independent chains to cover the latency of every pipe, and few enough for 16 registers. */
enum { CHAINS = 12, STEPS = 1 << 14 };

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

static volatile float half = 0.5F;
static _Thread_local volatile vector sink;

/* Defines a function that advances each chain `x` by `next`, which takes so many products in each
 * lane. It returns the number of operations that it did. */
#define CHAINED(name, products, next)                                                              \
    static double name(void) {                                                                     \
        vector factor = half + (vector){0}, chains[CHAINS];                                        \
        for (int i = 0; i < CHAINS; i++) chains[i] = factor + (float)i;                            \
        for (int step = 0; step < STEPS; step++) {                                                 \
            _Pragma("GCC unroll CHAINS") for (int i = 0; i < CHAINS; i++) {                        \
                vector x = chains[i];                                                              \
                chains[i] = (vector)(next);                                                        \
            }                                                                                      \
        }                                                                                          \
        for (int i = 0; i < CHAINS; i++) sink = chains[i];                                         \
        return 2.0 * (products)*LANES * CHAINS * STEPS;                                            \
    }

CHAINED(in_float32, 1, (x * factor) + factor)

/* A dtype without instructions of its own is multiplied as float32. */
#ifdef __AVX512BF16__
CHAINED(in_bfloat16, 2, _mm512_dpbf16_ps(x, (__m512bh)factor, (__m512bh)factor))
#else
#define in_bfloat16 in_float32
#endif

#if defined(__AVX512VNNI__)
CHAINED(in_int8, 4, _mm512_dpbusd_epi32((__m512i)x, (__m512i)factor, (__m512i)factor))
#elif defined(__AVX2__) && !defined(__AVX512F__)
CHAINED(in_int8, 4,
        _mm256_madd_epi16(_mm256_maddubs_epi16((__m256i)x, (__m256i)factor), (__m256i)factor))
#else
#define in_int8 in_float32
#endif

/* Each thread reads its share of a buffer that no cache holds. It reads several places at once,
 * since one stream does not keep enough loads in flight. */
enum { BUFFER_BYTES = 512 << 20, STREAMS = 4, AHEAD = 1024 };
static vector *buffer;

static double from_memory(void) {
    size_t length = BUFFER_BYTES / sizeof(vector) / STREAMS / (size_t)omp_get_num_threads();
    const vector *share = buffer + length * STREAMS * (size_t)omp_get_thread_num();
    vector sums[STREAMS] = {0};
    length -= 17; /* so that the streams fall in different sets of the cache */
    for (size_t i = 0; i < length; i++) {
#pragma GCC unroll STREAMS
        for (int s = 0; s < STREAMS; s++) {
            __builtin_prefetch((const char *)&share[s * length + i] + AHEAD);
            sums[s] += share[s * length + i];
        }
    }
    for (int s = 0; s < STREAMS; s++) sink = sums[s];
    return (double)(length * STREAMS * sizeof(vector));
}

int main(int count, char **arguments) {
    const char *kind = count > 1 ? arguments[1] : "float32";
    double (*work)(void) = in_float32;
    if (!strcmp(kind, "bfloat16")) work = in_bfloat16;
    if (!strcmp(kind, "int8")) work = in_int8;
    if (!strcmp(kind, "memory")) {
        work = from_memory;
        if (!(buffer = aligned_alloc(2 << 20, BUFFER_BYTES))) return 1;
        madvise(buffer, BUFFER_BYTES, MADV_HUGEPAGE);
        memset(buffer, 0x3F, BUFFER_BYTES);
    }
    char request[64];
    while (fgets(request, sizeof request, stdin)) {
        double budget = strtod(request + strlen("time"), NULL), rate = 0;
#pragma omp parallel reduction(+ : rate)
        {
            double started = omp_get_wtime(), operations = 0;
            do operations += work();
            while (omp_get_wtime() - started < budget);
            rate = operations / (omp_get_wtime() - started);
        }
        printf("%g\n", 1e9 / rate);
        fflush(stdout);
    }
    return 0;
}
