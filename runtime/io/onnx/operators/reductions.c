/* ONNX's reductions, running totals and searches. */
#include "runtime/graph/document.h"
#include "runtime/io/onnx/operators.h"

/* Reduces by `same`. With no axes it is over all; or over none, which a new axis of size 1 stands
 * for. */
static gr_tensor *reduce_as(const gr_onnx_call *c, gr_tensor *x) {
    gr_ints axes = gr_onnx_list(c, "axes", 1);
    if (axes.count == 0 && WHOLE("noop_with_empty_axes", 0)) return SAME(OP(unsqueeze, x, -1), -1);
    return SAME(x, axes, FLAG(WHOLE("keepdims", 1)));
}

/* grain adds up integers as int64. */
static gr_tensor *like(const gr_tensor *x, gr_tensor *y) { return gr_onnx_cast(y, x->dtype); }

static gr_tensor *reduce(gr_onnx_call *c) { return like(IN(0), reduce_as(c, IN(0))); }
static gr_tensor *reduce_wide(gr_onnx_call *c) {
    return like(IN(0), reduce_as(c, gr_onnx_widen(IN(0))));
}
static gr_tensor *l1(gr_onnx_call *c) { return like(IN(0), reduce_as(c, OP(abs, IN(0)))); }
static gr_tensor *log_sum(gr_onnx_call *c) {
    return like(IN(0), OP(log, reduce_as(c, gr_onnx_widen(IN(0)))));
}

static gr_tensor *sum_square(gr_onnx_call *c) {
    return like(IN(0),
                reduce_as(c, OP(square, gr_is_float(IN(0)->dtype) ? gr_onnx_widen(IN(0)) : IN(0))));
}

/* The extreme of nothing is the opposite end of the dtype. */
static gr_tensor *extreme(gr_onnx_call *c) {
    gr_tensor *x = IN(0);
    if (gr_numel(x) > 0) return reduce_as(c, x);
    gr_tensor *end =
        gr_onnx_full(GR_SCALAR, GR_AMONG(c->node->op->name, "ReduceMax") ? -INFINITY : INFINITY,
                     GR_FLOAT32, c->device);
    double limit = exp2(8.0 * (double)gr_dtype_size(x->dtype) - 1);
    if (x->dtype == GR_BOOL) end = OP(gt, end, 0);
    else if (x->dtype == GR_UINT8) end = OP(clamp, end, 0, UINT8_MAX);
    else if (x->dtype < GR_INT64) end = OP(clamp, gr_onnx_cast(end, GR_FLOAT64), -limit, limit - 1);
    gr_ints axes = gr_onnx_list(c, "axes", 1);
    if (axes.count == 0 && WHOLE("noop_with_empty_axes", 0)) return x;
    return OP(expand, like(x, end), gr_shape(OP(sum, x, axes, FLAG(WHOLE("keepdims", 1)))));
}

static gr_tensor *locate(gr_onnx_call *c) {
    int axis = gr_onnx_axis(WHOLE("axis", 0), IN(0)->rank);
    gr_arg keeps = FLAG(WHOLE("keepdims", 1));
    if (!WHOLE("select_last_index", 0)) return SAME(IN(0), axis, keeps);
    return OP(sub, gr_size(IN(0), axis) - 1, SAME(OP(flip, IN(0), axis), axis, keeps));
}

static gr_tensor *hardmax(gr_onnx_call *c) {
    bool is_old = c->node->opset < 13;
    int axis = gr_onnx_axis(WHOLE("axis", is_old ? 1 : -1), IN(0)->rank);
    gr_tensor *x = is_old ? gr_onnx_matrix(IN(0), axis) : IN(0);
    if (is_old) axis = 1;
    gr_tensor *y = OP(eq, OP(argmax, x, axis, FLAG(true)),
                      gr_onnx_along(gr_onnx_iota(gr_size(x, axis), c->device), axis, x->rank));
    return OP(reshape, like(x, y), gr_shape(IN(0)));
}

static gr_tensor *softmax(gr_onnx_call *c) { return gr_onnx_softmax(c, IN(0), false); }
static gr_tensor *log_softmax(gr_onnx_call *c) { return gr_onnx_softmax(c, IN(0), true); }

/* Sorted results also satisfy `sorted = 0`, which leaves their order open. */
static gr_tensor *top_k(gr_onnx_call *c) {
    gr_tensors found = OPS(topk, IN(0), gr_onnx_input_number(c, 1, 0), WHOLE("axis", -1),
                           FLAG(WHOLE("largest", 1)));
    c->out.at[1] = gr_onnx_result(found, 1);
    return gr_onnx_result(found, 0);
}

static gr_tensor *running(gr_onnx_call *c) {
    gr_tensor *x = IN(0);
    int axis = gr_onnx_axis(gr_to_int64(gr_onnx_input_number(c, 1, NUMBER("axis", 0))), x->rank);
    gr_tensor *y = WHOLE("reverse", 0) ? OP(flip, x, axis) : x;
    if (WHOLE("exclusive", 0) && gr_numel(x) > 0) {
        gr_ints before = {x->rank}, after = {x->rank};
        before.at[axis] = 1, after.at[axis] = -1;
        y = gr_onnx_pad(y, before, after, GR_AMONG(c->node->op->name, "CumProd"));
    }
    y = like(x, SAME(y, axis));
    return WHOLE("reverse", 0) ? OP(flip, y, axis) : y;
}

#define REDUCTION(name, run, op)                                                                   \
    { #name, run, 1, 2, "axes keepdims noop_with_empty_axes", #op, .fixed = AT(1) }

const gr_onnx_operator gr_onnx_reductions[] = {
    REDUCTION(ReduceSum, reduce, sum),
    REDUCTION(ReduceProd, reduce, prod),
    REDUCTION(ReduceMean, reduce_wide, mean),
    REDUCTION(ReduceMax, extreme, amax),
    REDUCTION(ReduceMin, extreme, amin),
    REDUCTION(ReduceL1, l1, sum),
    REDUCTION(ReduceL2, reduce_wide, norm),
    REDUCTION(ReduceSumSquare, sum_square, sum),
    REDUCTION(ReduceLogSum, log_sum, sum),
    REDUCTION(ReduceLogSumExp, reduce_wide, logsumexp),
    {"ArgMax", locate, 1, 1, "axis keepdims select_last_index", "argmax"},
    {"ArgMin", locate, 1, 1, "axis keepdims select_last_index", "argmin"},
    {"Hardmax", hardmax, 1, 1, "axis"},
    {"Softmax", softmax, 1, 1, "axis"},
    {"LogSoftmax", log_softmax, 1, 1, "axis"},
    {"TopK", top_k, 2, 2, "axis largest sorted", .outputs = 2, .fixed = AT(1)},
    {"CumSum", running, 2, 2, "exclusive reverse", "cumsum", .fixed = AT(1)},
    {"CumProd", running, 2, 2, "exclusive reverse", "cumprod", .fixed = AT(1)},
    {"LogCumSumExp", running, 1, 1, "axis", "logcumsumexp"},
    {0},
};
