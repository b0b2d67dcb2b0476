/* ONNX's quantised operators. Their sums of integers are computed in float64, which holds them
 * exactly. */
#include "runtime/io/onnx/operators.h"

/* A scale or a zero point: one for all of x, one for each position along an axis, or one for each
 * block. */
static gr_tensor *spread(gr_tensor *values, const gr_tensor *x, int64_t axis, int64_t block) {
    if (!values || gr_numel(values) == 1) return values ? OP(reshape, values, GR_SCALAR) : NULL;
    if (!block && values->rank > 1) return values;
    int own = gr_onnx_axis(axis, x->rank);
    if (!block) return gr_onnx_along(values, own, x->rank);
    return OP(index_select, values, own,
              OP(floor_divide, gr_onnx_iota(gr_size(x, own), x->device), block));
}

static gr_tensor *rounded(gr_tensor *steps, gr_tensor *zero, gr_dtype dtype) {
    if (!GR_REQUIRE(dtype >= GR_UINT8 && dtype <= GR_INT32, "it cannot quantise to %s",
                    gr_dtype_name(dtype)))
        return gr_poison();
    double levels = exp2(8.0 * (double)gr_dtype_size(dtype)),
           low = dtype == GR_UINT8 ? 0 : -levels / 2;
    gr_tensor *whole =
        OP(round, dtype == GR_INT32 ? gr_onnx_cast(steps, GR_FLOAT64) : gr_onnx_widen(steps));
    return gr_onnx_cast(OP(clamp, zero ? OP(add, whole, zero) : whole, low, low + levels - 1),
                        dtype);
}

static gr_tensor *centred(gr_tensor *x, gr_tensor *zero, gr_dtype dtype) {
    return zero ? OP(sub, gr_onnx_cast(x, dtype), gr_onnx_cast(zero, dtype))
                : gr_onnx_cast(x, dtype);
}

static gr_tensor *by_attributes(const gr_onnx_call *c, int i) {
    return spread(IN(i), IN(0), WHOLE("axis", 1), WHOLE("block_size", 0));
}

static gr_tensor *quantize(gr_onnx_call *c) {
    gr_dtype precision = gr_onnx_dtype_in(c, "precision", IN(1)->dtype);
    gr_tensor *steps =
        OP(div, gr_onnx_cast(IN(0), precision), gr_onnx_cast(by_attributes(c, 1), precision));
    return rounded(steps, by_attributes(c, 2),
                   IN(2) ? IN(2)->dtype : gr_onnx_dtype_in(c, "output_dtype", GR_UINT8));
}

static gr_tensor *dequantize(gr_onnx_call *c) {
    gr_tensor *y = OP(mul, centred(IN(0), by_attributes(c, 2), GR_FLOAT32),
                      gr_onnx_widen(by_attributes(c, 1)));
    return gr_onnx_cast(y, gr_onnx_dtype_in(c, "output_dtype", IN(1)->dtype));
}

static gr_tensor *quantize_dynamically(gr_onnx_call *c) {
    gr_tensor *none = NULL;
    gr_tensor *x = gr_numel(IN(0)) ? IN(0) : gr_onnx_full(GR_SCALAR, 0, IN(0)->dtype, c->device);
    gr_tensor *low = OP(clamp, OP(amin, x), none, 0), *high = OP(clamp, OP(amax, x), 0);
    gr_tensor *span = OP(sub, high, low);
    gr_tensor *scale = c->out.at[1] = OP(where, OP(eq, span, 0), 1, OP(div, span, UINT8_MAX));
    c->out.at[2] = rounded(OP(div, OP(neg, low), scale), NULL, GR_UINT8);
    return rounded(OP(div, IN(0), scale), c->out.at[2], GR_UINT8);
}

/* A vector of zero points has one for each row of a, or for each column of b. */
static gr_tensor *product(gr_tensor *a, gr_tensor *a_zero, gr_tensor *b, gr_tensor *b_zero) {
    return OP(matmul, centred(a, spread(a_zero, a, -2, 0), GR_FLOAT64),
              centred(b, spread(b_zero, b, -1, 0), GR_FLOAT64));
}

static gr_tensor *convolution(const gr_onnx_call *c, gr_tensor *x, gr_tensor *x_zero, gr_tensor *w,
                              gr_tensor *w_zero, gr_tensor *bias) {
    return gr_onnx_convolve(c, centred(x, spread(x_zero, x, 1, 0), GR_FLOAT64),
                            centred(w, spread(w_zero, w, 0, 0), GR_FLOAT64), gr_onnx_widen(bias));
}

static gr_tensor *matmul_integer(gr_onnx_call *c) {
    return gr_onnx_cast(product(IN(0), IN(2), IN(1), IN(3)), GR_INT32);
}
static gr_tensor *conv_integer(gr_onnx_call *c) {
    return gr_onnx_cast(convolution(c, IN(0), IN(2), IN(1), IN(3), NULL), GR_INT32);
}

/* The inputs are two operands and then the result, each with its scale and its zero point. */
static gr_tensor *requantized(const gr_onnx_call *c, gr_tensor *sums, int first_axis,
                              int second_axis) {
    gr_tensor *first = gr_onnx_widen(spread(IN(1), sums, first_axis, 0)),
              *second = gr_onnx_widen(spread(IN(4), sums, second_axis, 0));
    gr_tensor *factor =
        OP(div, OP(mul, first, second), gr_onnx_widen(spread(IN(6), sums, first_axis, 0)));
    return rounded(OP(mul, sums, factor), spread(IN(7), sums, first_axis, 0), IN(7)->dtype);
}

static gr_tensor *linear_matmul(gr_onnx_call *c) {
    return requantized(c, product(IN(0), IN(2), IN(3), IN(5)), -2, -1);
}
static gr_tensor *linear_conv(gr_onnx_call *c) {
    return requantized(c, convolution(c, IN(0), IN(2), IN(3), IN(5), IN(8)), 1, 1);
}

const gr_onnx_operator gr_onnx_quantized[] = {
    {"QuantizeLinear", quantize, 2, 3, "axis block_size output_dtype precision saturate",
     .fixed = FROM(1)},
    {"DequantizeLinear", dequantize, 2, 3, "axis block_size output_dtype", .fixed = FROM(1)},
    {"DynamicQuantizeLinear", quantize_dynamically, 1, .outputs = 3},
    {"MatMulInteger", matmul_integer, 2, 4},
    {"QLinearMatMul", linear_matmul, 8, .fixed = FROM(1)},
    {"ConvInteger", conv_integer, 2, 4, GR_ONNX_WINDOW " group", .traits = GR_ONNX_GROWS},
    {"QLinearConv", linear_conv, 8, 9, GR_ONNX_WINDOW " group", .fixed = FROM(1),
     .traits = GR_ONNX_GROWS},
    {0},
};
