/* The plain attributes that ops hand to their kernels, on any back end. */
#pragma once

#include "kernels/common/kernel.h"

typedef struct gr_axis_attrs {
    int axis;
} gr_axis_attrs;

typedef enum gr_reducer { GR_SUM, GR_PROD, GR_MAX, GR_MIN } gr_reducer;

typedef struct gr_reducer_attrs {
    gr_reducer reducer;
} gr_reducer_attrs;

typedef struct gr_scan_attrs {
    bool reverse;
} gr_scan_attrs;

typedef struct gr_sort_attrs {
    int64_t count; /* of the leading indices to keep */
    bool descending;
} gr_sort_attrs;

typedef struct gr_scatter_attrs {
    int axis;
    bool add; /* or overwrite, the last of equal indices winning */
} gr_scatter_attrs;

typedef struct gr_range_attrs {
    double low, high;
    intptr_t rule; /* the address of a string literal, which a fault hands back */
} gr_range_attrs;

#define GR_MAX_SPATIAL 4

/* A window that slides over `rank` spatial axes. Along each, tap t of output position p reads
 * input position p * stride + t * dilation - before, which may lie in the padding. */
typedef struct gr_window {
    int rank;
    int64_t in[GR_MAX_SPATIAL], out[GR_MAX_SPATIAL], size[GR_MAX_SPATIAL];
    int64_t stride[GR_MAX_SPATIAL], dilation[GR_MAX_SPATIAL], before[GR_MAX_SPATIAL];
} gr_window;

typedef struct gr_conv_attrs {
    gr_window window;
    int64_t groups;
} gr_conv_attrs;

enum { GR_REDUCE_MEAN, GR_REDUCE_SUM, GR_REDUCE_NONE };

typedef struct gr_label_attrs {
    int64_t classes;
    int64_t ignore_index;
    int reduction;
} gr_label_attrs;

/* A random kernel's first input and last output are its generator: int64 {seed, draws so far}. */
typedef struct gr_random_attrs {
    gr_ints shape;
    gr_dtype dtype;
    gr_device device;
    int64_t low, high; /* of random_integers */
    double p;          /* of dropout_mask */
} gr_random_attrs;

/* An update's first input is a float64 vector of these settings, so that a trace does not freeze
 * them. Then come, for each parameter, the inputs listed here; all but the gradient are written. */
enum { GR_SGD_LR, GR_SGD_MOMENTUM, GR_SGD_DAMPENING, GR_SGD_DECAY, GR_SGD_NESTEROV };
enum { GR_ADAM_LR, GR_ADAM_BETA1, GR_ADAM_BETA2, GR_ADAM_EPS, GR_ADAM_DECAY, GR_ADAM_SHRINK };
enum { GR_UPDATE_GRAD, GR_UPDATE_PARAM, GR_UPDATE_STEPS, GR_UPDATE_STATE };

/* The other optimizers' settings. Adamax has Adam's. */
enum { GR_ADAGRAD_LR, GR_ADAGRAD_LR_DECAY, GR_ADAGRAD_EPS, GR_ADAGRAD_DECAY };
enum { GR_ADADELTA_LR, GR_ADADELTA_RHO, GR_ADADELTA_EPS, GR_ADADELTA_DECAY };
enum {
    GR_RMSPROP_LR,
    GR_RMSPROP_ALPHA,
    GR_RMSPROP_EPS,
    GR_RMSPROP_DECAY,
    GR_RMSPROP_MOMENTUM,
    GR_RMSPROP_CENTERED
};

/* Of reduce_middle and locate_middle, which reduce the middle of three axes. */
typedef struct gr_middle_attrs {
    gr_reducer_attrs kernel; /* all that a back end needs if it compensates every sum */
    gr_dtype dtype;          /* of the result */
    bool precise;            /* no addition may go uncompensated */
} gr_middle_attrs;

typedef struct gr_squares_attrs {
    bool centred; /* the squares are of the distances from the mean */
} gr_squares_attrs;
