/* The CPU back end, and how a file adds a kernel to it. */
#pragma once

#include "kernels/attrs/attrs.h"

extern const gr_backend gr_cpu_backend;
const char *gr_cpu_instruction_set(void);
/* Whether its AVX-512, if it has that, multiplies pairs of bfloat16. */
bool gr_cpu_has_bfloat16_dot(void);

/* The files in vector/ are compiled once for each instruction set, with GR_ISA as one of these;
 * those in tiled/ for each but the portable one. */
#define GR_ISA_PORTABLE 0
#define GR_ISA_AVX2 1
#define GR_ISA_AVX512 2
#define GR_ISA_NEON 3
#ifndef GR_ISA
#define GR_ISA (-1) /* compiled once, and serves them all */
#endif

typedef struct gr_cpu_kernel {
    gr_kernel kernel;
    int isa;
    const struct gr_cpu_kernel *next;
} gr_cpu_kernel;

void gr_cpu_register(gr_cpu_kernel *kernel);

/* Registers a kernel for the op `id`. `tag` tells apart several kernels for one op in one file. */
#define GR_CPU_KERNEL_AS(tag, id, dtypes, ...)                                                     \
    static gr_cpu_kernel tag##_kernel;                                                             \
    __attribute__((constructor)) static void register_##tag(void) {                                \
        gr_cpu_register(&tag##_kernel);                                                            \
    }                                                                                              \
    static gr_cpu_kernel tag##_kernel = {{#id, dtypes, __VA_ARGS__}, GR_ISA, NULL}
#define GR_CPU_KERNEL(id, dtypes, ...) GR_CPU_KERNEL_AS(id, id, dtypes, __VA_ARGS__)
