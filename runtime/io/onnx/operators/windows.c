/* ONNX's convolutions and pooling. grain pads both ends alike, so other padding is added first. */
#include "runtime/io/onnx/operators.h"
#include "runtime/ops/conv/window.h"

typedef struct window {
    gr_ints size, stride, dilation, before, after;
    gr_ints overhang; /* how much further than `after` the last window reaches, with ceil_mode */
} window;

static gr_ints for_each_axis(const gr_onnx_call *c, const char *name, int count, int64_t fallback) {
    gr_ints list = gr_onnx_list(c, name, -1);
    if (list.count && list.count != count)
        gr_fail("'%s' must have %d values, not %d", name, count, list.count);
    for (int i = 0; i < list.count; i++)
        if (list.at[i] < fallback) gr_fail("'%s' must be at least %lld", name, (long long)fallback);
    if (gr_failed()) list.count = 0;
    while (list.count < gr_min(count, GR_MAX_RANK)) gr_ints_push(&list, fallback);
    return list;
}

static int64_t reach(const window *w, int i) { return (w->size.at[i] - 1) * w->dilation.at[i] + 1; }

/* The odd one goes after with SAME_UPPER, and otherwise before. */
static void share_padding(const gr_onnx_call *c, window *w, int i, int64_t total) {
    int64_t half = total >> 1;
    w->before.at[i] = IS("auto_pad", "SAME_UPPER") ? half : total - half;
    w->after.at[i] = total - w->before.at[i];
}

static bool is_same(const gr_onnx_call *c) {
    return IS("auto_pad", "SAME_UPPER") || IS("auto_pad", "SAME_LOWER");
}

/* The attributes as they are given. `size` is empty unless a weight tells it. */
static window read_window(const gr_onnx_call *c, int rank, gr_ints size) {
    enum { MOST_AXES = GR_MAX_RANK / 2 - 1 };
    if (!GR_REQUIRE(rank > 0 && rank <= MOST_AXES,
                    "it needs from 1 to %d axes after the batch and the channels", MOST_AXES))
        return (window){0};
    window w = {size.count ? size : for_each_axis(c, "kernel_shape", rank, 1),
                for_each_axis(c, "strides", rank, 1),
                for_each_axis(c, "dilations", rank, 1),
                {rank},
                {rank},
                {rank}};
    gr_ints pads = for_each_axis(c, "pads", 2 * rank, 0),
            stated = gr_onnx_list(c, "kernel_shape", -1);
    if (w.size.count != rank || (!size.count && !stated.count))
        gr_fail("its window must have a size for each of %d axes", rank);
    for (int i = 0; i < rank; i++) {
        w.before.at[i] = pads.at[i], w.after.at[i] = pads.at[rank + i];
        if (stated.count && stated.at[i] != w.size.at[i])
            gr_fail("'kernel_shape' differs from the weight's");
    }
    return w;
}

static window window_over(const gr_onnx_call *c, const gr_tensor *x, gr_ints size) {
    window w = read_window(c, x->rank - 2, size);
    for (int i = 0; i < w.size.count && !gr_failed(); i++) {
        int64_t in = x->shape[2 + i], stride = w.stride.at[i];
        if (is_same(c))
            share_padding(c, &w, i,
                          gr_max((gr_ceil_div(in, stride) - 1) * stride + reach(&w, i) - in, 0));
        int64_t room = in + w.before.at[i] + w.after.at[i] - reach(&w, i),
                last = (room + stride - 1) / stride * stride;
        if (WHOLE("ceil_mode", 0) && IS("auto_pad", "NOTSET") && last < in + w.before.at[i])
            w.overhang.at[i] = last - room;
    }
    return w;
}

static bool is_symmetric(const window *w) {
    for (int i = 0; i < w->size.count; i++)
        if (w->before.at[i] != w->after.at[i]) return false;
    return true;
}

/* ---- Convolutions ---- */

