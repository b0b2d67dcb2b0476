/* Resizing images. Each axis in turn becomes a weighted sum of a few gathered neighbours. */
#include <math.h>

#include "runtime/ops/conv/window.h"

#include "runtime/dispatch/interceptor.h"

enum { NEAREST, LINEAR, BILINEAR, TRILINEAR, BICUBIC, AREA, NEAREST_EXACT };

typedef struct interpolate_attrs {
    gr_ints size;
    gr_numbers scale_factor; /* once checked, one for each spatial axis or none */
    int mode;
    bool align_corners, antialias;
} interpolate_attrs;

static bool is_nearest(const interpolate_attrs *a) {
    return a->mode == NEAREST || a->mode == NEAREST_EXACT;
}

/* ---- resample: outer x length x inner, at places and with weights that are taps x size ---- */

static void resample_infer(gr_call *c) {
    for (int i = 0; i < c->n_in; i++) c->in[i] = gr_contiguous(c->in[i]);
    gr_output(c, GR_INTS(gr_size(c->in[0], 0), gr_size(c->in[1], 1), gr_size(c->in[0], 2)),
              c->in[0]->dtype);
}

static void resample_decompose(gr_call *c) {
    gr_tensor *neighbours = gr_index_select(c->in[0], 1, c->in[1]);
    gr_return(c, gr_sum(gr_mul(neighbours, gr_unsqueeze(c->in[2], -1)), GR_INTS(1), false));
}

GR_OP(resample, .infer = resample_infer, GR_BATCH_FIRST(GR_IN(0)), .decompose = resample_decompose);

/* The distance between two of `size` results along an axis of the channels-last x. */
static double step_of(const interpolate_attrs *a, const gr_tensor *x, int axis, int64_t size) {
    int64_t length = gr_size(x, axis);
    if (a->align_corners) return size > 1 ? (double)(length - 1) / (double)(size - 1) : 0;
    return a->size.count ? (double)length / (double)size : 1 / a->scale_factor.at[axis - 1];
}

/* Where each of those results lies, in float64. */
static gr_tensor *sources(const interpolate_attrs *a, const gr_tensor *x, int axis, int64_t size) {
    gr_tensor *i = gr_ramp(size, x->device);
    double step = step_of(a, x, axis, size);
    /* The nudge keeps a product that should be whole from rounding down to the pixel before. */
    if (is_nearest(a))
        return gr_scale(a->mode == NEAREST ? i : gr_shift(i, 0.5), step * (1 + 0x1p-48));
    if (a->align_corners && !a->antialias) return gr_scale(i, step);
    return gr_shift(gr_scale(i, step), (step - 1) / 2);
}

gr_tensor *gr_keys_cubic(gr_tensor *d, double slope) {
    gr_tensor *near =
        gr_shift(gr_mul(gr_square(d), gr_shift(gr_scale(d, slope + 2), -slope - 3)), 1);
    gr_tensor *far = gr_scale(gr_mul(gr_shift(d, -1), gr_square(gr_shift(d, -2))), slope);
    return gr_where(gr_le(d, gr_number(1)), near, far);
}

/* Pillow's filters, which widen as the image shrinks. Taps outside the image are left out. */
static gr_tensor *antialiased(const interpolate_attrs *a, gr_tensor *distances, gr_tensor *inside) {
    gr_tensor *weights = a->mode == BICUBIC
                             ? gr_keys_cubic(gr_minimum(distances, gr_number(2)), -0.5)
                             : gr_relu(gr_one_minus(distances));
    weights = gr_only_where(inside, weights);
    return gr_div(weights, gr_sum(weights, GR_INTS(0), true));
}

static gr_tensor *resize(const interpolate_attrs *a, gr_tensor *x, int axis, int64_t size) {
    double width = a->antialias ? fmax(step_of(a, x, axis, size), 1) : 1;
    int64_t length = gr_size(x, axis), reach = (int64_t)ceil((a->mode == BICUBIC ? 2 : 1) * width);
    gr_tensor *at = sources(a, x, axis, size), *places = gr_floor(at);
    if (!is_nearest(a))
        places = gr_add(
            places, gr_shift(gr_unsqueeze(gr_iota(2 * reach, x->device), 1), (double)(1 - reach)));
    gr_tensor *within = gr_minimum(gr_maximum(places, gr_number(0)), gr_number((double)length - 1));
    if (is_nearest(a)) return gr_index_select(x, axis, within);
    gr_tensor *distances = gr_abs(gr_sub(at, places));
    gr_tensor *weights = a->antialias
                             ? antialiased(a, gr_scale(distances, 1 / width), gr_eq(places, within))
                         : a->mode == BICUBIC ? gr_keys_cubic(distances, GR_USUAL_CUBIC_SLOPE)
                                              : gr_one_minus(distances);
    gr_ints shape = gr_shape(x);
    shape.at[axis] = size;
    return gr_reshape(GR_APPLY(resample, NULL, gr_three_axes(x, axis, axis + 1),
                               gr_cast(within, GR_INT64), gr_cast(weights, x->dtype)),
                      shape);
}

