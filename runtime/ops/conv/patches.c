/* Moving elements between space and channels: sliding patches, pixel shuffling and unpooling. */
#include "runtime/ops/conv/window.h"

typedef struct patch_attrs {
    gr_window_spec spec;
    gr_ints output_size;
} patch_attrs;

#define KERNEL_SIZE GR_INPUT(kernel_size, INTS, .offset = offsetof(gr_window_spec, size))
#define SLIDING                                                                                    \
    KERNEL_SIZE, GR_OPTION(gr_window_spec, dilation, INTS),                                        \
        GR_OPTION(gr_window_spec, padding, INTS), GR_OPTION(gr_window_spec, stride, INTS)

static gr_tensor *unfolded(gr_call *c, gr_tensor *x) {
    gr_window w;
    if (!gr_fit_window(&w, c->attrs, x, 2)) return gr_poison();
    gr_tensor *columns = gr_three_axes(gr_patches(x, &w, 0), 1, 3);
    return columns->storage == x->storage || gr_overlaps_itself(columns) ? gr_clone(columns)
                                                                         : columns;
}

static void unfold_decompose(gr_call *c) { gr_return_spatial(c, 2, unfolded); }

GR_COMPOSITE(unfold, "Every patch of an image as a column: batch x (channels kernel) x positions.",
             GR_PARAMS_OF(patch_attrs, GR_INPUT(x, TENSOR), SLIDING));

static gr_tensor *folded(gr_call *c, gr_tensor *x) {
    const patch_attrs *a = c->attrs;
    int64_t sizes[2];
    gr_window w;
    if (!gr_per_axis("output_size", a->output_size, 2, 0, 1, sizes) ||
        !gr_fit_window(&w, &a->spec, gr_describe(GR_INTS(sizes[0], sizes[1]), GR_BOOL, x->device),
                       2))
        return gr_poison();
    long long taps = w.size[0] * w.size[1], positions = w.out[0] * w.out[1];
    if (x->shape[1] % taps != 0 || x->shape[2] != positions)
        return gr_fail("shape %s must end in a multiple of the kernel's %lld elements, and the "
                       "window's %lld positions",
                       gr_shape_text(c->in[0]), taps, positions);
    gr_tensor *patches =
        gr_reshape(gr_widen(x), GR_INTS(x->shape[0], x->shape[1] / taps, taps, positions));
    return gr_cast(gr_merge_patches(patches, &w), x->dtype);
}

static void fold_decompose(gr_call *c) { gr_return_spatial(c, 1, folded); }

GR_COMPOSITE(fold, "Puts the columns of `unfold` back into an image, adding where they overlap.",
             GR_PARAMS_OF(patch_attrs, GR_INPUT(x, TENSOR), GR_ATTR(patch_attrs, output_size, INTS),
                          SLIDING));

gr_tensor *gr_frames(gr_tensor *x, int axis, int64_t size, int64_t step) {
    if (!gr_check_real_axis(&axis, x)) return gr_poison();
    if (size < 1 || size > x->shape[axis] || step < 1)
        return gr_fail("windows of %lld at steps of %lld do not fit axis %lld of shape %s",
                       (long long)size, (long long)step, gr_shown(axis), gr_shape_text(x));
    gr_window w = {1, .in = {x->shape[axis]}, .size = {size},
                   .stride = {gr_min(step, x->shape[axis])}, .dilation = {1}};
    gr_ints shape = gr_shape(x);
    shape.at[axis] = w.out[0] = (w.in[0] - size) / step + 1;
    gr_ints_push(&shape, size);
    gr_tensor *patches = gr_patches(gr_transposed(gr_three_axes(x, axis, axis + 1)), &w, 0);
    return gr_reshape(gr_permute(patches, GR_INTS(0, 3, 1, 2)), shape);
}

typedef struct frame_attrs {
    int axis;
    int64_t size, step;
} frame_attrs;

static void unfold_axis_decompose(gr_call *c) {
    const frame_attrs *a = c->attrs;
    gr_return(c, gr_clone(gr_frames(c->in[0], a->axis, a->size, a->step)));
}

GR_COMPOSITE(
    unfold_axis,
    "Sliding windows along an axis, copied into a new last axis. It is PyTorch's Tensor.unfold.",
    GR_PARAMS_OF(frame_attrs, GR_INPUT(x, TENSOR), GR_ATTR(frame_attrs, axis, AXIS),
                 GR_ATTR(frame_attrs, size, INT), GR_ATTR(frame_attrs, step, INT)));

