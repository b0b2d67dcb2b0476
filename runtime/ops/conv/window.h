/* Sliding windows over the spatial axes of batch x channels x space: what convolution and pooling
 * share. The functions on tensors are their portable decomposition. */
#pragma once

#include "runtime/ops/composite.h"

/* A window as the caller wrote it. Each list has one number for all axes, or one for each. */
typedef struct gr_window_spec {
    gr_ints size, stride, padding, dilation;
    bool ceil_mode; /* keep a last window that hangs over the end */
} gr_window_spec;

#define GR_PADDING_WORDS GR_CHOICES("valid", "same")
enum { GR_PADDING_VALID = GR_WORD(0), GR_PADDING_SAME = GR_WORD(1) };

/* Far beyond any real window, and small enough that no product of two settings overflows. */
#define GR_LARGEST_SETTING (1 << 30)

/* The distance from a window's first tap to its last along an axis, both included. */
static inline int64_t gr_window_span(const gr_window *w, int i) {
    return (w->size[i] - 1) * w->dilation[i] + 1;
}

/* Checks that `list` suits `rank` axes, and expands it into `each`. If empty, it is `fallback`. */
bool gr_per_axis(const char *name, gr_ints list, int rank, int64_t fallback, int64_t least,
                 int64_t *each);
/* That `x` has spatial axes, and that none of them is empty. */
bool gr_check_image(const gr_tensor *x);
/* Expands the settings to `rank` axes, and leaves the window's `in` and `out` unset. */
bool gr_expand_window(gr_window *window, const gr_window_spec *spec, const gr_tensor *x, int rank);
/* Also fits the window to the last `rank` axes of `x`. */
bool gr_fit_window(gr_window *window, const gr_window_spec *spec, const gr_tensor *x, int rank);
gr_ints gr_spatial_shape(int64_t batch, int64_t channels, const int64_t *sizes, int rank);
/* Declares a channels-last output. */
gr_tensor *gr_output_spatial(gr_call *c, int64_t channels, const int64_t *sizes, int rank,
                             gr_dtype dtype);

/* Pads or crops the spatial axes to `extent`, moving the content `direction` * before along. */
gr_tensor *gr_pad_or_crop(gr_tensor *x, const gr_window *window, const int64_t *extent,
                          int direction, double padding);
/* batch x channels x taps x positions: every window of `x`, with `padding` outside it. */
gr_tensor *gr_patches(gr_tensor *x, const gr_window *window, double padding);
/* The reverse, adding up where windows overlap. */
gr_tensor *gr_merge_patches(gr_tensor *patches, const gr_window *window);

/* Windows along an axis, with their elements along a new last one; a view if it can be (patches.c).
 */
gr_tensor *gr_frames(gr_tensor *x, int axis, int64_t size, int64_t step);

/* `table` with axes of size 1 added, so that its last axis broadcasts along `axis` of `x`. */
gr_tensor *gr_align_with(gr_tensor *table, const gr_tensor *x, int axis);

/* Keys' cubic at distances up to 2, with this slope at 1 (interpolate.c). */
gr_tensor *gr_keys_cubic(gr_tensor *distances, double slope);
#define GR_USUAL_CUBIC_SLOPE (-0.75) /* as in PyTorch and OpenCV */

/* ---- Public ops over any number of spatial axes ---- */

/* Computes a result from `x`, which is the call's first input with a batch axis. */
typedef gr_tensor *gr_spatial_fn(gr_call *c, gr_tensor *x);
/* Returns that result. With a `rank` above 0 the input must have so many spatial axes, and may
 * lack the batch axis; the result then lacks it too. */
void gr_return_spatial(gr_call *c, int rank, gr_spatial_fn *compute);

/* Defines the op `id`, and PyTorch's id1d, id2d and id3d. Each decomposes by calling the function
 * id(call, rank), where the first has rank 0. */
#define GR_SPATIAL_OPS(id, text, ...)                                                              \
    GR_SPATIAL_OP(id##1d, 1, id, .doc = #id " over one spatial axis.", __VA_ARGS__);               \
    GR_SPATIAL_OP(id##2d, 2, id, .doc = #id " over two spatial axes.", __VA_ARGS__);               \
    GR_SPATIAL_OP(id##3d, 3, id, .doc = #id " over three spatial axes.", __VA_ARGS__);             \
    GR_SPATIAL_OP(id, 0, id, .doc = (text), __VA_ARGS__)
#define GR_SPATIAL_OP(id, rank, function, ...)                                                     \
    static void id##_decompose(gr_call *c) { function(c, rank); }                                  \
    GR_OP(id, .decompose = id##_decompose, __VA_ARGS__)

/* relu(conv(x, weight, bias) + addend) in one kernel, where the last two may be NULL. It gives NULL
 * if the call needs separate ops, as it does for a gradient (conv.c). */
gr_tensor *gr_fused_conv_relu(gr_tensor *x, gr_tensor *weight, gr_tensor *bias, gr_tensor *addend,
                              const gr_window_spec *spec, int64_t groups);

/* ---- Pooling (pooling.c, adaptive_pooling.c) ---- */

/* These take and give the dtypes that arithmetic runs in. */
gr_tensor *gr_window_max(gr_tensor *x, const gr_window *window);
gr_tensor *gr_window_sum(gr_tensor *x, const gr_window *window);
/* Of the flat `places` in each channel of x, which are taps x positions, the first that holds the
 * largest value at each position. */
gr_tensor *gr_places_of_largest(gr_tensor *x, gr_tensor *places, const int64_t *sizes);
/* `sizes` has one number of at least 1 for each spatial axis. */
gr_tensor *gr_adaptive_avg_pool(gr_tensor *x, const int64_t *sizes);
