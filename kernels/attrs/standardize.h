/* What the norm layers hand to their kernels, on any back end.
 *
 *   standardize       (x, weight, bias)        to (y, moments)
 *   standardize_grad  (g, x, weight, moments)  to the gradients of (x, weight, bias)
 *   standardize_with  (x, weight, bias, moments) to y, for given moments of the columns
 *   track_moments     (running means, running variances, moments), into the first two
 *
 * x, y and g are row-major matrices, which are in half precision only where a kernel takes that.
 * The weight and the bias are optional, and have one number for each column, in the compute dtype.
 * `moments` has two rows: the means, and the mean squared distances from them. Given moments are in
 * the compute dtype. Measured ones are float64, which holds any float32's square, and the digits
 * that a large mean needs beside a small deviation. */
#pragma once

#include "kernels/common/kernel.h"

/* y = (x - mean) / sqrt(variance + eps) weight + bias */
typedef struct gr_standardize_attrs {
    int axis;     /* along which the moments are taken: 0 for batch norm, 1 for layer norm */
    bool centred; /* if not, the mean counts as zero; only along axis 1 */
    double eps;
} gr_standardize_attrs;

/* running = kept running + share measured, with one share for the means and one for the variances.
 */
typedef struct gr_tracking_attrs {
    double kept, shares[2];
} gr_tracking_attrs;
