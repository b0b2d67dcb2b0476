/* ONNX's operators that read shapes, or only move elements. */
#include "runtime/graph/document.h"
#include "runtime/io/onnx/operators.h"

/* A negative position counts from the end. */
static int64_t clamped(int64_t position, int64_t size, int64_t least, int64_t most) {
    return gr_min(gr_max(position < 0 ? position + size : position, least), most);
}

static gr_tensor *shape_of(gr_onnx_call *c) {
    const gr_tensor *x = c->given.at[0];
    int first = (int)clamped(WHOLE("start", 0), x->rank, 0, x->rank),
        end = (int)clamped(WHOLE("end", x->rank), x->rank, first, x->rank);
    return gr_onnx_upload(c, x->shape + first, GR_INTS(end - first), GR_INT64);
}

static gr_tensor *size_of(gr_onnx_call *c) {
    return gr_onnx_upload(c, &(int64_t){gr_numel(c->given.at[0])}, GR_SCALAR, GR_INT64);
}

/* A model's input. Floats may have any precision, as the model may have been converted. */
static gr_tensor *checked_input(gr_onnx_call *c) {
    gr_tensor *x = IN(0);
    const gr_json *attrs = &c->node->attrs;
    gr_dtype dtype = gr_json_field(attrs, "dtype") ? gr_dtype_at(attrs, "dtype") : x->dtype;
    gr_ints shape = gr_json_field(attrs, "shape") ? gr_shape_at(attrs, "shape") : gr_shape(x);
    if (gr_is_float(dtype) != gr_is_float(x->dtype) ||
        (!gr_is_float(dtype) && gr_promote(dtype, x->dtype) != dtype))
        return gr_fail("it must be %s, not %s", gr_dtype_name(dtype), gr_dtype_name(x->dtype));
    bool fits = shape.count == x->rank;
    for (int axis = 0; fits && axis < x->rank; axis++)
        fits = shape.at[axis] < 0 || shape.at[axis] == x->shape[axis];
    if (!fits)
        return gr_fail("its shape must be %s (where -1 is any size), not %s", gr_ints_text(shape),
                       gr_shape_text(x));
    return gr_is_float(dtype) ? x : gr_onnx_cast(x, dtype);
}

static gr_tensor *copy(gr_onnx_call *c) { return OP(clone, IN(0)); }

/* ---- Views ---- */

static gr_tensor *reshape(gr_onnx_call *c) {
    gr_tensor *x = IN(0);
    gr_ints shape = gr_onnx_input_ints(c, 1);
    for (int i = 0; i < shape.count && !WHOLE("allowzero", 0); i++)
        if (shape.at[i] == 0 &&
            GR_REQUIRE(i < x->rank, "a size of 0 copies an axis that the input lacks"))
            shape.at[i] = x->shape[i];
    return OP(reshape, x, shape);
}

static gr_tensor *flatten(gr_onnx_call *c) {
    int64_t axis = WHOLE("axis", 1), rank = IN(0)->rank;
    return gr_onnx_matrix(IN(0), axis == rank ? (int)rank : gr_onnx_axis(axis, (int)rank));
}

static gr_tensor *squeeze(gr_onnx_call *c) {
    gr_tensor *x = IN(0);
    gr_ints axes = gr_onnx_list(c, "axes", 1);
    for (int i = 0; i < axes.count; i++)
        if (gr_size(x, gr_onnx_axis(axes.at[i], x->rank)) != 1)
            gr_fail("axis %lld of shape %s is not 1", (long long)axes.at[i], gr_shape_text(x));
    return OP(squeeze, x, axes);
}

static gr_tensor *unsqueeze(gr_onnx_call *c) {
    gr_tensor *x = IN(0);
    gr_ints axes = gr_onnx_list(c, "axes", 1), shape = {0};
    unsigned added = 0;
    for (int i = 0; i < axes.count; i++)
        added |= 1U << gr_onnx_axis(axes.at[i], x->rank + axes.count);
    if (__builtin_popcount(added) != axes.count) return gr_fail("an axis is named twice");
    for (int axis = 0, old = 0; axis < x->rank + axes.count; axis++)
        gr_ints_push(&shape, added >> axis & 1 ? 1 : x->shape[old++]);
    return OP(reshape, x, shape);
}