gr_tensor *gr_onnx_convolve(const gr_onnx_call *c, gr_tensor *x, gr_tensor *weight,
                            gr_tensor *bias) {
    window w = window_over(c, x, gr_onnx_sizes(weight, 2, weight->rank));
    if (!is_symmetric(&w))
        x = gr_onnx_pad(x, w.before, w.after, 0), w.before = (gr_ints){w.size.count};
    return OP(conv, x, weight, bias, NAMED(stride, w.stride), NAMED(padding, w.before),
              NAMED(dilation, w.dilation), NAMED(groups, WHOLE("group", 1)));
}

static gr_tensor *conv(gr_onnx_call *c) { return gr_onnx_convolve(c, IN(0), IN(1), IN(2)); }

/* A Conv, perhaps an Add of a fourth input, and a Relu. */
static gr_tensor *conv_relu(gr_onnx_call *c) {
    window w = window_over(c, IN(0), gr_onnx_sizes(IN(1), 2, IN(1)->rank));
    gr_window_spec spec = {w.size, w.stride, w.before, w.dilation};
    gr_tensor *y = is_symmetric(&w)
                       ? gr_fused_conv_relu(IN(0), IN(1), IN(2), IN(3), &spec, WHOLE("group", 1))
                       : NULL;
    if (y) return y;
    return OP(relu, IN(3) ? OP(add, conv(c), IN(3)) : conv(c));
}

static gr_tensor *conv_transpose(gr_onnx_call *c) {
    gr_tensor *x = IN(0), *weight = IN(1);
    window w = read_window(c, x->rank - 2, gr_onnx_sizes(weight, 2, weight->rank));
    gr_ints extra = for_each_axis(c, "output_padding", w.size.count, 0),
            wanted = gr_onnx_list(c, "output_shape", -1);
    if (wanted.count && wanted.count != w.size.count)
        gr_fail("'output_shape' must have %d values", w.size.count);
    bool is_plain = true;
    for (int i = 0; i < w.size.count && !gr_failed(); i++) {
        int64_t in = x->shape[2 + i],
                whole = (in - 1) * w.stride.at[i] + reach(&w, i) + extra.at[i];
        if (wanted.count || is_same(c))
            share_padding(c, &w, i, whole - (wanted.count ? wanted.at[i] : in * w.stride.at[i]));
        if (w.before.at[i] < 0) w.after.at[i] += w.before.at[i], w.before.at[i] = 0;
        is_plain &= w.before.at[i] == w.after.at[i] && extra.at[i] < w.stride.at[i];
    }
    gr_arg stride = NAMED(stride, w.stride), dilation = NAMED(dilation, w.dilation),
           groups = NAMED(groups, WHOLE("group", 1));
    if (is_plain)
        return OP(conv_transpose, x, weight, IN(2), stride, dilation, groups,
                  NAMED(padding, w.before), NAMED(output_padding, extra));
    for (int i = 0; i < w.size.count; i++)
        w.before.at[i] = -w.before.at[i], w.after.at[i] = extra.at[i] - w.after.at[i];
    gr_tensor *y =
        gr_onnx_pad(OP(conv_transpose, x, weight, stride, dilation, groups), w.before, w.after, 0);
    return IN(2) ? OP(add, y, gr_onnx_along(IN(2), 1, x->rank)) : y;
}

/* A depthwise convolution that continues from the inputs before these. */
static gr_tensor *causal_conv(gr_onnx_call *c) {
    gr_tensor *x = IN(0);
    int64_t dilation = WHOLE("dilation", 1), history = (gr_size(IN(1), 2) - 1) * dilation;
    gr_tensor *all =
        IN(3) ? OP(cat, GR_TENSORS(IN(3), x), 2) : gr_onnx_pad(x, GR_INTS(history), GR_INTS(0), 0);
    c->out.at[1] = OP(narrow, all, 2, gr_size(x, 2), history);
    if (gr_numel(x) == 0) return x;
    gr_tensor *y = OP(conv, gr_onnx_widen(all), gr_onnx_widen(IN(1)), gr_onnx_widen(IN(2)),
                      NAMED(dilation, dilation), NAMED(groups, gr_size(x, 1)));
    return gr_onnx_cast(IS("activation", "none") ? y : OP(silu, y), x->dtype);
}

