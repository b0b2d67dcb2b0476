/* One direction of one layer of an RNN, LSTM or GRU, over a whole sequence or a single step. */
#include "runtime/ops/recurrent/lstm.h"

enum { RNN, LSTM, GRU };
enum { X, WEIGHT_IH, WEIGHT_HH, BIAS_IH, BIAS_HH, H0, C0, LENGTHS };

typedef struct recur_attrs {
    int cell, activation, gate_activation;
    bool reverse;
    /* The state is slots x batch x units, and this layer's is at `slot`. With no slots there is no
     * such axis, and no axis of time either. */
    int64_t slot, slots;
} recur_attrs;

static gr_tensor *identity(gr_tensor *x) { return x; }
static gr_tensor *hard_sigmoid(gr_tensor *x) {
    return gr_minimum(gr_relu(gr_shift(gr_scale(x, 1.0 / 6), 0.5)), gr_number(1));
}

#define ACTIVATION_NAMES GR_CHOICES("tanh", "sigmoid", "relu", "hard_sigmoid", "identity")
static const gr_activation activations[] = {gr_tanh, gr_sigmoid, gr_relu, hard_sigmoid, identity};

static bool check_weights(gr_tensor **in, int cell) {
    const gr_tensor *input = in[WEIGHT_IH], *recurrent = in[WEIGHT_HH];
    int gates = cell == LSTM ? GR_LSTM_GATES : cell == GRU ? 3 : 1;
    int64_t width = gates * gr_size(recurrent, 0);
    bool fits = width > 0 && recurrent->rank == 2 && recurrent->shape[1] == width &&
                input->rank == 2 && input->shape[1] == width;
    if (!GR_REQUIRE(fits, "the weights must be inputs x %dn and n x %dn for n units, not %s and %s",
                    gates, gates, gr_shape_text(input), gr_shape_text(recurrent)))
        return false;
    for (int i = BIAS_IH; i <= BIAS_HH; i++)
        if (in[i] && !gr_has_shape(in[i], GR_INTS(width)))
            gr_fail("a bias has shape %s but the weights have %lld columns", gr_shape_text(in[i]),
                    (long long)width);
    return !gr_failed();
}

static bool check_sequence(gr_tensor **in, const recur_attrs *a) {
    const gr_tensor *x = in[X];
    if (!gr_check_float(x, "the input") ||
        !GR_REQUIRE(x->rank == (a->slots ? 3 : 2), "the input must be batch x %sinputs, not %s",
                    a->slots ? "time x " : "", gr_shape_text(x)) ||
        !GR_REQUIRE(!a->slots || (x->shape[1] > 0 && x->shape[1] <= 1 << 20),
                    "a sequence must have from 1 to 2^20 steps, but the input has shape %s",
                    gr_shape_text(x)))
        return false;
    gr_ints state = GR_INTS(x->shape[0], gr_size(in[WEIGHT_HH], 0));
    if (a->slots) gr_ints_insert(&state, 0, a->slots);
    for (int i = H0; i <= C0; i++)
        if (in[i] && !gr_has_shape(in[i], state))
            gr_fail("the state's %c has shape %s but must be %s (%sbatch x hidden)",
                    i == H0 ? 'h' : 'c', gr_shape_text(in[i]), gr_ints_text(state),
                    a->slots ? "layers*directions x " : "");
    return !gr_failed() &&
           GR_REQUIRE(!in[LENGTHS] || gr_has_shape(in[LENGTHS], GR_INTS(x->shape[0])),
                      "'lengths' has shape %s but needs one number for each of %lld samples",
                      gr_shape_text(in[LENGTHS]), (long long)x->shape[0]);
}

/* As a column of int64. Looking each up among the possible lengths checks it on the device. */
static gr_tensor *checked_lengths(gr_tensor *lengths, int64_t time) {
    gr_tensor *found = gr_index_select(gr_iota(time + 1, lengths->device), 0, lengths);
    gr_error_context("'lengths' does not fit %lld steps", (long long)time);
    return gr_unsqueeze(found, 1);
}

/* x[b][steps[b][t]], for batch x time x features and steps that broadcast along the batch. */
static gr_tensor *at_steps(gr_tensor *x, gr_tensor *steps) {
    gr_ints shape = GR_INTS(gr_size(x, 0), gr_size(steps, -1), gr_size(x, 2));
    return gr_gather(x, 1, gr_expand(gr_unsqueeze(steps, -1), shape));
}

/* Each sample backwards within its length, with its padding left in place. */
static gr_tensor *reversed(gr_tensor *x, gr_tensor *lengths) {
    int64_t time = gr_size(x, 1);
    gr_tensor *t = gr_iota(time, x->device), *end = lengths ? lengths : gr_number((double)time);
    return at_steps(x, gr_where(gr_lt(t, end), gr_shift(gr_sub(end, t), -1), t));
}

static gr_tensor *final_state(gr_tensor *initial, gr_tensor *steps, gr_tensor *lengths) {
    return gr_select(lengths ? at_steps(gr_with_initial_state(initial, steps), lengths) : steps, 1,
                     -1);
}

/* ---- The time loops of the RNN and the GRU ---- */

