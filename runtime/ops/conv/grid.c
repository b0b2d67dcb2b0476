/* Sampling images at arbitrary points. Each result is a weighted sum of a few gathered pixels. */
#include "runtime/ops/conv/window.h"

enum { BILINEAR, NEAREST, BICUBIC };
enum { ZEROS, BORDER, REFLECTION };

typedef struct grid_attrs {
    int mode, padding_mode;
    bool align_corners;
    gr_ints size;
} grid_attrs;

/* A coordinate in pixels, brought into an axis of `size` by the padding mode. */
static gr_tensor *bounded(const grid_attrs *a, gr_tensor *at, int64_t size) {
    if (a->padding_mode == ZEROS) return at;
    double low = a->align_corners ? 0 : -0.5, span = (double)(size - a->align_corners);
    if (a->padding_mode == REFLECTION && span > 0) {
        gr_tensor *phase = gr_remainder(gr_shift(at, -low), gr_number(2 * span));
        at = gr_sub(gr_number(low + span), gr_abs(gr_shift(phase, -span)));
    }
    return gr_clamp(at, gr_number(0), gr_number((double)size - 1));
}

/* The pixels that one spatial axis contributes to each point. */
typedef struct taps {
    int count;
    gr_tensor *offsets[4], *weights[4];
} taps;

/* An offset counts pixels, `stride` for each step. One outside the image is `outside`. */
static taps taps_along(const grid_attrs *a, gr_tensor *coordinates, int64_t size, int64_t stride,
                       int64_t outside) {
    gr_tensor *at = gr_shift(gr_scale(coordinates, (double)(size - a->align_corners) / 2),
                             (double)(size - 1) / 2);
    if (a->mode != BICUBIC) at = bounded(a, at, size);
    gr_tensor *base = (a->mode == NEAREST ? gr_round : gr_floor)(gr_detach(at)),
              *fraction = gr_sub(at, base);
    taps t = {a->mode == NEAREST ? 1 : a->mode == BILINEAR ? 2 : 4};
    for (int i = 0; i < t.count; i++) {
        int step = a->mode == BICUBIC ? i - 1 : i;
        gr_tensor *place = gr_shift(base, step);
        gr_tensor *distance =
            step > 0 ? gr_sub(gr_number(step), fraction) : gr_shift(fraction, -step);
        if (a->mode == BICUBIC) place = bounded(a, place, size);
        gr_tensor *inside =
            gr_logical_and(gr_ge(place, gr_number(0)), gr_lt(place, gr_number((double)size)));
        t.offsets[i] = gr_where(inside, gr_scale(gr_cast(place, GR_INT64), (double)stride),
                                gr_number((double)outside));
        t.weights[i] = a->mode == BICUBIC ? gr_keys_cubic(distance, GR_USUAL_CUBIC_SLOPE)
                                          : gr_one_minus(distance);
    }
    return t;
}

/* Adds up every combination of the taps of `count` axes. The last of the `pixels` is zeros, and
 * stands for all that lie outside. */
static gr_tensor *mix(gr_tensor *pixels, const taps *axes, int count, gr_tensor *offsets) {
    if (count == 0)
        return gr_index_select(pixels, 0,
                               gr_minimum(offsets, gr_number((double)gr_size(pixels, 0) - 1)));
    gr_tensor *y = NULL;
    size_t mark = gr_pool_begin();
    for (int i = 0; i < axes->count; i++) {
        gr_tensor *part = mix(pixels, axes + 1, count - 1, gr_add(offsets, axes->offsets[i]));
        if (axes->count > 1) part = gr_mul(part, gr_unsqueeze(axes->weights[i], -1));
        y = y ? gr_add(y, part) : part;
        gr_pool_end_keeping(mark, (gr_tensors){1, &y});
    }
    return y;
}

