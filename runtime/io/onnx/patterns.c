/* Recognising the runs of nodes that exporters write for one layer, so that they reach a fused
 * kernel.
 *
 * A match rewrites the last node of its run. The others stay for whatever else uses them. Shapes
 * are not known here, so each fused operator gives the run's result for operands of any shape. */
#include <math.h>
#include <string.h>

#include "runtime/graph/document.h"
#include "runtime/io/onnx/operators.h"

/* The node that gives a value, if it applies this operator. All of these take NULL as no match. */
static const gr_onnx_node *made_by(const gr_onnx_graph *g, gr_reference value, const char *op) {
    const gr_onnx_node *node = gr_onnx_source(g, value);
    return node && node->op && value.result == 0 && strcmp(node->op->name, op) == 0 ? node : NULL;
}

static gr_reference input(const gr_onnx_node *node, int i) {
    return node && i < node->n_in ? node->in[i] : GR_ONNX_ABSENT;
}
static bool is_same(gr_reference a, gr_reference b) {
    return a.node >= 0 && a.node == b.node && a.result == b.result;
}

/* The value of a constant that broadcasts to no new axis; otherwise NaN. */
static double number(const gr_onnx_graph *g, gr_reference value) {
    const gr_onnx_node *node = gr_onnx_source(g, value);
    return node && node->role == GR_ONNX_CONSTANT && node->value->rank == 0 ? gr_item(node->value)
                                                                            : NAN;
}

/* The one axis that a reduction is over and keeps; otherwise NaN. */
static double kept_axis(const gr_onnx_graph *g, const gr_onnx_node *reduction) {
    if (!reduction || gr_onnx_number(reduction, "keepdims", 1) != 1) return NAN;
    const gr_json *axes = gr_json_field(&reduction->attrs, "axes");
    const gr_onnx_node *given = gr_onnx_source(g, input(reduction, 1));
    if (axes) return axes->count == 1 ? axes->items[0].number : NAN;
    return given && given->role == GR_ONNX_CONSTANT && gr_numel(given->value) == 1
               ? gr_item(given->value)
               : NAN;
}

static bool is_about(double value, double wanted) {
    return fabs(value - wanted) <= 1e-6 * fabs(wanted);
}

/* Matches `value` as x / d among floats, which is x * k. A division of integers rounds. */
static gr_reference with_divisor(const gr_onnx_graph *g, gr_reference value, double *k) {
    const gr_onnx_node *quotient = made_by(g, value, "Div");
    *k = 1 / number(g, input(quotient, 1));
    if (!isfinite(*k) || !gr_is_float(gr_onnx_source(g, input(quotient, 1))->value->dtype))
        return GR_ONNX_ABSENT;
    return input(quotient, 0);
}

/* Matches `value` as x + k for the op "Add", or as x * k for "Mul". Gives x and sets k; otherwise
 * gives nothing. */
static gr_reference with_number(const gr_onnx_graph *g, gr_reference value, const char *op,
                                double *k) {
    const gr_onnx_node *node = made_by(g, value, op);
    for (int i = 0; i < 2; i++) {
        *k = number(g, input(node, i));
        if (!isnan(*k)) return input(node, 1 - i);
    }
    return GR_AMONG(op, "Mul") ? with_divisor(g, value, k) : GR_ONNX_ABSENT;
}

/* The same, for one value of k. */
static gr_reference with(const gr_onnx_graph *g, gr_reference value, const char *op,
                         double wanted) {
    double k;
    gr_reference x = with_number(g, value, op, &k);
    return is_about(k, wanted) ? x : GR_ONNX_ABSENT;
}

static bool is_stored(const gr_onnx_graph *g, gr_reference value, int rank) {
    const gr_onnx_node *node = gr_onnx_source(g, value);
    return node && node->role == GR_ONNX_PARAMETER && node->value->rank == rank;
}

static void set_number(gr_onnx_node *node, const char *name, double value) {
    gr_json_add(&node->attrs, name, GR_JSON_OF_NUMBER(value));
}

/* ---- Norms ---- */

/* What a ReduceMean over the last axis, which keeps it, is the mean of. */
static gr_reference averaged(const gr_onnx_graph *g, gr_reference value) {
    const gr_onnx_node *mean = made_by(g, value, "ReduceMean");
    return kept_axis(g, mean) == -1 ? input(mean, 0) : GR_ONNX_ABSENT;
}

