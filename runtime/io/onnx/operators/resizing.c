/* ONNX's Resize, one axis at a time, and its sampling on grids. */
#include "runtime/io/onnx/operators.h"

#define MAPS(how) IS("coordinate_transformation_mode", how)

/* A scale as a fraction, so that a position that should be a whole number is exactly that. */
typedef struct ratio {
    double above, below;
} ratio;

static double value_of(ratio r) { return r.above / r.below; }

/* A file's scales are float32, in which 10 * 0.7 is less than 7, and 3 / (1 / 3) less than 9. This
 * gives the first convergent of the scale's continued fraction that rounds to the same float32. */
static ratio intended(double scale) {
    enum { MOST_TERMS = 32 };
    ratio older = {0, 1}, newer = {1, 0};
    double rest = scale;
    for (int i = 0; i < MOST_TERMS && isfinite(rest) && rest > 0; i++) {
        double term = floor(rest);
        ratio next = {term * newer.above + older.above, term * newer.below + older.below};
        if ((float)value_of(next) == scale) return next;
        older = newer;
        newer = next;
        rest = 1 / (rest - term);
    }
    return (ratio){scale, 1};
}

typedef struct axis_map {
    int64_t in, out;
    ratio scale;
    double low, high; /* the region of interest, as shares of the axis */
} axis_map;

static double unscaled(const axis_map *m, double position) {
    return position * m->scale.below / m->scale.above;
}

/* Where output i lies in the input. */
static double source_of(const gr_onnx_call *c, const axis_map *m, int64_t i) {
    double x = (double)i, in = (double)m->in, out = (double)m->out;
    double centred = unscaled(m, x + 0.5) - 0.5;
    if (MAPS("asymmetric")) return unscaled(m, x);
    if (MAPS("align_corners")) return out > 1 ? x * (in - 1) / (out - 1) : 0;
    if (MAPS("half_pixel_symmetric")) return (in - unscaled(m, out)) / 2 + centred;
    if (MAPS("pytorch_half_pixel")) return out > 1 ? centred : 0;
    if (MAPS("tf_half_pixel_for_nn")) return centred + 0.5;
    if (!MAPS("tf_crop_and_resize")) return centred;
    double share = out > 1 ? m->low + x * (m->high - m->low) / (out - 1) : (m->low + m->high) / 2;
    return (in - 1) * share;
}

static double nearest(const gr_onnx_call *c, double x) {
    if (IS("nearest_mode", "floor")) return floor(x);
    if (IS("nearest_mode", "ceil")) return ceil(x);
    return IS("nearest_mode", "round_prefer_ceil") ? floor(x + 0.5) : ceil(x - 0.5);
}

/* Keys' cubic, or with NaN for its parameter the triangle of linear interpolation. */
static double filter(double a, double distance) {
    double d = fabs(distance);
    if (isnan(a)) return fmax(1 - d, 0);
    return d <= 1  ? ((a + 2) * d - (a + 3)) * d * d + 1
           : d < 2 ? ((d - 5) * d + 8) * d * a - 4 * a
                   : 0;
}

/* Each output is a weighted sum of a few `taps` of the input. Antialiasing widens the filter. */
static gr_tensor *resize_axis(const gr_onnx_call *c, gr_tensor *x, int axis, const axis_map *m) {
    bool is_nearest = IS("mode", "nearest"), excludes = WHOLE("exclude_outside", 0),
         is_identity = m->in == m->out;
    double a = IS("mode", "cubic") ? NUMBER("cubic_coeff_a", -0.75) : NAN,
           squeeze = WHOLE("antialias", 0) ? fmin(value_of(m->scale), 1) : 1;
    int64_t taps = is_nearest ? 1 : 2 * (int64_t)ceil((isnan(a) ? 1 : 2) / squeeze);
    int64_t *places = gr_scratch((size_t)(m->out * taps), sizeof *places);
    double *weights = gr_scratch((size_t)(m->out * taps), sizeof *weights);
    for (int64_t i = 0; !gr_failed() && i < m->out; i++) {
        double source = source_of(c, m, i), total = 0, *own = weights + i * taps;
        double first = is_nearest ? nearest(c, source) : floor(source) + 1 - (double)taps / 2;
        is_identity &= source == (double)i;
        for (int64_t t = 0; t < taps; t++) {
            double place = first + (double)t, inside = fmin(fmax(place, 0), (double)m->in - 1);
            places[i * taps + t] = (int64_t)inside;
            total += own[t] =
                excludes && inside != place ? 0 : filter(a, (place - source) * squeeze);
        }
        for (int64_t t = 0; t < taps; t++) own[t] /= total;
    }
    if (is_identity) return x;
    gr_tensor *y =
        OP(index_select, x, axis, gr_onnx_upload(c, places, GR_INTS(m->out * taps), GR_INT64));
    if (is_nearest) return y;
    gr_tensor *factors = gr_onnx_along(
        gr_onnx_cast(gr_onnx_upload(c, weights, GR_INTS(m->out * taps), GR_FLOAT64), x->dtype),
        axis, x->rank);
    return OP(sum, OP(unflatten, OP(mul, y, factors), axis, GR_INTS(m->out, taps)), axis + 1);
}

static gr_tensor *extrapolate(const gr_onnx_call *c, gr_tensor *y, int axis, const axis_map *m) {
    bool *is_outside = gr_scratch((size_t)m->out, sizeof *is_outside);
    for (int64_t i = 0; !gr_failed() && i < m->out; i++)
        is_outside[i] = source_of(c, m, i) < 0 || source_of(c, m, i) > (double)m->in - 1;
    return OP(masked_fill, y,
              gr_onnx_along(gr_onnx_upload(c, is_outside, GR_INTS(m->out), GR_BOOL), axis, y->rank),
              NUMBER("extrapolation_value", 0));
}

