/* ONNX's RNN, GRU and LSTM. Within, a sequence is batch x time x features. */
#include "runtime/graph/document.h"
#include "runtime/io/onnx/operators.h"

enum { X, W, R, B, LENGTHS, H, C, PEEPHOLES };
typedef enum cell { RNN, GRU, LSTM } cell;

typedef struct activation {
    const char *name;
    double alpha, beta; /* NaN if it has none */
} activation;

/* Those that have parameters, with the defaults. */
static const activation WITH_PARAMETERS[] = {
    {"Affine", 1, 0},          {"Elu", 1, NAN},      {"HardSigmoid", 0.2F, 0.5},
    {"LeakyRelu", 0.01F, NAN}, {"ScaledTanh", 1, 1}, {"ThresholdedRelu", 1, NAN},
};

/* One direction. The weights are inputs x gates, and the biases may be NULL. */
typedef struct layer {
    cell kind;
    int64_t units;
    gr_tensor *w, *r, *w_bias, *r_bias, *peepholes, *h, *c;
    activation activations[3]; /* of the gates, of the candidate, and of an LSTM's cell */
    double clip;
    bool resets_after; /* a GRU's reset gate applies after the product */
} layer;

static gr_tensor *apply(activation f, gr_tensor *x) {
    if (GR_AMONG(f.name, "Sigmoid")) return OP(sigmoid, x);
    if (GR_AMONG(f.name, "Tanh")) return OP(tanh, x);
    if (GR_AMONG(f.name, "Relu")) return OP(relu, x);
    if (GR_AMONG(f.name, "Softsign")) return OP(softsign, x);
    if (GR_AMONG(f.name, "Softplus")) return OP(softplus, x);
    if (GR_AMONG(f.name, "Elu")) return OP(elu, x, f.alpha);
    if (GR_AMONG(f.name, "LeakyRelu")) return OP(leaky_relu, x, f.alpha);
    if (GR_AMONG(f.name, "ThresholdedRelu")) return OP(where, OP(ge, x, f.alpha), x, 0);
    if (GR_AMONG(f.name, "ScaledTanh")) return OP(mul, OP(tanh, OP(mul, x, f.beta)), f.alpha);
    gr_tensor *affine = OP(add, OP(mul, x, f.alpha), f.beta);
    return GR_AMONG(f.name, "HardSigmoid") ? OP(clamp, affine, 0, 1) : affine;
}

static gr_tensor *activate(const layer *l, int i, gr_tensor *x) {
    return apply(l->activations[i], isinf(l->clip) ? x : OP(clamp, x, -l->clip, l->clip));
}

static gr_tensor *gate(const layer *l, gr_tensor *x, int i) {
    return x ? OP(narrow, x, -1, i * l->units, l->units) : NULL;
}

/* The gates are input, output, forget and candidate. As in ONNX Runtime, the cell is not clipped.
 */
static void lstm_step(layer *l, gr_tensor *sums) {
    gr_tensor *gates[4];
    for (int i = 0; i < 4; i++) gates[i] = gate(l, sums, i);
    for (int i = 0; i < 3 && l->peepholes; i += 2)
        gates[i] = OP(addcmul, gates[i], gate(l, l->peepholes, i), l->c);
    l->c = OP(addcmul, OP(mul, activate(l, 0, gates[2]), l->c), activate(l, 0, gates[0]),
              activate(l, 1, gates[3]));
    if (l->peepholes) gates[1] = OP(addcmul, gates[1], gate(l, l->peepholes, 1), l->c);
    l->h = OP(mul, activate(l, 0, gates[1]), apply(l->activations[2], l->c));
}

/* The gates are update, reset and candidate. */
static void gru_step(layer *l, gr_tensor *from_x, gr_tensor *from_h) {
    gr_tensor *sums = OP(add, from_x, from_h), *reset = activate(l, 0, gate(l, sums, 1));
    gr_tensor *past =
        l->resets_after ? OP(mul, reset, gate(l, from_h, 2))
                        : OP(linear, OP(mul, reset, l->h), gate(l, l->r, 2), gate(l, l->r_bias, 2));
    l->h = OP(lerp, activate(l, 1, OP(add, gate(l, from_x, 2), past)), l->h,
              activate(l, 0, gate(l, sums, 0)));
}