/* ---- Pooling ---- */

/* Whether grain's own pooling has this window. */
static bool is_usual(const window *w, bool may_dilate) {
    bool usual = is_symmetric(w);
    for (int i = 0; i < w->size.count; i++)
        usual &= 2 * w->before.at[i] <= w->size.at[i] && !w->overhang.at[i] &&
                 (may_dilate || w->dilation.at[i] == 1);
    return usual;
}

/* The elements of each window, along a new last axis. `padding` fills the pads, and `beyond` the
 * overhang. */
static gr_tensor *windows_of(gr_tensor *x, const window *w, double padding, double beyond) {
    int rank = x->rank, first = rank - w->size.count;
    x = gr_onnx_pad(gr_onnx_pad(x, w->before, w->after, padding), (gr_ints){w->size.count},
                    w->overhang, beyond);
    for (int i = 0; i < w->size.count; i++)
        x = gr_onnx_stride(OP(unfold_axis, x, first + i, reach(w, i), w->stride.at[i]), rank + i, 0,
                           w->size.at[i], w->dilation.at[i]);
    return OP(flatten, x, rank, -1);
}

/* Each element's position in the flattened tensor. By columns, the spatial axes count in reverse.
 */
static gr_tensor *positions_in(const gr_tensor *x, bool by_columns) {
    gr_ints shape = gr_shape(x), order = {x->rank, {0, 1}};
    for (int axis = 2; axis < x->rank; axis++)
        order.at[axis] = by_columns ? x->rank + 1 - axis : axis,
        shape.at[axis] = x->shape[order.at[axis]];
    return OP(permute, OP(reshape, gr_onnx_iota(gr_numel(x), x->device), shape), order);
}

static gr_tensor *max_pool(gr_onnx_call *c) {
    gr_tensor *x = gr_is_float(IN(0)->dtype) ? IN(0) : gr_onnx_widen(IN(0));
    window w = window_over(c, x, GR_SCALAR);
    if (is_usual(&w, true) && !gr_onnx_wants(c, 1))
        return gr_onnx_cast(OP(max_pool, x, w.size, w.stride, NAMED(padding, w.before),
                               NAMED(dilation, w.dilation)),
                            IN(0)->dtype);
    gr_tensor *all = windows_of(x, &w, -INFINITY, -INFINITY),
              *best = OP(argmax, all, -1, FLAG(true));
    if (gr_onnx_wants(c, 1))
        c->out.at[1] = OP(
            squeeze,
            OP(gather, windows_of(positions_in(x, WHOLE("storage_order", 0)), &w, 0, 0), -1, best),
            -1);
    return gr_onnx_cast(OP(squeeze, OP(gather, all, -1, best), -1), IN(0)->dtype);
}

static gr_tensor *average_pool(gr_onnx_call *c) {
    gr_tensor *x = IN(0);
    window w = window_over(c, x, GR_SCALAR);
    bool counts_pads = WHOLE("count_include_pad", 0);
    if (is_usual(&w, false))
        return OP(avg_pool, x, w.size, w.stride, NAMED(padding, w.before),
                  NAMED(count_include_pad, FLAG(counts_pads)));
    gr_tensor *ones = gr_onnx_full(gr_onnx_sizes(x, 2, x->rank), 1, x->dtype, c->device);
    return OP(div, OP(sum, windows_of(x, &w, 0, 0), -1),
              OP(sum, windows_of(ones, &w, counts_pads, 0), -1));
}

static gr_tensor *lp_pool(gr_onnx_call *c) {
    window w = window_over(c, IN(0), GR_SCALAR);
    return OP(norm, windows_of(IN(0), &w, 0, 0), -1, NAMED(p, NUMBER("p", 2)));
}

