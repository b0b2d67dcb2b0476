/* What standardising the rows of a matrix shares with standardising its columns.
 *
 * Elements are float32 or halves, and the arithmetic on them is float32: consumer GPUs run float64
 * at a 64th of its rate. Two habits keep float64's accuracy and range. Every sum is of distances
 * from a nearby value, so a large mean costs no digits. And values whose squares would leave the
 * range are first multiplied by a power of two. Only the shape decides the order of any sum. */
#pragma once

#include "kernels/attrs/standardize.h"
#include "kernels/cuda/packets.cuh"

/* The power of two for values near `level`, whose variance with eps added is about `spread`. */
GR_DEVICE float gr_range_factor(float level, float spread) {
    return !(spread < 1e30F) ? 0x1p-80F : spread < 1e-30F && fabsf(level) < 1e10F ? 0x1p90F : 1;
}

/* A mean and a variance, as floats. The mean is in two parts, to keep its digits. */
struct gr_centre {
    float factor, high, low, scale;

    __device__ float standardized(float x) const { return (x * factor - high - low) * scale; }
    __device__ float over_deviation(float x) const { return x * scale * factor; }
};

GR_DEVICE gr_centre gr_centre_of(double mean, double variance, double eps) {
    float factor = gr_range_factor((float)mean, (float)(variance + eps));
    float high = (float)(mean * factor);
    return {factor, high, (float)(mean * factor - high),
            1 / sqrtf((float)((variance + eps) * factor * factor))};
}

/* Two rows of `count`: the means, and the variances. Given ones are float32, and the rest float64.
 */
struct gr_moments {
    void *data;
    gr_dtype dtype;
    int64_t count;
    double eps;

    __device__ gr_centre centre(int64_t i) const {
        return gr_centre_of(gr_load<double>(data, dtype, i),
                            gr_load<double>(data, dtype, count + i), eps);
    }
    __device__ void set(int64_t i, double mean, double variance) const {
        ((double *)data)[i] = mean;
        ((double *)data)[count + i] = variance;
    }
};

/* The result, through the steps that a plan has fused into this one. Each rounds as it would have.
 */
struct gr_result {
    gr_floats out, addend;
    gr_dtype dtype;
    bool relu;
    gr_floats copy; /* in half precision, or absent */

    __device__ __forceinline__ void store(int64_t first, int64_t count, gr_packet y) const {
        if (addend.data) {
            gr_packet other = addend.load(first, count);
            GR_EACH_IN_PACKET(i) y.at[i] = gr_rounded(dtype, y.at[i]) + other.at[i];
        }
        if (relu) GR_EACH_IN_PACKET(i) y.at[i] = y.at[i] < 0 ? 0 : y.at[i];
        out.store(first, count, y);
        if (copy.data) copy.store(first, count, y);
    }
};

/* A launch's operands. `g` and the two gradients are only for standardize_grad. */
struct gr_standardizing {
    gr_floats x, g, weight, bias;
    gr_moments moments;
    gr_result result;
    float *weight_grad, *bias_grad;
    int64_t rows, width;
    bool centred;
};

/* Layer norm and RMS norm (standardize_rows.cu). */
size_t gr_rows_grad_workspace(int64_t rows, int64_t width);
void gr_standardize_rows(const gr_launch *k, const gr_standardizing &p);
void gr_differentiate_rows(const gr_launch *k, const gr_standardizing &p);

/* Batch norm (standardize_columns.cu). Measuring gives the moments, or with `g` the gradients of
 * the weight and the bias; finishing then gives the result. */
size_t gr_columns_workspace(int64_t rows, int64_t width);
void gr_measure_columns(const gr_launch *k, gr_standardizing p);
void gr_finish_columns(const gr_launch *k, const gr_standardizing &p);
