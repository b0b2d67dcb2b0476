/* The small steps that ONNX's operators share. */
#include "runtime/io/onnx/operators.h"

gr_tensor *gr_onnx_cast(gr_tensor *x, gr_dtype dtype) {
    return !x || x->dtype == dtype ? x : OP(to, x, NAMED(dtype, gr_dtype_name(dtype)));
}

gr_tensor *gr_onnx_widen(gr_tensor *x) {
    return x ? gr_onnx_cast(x, gr_is_float(x->dtype) ? gr_compute_dtype(x->dtype) : GR_FLOAT64)
             : NULL;
}

gr_tensor *gr_onnx_full(gr_ints shape, double value, gr_dtype dtype, gr_device device) {
    return OP(full, shape, value, NAMED(dtype, gr_dtype_name(dtype)),
              NAMED(device, gr_device_name(device)));
}

gr_tensor *gr_onnx_iota(int64_t count, gr_device device) {
    return OP(arange, count, NAMED(dtype, "int64"), NAMED(device, gr_device_name(device)));
}

gr_ints gr_onnx_sizes(const gr_tensor *x, int first, int end) {
    gr_ints sizes = {0};
    for (int axis = first; axis < end; axis++) gr_ints_push(&sizes, gr_size(x, axis));
    return sizes;
}

gr_tensor *gr_onnx_matrix(gr_tensor *x, int axis) {
    if (gr_failed()) return gr_poison();
    return OP(
        reshape, x,
        GR_INTS(gr_product_of(x->shape, axis), gr_product_of(x->shape + axis, x->rank - axis)));
}

gr_tensor *gr_onnx_along(gr_tensor *vector, int axis, int rank) {
    gr_ints shape = GR_INTS(gr_numel(vector));
    for (int i = axis + 1; i < rank; i++) gr_ints_push(&shape, 1);
    return OP(reshape, vector, shape);
}

gr_tensor *gr_onnx_stride(gr_tensor *x, int axis, int64_t first, int64_t count, int64_t step) {
    if (count <= 1 || step == 1) return OP(narrow, x, axis, count ? first : 0, count);
    return OP(select,
              OP(unfold_axis, OP(narrow, x, axis, first, (count - 1) * step + 1), axis, 1, step),
              -1, 0);
}

gr_tensor *gr_onnx_pad(gr_tensor *x, gr_ints before, gr_ints after, double value) {
    int first = 0;
    while (first < before.count && before.at[first] == 0 && after.at[first] == 0) first++;
    /* grain's `pad` reaches only so many axes, so each earlier one is moved to the end. */
    for (; first < before.count - GR_MAX_RANK / 2; first++) {
        int axis = first - before.count;
        x = OP(pad, OP(movedim, x, axis, -1), GR_INTS(before.at[first], after.at[first]),
               "constant", value);
        x = OP(movedim, x, -1, axis);
    }
    gr_ints amounts = {0};
    for (int i = before.count - 1; i >= first; i--) {
        gr_ints_push(&amounts, before.at[i]);
        gr_ints_push(&amounts, after.at[i]);
    }
    return amounts.count ? OP(pad, x, amounts, "constant", value) : x;
}

gr_tensor *gr_onnx_indices(gr_tensor *indices, int64_t size) {
    if (gr_is_float(indices->dtype))
        gr_fail("indices must be integers, not %s", gr_dtype_name(indices->dtype));
    indices = gr_onnx_cast(indices, GR_INT64);
    return OP(where, OP(lt, indices, 0), OP(add, indices, size), indices);
}

/* Before opset 13, it is over all the axes from `axis` on. */
gr_tensor *gr_onnx_softmax(const gr_onnx_call *c, gr_tensor *x, bool is_log) {
    bool is_old = c->node->opset < 13;
    int axis = gr_onnx_axis(WHOLE("axis", is_old ? 1 : -1), x->rank);
    bool joins = is_old && axis < x->rank - 1;
    gr_tensor *rows = joins ? gr_onnx_matrix(x, axis) : x;
    gr_tensor *y =
        is_log ? OP(log_softmax, rows, joins ? 1 : axis) : OP(softmax, rows, joins ? 1 : axis);
    return joins ? OP(reshape, y, gr_shape(x)) : y;
}