static gr_tensor *global_pool(gr_onnx_call *c) { return SAME(IN(0), NAMED(keepdim, FLAG(true))); }

static gr_tensor *global_lp_pool(gr_onnx_call *c) {
    gr_ints axes = {0};
    for (int axis = 2; axis < IN(0)->rank; axis++) gr_ints_push(&axes, axis);
    return axes.count ? OP(norm, IN(0), axes, FLAG(true), NAMED(p, NUMBER("p", 2)))
                      : OP(abs, IN(0));
}

static gr_tensor *max_unpool(gr_onnx_call *c) {
    gr_tensor *x = IN(0);
    window w = read_window(c, x->rank - 2, GR_SCALAR);
    gr_ints shape = gr_shape(x);
    for (int i = 0; i < w.size.count; i++)
        shape.at[2 + i] =
            (shape.at[2 + i] - 1) * w.stride.at[i] + w.size.at[i] - w.before.at[i] - w.after.at[i];
    if (gr_onnx_has(c, 2)) shape = gr_onnx_input_ints(c, 2);
    return OP(reshape,
              OP(scatter, OP(flatten, gr_onnx_full(shape, 0, x->dtype, c->device)), 0,
                 OP(flatten, IN(1)), OP(flatten, x)),
              shape);
}

/* Each element goes back to the place that its window took it from. The pads share one spare place.
 */
static gr_tensor *col_to_image(gr_onnx_call *c) {
    gr_ints shape = gr_onnx_input_ints(c, 1);
    window w = read_window(c, shape.count, gr_onnx_input_ints(c, 2));
    int64_t batch = gr_size(IN(0), 0), pixels = gr_numel(gr_describe(shape, GR_INT64, GR_META));
    gr_tensor *places =
        windows_of(OP(reshape, gr_onnx_iota(pixels, c->device), shape), &w, (double)pixels, 0);
    places = OP(flatten, OP(movedim, places, -1, 0));
    gr_tensor *columns = OP(reshape, IN(0), GR_INTS(batch, -1, gr_numel(places)));
    int64_t channels = gr_size(columns, 1);
    gr_tensor *sums = OP(
        index_add, gr_onnx_full(GR_INTS(batch, channels, pixels + 1), 0, columns->dtype, c->device),
        2, places, columns);
    return OP(unflatten, OP(narrow, sums, 2, 0, pixels), 2, shape);
}

#define POOLING GR_ONNX_WINDOW " ceil_mode"
enum { GROWS = GR_ONNX_GROWS };

const gr_onnx_operator gr_onnx_windows[] = {
    {"Conv", conv, 2, 3, GR_ONNX_WINDOW " group", .traits = GROWS},
    {".ConvRelu", conv_relu, 2, 4, GR_ONNX_WINDOW " group"},
    {"ConvTranspose", conv_transpose, 2, 3, GR_ONNX_WINDOW " group output_padding output_shape",
     .traits = GROWS},
    {"CausalConvWithState", causal_conv, 2, 4, "activation=none|silu|swish dilation", .outputs = 2,
     .traits = GROWS},
    {"MaxPool", max_pool, 1, 1, POOLING " storage_order", .outputs = 2, .traits = GROWS},
    {"AveragePool", average_pool, 1, 1, POOLING " count_include_pad", .traits = GROWS},
    {"LpPool", lp_pool, 1, 1, POOLING " p", .traits = GROWS},
    {"GlobalAveragePool", global_pool, 1, .same = "global_avg_pool"},
    {"GlobalMaxPool", global_pool, 1, .same = "global_max_pool"},
    {"GlobalLpPool", global_lp_pool, 1, 1, "p"},
    {"MaxUnpool", max_unpool, 2, 3, "kernel_shape pads strides", .fixed = AT(2), .traits = GROWS},
    {"Col2Im", col_to_image, 3, 3, "dilations pads strides", .fixed = FROM(1), .traits = GROWS},
    {0},
};