static gr_tensor *transpose(gr_onnx_call *c) {
    gr_ints order = gr_onnx_list(c, "perm", -1);
    for (int axis = order.count ? -1 : IN(0)->rank - 1; axis >= 0; axis--)
        gr_ints_push(&order, axis);
    return OP(permute, IN(0), order);
}

/* The input and the shape broadcast against each other. */
static gr_tensor *expand(gr_onnx_call *c) {
    gr_tensor *x = IN(0);
    gr_ints shape = gr_onnx_input_ints(c, 1);
    for (int rank = shape.count; rank < x->rank; rank++) gr_ints_insert(&shape, 0, 1);
    for (int i = 0; i < shape.count; i++)
        if (shape.at[i] == 1) shape.at[i] = gr_size(x, i - shape.count);
    return OP(expand, x, shape);
}

static gr_tensor *slice_axis(gr_tensor *x, int axis, int64_t start, int64_t end, int64_t step) {
    if (!GR_REQUIRE(step != 0, "a step is 0")) return gr_poison();
    int64_t size = gr_size(x, axis);
    /* |step|, but no more than the axis needs. The step may be INT64_MIN. */
    int64_t stride = gr_min(step < 0 ? -(step + 1) : step - 1, size) + 1;
    start = clamped(start, size, 0, step > 0 ? size : size - 1);
    end = step > 0 ? clamped(end, size, 0, size) : clamped(end, size, -1, size - 1);
    int64_t count = size ? gr_ceil_div(gr_max(step > 0 ? end - start : start - end, 0), stride) : 0;
    if (step > 0) return gr_onnx_stride(x, axis, start, count, stride);
    return OP(flip, gr_onnx_stride(x, axis, start - (count - 1) * stride, count, stride), axis);
}

static gr_tensor *slice(gr_onnx_call *c) {
    gr_tensor *x = IN(0);
    gr_ints starts = gr_onnx_input_ints(c, 1), ends = gr_onnx_input_ints(c, 2);
    gr_ints axes = gr_onnx_input_ints(c, 3), steps = gr_onnx_input_ints(c, 4);
    if (ends.count != starts.count || (axes.count && axes.count != starts.count) ||
        (steps.count && steps.count != starts.count))
        return gr_fail("its starts, ends, axes and steps differ in length");
    for (int i = 0; i < starts.count; i++)
        x = slice_axis(x, gr_onnx_axis(axes.count ? axes.at[i] : i, x->rank), starts.at[i],
                       ends.at[i], steps.count ? steps.at[i] : 1);
    return x;
}

static gr_tensor *split(gr_onnx_call *c) {
    gr_tensor *x = IN(0);
    const gr_json *listed = gr_json_field(&c->node->attrs, "split");
    gr_onnx_values sizes = gr_onnx_read_input(c, 1, GR_INT64);
    int axis = gr_onnx_axis(WHOLE("axis", 0), x->rank), count = c->node->n_out;
    int64_t parts = sizes.count ? sizes.count : WHOLE("num_outputs", count);
    if ((listed ? listed->count : parts) != count)
        return gr_fail("it has %d outputs, and another number of parts", count);
    int64_t size = gr_size(x, axis), first = 0;
    for (int i = 0; i < count && !gr_failed(); i++) {
        int64_t length = gr_min(gr_ceil_div(size, count), size - first);
        if (listed) length = gr_to_int64(listed->items[i].number);
        else if (sizes.count) length = sizes.whole[i];
        c->out.at[i] = OP(narrow, x, axis, first, length);
        first += length;
    }
    return first == size
               ? c->out.at[0]
               : gr_fail("the parts do not add up to axis %d of shape %s", axis, gr_shape_text(x));
}

