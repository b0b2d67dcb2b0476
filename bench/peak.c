/* The processor's float32 peak: chains of fused multiply-adds in registers, on every thread.
 * It is a contender (see lib/contender.lua) whose run is a billion operations. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

/* Returns the number of operations that it did. */
static double multiply_and_add(void) {
    vector factor = half + (vector){0}, chains[CHAINS];
    for (int i = 0; i < CHAINS; i++) chains[i] = factor + (float)i;
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll CHAINS
        for (int i = 0; i < CHAINS; i++) chains[i] = chains[i] * factor + factor;
    }
    for (int i = 0; i < CHAINS; i++) sink = chains[i];
    return 2.0 * LANES * CHAINS * STEPS;
}

int main(void) {
    char request[64];
    while (fgets(request, sizeof request, stdin)) {
        double budget = strtod(request + strlen("time"), NULL), rate = 0;
#pragma omp parallel reduction(+ : rate)
        {
            double started = omp_get_wtime(), operations = 0;
            do operations += multiply_and_add();
            while (omp_get_wtime() - started < budget);
            rate = operations / (omp_get_wtime() - started);
        }
        printf("%g\n", 1e9 / rate);
        fflush(stdout);
    }
    return 0;
}
