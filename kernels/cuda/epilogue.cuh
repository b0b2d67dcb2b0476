/* The bias and the relu after a GEMM or a convolution, where the library has left them out. */
#pragma once

#include "kernels/cuda/launch.cuh"

template <class T>
static __global__ void gr_bias_and_relu(void *y, const void *bias, gr_dtype dtype, int64_t count,
                                        int64_t width, bool relu) {
    GR_GRID_LOOP(i, count) {
        int64_t row = i;
        T value = gr_load<T>(y, dtype, i);
        if (bias) value += gr_load<T>(bias, dtype, gr_divmod(row, width));
        gr_store<T>(y, dtype, i, relu && value < 0 ? 0 : value);
    }
}

/* The bias is the launch's third input, if any, and runs along the result's innermost axis. */
static inline void gr_run_epilogue(const gr_launch *k, bool relu) {
    const gr_view *bias = k->in[2], *y = k->out[0];
    if (!bias && !relu) return;
    auto epilogue = k->dtype == GR_FLOAT64 ? gr_bias_and_relu<double> : gr_bias_and_relu<float>;
    GR_LAUNCH(epilogue, gr_blocks(gr_count(y)), GR_BLOCK, 0, k, y->data,
              bias ? bias->data : nullptr, k->dtype, gr_count(y), bias ? bias->shape[0] : 1, relu);
}
