/* The dtype in which matmuls, convolutions, norms and losses are handed to their kernels. */
#pragma once

#include "runtime/ops/ops.h"

/* Every device has kernels for the compute dtypes. One that takes halves sums them in float32. */
static inline gr_dtype gr_kernel_dtype(const gr_op *op, const gr_tensor *x, gr_dtype dtype) {
    bool as_it_is = gr_is_half(dtype) && !gr_failed() && gr_find_kernel(op, x->device, dtype);
    return as_it_is ? dtype : gr_compute_dtype(dtype);
}
