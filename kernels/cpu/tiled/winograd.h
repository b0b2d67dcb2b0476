/* Convolution with 3x3 filters and stride 1, and its gradients, by Winograd's F(4x4, 3x3).
 *
 * A 4x4 tile of outputs depends on a 6x6 patch of inputs. Computed directly, it takes 16 x 9 = 144
 * multiplications for each pair of an input and an output channel. Winograd's method transforms
 * both operands to 36 "points", where convolution is elementwise, as it is after an FFT:
 *
 *      6x6 patch   --transform-->  36 points \
 *                                             multiply  --transform back-->  4x4 tile
 *      3x3 filter  --transform-->  36 points /
 *
 * The transforms are linear, so input channels are summed at the points. That makes 36 GEMMs of
 * (tiles x channels) by (channels x columns), a quarter of the direct arithmetic; a "column" is an
 * output channel. The transforms' cost grows with channels + columns, not with their product, so
 * the method wins where there are many of both. gr_winograd_applies estimates the two costs.
 *
 * The price is accuracy. The transforms mix a whole patch, so a NaN, an infinity or the rounding
 * error of an outlier reaches outputs that do not depend on it. Outputs near an outlier are found
 * and recomputed directly (winograd_guard.h, winograd_audit.c). Where that cannot help, a function
 * here returns false, and its caller runs the direct convolution instead. */
#pragma once

#include "kernels/cpu/vector/vec.h"

/* Channels-last images of `in` pixels to others of `out`. */
typedef struct gr_winograd {
    const gr_launch *k;
    int64_t batch, channels, columns; /* the last two are read, and written */
    int64_t in[2], out[2], before[2];
    bool reversed; /* an input's gradient: the filters are flipped, and read the other way round */
} gr_winograd;

/* Describes a launch. Returns whether the method fits it, and would be the faster. */
#define gr_winograd_applies PER_ISA(gr_winograd_applies)
bool gr_winograd_applies(gr_winograd *w, const gr_launch *k, const gr_view *weight, bool reversed);

/* For a launch of `convolve` or of its input's gradient: the floats of workspace, and the run. */
#define gr_winograd_space PER_ISA(gr_winograd_space)
int64_t gr_winograd_space(const gr_winograd *w);
#define gr_winograd_convolve PER_ISA(gr_winograd_convolve)
bool gr_winograd_convolve(const gr_winograd *w, const float *bias);

/* The floats from one partial sum of a weight's gradient to the next, by either method. */
static inline int64_t gr_partial_size(const gr_launch *k) {
    return gr_round_up(gr_count(k->out[0]), 64);
}

/* The space and the run for a weight's gradient. It is the sum of `partials` arrays of taps x
 * channels x columns, which the run leaves at the start of the workspace. */
#define gr_winograd_weight_space PER_ISA(gr_winograd_weight_space)
int64_t gr_winograd_weight_space(const gr_winograd *w);
#define gr_winograd_weight_grad PER_ISA(gr_winograd_weight_grad)
bool gr_winograd_weight_grad(const gr_winograd *w, int *partials);