/* Past its length, a sample keeps its state and gives zeros. */
static gr_tensor *run_steps(layer *l, gr_tensor *x, gr_tensor *lengths, bool is_reversed) {
    gr_tensors y = OPS(unbind, OP(linear, x, l->w, l->w_bias), 1);
    for (int i = 0; i < y.count && !gr_failed(); i++) {
        int t = is_reversed ? y.count - 1 - i : i;
        gr_tensor *h = l->h, *c = l->c, *from_h = OP(linear, h, l->r, l->r_bias);
        if (l->kind == LSTM) lstm_step(l, OP(add, y.at[t], from_h));
        else if (l->kind == GRU) gru_step(l, y.at[t], from_h);
        else l->h = activate(l, 0, OP(add, y.at[t], from_h));
        gr_tensor *is_live = lengths ? OP(unsqueeze, OP(gt, lengths, t), 1) : NULL;
        y.at[t] = is_live ? OP(where, is_live, l->h, 0) : l->h;
        if (is_live) l->h = OP(where, is_live, l->h, h);
        if (is_live && c) l->c = OP(where, is_live, l->c, c);
    }
    return OP(stack, y, 1);
}

/* grain's order is input, forget, candidate and output. */
static gr_tensor *reordered(const layer *l, gr_tensor *x) {
    return x ? OP(cat, GR_TENSORS(gate(l, x, 0), gate(l, x, 2), gate(l, x, 3), gate(l, x, 1)), -1)
             : NULL;
}

static gr_tensor *run_fused_lstm(layer *l, gr_tensor *x, gr_tensor *lengths, bool is_reversed) {
    extern const gr_op gr_op_recur;
    gr_tensor *in[] = {x,
                       reordered(l, l->w),
                       reordered(l, l->r),
                       reordered(l, l->w_bias),
                       reordered(l, l->r_bias),
                       OP(unsqueeze, l->h, 0),
                       OP(unsqueeze, l->c, 0),
                       lengths};
    gr_arg args[11] = {
        [8] = NAMED(cell, "lstm"), NAMED(slots, 1), NAMED(reverse, FLAG(is_reversed))};
    for (int i = 0; i < 8; i++) args[i] = gr_onnx_of_tensor(in[i]);
    gr_tensors results = gr_onnx_invoke(&gr_op_recur, args, 11);
    l->h = gr_onnx_result(results, 1), l->c = gr_onnx_result(results, 2);
    return gr_onnx_result(results, 0);
}

/* Takes the next of the listed alphas or betas, if the activation has such a parameter. */
static void take_parameter(const gr_onnx_call *c, const char *name, int *used, double *parameter) {
    const gr_json *list = gr_json_field(&c->node->attrs, name);
    if (!isnan(*parameter) && list && list->kind == GR_JSON_LIST && *used < list->count)
        *parameter = list->items[(*used)++].number;
}

/* The attributes list the first direction's activations, and then the second's. */
static void read_activations(const gr_onnx_call *c, layer *l, int direction) {
    const gr_json *names = gr_json_field(&c->node->attrs, "activations");
    int count = (int)l->kind + 1, end = (direction + 1) * count, alphas = 0, betas = 0;
    for (int i = 0; i < count; i++)
        l->activations[i].name = i == 0 && l->kind != RNN ? "Sigmoid" : "Tanh";
    if (!names || !GR_REQUIRE(names->kind == GR_JSON_LIST && names->count >= end &&
                                  names->items[0].kind == GR_JSON_TEXT,
                              "it needs %d activations for each direction", count))
        return;
    for (int i = 0; i < end; i++) {
        activation f = {names->items[i].text, NAN, NAN};
        for (size_t j = 0; j < sizeof WITH_PARAMETERS / sizeof *WITH_PARAMETERS; j++)
            if (GR_AMONG(f.name, WITH_PARAMETERS[j].name)) f = WITH_PARAMETERS[j];
        take_parameter(c, "activation_alpha", &alphas, &f.alpha);
        take_parameter(c, "activation_beta", &betas, &f.beta);
        l->activations[i % count] = f;
    }
}