/* ---- Copies ---- */

static gr_tensor *concat(gr_onnx_call *c) {
    gr_tensors parts = gr_list(c->given.count);
    for (int i = 0; i < parts.count; i++) parts.at[i] = IN(i);
    return OP(cat, parts, WHOLE("axis", 1));
}

static gr_tensor *tile(gr_onnx_call *c) { return OP(tile, IN(0), gr_onnx_input_ints(c, 1)); }

/* The position that a place outside the axis copies. */
static int64_t source_of(const gr_onnx_call *c, int64_t place, int64_t size) {
    if (IS("mode", "edge")) return gr_min(gr_max(place, 0), size - 1);
    int64_t period = IS("mode", "wrap") ? size : gr_max(2 * size - 2, 1);
    int64_t phase = (place % period + period) % period;
    return phase < size ? phase : period - phase;
}

static gr_tensor *extend(const gr_onnx_call *c, gr_tensor *x, int axis, int64_t before,
                         int64_t after) {
    int64_t size = gr_size(x, axis) + gr_min(before, 0) + gr_min(after, 0),
            length = gr_size(x, axis) + before + after;
    x = OP(narrow, x, axis, gr_max(-before, 0), size);
    if (length == size || !GR_REQUIRE(size > 0, "an empty axis has nothing to pad with")) return x;
    int64_t *places = gr_scratch((size_t)length, sizeof *places);
    for (int64_t i = 0; places && i < length; i++)
        places[i] = source_of(c, i - gr_max(before, 0), size);
    return OP(index_select, x, axis, gr_onnx_upload(c, places, GR_INTS(length), GR_INT64));
}

/* A crop may reach into the padding at the other end. */
static gr_tensor *pad_then_crop(gr_tensor *x, gr_ints before, gr_ints after, double value) {
    gr_ints crop_before = before, crop_after = after;
    for (int i = 0; i < before.count; i++) {
        crop_before.at[i] = gr_min(before.at[i], 0);
        crop_after.at[i] = gr_min(after.at[i], 0);
        before.at[i] = gr_max(before.at[i], 0);
        after.at[i] = gr_max(after.at[i], 0);
    }
    return gr_onnx_pad(gr_onnx_pad(x, before, after, value), crop_before, crop_after, 0);
}

/* grain's `pad` takes its value as a double, which would round an int64 past 2^53. */
static gr_tensor *pad_with_constant(const gr_onnx_call *c, gr_ints before, gr_ints after) {
    gr_tensor *x = IN(0);
    double value = gr_onnx_input_number(c, 2, 0);
    if (x->dtype != GR_INT64 || fabs(value) < 0x1p53) return pad_then_crop(x, before, after, value);
    gr_tensor *is_old =
        pad_then_crop(gr_onnx_full(gr_shape(x), 1, GR_BOOL, c->device), before, after, 0);
    return OP(where, is_old, pad_then_crop(x, before, after, 0), OP(reshape, IN(2), GR_SCALAR));
}

static gr_tensor *pad(gr_onnx_call *c) {
    gr_tensor *x = IN(0);
    gr_onnx_values pads = gr_onnx_read_input(c, 1, GR_INT64);
    gr_ints axes = gr_onnx_input_ints(c, 3), before = {x->rank}, after = {x->rank};
    int count = gr_onnx_has(c, 3) ? axes.count : x->rank;
    if (pads.count != 2 * (int64_t)count)
        return gr_fail("it needs two pads for each of %d axes", count);
    for (int i = 0; i < count; i++) {
        int axis = gr_onnx_axis(axes.count ? axes.at[i] : i, x->rank);
        before.at[axis] = pads.whole[i], after.at[axis] = pads.whole[count + i];
        if (fmax(fabs((double)before.at[axis]), fabs((double)after.at[axis])) > INT32_MAX)
            gr_fail("a pad is too large");
    }
    if (IS("mode", "constant")) return pad_with_constant(c, before, after);
    for (int axis = 0; axis < before.count && !gr_failed(); axis++)
        x = extend(c, x, axis, before.at[axis], after.at[axis]);
    return x;
}