/* The r of a / r, a * (1 / r) or a * reciprocal(r). */
static gr_reference divisor_of(const gr_onnx_graph *g, gr_reference value) {
    if (made_by(g, value, "Div")) return input(made_by(g, value, "Div"), 1);
    gr_reference factor = input(made_by(g, value, "Mul"), 1);
    const gr_onnx_node *quotient = made_by(g, factor, "Div");
    if (number(g, input(quotient, 0)) == 1) return input(quotient, 1);
    return input(made_by(g, factor, "Reciprocal"), 0);
}

static bool is_square_of(const gr_onnx_graph *g, gr_reference value, gr_reference x) {
    const gr_onnx_node *power = made_by(g, value, "Pow"), *product = made_by(g, value, "Mul");
    if (power) return is_same(input(power, 0), x) && number(g, input(power, 1)) == 2;
    return is_same(input(product, 0), x) && is_same(input(product, 1), x);
}

/* d / sqrt(mean(d^2) + eps), where d is x or x - mean(x) */
static void fuse_norm(const gr_onnx_graph *g, gr_onnx_node *node, gr_reference self) {
    double eps;
    gr_reference d = input(node, 0);
    gr_reference under_root = input(made_by(g, divisor_of(g, self), "Sqrt"), 0);
    gr_reference squares = averaged(g, with_number(g, under_root, "Add", &eps));
    if (!is_square_of(g, squares, d) || !(eps >= 0)) return;
    const gr_onnx_node *centring = made_by(g, d, "Sub");
    bool is_centred = is_same(input(centring, 0), averaged(g, input(centring, 1)));
    gr_reference x = is_centred ? input(centring, 0) : d;
    gr_onnx_rewrite(node, is_centred ? ".LayerNorm" : ".RMSNorm", &x, 1);
    set_number(node, "epsilon", eps);
}

/* A norm times a stored vector, and a layer norm with its weight plus another. */
static void fuse_affine(const gr_onnx_graph *g, gr_onnx_node *node, gr_reference self) {
    enum { WEIGHT = 1, BIAS }; /* their places among a norm's inputs */
    if (!made_by(g, self, "Mul") && !made_by(g, self, "Add")) return;
    int place = made_by(g, self, "Mul") ? WEIGHT : BIAS;
    for (int i = 0; i < 2; i++) {
        const gr_onnx_node *norm = made_by(g, input(node, i), ".LayerNorm");
        if (!norm && place == WEIGHT) norm = made_by(g, input(node, i), ".RMSNorm");
        gr_reference vector = input(node, 1 - i);
        if (!norm || norm->n_in != place || norm->uses != 1 || !is_stored(g, vector, 1)) continue;
        gr_reference in[] = {input(norm, 0), input(norm, 1), GR_ONNX_ABSENT};
        in[place] = vector;
        gr_onnx_rewrite(node, norm->op->name, in, place + 1);
        set_number(node, "epsilon", gr_onnx_number(norm, "epsilon", 0));
        return;
    }
}

/* ---- Activations ---- */

/* The x of erf(x / sqrt(2)) + 1, or of tanh(sqrt(2 / pi) (x + 0.044715 x^3)) + 1. */
static gr_reference gated(const gr_onnx_graph *g, gr_reference value, bool *is_tanh) {
    gr_reference curve = with(g, value, "Add", 1);
    const gr_onnx_node *sum =
        made_by(g, with(g, input(made_by(g, curve, "Tanh"), 0), "Mul", sqrt(M_2_PI)), "Add");
    const gr_onnx_node *cube = made_by(g, with(g, input(sum, 1), "Mul", 0.044715), "Pow");
    *is_tanh = number(g, input(cube, 1)) == 3 && is_same(input(cube, 0), input(sum, 0));
    return *is_tanh ? input(sum, 0) : with(g, input(made_by(g, curve, "Erf"), 0), "Mul", M_SQRT1_2);
}

/* x times that, with a half among the factors; and x sigmoid(x) */
static void fuse_activation(const gr_onnx_graph *g, gr_onnx_node *node, gr_reference self) {
    const gr_onnx_node *halved = made_by(g, with(g, self, "Mul", 0.5), "Mul"),
                       *product = halved ? halved : made_by(g, self, "Mul");
    for (int i = 0; i < 2 && product; i++) {
        gr_reference x = input(product, i), gate = input(product, 1 - i);
        if (!halved && is_same(x, input(made_by(g, gate, "Sigmoid"), 0)))
            return gr_onnx_rewrite(node, "Swish", &x, 1);
        gr_reference whole_x = with(g, x, "Mul", 0.5), whole_gate = with(g, gate, "Mul", 0.5);
        if (!halved && whole_gate.node >= 0) gate = whole_gate;
        else if (!halved) x = whole_x;
        bool is_tanh;
        if (!is_same(x, gated(g, gate, &is_tanh))) continue;
        gr_onnx_rewrite(node, "Gelu", &x, 1);
        if (is_tanh) gr_json_add(&node->attrs, "approximate", GR_JSON_OF_TEXT("tanh"));
        return;
    }
}