/* As in ONNX Runtime, a sample of no steps ends with zeros, whatever state it was given. */
static gr_tensor *initial_state(const gr_onnx_call *c, int i, int direction, gr_ints shape) {
    if (!IN(i)) return gr_onnx_full(shape, 0, IN(X)->dtype, c->device);
    gr_tensor *state = OP(select, IN(i), WHOLE("layout", 0), direction);
    return IN(LENGTHS) ? OP(where, OP(unsqueeze, OP(gt, IN(LENGTHS), 0), 1), state, 0) : state;
}

static layer layer_of(const gr_onnx_call *c, int direction, int64_t batch) {
    layer l = {.kind = RNN,
               .units = gr_size(IN(R), 2),
               .w = OP(t, OP(select, IN(W), 0, direction)),
               .r = OP(t, OP(select, IN(R), 0, direction)),
               .clip = NUMBER("clip", INFINITY),
               .resets_after = WHOLE("linear_before_reset", 0)};
    if (GR_AMONG(c->node->op->name, "GRU")) l.kind = GRU;
    if (GR_AMONG(c->node->op->name, "LSTM")) l.kind = LSTM;
    if (WHOLE("hidden_size", l.units) != l.units)
        gr_fail("'hidden_size' differs from the weights'");
    if (IN(B)) {
        gr_tensor *biases = OP(select, IN(B), 0, direction);
        int64_t width = gr_size(l.r, 1);
        l.w_bias = OP(narrow, biases, 0, 0, width);
        l.r_bias = OP(narrow, biases, 0, width, width);
    }
    l.h = initial_state(c, H, direction, GR_INTS(batch, l.units));
    if (l.kind == LSTM) l.c = initial_state(c, C, direction, GR_INTS(batch, l.units));
    if (IN(PEEPHOLES)) l.peepholes = OP(select, IN(PEEPHOLES), 0, direction);
    read_activations(c, &l, direction);
    return l;
}

static bool is_usual_lstm(const layer *l) {
    return l->kind == LSTM && !l->peepholes && isinf(l->clip) &&
           GR_AMONG(l->activations[0].name, "Sigmoid") &&
           GR_AMONG(l->activations[1].name, "Tanh") && GR_AMONG(l->activations[2].name, "Tanh");
}

static gr_tensor *recurrent(gr_onnx_call *c) {
    int is_batch_first = WHOLE("layout", 0) != 0;
    int directions = IS("direction", "bidirectional") ? 2 : 1;
    gr_tensor *x = is_batch_first ? IN(X) : OP(transpose, IN(X), 0, 1);
    gr_tensor *y[2], *h[2], *cells[2] = {0};
    for (int d = 0; d < directions; d++) {
        layer l = layer_of(c, d, gr_size(x, 0));
        bool is_reversed = d == 1 || IS("direction", "reverse");
        y[d] = is_usual_lstm(&l) ? run_fused_lstm(&l, x, IN(LENGTHS), is_reversed)
                                 : run_steps(&l, x, IN(LENGTHS), is_reversed);
        h[d] = l.h;
        cells[d] = l.c;
    }
    c->out.at[1] = OP(stack, ((gr_tensors){directions, h}), is_batch_first);
    if (cells[0]) c->out.at[2] = OP(stack, ((gr_tensors){directions, cells}), is_batch_first);
    gr_tensor *all = directions == 1 ? OP(unsqueeze, y[0], 2) : OP(stack, ((gr_tensors){2, y}), 2);
    return is_batch_first ? all : OP(permute, all, GR_INTS(1, 2, 0, 3));
}

#define RECURRENT                                                                                  \
    "activations=Tanh|Sigmoid|Relu|Affine|LeakyRelu|ThresholdedRelu|ScaledTanh|HardSigmoid|Elu|"   \
    "Softsign|Softplus activation_alpha activation_beta clip "                                     \
    "direction=forward|reverse|bidirectional hidden_size layout=0|1"

const gr_onnx_operator gr_onnx_recurrent[] = {
    {"RNN", recurrent, 3, 6, RECURRENT, .outputs = 2, .oldest = 7},
    {"GRU", recurrent, 3, 6, RECURRENT " linear_before_reset", .outputs = 2, .oldest = 7},
    {"LSTM", recurrent, 3, 8, RECURRENT " input_forget=0", .outputs = 3, .oldest = 7},
    {0},
};