static gr_tensor *center_crop_pad(gr_onnx_call *c) {
    gr_tensor *x = IN(0);
    gr_ints sizes = gr_onnx_input_ints(c, 1), axes = gr_onnx_list(c, "axes", -1),
            before = {x->rank}, after = {x->rank};
    if (sizes.count != (axes.count ? axes.count : x->rank))
        return gr_fail("it needs a size for each axis");
    for (int i = 0; i < sizes.count; i++) {
        int axis = gr_onnx_axis(axes.count ? axes.at[i] : i, x->rank);
        int64_t growth = sizes.at[i] - x->shape[axis];
        before.at[axis] = growth / 2, after.at[axis] = growth - growth / 2;
    }
    return gr_onnx_pad(x, before, after, 0);
}

/* grain's pixel shuffles order the channels as the mode CRD does. For the mode DCR, this takes the
 * channels as outer x inner, and makes them inner x outer. */
static gr_tensor *regrouped(gr_tensor *x, int64_t outer, int64_t inner) {
    return OP(flatten, OP(transpose, OP(unflatten, x, 1, GR_INTS(outer, inner)), 1, 2), 1, 2);
}

static gr_tensor *depth_to_space(gr_onnx_call *c) {
    int64_t size = WHOLE("blocksize", 0);
    return OP(pixel_shuffle, IS("mode", "DCR") ? regrouped(IN(0), size * size, -1) : IN(0), size);
}

static gr_tensor *space_to_depth(gr_onnx_call *c) {
    int64_t size = WHOLE("blocksize", 0);
    gr_tensor *y = OP(pixel_unshuffle, IN(0), size);
    return IS("mode", "DCR") ? regrouped(y, -1, size * size) : y;
}

static gr_tensor *triangle(gr_onnx_call *c) {
    double diagonal = fmin(fmax(gr_onnx_input_number(c, 1, 0), -0x1p40), 0x1p40);
    return WHOLE("upper", 1) ? OP(triu, IN(0), diagonal) : OP(tril, IN(0), diagonal);
}

const gr_onnx_operator gr_onnx_shapes[] = {
    {".Input", checked_input, 1},
    {".Copy", copy, 1},
    {"Shape", shape_of, 1, 1, "start end", .traits = GR_ONNX_OF_SHAPE},
    {"Size", size_of, 1, .traits = GR_ONNX_OF_SHAPE},
    {"Reshape", reshape, 2, 2, "allowzero", .fixed = AT(1)},
    {"Flatten", flatten, 1, 1, "axis"},
    {"Squeeze", squeeze, 1, 2, "axes", .fixed = AT(1)},
    {"Unsqueeze", unsqueeze, 1, 2, "axes", .fixed = AT(1)},
    {"Transpose", transpose, 1, 1, "perm"},
    {"Expand", expand, 2, .fixed = AT(1), .traits = GR_ONNX_GROWS},
    {"Slice", slice, 3, 5, .fixed = FROM(1)},
    {"Split", split, 1, 2, "axis split num_outputs", .outputs = GR_ONNX_MANY, .fixed = AT(1)},
    {"Concat", concat, 1, GR_ONNX_MANY, "axis"},
    {"Tile", tile, 2, .fixed = AT(1), .traits = GR_ONNX_GROWS},
    {"Pad", pad, 2, 4, "mode=constant|reflect|edge|wrap", .fixed = FROM(1),
     .traits = GR_ONNX_GROWS},
    {"CenterCropPad", center_crop_pad, 2, 2, "axes", .fixed = AT(1), .traits = GR_ONNX_GROWS},
    {"DepthToSpace", depth_to_space, 1, 1, "blocksize mode=DCR|CRD"},
    {"SpaceToDepth", space_to_depth, 1, 1, "blocksize mode=DCR|CRD"},
    {"Trilu", triangle, 1, 2, "upper", .fixed = AT(1)},
    {0},
};