/* d - log(sum(exp(d))), where d is x - max(x). Unlike these steps, the kernel keeps the digits of a
 * probability near 1. */
static void fuse_log_softmax(const gr_onnx_graph *g, gr_onnx_node *node, gr_reference self) {
    gr_reference d = input(made_by(g, self, "Sub"), 0);
    const gr_onnx_node *sum = made_by(g, input(made_by(g, input(node, 1), "Log"), 0), "ReduceSum");
    const gr_onnx_node *centring = made_by(g, d, "Sub"),
                       *peak = made_by(g, input(centring, 1), "ReduceMax");
    gr_reference x = input(centring, 0);
    double axis = kept_axis(g, sum);
    if (!is_same(d, input(made_by(g, input(sum, 0), "Exp"), 0)) || !is_same(x, input(peak, 0)) ||
        axis != kept_axis(g, peak))
        return;
    gr_onnx_rewrite(node, "LogSoftmax", &x, 1);
    node->opset = (int)gr_max(node->opset, 13); /* from which it is over one axis */
    set_number(node, "axis", axis);
}

/* relu(conv(x)), or relu(conv(x) + y) as in a residual block */
static void fuse_conv_relu(const gr_onnx_graph *g, gr_onnx_node *node, gr_reference self) {
    gr_reference before = input(made_by(g, self, "Relu"), 0);
    const gr_onnx_node *sum = made_by(g, before, "Add");
    if (sum && sum->uses > 1) return;
    for (int i = 0; i < (sum ? 2 : 1); i++) {
        const gr_onnx_node *conv = made_by(g, sum ? input(sum, i) : before, "Conv");
        if (!conv || conv->uses > 1 || conv->role != GR_ONNX_DYNAMIC) continue;
        gr_reference in[] = {input(conv, 0), input(conv, 1), input(conv, 2), input(sum, 1 - i)};
        gr_onnx_rewrite(node, ".ConvRelu", in, 4);
        node->attrs = gr_json_copy(conv->attrs);
        return;
    }
}

/* ---- Attention ---- */

/* What a value was before any conversions to floats. Those can be skipped, since the kernel takes
 * its softmax in float32. */
static gr_reference uncast(const gr_onnx_graph *g, gr_reference value) {
    for (const gr_onnx_node *cast; (cast = made_by(g, value, "Cast")); value = input(cast, 0)) {
        gr_dtype to = gr_onnx_dtype(gr_onnx_whole(cast, "to", 0));
        if (to == GR_NO_DTYPE || !gr_is_float(to) || cast->uses > 2) break;
    }
    return value;
}

static bool is_number(const gr_onnx_graph *g, gr_reference value, double wanted) {
    const gr_onnx_node *cast = made_by(g, value, "CastLike");
    return number(g, cast ? input(cast, 0) : value) == wanted;
}

/* Whether a Where gives zeros for each row of the softmax that is wholly masked, as the kernel
 * does. It tells those by their NaNs, or by the largest of the scores or of the mask. */
static bool guards_masked_rows(const gr_onnx_graph *g, const gr_onnx_node *guard,
                               gr_reference scores, gr_reference mask) {
    const gr_onnx_node *test = made_by(g, input(guard, 0), "Equal"),
                       *peak = made_by(g, input(test, 0), "ReduceMax");
    gr_reference row = uncast(g, input(peak, 0));
    bool finds_nans = is_same(input(made_by(g, input(guard, 0), "IsNaN"), 0), input(guard, 2));
    bool tests_peak = kept_axis(g, peak) == -1 && is_number(g, input(test, 1), -INFINITY) &&
                      (is_same(row, scores) || is_same(row, uncast(g, mask)));
    return is_number(g, input(guard, 1), 0) && (finds_nans || tests_peak);
}

/* Takes the constant factors off a value, into `scale`. */
static gr_reference unscaled(const gr_onnx_graph *g, gr_reference value, double *scale) {
    double k;
    for (gr_reference x; (x = with_number(g, value, "Mul", &k)).node >= 0 && k > 0; value = x)
        *scale *= k;
    return value;
}

