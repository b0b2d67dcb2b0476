/* Standardising float32 values in float64, one at a time. The vector kernels fall back on this for
 * a row, a column or a group whose squares float32 cannot hold. */
#pragma once

#include <math.h>

#include "kernels/common/kernel.h"

typedef struct gr_moments {
    double mean, variance;
} gr_moments;

/* Whether float32 can hold the squared distances from the mean, and 1 / deviation. If so, a
 * variance that was summed in float32 can be trusted. */
static inline bool gr_fits_float32(double variance, double eps) {
    return variance + eps > 0x1p-60 && variance + eps < 0x1p60;
}

/* The variance, from the mean squared distance from the float nearest to the mean. */
static inline double gr_variance_around(double mean, double mean_square) {
    double error = (float)mean - mean, variance = mean_square - error * error;
    return variance < 0 ? 0 : variance;
}

/* A value's standard score is (x - mean) factor + shift. The shift makes up for the rounding of the
 * mean, which matters where that is far larger than the deviation. */
typedef struct gr_zscore {
    float mean, factor, shift;
} gr_zscore;

static inline gr_zscore gr_zscore_of(gr_moments m, double eps) {
    float mean = (float)m.mean, factor = 1 / sqrtf((float)(m.variance + eps));
    return (gr_zscore){mean, factor, (float)((mean - m.mean) * factor)};
}

/* Values that share their moments. `g` and `out` lie as `x` does. The weight and the bias have a
 * number for each channel, or are NULL. */
typedef struct gr_norm_group {
    int64_t positions, position_step, channels, channel_step;
    const float *x, *g, *weight, *bias;
    float *out;
    bool centred; /* if not, the mean counts as zero */
    double eps;
} gr_norm_group;

gr_moments gr_moments_f64(const gr_norm_group *p);
void gr_standardize_f64(const gr_norm_group *p, gr_moments m);
/* Writes the gradient of x, and each channel's of the weight and the bias unless those are NULL. */
void gr_standardize_grad_f64(const gr_norm_group *p, gr_moments m, float *weight_grad,
                             float *bias_grad);
