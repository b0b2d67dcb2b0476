/* Pooling to a given size. Along an axis that goes from n positions to m, result i covers those
 * from floor(i n / m) up to ceil((i + 1) n / m). */
#include "runtime/ops/conv/window.h"

static gr_tensor *globally(gr_tensor *x, bool largest, bool keepdim) {
    int64_t positions = gr_product_of(x->shape + 2, x->rank - 2);
    gr_ints shape = GR_INTS(gr_size(x, 0), gr_size(x, 1));
    /* Channels go last, so that the gradient of a maximum lies as a convolution wants it. */
    gr_tensor *flat =
        gr_reshape(gr_move_axis(x, 1, -1), GR_INTS(shape.at[0], positions, shape.at[1]));
    while (keepdim && shape.count < x->rank) gr_ints_push(&shape, 1);
    return gr_reshape((largest ? gr_largest : gr_mean)(flat, GR_INTS(1), false), shape);
}

/* The windows along one axis, in float64. Each has as many taps as the longest. */
typedef struct windows {
    gr_tensor *first, *last;
    gr_tensor *places; /* taps x size, of which some lie beyond `last` */
} windows;

static windows windows_along(const gr_tensor *x, int axis, int64_t size) {
    int64_t length = gr_size(x, axis), taps = gr_ceil_div(length, size) + (length % size != 0);
    gr_tensor *starts = gr_scale(gr_ramp(size, x->device), (double)length);
    gr_tensor *first = gr_floor(gr_div(starts, gr_number((double)size)));
    gr_tensor *last =
        gr_floor(gr_div(gr_shift(starts, (double)length - 1), gr_number((double)size)));
    return (windows){first, last, gr_add(gr_unsqueeze(gr_iota(taps, x->device), 1), first)};
}

/* Gathers every tap. Shorter windows repeat their last. */
static gr_tensor *along(gr_tensor *x, int axis, int64_t size, bool largest) {
    windows w = windows_along(x, axis, size);
    gr_tensor *values = gr_index_select(x, axis, gr_minimum(w.places, w.last));
    if (largest) return gr_largest(values, GR_INTS(axis), false);
    gr_tensor *inside = gr_le(w.places, w.last);
    gr_tensor *counts = gr_cast(gr_shift(gr_sub(w.last, w.first), 1), x->dtype);
    gr_tensor *sums =
        gr_sum(gr_only_where(gr_align_with(inside, x, axis), values), GR_INTS(axis), false);
    return gr_div(sums, gr_align_with(counts, x, axis));
}

/* ---- adaptive_mean: `along` the middle of outer x length x inner ---- */

static void mean_infer(gr_call *c) {
    gr_tensor *x = c->in[0] = gr_contiguous(c->in[0]);
    gr_output(c, GR_INTS(gr_size(x, 0), *(const int64_t *)c->attrs, gr_size(x, 2)), x->dtype);
}

static void mean_decompose(gr_call *c) {
    gr_return(c, along(c->in[0], 1, *(const int64_t *)c->attrs, false));
}

GR_OP(adaptive_mean, .attrs_size = sizeof(int64_t), .infer = mean_infer, GR_BATCH_FIRST(GR_IN(0)),
      .decompose = mean_decompose);

static gr_tensor *mean_along(gr_tensor *x, int axis, int64_t size) {
    gr_ints shape = gr_shape(x);
    shape.at[axis] = size;
    return gr_reshape(GR_APPLY(adaptive_mean, &size, gr_three_axes(x, axis, axis + 1)), shape);
}

static gr_tensor *pool_to(gr_tensor *x, const int64_t *sizes, bool largest) {
    if (gr_failed()) return gr_poison();
    gr_window w = {.rank = x->rank - 2};
    bool even = true, whole = true;
    for (int i = 0; i < w.rank; i++) {
        w.in[i] = x->shape[2 + i];
        w.out[i] = sizes[i];
        w.size[i] = w.stride[i] = w.in[i] / sizes[i];
        w.dilation[i] = 1;
        even &= w.in[i] % sizes[i] == 0;
        whole &= sizes[i] == 1;
    }
    if (whole) return globally(x, largest, true);
    if (even && largest) return gr_window_max(x, &w);
    if (even) return gr_div(gr_window_sum(x, &w), gr_number((double)gr_product_of(w.size, w.rank)));
    /* The last axis goes first, so that of equal values the first in row-major order wins. */
    x = gr_move_axis(x, 1, -1);
    for (int i = w.rank - 1; i >= 0; i--)
        if (sizes[i] != w.in[i])
            x = largest ? along(x, 1 + i, sizes[i], true) : mean_along(x, 1 + i, sizes[i]);
    return gr_move_axis(x, -1, 1);
}