/* softmax(q k scale + mask) v */
static void fuse_attention(const gr_onnx_graph *g, gr_onnx_node *node, gr_reference self) {
    gr_reference weights = uncast(g, input(made_by(g, self, "MatMul"), 0));
    const gr_onnx_node *guard = made_by(g, weights, "Where"),
                       *softmax =
                           made_by(g, guard ? uncast(g, input(guard, 2)) : weights, "Softmax");
    gr_reference masked = uncast(g, input(softmax, 0));
    const gr_onnx_node *sum = made_by(g, masked, "Add");
    if (!softmax || softmax->uses > (guard ? 2 : 1)) return;
    for (int i = 0; i < (sum ? 2 : 1); i++) {
        double scale = 1;
        gr_reference mask = input(sum, 1 - i);
        const gr_onnx_node *scores =
            made_by(g, unscaled(g, uncast(g, sum ? input(sum, i) : masked), &scale), "MatMul");
        if (!scores || (guard && !guards_masked_rows(g, guard, masked, mask))) continue;
        gr_reference q = unscaled(g, input(scores, 0), &scale),
                     k = unscaled(g, input(scores, 1), &scale);
        gr_onnx_rewrite(node, ".Attention", (gr_reference[]){q, k, input(node, 1), mask}, 4);
        node->opset = softmax->opset;
        node->attrs = gr_json_copy(softmax->attrs);
        return set_number(node, "scale", scale);
    }
}

/* ---- Linear layers, whose weights Lua makes into chains ---- */

static bool is_own(const gr_onnx_graph *g, gr_reference value, int rank) {
    return is_stored(g, value, rank) && gr_onnx_source(g, value)->uses == 1;
}

static bool is_bias_for(const gr_onnx_graph *g, gr_reference bias, gr_reference weight, int axis) {
    return is_own(g, bias, 1) && gr_onnx_source(g, bias)->value->shape[0] ==
                                     gr_onnx_source(g, weight)->value->shape[axis];
}

/* A MatMul or a plain Gemm, with a weight that nothing else uses. */
static void fuse_linear(const gr_onnx_graph *g, gr_onnx_node *node, gr_reference self) {
    if (!made_by(g, self, "MatMul") && !made_by(g, self, "Gemm")) return;
    gr_reference x = input(node, 0), weight = input(node, 1), bias = input(node, 2);
    bool is_transposed = gr_onnx_number(node, "transB", 0) != 0, has_bias = bias.node >= 0;
    bool is_plain = gr_onnx_number(node, "transA", 0) == 0 &&
                    gr_onnx_number(node, "alpha", 1) == 1 && gr_onnx_number(node, "beta", 1) == 1;
    if (!is_plain || !is_own(g, weight, 2) || gr_onnx_is_static(gr_onnx_source(g, x))) return;
    if (has_bias && !is_bias_for(g, bias, weight, is_transposed ? 0 : 1)) return;
    gr_onnx_node *stored = gr_onnx_source(g, weight);
    if (is_transposed)
        gr_onnx_set_value(stored, gr_contiguous(gr_transposed(stored->value)), stored->role);
    gr_onnx_rewrite(node, ".Linear", (gr_reference[]){x, weight, bias}, has_bias ? 3 : 2);
}

/* Such a layer plus a stored vector. */
static void fuse_bias(const gr_onnx_graph *g, gr_onnx_node *node, gr_reference self) {
    gr_reference in[] = {input(node, 0), input(node, 1)};
    for (int i = 0; i < 2 && made_by(g, self, "Add"); i++) {
        const gr_onnx_node *layer = made_by(g, in[i], ".Linear");
        if (layer && layer->n_in == 2 && layer->uses == 1 &&
            is_bias_for(g, in[1 - i], layer->in[1], 1))
            gr_onnx_rewrite(node, ".Linear",
                            (gr_reference[]){layer->in[0], layer->in[1], in[1 - i]}, 3);
    }
}

void gr_onnx_fuse(gr_onnx_graph *g) {
    static void (*const patterns[])(const gr_onnx_graph *, gr_onnx_node *, gr_reference) = {
        fuse_norm,      fuse_affine, fuse_activation, fuse_log_softmax,
        fuse_attention, fuse_linear, fuse_bias,       fuse_conv_relu};
    gr_onnx_count_uses(g);
    for (int i = 0; i < g->nodes.count && !gr_failed(); i++) {
        size_t mark = gr_pool_begin();
        gr_onnx_node *node = &g->nodes.at[i];
        for (int j = 0; j < 2; j++)
            if (node->bodies[j]) gr_onnx_fuse(node->bodies[j]);
        bool may_fuse = node->role == GR_ONNX_DYNAMIC && node->uses;
        for (size_t j = 0; may_fuse && j < sizeof patterns / sizeof *patterns; j++)
            patterns[j](g, node, (gr_reference){i});
        gr_pool_end(mark);
    }
}
