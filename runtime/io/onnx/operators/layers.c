/* ONNX's matrix products and losses. */
#include "runtime/graph/document.h"
#include "runtime/io/onnx/operators.h"

static gr_tensor *linear(gr_onnx_call *c) { return OP(linear, IN(0), IN(1), IN(2)); }
static gr_tensor *matmul(gr_onnx_call *c) { return OP(matmul, IN(0), IN(1)); }
static gr_tensor *determinant(gr_onnx_call *c) { return OP(linalg_det, IN(0)); }

static gr_tensor *scaled(gr_tensor *x, double factor) {
    return factor == 1 ? x : OP(mul, x, factor);
}

static gr_tensor *gemm(gr_onnx_call *c) {
    gr_tensor *a = WHOLE("transA", 0) && IN(0)->rank > 1 ? OP(transpose, IN(0), -1, -2) : IN(0),
              *b = WHOLE("transB", 0) ? OP(t, IN(1)) : IN(1);
    gr_tensor *y = scaled(OP(linear, a, b), NUMBER("alpha", 1));
    if (IN(2) && NUMBER("beta", 1) != 0) y = OP(add, y, scaled(IN(2), NUMBER("beta", 1)));
    return gr_is_float(a->dtype) ? y : gr_onnx_cast(y, a->dtype);
}

static gr_tensor *einsum(gr_onnx_call *c) {
    const char *equation = gr_text_at(&c->node->attrs, "equation");
    gr_tensors operands = gr_list(c->given.count);
    for (int i = 0; i < operands.count; i++) operands.at[i] = IN(i);
    if (!GR_REQUIRE(equation, "it has no equation")) return gr_poison();
    gr_tensor *y = OP(einsum, equation, operands);
    return gr_is_float(IN(0)->dtype) ? y : gr_onnx_cast(y, IN(0)->dtype);
}

/* ---- Losses ---- */

/* The mean is over the weights of the labels that count. */
static gr_tensor *loss_of(const gr_onnx_call *c, gr_tensor *log_probs) {
    gr_tensor *labels = gr_onnx_cast(IN(1), GR_INT64),
              *weights = gr_onnx_full(gr_shape(labels), 1, log_probs->dtype, c->device);
    gr_tensor *counts = OP(ne, labels, NUMBER("ignore_index", -0x1p53));
    labels = OP(where, counts, labels, 0);
    if (IN(2)) weights = OP(take, IN(2), labels);
    weights = OP(where, counts, weights, 0);
    gr_tensor *picked = OP(squeeze, OP(gather, log_probs, 1, OP(unsqueeze, labels, 1)), 1);
    gr_tensor *losses = OP(where, counts, OP(neg, OP(mul, picked, weights)), 0);
    if (IS("reduction", "none")) return losses;
    return IS("reduction", "sum") ? OP(sum, losses) : OP(div, OP(sum, losses), OP(sum, weights));
}

static gr_tensor *likelihood(gr_onnx_call *c) { return loss_of(c, IN(0)); }
static gr_tensor *cross_entropy(gr_onnx_call *c) {
    return loss_of(c, c->out.at[1] = OP(log_softmax, IN(0), 1));
}

#define LOSS "ignore_index reduction=mean|sum|none"

const gr_onnx_operator gr_onnx_layers[] = {
    {".Linear", linear, 2, 3},
    {"MatMul", matmul, 2},
    {"Gemm", gemm, 2, 3, "alpha beta transA transB"},
    {"Einsum", einsum, 1, GR_ONNX_MANY, "equation", .traits = GR_ONNX_GROWS},
    {"Det", determinant, 1},
    {"NegativeLogLikelihoodLoss", likelihood, 2, 3, LOSS, .fixed = AT(2)},
    {"SoftmaxCrossEntropyLoss", cross_entropy, 2, 3, LOSS, .outputs = 2, .fixed = AT(2)},
    {0},
};
