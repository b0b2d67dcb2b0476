/* What the two kernels of `half_product` share. That op is `product` for a B in half precision,
 * which is read as it lies. A has the result's dtype, which is B's or float32; the bias may have
 * any of the three. The sums are float32, and are rounded once. */
#pragma once

#include "kernels/cpu/matrices.h"
#include "kernels/cpu/tiled/micro_kernel.h"
#include "kernels/cpu/vector/halves.h"

/* For an A of few rows, in half_gemv.c. The space is in floats. */
#define gr_has_few_rows PER_ISA(gr_has_few_rows)
bool gr_has_few_rows(const gr_launch *k);
#define gr_half_gemv_space PER_ISA(gr_half_gemv_space)
int64_t gr_half_gemv_space(const gr_launch *k);
#define gr_half_gemv PER_ISA(gr_half_gemv)
void gr_half_gemv(const gr_launch *k);

/* A block of sums, and its place in the result. Rows count through all the batches. */
typedef struct gr_sums {
    const float *at;
    int64_t stride;
    gr_range rows, columns;
} gr_sums;

/* Adds the bias and a fused addend, if there are any, and stores the block. */
#define gr_store_sums PER_ISA(gr_store_sums)
void gr_store_sums(const gr_launch *k, gr_sums sums);

static inline const char *matrix_at(const gr_launch *k, int input, int64_t batch) {
    const gr_view *x = k->in[input];
    return (const char *)x->data + gr_batch_offset(x, k->out[0], batch) * gr_dtype_size(x->dtype);
}
