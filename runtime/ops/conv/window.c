/* Sliding windows. */
#include "runtime/ops/conv/window.h"

#include <math.h>

#include "runtime/dispatch/interceptor.h"

bool gr_per_axis(const char *name, gr_ints list, int rank, int64_t fallback, int64_t least,
                 int64_t *each) {
    if (!GR_REQUIRE(list.count <= 1 || list.count == rank,
                    "'%s' has %d numbers, but there are %d spatial axes", name, list.count, rank))
        return false;
    for (int i = 0; i < rank; i++) {
        each[i] = list.count <= 0 ? fallback : list.at[list.count == 1 ? 0 : i];
        if (!GR_REQUIRE(each[i] >= least && each[i] <= GR_LARGEST_SETTING,
                        "'%s' must be from %lld to %d, not %lld", name, (long long)least,
                        GR_LARGEST_SETTING, (long long)each[i]))
            return false;
    }
    return true;
}

static bool check_rank(const gr_tensor *x, int rank) {
    return GR_REQUIRE(
        rank >= 1 && rank <= GR_MAX_SPATIAL,
        "there must be 1 to %d spatial axes after batch and channels (input shape %s)",
        GR_MAX_SPATIAL, gr_shape_text(x));
}

bool gr_check_image(const gr_tensor *x) {
    return check_rank(x, x->rank - 2) &&
           GR_REQUIRE(gr_product_of(x->shape + 2, x->rank - 2) > 0,
                      "a spatial axis of shape %s is empty", gr_shape_text(x));
}

bool gr_expand_window(gr_window *w, const gr_window_spec *spec, const gr_tensor *x, int rank) {
    *w = (gr_window){.rank = rank};
    return check_rank(x, rank) && gr_per_axis("kernel_size", spec->size, rank, 0, 1, w->size) &&
           gr_per_axis("stride", spec->stride, rank, 1, 1, w->stride) &&
           gr_per_axis("padding", spec->padding, rank, 0, 0, w->before) &&
           gr_per_axis("dilation", spec->dilation, rank, 1, 1, w->dilation);
}

bool gr_fit_window(gr_window *w, const gr_window_spec *spec, const gr_tensor *x, int rank) {
    if (!gr_expand_window(w, spec, x, rank)) return false;
    for (int i = 0; i < rank; i++) {
        int64_t in = w->in[i] = gr_size(x, i - rank), span = gr_window_span(w, i),
                stride = w->stride[i];
        int64_t padding = 2 * w->before[i];
        if (spec->padding.count == GR_PADDING_SAME) {
            padding = gr_max((gr_ceil_div(in, stride) - 1) * stride + span - in, 0);
            w->before[i] = padding / 2;
        }
        int64_t slack = in + padding - span + (spec->ceil_mode ? stride - 1 : 0);
        if (!GR_REQUIRE(in > 0 && slack >= 0,
                        "a window of %lld does not fit the %lld positions, padding included, of "
                        "spatial axis %lld (input shape %s)",
                        (long long)span, (long long)(in + padding), gr_shown(i), gr_shape_text(x)))
            return false;
        w->out[i] = slack / stride + 1;
        if (spec->ceil_mode && (w->out[i] - 1) * stride >= in + w->before[i]) w->out[i]--;
    }
    return true;
}

gr_ints gr_spatial_shape(int64_t batch, int64_t channels, const int64_t *sizes, int rank) {
    gr_ints shape = GR_INTS(batch, channels);
    for (int i = 0; i < rank; i++) gr_ints_push(&shape, sizes[i]);
    return shape;
}

gr_tensor *gr_output_spatial(gr_call *c, int64_t channels, const int64_t *sizes, int rank,
                             gr_dtype dtype) {
    gr_tensor *out =
        gr_output(c, gr_spatial_shape(gr_size(c->in[0], 0), channels, sizes, rank), dtype);
    gr_set_order(out, gr_channels_last_order(rank + 2));
    return out;
}

gr_tensor *gr_align_with(gr_tensor *table, const gr_tensor *x, int axis) {
    gr_ints shape = gr_shape(table);
    while (++axis < x->rank) gr_ints_push(&shape, 1);
    return gr_reshape(table, shape);
}

void gr_return_spatial(gr_call *c, int rank, gr_spatial_fn *compute) {
    gr_tensor *x = c->in[0];
    bool single = rank > 0 && x->rank == rank + 1;
    if (!GR_REQUIRE(rank == 0 || single || x->rank == rank + 2,
                    "the input must be batch x channels x %d spatial ax%cs, not %s", rank,
                    rank == 1 ? 'i' : 'e', gr_shape_text(x)))
        return;
    gr_tensor *y = compute(c, single ? gr_unsqueeze(x, 0) : x);
    gr_ints shape = gr_shape(y);
    if (single) gr_ints_remove(&shape, 0);
    gr_return(c, gr_reshape(y, shape));
}

/* ---- The padded spatial axes, to and from axes of taps and of positions ---- */

extern const gr_op gr_op_view_windows, gr_op_add_windows;

