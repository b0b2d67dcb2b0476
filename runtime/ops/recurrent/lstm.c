/* The LSTM's time loop and its gradient, as two fused ops.
 *
 * The cells and gates are ordinary, differentiable results. So the gradient is a function of them
 * and not of the projected input, which need not be saved, and it still differentiates again. */
#include "runtime/ops/recurrent/lstm.h"

#include "runtime/dispatch/node.h"

extern const gr_op gr_op_lstm_scan, gr_op_lstm_scan_by_cells, gr_op_lstm_scan_grad;

static void make_contiguous(gr_call *c) {
    for (int i = 0; i < c->n_in; i++) c->in[i] = gr_contiguous(c->in[i]);
}

/* Either way, each step multiplies every row by the recurrent weight. */
static double arithmetic(const gr_launch *k) {
    const gr_view *steps = k->out[0], *state = k->out[1];
    double units = (double)state->shape[state->rank - 1];
    return 2 * (double)(steps->shape[0] * steps->shape[1]) * GR_LSTM_GATES * units * units;
}

static gr_tensors scan_by_steps(gr_tensor **in, gr_activation gate, gr_activation output) {
    gr_tensors steps = gr_unbind(in[GR_SCAN_PROJECTED], 1), results = gr_list(3);
    gr_tensors y = gr_list(steps.count), cells = gr_list(steps.count), gates = gr_list(steps.count);
    gr_tensor *h = in[GR_SCAN_H0], *c = in[GR_SCAN_C0];
    int64_t units = gr_size(h, 1);
    for (int t = 0; t < steps.count && !gr_failed(); t++) {
        gr_tensor *z = gr_add(steps.at[t], gr_matmul(h, in[GR_SCAN_WEIGHT])), *a[GR_LSTM_GATES];
        for (int i = 0; i < GR_LSTM_GATES; i++)
            a[i] = (i == GR_GATE_CANDIDATE ? output : gate)(gr_gate(z, i, units));
        gr_tensor *kept = gr_mul(a[GR_GATE_FORGET], c);
        cells.at[t] = c = gr_add(kept, gr_mul(a[GR_GATE_INPUT], a[GR_GATE_CANDIDATE]));
        y.at[t] = h = gr_mul(a[GR_GATE_OUTPUT], output(c));
        gates.at[t] = gr_cat((gr_tensors){GR_LSTM_GATES, a}, 1);
    }
    if (gr_failed()) return GR_NO_INPUTS;
    results.at[GR_SCAN_Y] = gr_stack(y, 1);
    results.at[GR_SCAN_CELLS] = gr_stack(cells, 1);
    results.at[GR_SCAN_GATES] = gr_stack(gates, 1);
    return results;
}

static void scan_decompose(gr_call *c) {
    gr_tensors results =
        gr_has_lstm_cell(c->in[GR_SCAN_PROJECTED])
            ? gr_apply_all(&gr_op_lstm_scan_by_cells, NULL, (gr_tensors){c->n_in, c->in})
            : scan_by_steps(c->in, gr_sigmoid, gr_tanh);
    for (int i = 0; i < results.count; i++) gr_return(c, results.at[i]);
}

static void scan_infer(gr_call *c) {
    make_contiguous(c);
    const gr_tensor *x = c->in[GR_SCAN_PROJECTED];
    gr_ints states = GR_INTS(gr_size(x, 0), gr_size(x, 1), gr_size(c->in[GR_SCAN_H0], 1));
    gr_output(c, states, x->dtype);
    gr_output(c, states, x->dtype);
    gr_output(c, gr_shape(x), x->dtype);
}

/* What each step started from. */
static gr_tensor *before(gr_tensor *initial, gr_tensor *steps) {
    return gr_with_initial_state(initial, gr_narrow(steps, 1, 0, gr_size(steps, 1) - 1));
}

static void scan_vjp(gr_vjp *v) {
    gr_tensor **g = v->grad_out;
    gr_tensors grads = gr_apply_all(&gr_op_lstm_scan_grad, NULL,
                                    GR_TENSORS(g[GR_SCAN_Y], g[GR_SCAN_CELLS], g[GR_SCAN_GATES],
                                               v->in[GR_SCAN_WEIGHT], v->in[GR_SCAN_C0],
                                               v->out[GR_SCAN_CELLS], v->out[GR_SCAN_GATES]));
    if (gr_failed()) return;
    v->grad_in[GR_SCAN_PROJECTED] = grads.at[0];
    v->grad_in[GR_SCAN_H0] = grads.at[1];
    v->grad_in[GR_SCAN_C0] = grads.at[2];
    if (!v->needs[GR_SCAN_WEIGHT]) return;
    /* One matmul over all the steps. */
    gr_tensor *h = gr_rows(gr_contiguous(before(v->in[GR_SCAN_H0], v->out[GR_SCAN_Y])));
    v->grad_in[GR_SCAN_WEIGHT] = gr_matmul(gr_transpose(h, 0, 1), gr_rows(grads.at[0]));
}

