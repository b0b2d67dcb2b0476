/* Sums of squares and of powers that neither overflow nor underflow before their result does.
 *
 * The values are first divided by a power of two near their size. That is exact, so it costs
 * ordinary values nothing. Inputs are float32 or float64, and results keep the reduced axes. */
#pragma once

#include "runtime/ops/ops.h"

/* The binade of x: the largest power of two not above it; 1 unless x is above 0 and finite. */
gr_tensor *gr_binade(gr_tensor *x);
double gr_largest_finite(gr_dtype dtype);

/* The sums of the squares of x, or of its distances from their mean, as float64 and in one pass.
 * NULL if a gradient is wanted, or unless x is row-major float32 and the axes are neighbours. */
gr_tensor *gr_fused_squares(gr_tensor *x, gr_ints axes, bool centred);

typedef struct gr_scaled {
    gr_tensor *distance; /* from the mean, or from 0 if not `centred`; in units of `scale` */
    gr_tensor *scale;    /* the binade of the values' extent, held between `least` and `most` */
    gr_tensor *mean;     /* as float64, with no gradient */
} gr_scaled;

gr_scaled gr_scaled_distances(gr_tensor *x, gr_ints axes, bool centred, double least, double most);

typedef struct gr_standardized {
    gr_tensor *unit;            /* (x - mean) / deviation */
    gr_tensor *deviation;       /* sqrt(variance + eps) */
    gr_tensor *mean, *variance; /* as float64, with no gradient */
} gr_standardized;

gr_standardized gr_standardized_of(gr_tensor *x, gr_ints axes, bool centred, double eps);

/* ---- norm.c ---- */

/* The p-norm as float64, which holds that of any float32 values. For use without gradients. */
gr_tensor *gr_norm_as_float64(gr_tensor *x, gr_ints axes, double p);
/* The binade of the 2-norm, or of `least` if that is more. It has no gradient. */
gr_tensor *gr_binade_of_length(gr_tensor *x, gr_ints axes, double least);