gr_tensor *gr_adaptive_avg_pool(gr_tensor *x, const int64_t *sizes) {
    if (!gr_check_float(x, "the input")) return gr_poison();
    return gr_cast(pool_to(gr_widen(x), sizes, false), x->dtype);
}

typedef struct adaptive_attrs {
    gr_ints output_size;
    bool keepdim, return_indices;
} adaptive_attrs;

static bool find_sizes(const gr_call *c, const gr_tensor *x, int64_t *sizes) {
    gr_ints asked = ((const adaptive_attrs *)c->attrs)->output_size;
    return gr_check_image(x) && gr_per_axis("output_size", asked, x->rank - 2, 0, 1, sizes);
}

static gr_tensor *averaged(gr_call *c, gr_tensor *x) {
    int64_t sizes[GR_MAX_SPATIAL];
    return find_sizes(c, x, sizes) ? gr_adaptive_avg_pool(x, sizes) : gr_poison();
}

static gr_tensor *largest(gr_call *c, gr_tensor *x) {
    int64_t sizes[GR_MAX_SPATIAL];
    if (!find_sizes(c, x, sizes)) return gr_poison();
    return gr_cast(pool_to(gr_cast(x, gr_compute_dtype(x->dtype)), sizes, true), x->dtype);
}

/* Each axis in turn multiplies the taps and the positions of the table of flat places. */
static gr_tensor *places_of_largest(gr_call *c, gr_tensor *x) {
    int64_t sizes[GR_MAX_SPATIAL];
    if (!find_sizes(c, x, sizes)) return gr_poison();
    gr_tensor *places = gr_full(GR_INTS(1, 1), 0, GR_INT64, x->device);
    for (int axis = 2; axis < x->rank; axis++) {
        windows w = windows_along(x, axis, sizes[axis - 2]);
        gr_tensor *own = gr_cast(gr_minimum(w.places, w.last), GR_INT64);
        gr_tensor *outer =
            gr_unsqueeze(gr_unsqueeze(gr_scale(places, (double)x->shape[axis]), 1), 3);
        places = gr_add(outer, gr_unsqueeze(own, 1));
        places = gr_reshape(places, GR_INTS(gr_size(places, 0) * gr_size(places, 1), -1));
    }
    return gr_places_of_largest(x, places, sizes);
}

static void adaptive_avg_pool(gr_call *c, int rank) { gr_return_spatial(c, rank, averaged); }
static void adaptive_max_pool(gr_call *c, int rank) {
    gr_return_spatial(c, rank, largest);
    if (((const adaptive_attrs *)c->attrs)->return_indices)
        gr_return_spatial(c, rank, places_of_largest);
}

#define ADAPTIVE GR_INPUT(x, TENSOR), GR_ATTR(adaptive_attrs, output_size, INTS)

GR_SPATIAL_OPS(adaptive_avg_pool, "The mean of each window, with windows that give `output_size`.",
               GR_PARAMS_OF(adaptive_attrs, ADAPTIVE));
GR_SPATIAL_OPS(adaptive_max_pool,
               "The largest of each window, with windows that give `output_size`.",
               GR_PARAMS_OF(adaptive_attrs, ADAPTIVE,
                            GR_OPTION(adaptive_attrs, return_indices, BOOL)));

static void return_global(gr_call *c, bool largest) {
    if (gr_check_image(c->in[0]))
        gr_return(c, globally(c->in[0], largest, ((const adaptive_attrs *)c->attrs)->keepdim));
}

static void global_avg_decompose(gr_call *c) { return_global(c, false); }
static void global_max_decompose(gr_call *c) { return_global(c, true); }

#define GLOBAL                                                                                     \
    GR_PARAMS(GR_INPUT(x, TENSOR), GR_OPTION(adaptive_attrs, keepdim, BOOL)),                      \
        .attrs_size = sizeof(adaptive_attrs)

GR_OP(global_avg_pool, .doc = "The mean over all spatial axes: batch x channels.", GLOBAL,
      .decompose = global_avg_decompose);
GR_OP(global_max_pool, .doc = "The largest value over all spatial axes: batch x channels.", GLOBAL,
      .decompose = global_max_decompose);
