/* Convolutions of 3x3 taps and stride 1, and their gradients, by Winograd's method.
 *
 * It would spread a NaN, an infinity or the rounding of an outlier over a whole tile. Each function
 * mends what a few outliers spoil. Otherwise it returns false, and its caller does the work the
 * plain way. */
#ifndef GRAIN_CPU_WINOGRAD_H
#define GRAIN_CPU_WINOGRAD_H

#include "kernels/cpu/vector/vec.h"

/* Channels-last images of `in` pixels to others of `out`. */
typedef struct gr_winograd {
    const gr_launch *k;
    int64_t batch, channels, columns; /* the last two are read, and written */
    int64_t in[2], out[2], before[2];
    bool reversed; /* an input's gradient: the filters are flipped, and read the other way round */
} gr_winograd;

/* Describes a launch. Returns whether the method fits it, and would be the faster. */
#define gr_winograd_suits PER_ISA(gr_winograd_suits)
bool gr_winograd_suits(gr_winograd *w, const gr_launch *k, const gr_view *weight, bool reversed);

/* For a launch of `convolve` or of its input's gradient: the floats of workspace, and the run. */
#define gr_winograd_space PER_ISA(gr_winograd_space)
int64_t gr_winograd_space(const gr_winograd *w);
#define gr_winograd_convolve PER_ISA(gr_winograd_convolve)
bool gr_winograd_convolve(const gr_winograd *w, const float *bias);

/* The floats from one layer of a weight's gradient to the next, by either method. */
static inline int64_t gr_layer_size(const gr_launch *k) {
    return gr_round_up(gr_count(k->out[0]), 64);
}

/* The space and the run for a weight's gradient. It is the sum of `layers` arrays of taps x
 * channels x columns, which the run leaves at the start of the workspace. */
#define gr_winograd_weight_space PER_ISA(gr_winograd_weight_space)
int64_t gr_winograd_weight_space(const gr_winograd *w);
#define gr_winograd_weight_grad PER_ISA(gr_winograd_weight_grad)
bool gr_winograd_weight_grad(const gr_winograd *w, int *layers);

#endif