/* ---- Pixel shuffling: (channels r r) x height x width, to and from channels x (height r) x (width
 * r) ---- */

static void shuffle(gr_call *c, bool enlarges) {
    gr_tensor *x = c->in[0];
    int64_t r, channels = gr_size(x, -3), height = gr_size(x, -2), width = gr_size(x, -1);
    if (!GR_REQUIRE(x->rank >= 3, "shape %s does not end in channels x height x width",
                    gr_shape_text(x)) ||
        !gr_per_axis("factor", GR_INTS(*(const int64_t *)c->attrs), 1, 0, 1, &r) ||
        !GR_REQUIRE(enlarges ? channels % (r * r) == 0 : height % r == 0 && width % r == 0,
                    "the %s of shape %s do not divide by %lld",
                    enlarges ? "channels" : "height and width", gr_shape_text(x),
                    (long long)(enlarges ? r * r : r)))
        return;
    gr_ints shape = gr_shape(x), order = GR_INTS(0, 3, 1, 4, 2);
    int64_t *last = shape.at + x->rank - 3, batch = gr_product_of(x->shape, x->rank - 3);
    if (enlarges) {
        last[0] /= r * r, last[1] *= r, last[2] *= r;
        x = gr_permute(gr_reshape(x, GR_INTS(batch * last[0], r, r, height, width)), order);
    } else {
        last[0] *= r * r, last[1] /= r, last[2] /= r;
        x = gr_unpermute(gr_reshape(x, GR_INTS(batch * channels, last[1], r, last[2], r)), order);
    }
    gr_return_copy(c, gr_reshape(x, shape));
}

static void pixel_shuffle_decompose(gr_call *c) { shuffle(c, true); }
static void pixel_unshuffle_decompose(gr_call *c) { shuffle(c, false); }

#define BY_FACTOR GR_PARAMS_OF(int64_t, GR_INPUT(x, TENSOR), GR_INPUT(factor, INT))

GR_COMPOSITE(pixel_shuffle,
             "Enlarges images by `factor`, with the values of factor^2 channels for each one.",
             BY_FACTOR);
GR_COMPOSITE(pixel_unshuffle, "Undoes `pixel_shuffle`: each square of pixels becomes channels.",
             BY_FACTOR);

/* ---- Unpooling ---- */

static gr_tensor *unpooled(gr_call *c, gr_tensor *x) {
    patch_attrs *a = c->attrs;
    gr_window w;
    if (a->spec.stride.count == 0) a->spec.stride = a->spec.size;
    if (!GR_REQUIRE(gr_same_shape(c->in[0], c->in[1]),
                    "the indices have shape %s but the input has shape %s", gr_shape_text(c->in[1]),
                    gr_shape_text(c->in[0])) ||
        !gr_check_image(x) || !gr_expand_window(&w, &a->spec, x, x->rank - 2))
        return gr_poison();
    while (a->output_size.count > w.rank)
        gr_ints_remove(&a->output_size, 0); /* a whole shape may be given */
    for (int i = 0; i < w.rank; i++)
        w.in[i] = (x->shape[2 + i] - 1) * w.stride[i] + w.size[i] - 2 * w.before[i];
    if (a->output_size.count && !gr_per_axis("output_size", a->output_size, w.rank, 0, 1, w.in))
        return gr_poison();
    gr_tensor *zeros = gr_constant(gr_spatial_shape(x->shape[0], x->shape[1], w.in, w.rank), 0,
                                   x->dtype, x->device),
              *values = gr_three_axes(x, 1, 2);
    gr_tensor *y = gr_scatter(gr_three_axes(zeros, 1, 2), 2, gr_reshape(c->in[1], gr_shape(values)),
                              values, false);
    return gr_reshape(y, gr_shape(zeros));
}

static void max_unpool(gr_call *c, int rank) { gr_return_spatial(c, rank, unpooled); }

GR_SPATIAL_OPS(max_unpool, "Zeros, with each value at the index that max_pool gave for it.",
               GR_PARAMS_OF(patch_attrs, GR_INPUT(x, TENSOR), GR_INPUT(indices, TENSOR),
                            KERNEL_SIZE, GR_ATTR(gr_window_spec, stride, INTS, .optional = true),
                            GR_OPTION(gr_window_spec, padding, INTS),
                            GR_OPTION(patch_attrs, output_size, INTS)));