/* Fills in a map for each of `axes`, from the scales or from the sizes. */
static void find_maps(const gr_onnx_call *c, const gr_tensor *x, gr_ints axes, axis_map *maps) {
    bool crops = MAPS("tf_crop_and_resize");
    gr_onnx_values scales = gr_onnx_read_input(c, 2, GR_FLOAT64),
                   sizes = gr_onnx_read_input(c, 3, GR_FLOAT64);
    gr_onnx_values region = crops ? gr_onnx_read_input(c, 1, GR_FLOAT64) : (gr_onnx_values){0};
    if (!GR_REQUIRE(scales.count + sizes.count == axes.count && !(scales.count && sizes.count),
                    "it needs a scale, or else a size, for each of %d axes", axes.count) ||
        !GR_REQUIRE(!crops || region.count == 2 * (int64_t)axes.count,
                    "its region needs two values for each axis"))
        return;
    bool keeps_aspect = sizes.count && !IS("keep_aspect_ratio_policy", "stretch");
    bool takes_least = IS("keep_aspect_ratio_policy", "not_larger");
    ratio common = {1, 1};
    for (int i = 0; i < axes.count; i++) {
        axis_map *m = &maps[i];
        *m = (axis_map){gr_size(x, (int)axes.at[i]), .low = crops ? region.real[i] : 0,
                        .high = crops ? region.real[axes.count + i] : 1};
        m->scale = scales.count ? intended(scales.real[i]) : (ratio){sizes.real[i], (double)m->in};
        if (i == 0 || (value_of(m->scale) < value_of(common)) == takes_least) common = m->scale;
    }
    for (int i = 0; i < axes.count; i++) {
        axis_map *m = &maps[i];
        if (keeps_aspect) m->scale = common;
        double exact = (double)m->in * m->scale.above / m->scale.below;
        double out = sizes.count ? sizes.real[i] : floor(exact * (m->high - m->low));
        if (keeps_aspect) out = floor(exact + 0.5);
        if (out == 0 && m->in == 0) continue;
        if (GR_REQUIRE(out >= 1 && out <= INT32_MAX && m->in > 0,
                       "an axis of %lld cannot be resized to %g", (long long)m->in, out))
            m->out = (int64_t)out;
    }
}

static gr_tensor *resize(gr_onnx_call *c) {
    gr_tensor *x = IN(0);
    bool rounds = !gr_is_float(x->dtype) && !IS("mode", "nearest");
    gr_ints axes = gr_onnx_list(c, "axes", -1);
    for (int i = 0; i < axes.count; i++) axes.at[i] = gr_onnx_axis(axes.at[i], x->rank);
    for (int axis = axes.count ? x->rank : 0; axis < x->rank; axis++) gr_ints_push(&axes, axis);
    axis_map maps[GR_MAX_RANK] = {0};
    find_maps(c, x, axes, maps);
    gr_tensor *y = IS("mode", "nearest") ? x : gr_onnx_widen(x);
    for (int i = 0; i < axes.count && !gr_failed(); i++)
        if (maps[i].out) y = resize_axis(c, y, (int)axes.at[i], &maps[i]);
    for (int i = 0; i < axes.count && !gr_failed() && MAPS("tf_crop_and_resize"); i++)
        if (maps[i].out) y = extrapolate(c, y, (int)axes.at[i], &maps[i]);
    if (rounds && x->dtype <= GR_INT8)
        y = x->dtype == GR_INT8 ? OP(clamp, y, INT8_MIN, INT8_MAX) : OP(clamp, y, 0, UINT8_MAX);
    return gr_onnx_cast(rounds ? OP(round, y) : y, x->dtype);
}

static gr_tensor *grid_sample(gr_onnx_call *c) {
    const char *mode = IS("mode", "nearest")                          ? "nearest"
                       : IS("mode", "cubic") || IS("mode", "bicubic") ? "bicubic"
                                                                      : "bilinear";
    const char *padding = IS("padding_mode", "zeros")    ? "zeros"
                          : IS("padding_mode", "border") ? "border"
                                                         : "reflection";
    gr_tensor *x = gr_onnx_widen(IN(0));
    gr_tensor *y =
        OP(grid_sample, x, gr_onnx_cast(IN(1), x->dtype), NAMED(mode, mode),
           NAMED(padding_mode, padding), NAMED(align_corners, FLAG(WHOLE("align_corners", 0))));
    return gr_onnx_cast(y, IN(0)->dtype);
}

static gr_tensor *affine_grid(gr_onnx_call *c) {
    return OP(affine_grid, IN(0), gr_onnx_input_ints(c, 1),
              NAMED(align_corners, FLAG(WHOLE("align_corners", 0))));
}

const gr_onnx_operator gr_onnx_resizing[] = {
    {"Resize", resize, 1, 4,
     "mode=nearest|linear|cubic antialias axes cubic_coeff_a exclude_outside extrapolation_value "
     "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil "
     "keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
     "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|"
     "align_corners|asymmetric|"
     "tf_half_pixel_for_nn|tf_crop_and_resize",
     .fixed = FROM(1), .traits = GR_ONNX_GROWS, .oldest = 11},
    {"GridSample", grid_sample, 2, 2,
     "align_corners mode=linear|bilinear|nearest|cubic|bicubic "
     "padding_mode=zeros|border|reflection"},
    {"AffineGrid", affine_grid, 2, 2, "align_corners", .fixed = AT(1), .traits = GR_ONNX_GROWS},
    {0},
};
