/* Moving runs of elements between any dtype and the three compute dtypes. */
#pragma once

#include "kernels/cpu/backend.h"

/* How many elements a kernel converts at a time, on its stack. */
#define GR_TILE_SIDE 32
#define GR_TILE 1024

typedef union gr_tile {
    _Alignas(64) float f32[GR_TILE];
    double f64[GR_TILE];
    int64_t i64[GR_TILE];
} gr_tile;

/* A file that is compiled once uses the portable ones. */
#if GR_ISA > GR_ISA_PORTABLE
#include "kernels/cpu/vector/vec.h"
#define gr_load_run PER_ISA(gr_load_run)
#define gr_store_run PER_ISA(gr_store_run)
#endif

/* `step` is in bytes. Floats round towards zero into integers, saturating at int64's ends, and
 * NaN gives 0; narrower integers then wrap. */
void gr_load_run(void *dense, gr_dtype compute, const void *source, gr_dtype dtype, int64_t step,
                 int64_t count);
void gr_store_run(void *target, gr_dtype dtype, int64_t step, const void *dense, gr_dtype compute,
                  int64_t count);