static bool check_mode(const interpolate_attrs *a, const gr_tensor *x) {
    static const int ranks[NEAREST_EXACT + 1] = {
        [LINEAR] = 1, [BILINEAR] = 2, [TRILINEAR] = 3, [BICUBIC] = 2};
    int rank = ranks[a->mode];
    return GR_REQUIRE(!rank || x->rank == rank + 2,
                      "this mode takes batch x channels x %d spatial ax%cs, not %s", rank,
                      rank == 1 ? 'i' : 'e', gr_shape_text(x)) &&
           GR_REQUIRE(rank || !a->align_corners, "'align_corners' needs a linear or cubic mode") &&
           GR_REQUIRE(rank || !a->antialias, "'antialias' needs a linear or cubic mode") &&
           (is_nearest(a) || gr_check_float(x, "the input of any mode but \"nearest\""));
}

static bool find_sizes(interpolate_attrs *a, const gr_tensor *x, int64_t *sizes) {
    gr_numbers *factors = &a->scale_factor;
    int rank = x->rank - 2;
    if (!GR_REQUIRE(!a->size.count != !factors->count, "give either 'size' or 'scale_factor'"))
        return false;
    if (a->size.count) return gr_per_axis("size", a->size, rank, 0, 1, sizes);
    if (!GR_REQUIRE(factors->count == 1 || factors->count == rank,
                    "'scale_factor' has %d numbers, but there are %d spatial axes", factors->count,
                    rank))
        return false;
    while (factors->count < rank) factors->at[factors->count++] = factors->at[0];
    for (int i = 0; i < rank; i++) {
        double size = floor((double)x->shape[2 + i] * factors->at[i]);
        if (!GR_REQUIRE(size >= 1 && size <= GR_LARGEST_SETTING,
                        "a 'scale_factor' of %g gives an axis of shape %s the size %g",
                        factors->at[i], gr_shape_text(x), size))
            return false;
        sizes[i] = (int64_t)size;
    }
    return true;
}

static void interpolate_decompose(gr_call *c) {
    interpolate_attrs *a = c->attrs;
    gr_tensor *x = c->in[0];
    int64_t sizes[GR_MAX_SPATIAL] = {0};
    if (!gr_check_image(x) || !check_mode(a, x) || !find_sizes(a, x, sizes)) return;
    if (a->mode == AREA) {
        gr_return(c, gr_adaptive_avg_pool(x, sizes));
        return;
    }
    /* With channels last, whole pixels are gathered. */
    gr_tensor *y = gr_move_axis(is_nearest(a) ? x : gr_widen(x), 1, -1);
    /* As in PyTorch, a factor too small to add a position still stretches, but for linear modes. */
    bool stretches = is_nearest(a) || (a->mode == BICUBIC && !a->antialias);
    /* An inner axis has short rows, so it is resized while the image is smallest. */
    bool reorders = !gr_interceptor || !a->size.count;
    for (int i = 0; i < x->rank - 2 && reorders; i++)
        if (sizes[i] < x->shape[2 + i]) y = resize(a, y, 1 + i, sizes[i]);
    for (int i = x->rank - 3; i >= 0; i--)
        if (!reorders || sizes[i] > x->shape[2 + i] || (stretches && a->scale_factor.at[i] > 1))
            y = resize(a, y, 1 + i, sizes[i]);
    y = gr_cast(gr_move_axis(y, -1, 1), x->dtype);
    gr_return(c, y->storage == x->storage ? gr_clone(y) : y);
}

GR_OP(interpolate, .doc = "Resizes the spatial axes, to `size` or by `scale_factor`.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(interpolate_attrs, size, INTS, .optional = true),
                GR_OPTION(interpolate_attrs, scale_factor, NUMBERS),
                GR_OPTION(interpolate_attrs, mode, CHOICE,
                          GR_CHOICES("nearest", "linear", "bilinear", "trilinear", "bicubic",
                                     "area", "nearest-exact")),
                GR_OPTION(interpolate_attrs, align_corners, BOOL),
                GR_OPTION(interpolate_attrs, antialias, BOOL)),
      .attrs_size = sizeof(interpolate_attrs), .decompose = interpolate_decompose);