/* The gates are reset, update and candidate. The reset applies after the product, as in PyTorch. */
static gr_tensor *gru_step(const recur_attrs *a, gr_tensor *from_x, gr_tensor *from_h,
                           gr_tensor *h) {
    int64_t units = gr_size(h, 1);
    gr_tensor *sums = gr_add(gr_gate(from_x, 0, 2 * units), gr_gate(from_h, 0, 2 * units));
    gr_tensor *gates = activations[a->gate_activation](sums);
    gr_tensor *reset = gr_mul(gr_gate(gates, 0, units), gr_gate(from_h, 2, units));
    gr_tensor *candidate = activations[a->activation](gr_add(gr_gate(from_x, 2, units), reset));
    return gr_add(candidate, gr_mul(gr_gate(gates, 1, units), gr_sub(h, candidate)));
}

static gr_tensor *scan(const recur_attrs *a, gr_tensor **in, gr_tensor *projected,
                       gr_tensor *live) {
    gr_tensors y = gr_unbind(projected, 1);
    gr_tensor *h = in[H0];
    for (int t = 0; t < y.count && !gr_failed(); t++) {
        gr_tensor *from_h = gr_linear(h, in[WEIGHT_HH], in[BIAS_HH]);
        h = a->cell == GRU ? gru_step(a, y.at[t], from_h, h)
                           : activations[a->activation](gr_add(y.at[t], from_h));
        /* An unbounded activation could overflow in the padding, and spoil the gradients. */
        y.at[t] = h = live ? gr_only_where(gr_select(live, 1, t), h) : h;
    }
    return gr_failed() ? gr_poison() : gr_stack(y, 1);
}

/* Gives x an axis of time, and this layer its own state, all in the dtype for arithmetic. */
static void prepare_inputs(gr_call *c, gr_dtype wide) {
    const recur_attrs *a = c->attrs;
    gr_tensor **in = c->in;
    gr_ints state = GR_INTS(gr_size(in[X], 0), gr_size(in[WEIGHT_HH], 0));
    for (int i = H0; i <= (a->cell == LSTM ? C0 : H0); i++) {
        if (!in[i]) in[i] = gr_full(state, 0, wide, c->device);
        else if (a->slots) in[i] = gr_select(in[i], 0, a->slot);
    }
    if (!a->slots) in[X] = gr_unsqueeze(in[X], 1);
    for (int i = X; i < LENGTHS; i++) in[i] = gr_cast(in[i], wide);
}

/* The loops run on through the padding, which comes after each sample's own steps in either
 * direction. Its outputs are then zeroed, and the final state is picked from before it. */
static void recur_decompose(gr_call *c) {
    const recur_attrs *a = c->attrs;
    gr_tensor **in = c->in;
    if (!check_weights(in, a->cell) || !check_sequence(in, a)) return;
    gr_dtype dtype = gr_common_dtype((gr_tensors){LENGTHS, in});
    prepare_inputs(c, gr_compute_dtype(dtype));
    if (gr_failed()) return;

    int64_t time = gr_size(in[X], 1);
    gr_tensor *lengths = in[LENGTHS] ? checked_lengths(in[LENGTHS], time) : NULL;
    gr_tensor *live = lengths ? gr_unsqueeze(gr_lt(gr_iota(time, c->device), lengths), 2) : NULL;
    gr_tensor *x = live ? gr_only_where(live, in[X]) : in[X], *bias = in[BIAS_IH], *y,
              *cells = NULL;
    if (a->cell == LSTM && in[BIAS_HH]) bias = bias ? gr_add(bias, in[BIAS_HH]) : in[BIAS_HH];
    gr_tensor *projected = gr_linear(a->reverse ? reversed(x, lengths) : x, in[WEIGHT_IH], bias);
    if (gr_failed()) return;
    if (a->cell == LSTM) {
        gr_tensors all = gr_lstm_scan(GR_TENSORS(projected, in[WEIGHT_HH], in[H0], in[C0]),
                                      activations[a->gate_activation], activations[a->activation]);
        if (gr_failed()) return;
        y = live ? gr_only_where(live, all.at[GR_SCAN_Y]) : all.at[GR_SCAN_Y];
        cells = all.at[GR_SCAN_CELLS];
    } else {
        y = scan(a, in, projected, live);
    }
    if (a->slots) gr_return(c, gr_cast(a->reverse ? reversed(y, lengths) : y, dtype));
    gr_return(c, gr_cast(final_state(in[H0], y, lengths), dtype));
    if (cells) gr_return(c, gr_cast(final_state(in[C0], cells, lengths), dtype));
}

#define OPTIONAL(id) GR_INPUT(id, TENSOR, .optional = true)

/* Returns the outputs if there are slots, then h, then an LSTM's c. */
GR_OP(recur,
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(weight_ih, TENSOR), GR_INPUT(weight_hh, TENSOR),
                OPTIONAL(bias_ih), OPTIONAL(bias_hh), OPTIONAL(h), OPTIONAL(c), OPTIONAL(lengths),
                GR_OPTION(recur_attrs, cell, CHOICE, GR_CHOICES("rnn", "lstm", "gru")),
                GR_OPTION(recur_attrs, activation, CHOICE, ACTIVATION_NAMES),
                GR_OPTION(recur_attrs, gate_activation, CHOICE, ACTIVATION_NAMES, .fallback = 1),
                GR_OPTION(recur_attrs, reverse, BOOL), GR_OPTION(recur_attrs, slot, POSITION),
                GR_OPTION(recur_attrs, slots, INT)),
      .attrs_size = sizeof(recur_attrs), .decompose = recur_decompose);