#define SCAN(id, ...)                                                                              \
    GR_OP(id, __VA_ARGS__, .infer = scan_infer, GR_BATCH_FIRST(~GR_IN(GR_SCAN_WEIGHT)),            \
          .vjp = scan_vjp,                                                                         \
          .saves = GR_IN(GR_SCAN_WEIGHT) | GR_IN(GR_SCAN_C0) | GR_OUT(GR_SCAN_CELLS) |             \
                   GR_OUT(GR_SCAN_GATES),                                                          \
          .saves_for = {[GR_SCAN_WEIGHT] = GR_IN(GR_SCAN_H0) | GR_OUT(GR_SCAN_Y)})
SCAN(lstm_scan, .decompose = scan_decompose, .arithmetic = arithmetic);
SCAN(lstm_scan_by_cells, .fill = gr_scan_by_cells);

gr_tensors gr_lstm_scan(gr_tensors in, gr_activation gate, gr_activation output) {
    if (gate == gr_sigmoid && output == gr_tanh) return gr_apply_all(&gr_op_lstm_scan, NULL, in);
    return scan_by_steps(in.at, gate, output);
}

static void grad_infer(gr_call *c) {
    make_contiguous(c);
    const gr_tensor *gates = c->in[GR_BACK_GATES], *c0 = c->in[GR_BACK_C0];
    gr_output(c, gr_shape(gates), gates->dtype);
    gr_output(c, gr_shape(c0), gates->dtype);
    gr_output(c, gr_shape(c0), gates->dtype);
}

static gr_tensor *plus_step(gr_tensor *total, gr_tensors steps, int t) {
    return steps.count ? gr_add(total, steps.at[t]) : total;
}

static void scan_back_by_steps(gr_call *c) {
    gr_tensors steps[GR_BACK_GATES + 1] = {0};
    for (int i = 0; i <= GR_BACK_GATES; i++)
        if (c->in[i] && c->in[i]->rank == 3) steps[i] = gr_unbind(c->in[i], 1);
    gr_tensor *c0 = c->in[GR_BACK_C0], *weight = gr_transpose(c->in[GR_BACK_WEIGHT], 0, 1);
    gr_tensor *dh = gr_full_like(c0, 0), *dc = dh, **cells = steps[GR_BACK_CELLS].at;
    gr_tensors dz = gr_list(steps[GR_BACK_GATES].count);
    int64_t units = gr_size(c0, 1);
    for (int t = dz.count - 1; t >= 0 && !gr_failed(); t--) {
        gr_tensor *a[GR_LSTM_GATES], *slopes[GR_LSTM_GATES], *squashed = gr_tanh(cells[t]);
        for (int i = 0; i < GR_LSTM_GATES; i++) {
            a[i] = gr_gate(steps[GR_BACK_GATES].at[t], i, units);
            gr_tensor *square = gr_square(a[i]);
            slopes[i] = i == GR_GATE_CANDIDATE ? gr_one_minus(square) : gr_sub(a[i], square);
        }
        dh = plus_step(dh, steps[GR_BACK_GRAD_Y], t);
        gr_tensor *through_h = gr_mul(a[GR_GATE_OUTPUT], gr_one_minus(gr_square(squashed)));
        dc = plus_step(gr_add(dc, gr_mul(dh, through_h)), steps[GR_BACK_GRAD_CELLS], t);
        gr_tensor *partners = gr_cat(
            GR_TENSORS(a[GR_GATE_CANDIDATE], t ? cells[t - 1] : c0, a[GR_GATE_INPUT], squashed), 1);
        gr_tensor *da = gr_mul(gr_cat(GR_TENSORS(dc, dc, dc, dh), 1), partners);
        da = plus_step(da, steps[GR_BACK_GRAD_GATES], t);
        dz.at[t] = gr_mul(da, gr_cat((gr_tensors){GR_LSTM_GATES, slopes}, 1));
        dh = gr_matmul(dz.at[t], weight);
        dc = gr_mul(dc, a[GR_GATE_FORGET]);
    }
    if (gr_failed()) return;
    gr_return(c, gr_stack(dz, 1));
    gr_return(c, dh);
    gr_return(c, dc);
}

static void grad_decompose(gr_call *c) {
    bool recorded = gr_wants_grad((gr_tensors){c->n_in, c->in});
    if (!recorded && gr_has_lstm_cell(c->in[GR_BACK_GATES])) gr_scan_back_by_cells(c);
    else scan_back_by_steps(c);
}

GR_OP(lstm_scan_grad, .infer = grad_infer, GR_BATCH_FIRST(~GR_IN(GR_BACK_WEIGHT)),
      .decompose = grad_decompose, .arithmetic = arithmetic);