static void grid_sample_decompose(gr_call *c) {
    gr_dtype dtype = gr_widen_inputs(c, 2);
    gr_tensor *x = c->in[0], *grid = c->in[1];
    int rank = x->rank - 2;
    if (!gr_check_image(x) ||
        !GR_REQUIRE(grid->rank == x->rank && grid->shape[0] == x->shape[0] &&
                        gr_size(grid, -1) == rank,
                    "an input of shape %s needs a grid of batch x %d spatial axes x %d, not %s",
                    gr_shape_text(x), rank, rank, gr_shape_text(grid)))
        return;
    gr_tensor *pixels = gr_rows(gr_move_axis(x, 1, -1));
    gr_tensors coordinates = gr_unbind(grid, -1);
    if (gr_failed()) return;
    taps axes[GR_MAX_SPATIAL] = {{0}};
    int64_t stride = 1;
    for (int i = 0; i < rank; stride *= gr_size(x, -1 - i++))
        axes[i] =
            taps_along(c->attrs, coordinates.at[i], gr_size(x, -1 - i), stride, gr_size(pixels, 0));
    gr_tensor *starts = gr_align_with(gr_scale(gr_iota(x->shape[0], c->device), (double)stride),
                                      coordinates.at[0], 0);
    gr_tensor *y = mix(gr_pad_axis(pixels, 0, 0, 1, 0), axes, rank, starts);
    gr_return(c, gr_cast(gr_move_axis(y, -1, 1), dtype));
}

GR_COMPOSITE(grid_sample,
             "The values of images at the points of a grid. Its last axis is x, y and perhaps z, "
             "each from -1 to 1.",
             GR_PARAMS_OF(grid_attrs, GR_INPUT(x, TENSOR), GR_INPUT(grid, TENSOR),
                          GR_OPTION(grid_attrs, mode, CHOICE,
                                    GR_CHOICES("bilinear", "nearest", "bicubic")),
                          GR_OPTION(grid_attrs, padding_mode, CHOICE,
                                    GR_CHOICES("zeros", "border", "reflection")),
                          GR_OPTION(grid_attrs, align_corners, BOOL)),
             .autocast = GR_FULL_PRECISION);

static void affine_grid_decompose(gr_call *c) {
    const grid_attrs *a = c->attrs;
    gr_dtype dtype = gr_widen_inputs(c, 1);
    gr_tensor *theta = c->in[0], *columns[GR_MAX_SPATIAL + 1];
    int rank = a->size.count - 2;
    if (!GR_REQUIRE(rank >= 1 && rank <= GR_MAX_SPATIAL &&
                        gr_has_shape(theta, GR_INTS(a->size.at[0], rank, rank + 1)),
                    "'size' must be batch x channels x n spatial axes, and theta batch x n x (n + "
                    "1), not %s and %s",
                    gr_ints_text(a->size), gr_shape_text(theta)))
        return;
    gr_ints space = a->size;
    for (int i = 0; i < 2; i++) gr_ints_remove(&space, 0);
    columns[rank] = gr_constant(space, 1, theta->dtype, c->device);
    for (int axis = 0; axis < rank; axis++) {
        double size = (double)space.at[axis], end = size < 2           ? 0
                                                    : a->align_corners ? 1
                                                                       : 1 - 1 / size;
        gr_tensor *line = gr_cast(
            gr_linspace(gr_number(-end), gr_number(end), space.at[axis], c->device), theta->dtype);
        columns[rank - 1 - axis] = gr_expand(gr_align_with(line, columns[rank], axis), space);
    }
    gr_tensor *points =
        gr_matmul(gr_rows(gr_stack((gr_tensors){rank + 1, columns}, -1)), gr_transposed(theta));
    gr_ints_insert(&space, 0, a->size.at[0]);
    gr_ints_push(&space, rank);
    gr_return(c, gr_cast(gr_reshape(points, space), dtype));
}

GR_COMPOSITE(affine_grid,
             "The grid with which `grid_sample` applies affine maps, for a result of shape `size`.",
             GR_PARAMS_OF(grid_attrs, GR_INPUT(theta, TENSOR), GR_ATTR(grid_attrs, size, INTS),
                          GR_OPTION(grid_attrs, align_corners, BOOL)),
             .autocast = GR_FULL_PRECISION);