/* The extent that the windows cover along each axis, from the start of the padding. */
static void covered(const gr_window *w, int64_t *extent) {
    for (int i = 0; i < w->rank; i++)
        extent[i] = (w->out[i] - 1) * w->stride[i] + gr_window_span(w, i);
}

static gr_ints unfolded_shape(const gr_tensor *x, const gr_window *w) {
    gr_ints shape = gr_spatial_shape(gr_size(x, 0), gr_size(x, 1), w->size, w->rank);
    for (int i = 0; i < w->rank; i++) gr_ints_push(&shape, w->out[i]);
    return shape;
}

static void unfold_infer(gr_call *c) {
    const gr_window *w = c->attrs;
    const gr_tensor *x = c->in[0];
    int64_t stride[GR_MAX_RANK] = {x->stride[0], x->stride[1]};
    for (int i = 0; i < w->rank; i++) {
        stride[2 + i] = x->stride[2 + i] * w->dilation[i];
        stride[2 + w->rank + i] = x->stride[2 + i] * w->stride[i];
    }
    gr_output_view(c, unfolded_shape(x, w), stride, 0);
}

static void fold_infer(gr_call *c) {
    const gr_window *w = c->attrs;
    int64_t extent[GR_MAX_SPATIAL];
    covered(w, extent);
    gr_output(c, gr_spatial_shape(c->in[0]->shape[0], c->in[0]->shape[1], extent, w->rank),
              c->in[0]->dtype);
}

/* The positions of one tap never overlap, so each tap is one addition in place. */
static void fold_fill(gr_call *c) {
    const gr_window *w = c->attrs;
    if (gr_numel(c->out[0]) == 0) return;
    gr_tensor *windows = GR_APPLY(view_windows, w, gr_write(c->out[0], gr_number(0)));
    gr_region one = gr_whole(c->in[0]);
    for (int64_t tap = 0; tap < gr_product_of(w->size, w->rank) && !gr_failed(); tap++) {
        size_t mark = gr_pool_begin();
        for (int64_t i = w->rank - 1, rest = tap; i >= 0; rest /= w->size[i--]) {
            one.start.at[2 + i] = rest % w->size[i];
            one.count.at[2 + i] = 1;
        }
        gr_tensor *total = gr_slice(windows, &one);
        gr_apply_into(total, &gr_op_add, NULL, GR_TENSORS(total, gr_slice(c->in[0], &one)));
        gr_pool_end(mark);
    }
}

static void unfold_vjp(gr_vjp *v) {
    v->grad_in[0] = GR_APPLY(add_windows, v->attrs, v->grad_out[0]);
}
static void fold_vjp(gr_vjp *v) {
    v->grad_in[0] = GR_APPLY(view_windows, v->attrs, v->grad_out[0]);
}

GR_OP(view_windows, .attrs_size = sizeof(gr_window), .infer = unfold_infer, .vjp = unfold_vjp);
GR_OP(add_windows, .attrs_size = sizeof(gr_window), .infer = fold_infer, .batch = gr_batch_by_fill,
      .fill = fold_fill, .vjp = fold_vjp);

gr_tensor *gr_pad_or_crop(gr_tensor *x, const gr_window *w, const int64_t *extent, int direction,
                          double padding) {
    if (gr_failed()) return gr_poison();
    gr_region from = gr_whole(x), to = from;
    for (int i = 0, axis = 2; i < w->rank; i++, axis++) {
        int64_t shift = direction * w->before[i];
        from.start.at[axis] = gr_max(-shift, 0);
        to.start.at[axis] = gr_max(shift, 0);
        int64_t count = gr_min(x->shape[axis] - from.start.at[axis], extent[i] - to.start.at[axis]);
        from.count.at[axis] = to.count.at[axis] = gr_max(count, 0);
    }
    gr_ints shape = gr_spatial_shape(x->shape[0], x->shape[1], extent, w->rank);
    gr_tensor *content = gr_slice(x, &from);
    if (gr_has_shape(content, shape)) return content;
    if (!gr_is_float(x->dtype)) padding = fmax(padding, (double)INT64_MIN);
    return gr_put_slice(gr_expand(gr_full(GR_SCALAR, padding, x->dtype, x->device), shape), &to,
                        content);
}

gr_tensor *gr_patches(gr_tensor *x, const gr_window *w, double padding) {
    int64_t extent[GR_MAX_SPATIAL];
    covered(w, extent);
    /* An exporter needs the same padding for every size, so it gets more than any can use. */
    for (int i = 0; i < w->rank && gr_interceptor; i++)
        extent[i] = 2 * w->before[i] + w->in[i] + gr_window_span(w, i) + w->stride[i];
    gr_tensor *windows = GR_APPLY(view_windows, w, gr_pad_or_crop(x, w, extent, 1, padding));
    if (gr_failed()) return windows;
    return gr_reshape(windows, GR_INTS(x->shape[0], x->shape[1], gr_product_of(w->size, w->rank),
                                       gr_product_of(w->out, w->rank)));
}

gr_tensor *gr_merge_patches(gr_tensor *patches, const gr_window *w) {
    return gr_pad_or_crop(GR_APPLY(add_windows, w, gr_reshape(patches, unfolded_shape(patches, w))),
                          w, w->in, -1, 0);
}
