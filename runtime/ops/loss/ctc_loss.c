/* Connectionist temporal classification (Graves et al., 2006). A target of n labels has 2n + 1
 * states: its labels, with blanks around and between them. */
#include <math.h>

#include "kernels/common/ctc.h"
#include "runtime/ops/loss/loss.h"

/* ---- The recurrences, which kernels/common/ctc.h defines ---- */

/* x moved along an axis, with `filler` coming in at the start. */
static gr_tensor *delayed(gr_tensor *x, int axis, int64_t steps, double filler) {
    if (steps == 0 || gr_failed()) return x;
    gr_ints shape = gr_shape(x);
    shape.at[axis] = steps;
    gr_tensor *longer = gr_cat(GR_TENSORS(gr_full(shape, filler, x->dtype, x->device), x), axis);
    return gr_narrow(longer, axis, 0, x->shape[axis]);
}

/* x[t - 1][s - k] at [k][t][s]. */
static gr_tensor *predecessors(gr_tensor *x, double filler) {
    x = delayed(x, 0, 1, filler);
    return gr_stack(GR_TENSORS(x, delayed(x, 2, 1, filler), delayed(x, 2, 2, filler)), 0);
}

static void recurrence_infer(gr_call *c) {
    for (int i = 0; i < 2; i++) c->in[i] = gr_contiguous(c->in[i]);
    gr_output(c, gr_shape(c->in[0]), GR_FLOAT64);
}

extern const gr_op gr_op_ctc_flow;

static void ctc_flow_vjp(gr_vjp *v) {
    bool backwards = ((const gr_flow_attrs *)v->attrs)->backwards;
    gr_tensor *y = v->out[0],
              *z = GR_APPLY(ctc_flow, &(gr_flow_attrs){!backwards}, v->grad_out[0], v->in[1]);
    v->grad_in[0] = z;
    if (v->needs[1]) v->grad_in[1] = gr_mul(backwards ? y : z, predecessors(backwards ? z : y, 0));
}

GR_OP(ctc_flow, .attrs_size = sizeof(gr_flow_attrs), .infer = recurrence_infer, .vjp = ctc_flow_vjp,
      .saves = GR_IN(1) | GR_OUT(0));

/* Each state hands its gradient to its predecessors, by their shares of its probability. */
static void ctc_forward_vjp(gr_vjp *v) {
    gr_tensor *shares = gr_softmax(gr_add(predecessors(v->out[0], -INFINITY), v->in[1]), 0);
    v->grad_in[0] = GR_APPLY(ctc_flow, &(gr_flow_attrs){true}, v->grad_out[0], shares);
}

GR_OP(ctc_forward, .infer = recurrence_infer, .vjp = ctc_forward_vjp,
      .saves = GR_IN(1) | GR_OUT(0));

typedef struct ctc_attrs {
    int64_t blank;
    int reduction;
    bool zero_infinity;
} ctc_attrs;

/* Whether each of `count` positions lies within each length: batch x count. */
static gr_tensor *inside(gr_tensor *lengths, int64_t count) {
    return gr_lt(gr_iota(count, lengths->device), gr_unsqueeze(lengths, 1));
}

/* Splits concatenated targets into rows of `width`. What follows each in its row is arbitrary. */
static gr_tensor *unjoined(gr_tensor *targets, gr_tensor *lengths, int64_t width) {
    int64_t batch = gr_numel(lengths), total = gr_numel(targets);
    gr_check_range(gr_sum(lengths, GR_ALL_AXES, false), (double)total, (double)total,
                   "target lengths must add up to the length of the joined targets");
    gr_tensor *earlier = inside(gr_iota(batch, targets->device), batch);
    gr_tensor *starts = gr_sum(gr_only_where(earlier, lengths), GR_INTS(1), true);
    gr_tensor *places = gr_add(starts, gr_iota(width, targets->device));
    return gr_index_select(targets, 0, gr_minimum(places, gr_number((double)total - 1)));
}

/* The class of each state: batch x (2 width + 1). Padding becomes blanks. */
static gr_tensor *states_of(gr_tensor *targets, gr_tensor *lengths, int64_t blank,
                            int64_t classes) {
    int64_t batch = gr_size(targets, 0), width = gr_size(targets, 1);
    gr_tensor *used = inside(lengths, width), *filler = gr_number((double)blank);
    gr_tensor *labels = gr_where(used, gr_as_indices(gr_only_where(used, targets)), filler);
    gr_check_range(labels, 0, (double)classes - 1, "each target must be a class, counted from 0");
    gr_check_range(gr_sum(gr_logical_and(used, gr_eq(labels, filler)), GR_INTS(1), false), 0, 0,
                   "a target must hold no blanks");
    gr_tensor *pairs = gr_stack(GR_TENSORS(labels, gr_constant_like(labels, (double)blank)), 2);
    gr_tensor *first = gr_full(GR_INTS(batch, 1), (double)blank, GR_INT64, targets->device);
    return gr_cat(GR_TENSORS(first, gr_reshape(pairs, GR_INTS(batch, 2 * width))), 1);
}

/* A path may stay or go on, but may skip a state only between two different labels. */
static gr_tensor *barriers(gr_tensor *states) {
    gr_tensor *open = gr_constant_like(gr_cast(states, GR_FLOAT64), 0);
    gr_tensor *skip =
        gr_where(gr_eq(states, delayed(states, 1, 2, -1)), gr_number(-INFINITY), open);
    return gr_unsqueeze(gr_stack(GR_TENSORS(open, open, skip), 0), 1);
}

/* A path ends in the last label or the last blank. One more step, which emits nothing, gathers
 * both into that blank. */
static gr_tensor *log_likelihoods(gr_tensor *log_probs, gr_tensor *states, gr_tensor *steps,
                                  gr_tensor *lengths) {
    int64_t time = gr_size(log_probs, 0), batch = gr_size(states, 0), count = gr_size(states, 1);
    gr_tensor *emitted = gr_cast(
        gr_gather(log_probs, 2, gr_expand(states, GR_INTS(time, batch, count))), GR_FLOAT64);
    emitted = gr_only_where(gr_unsqueeze(gr_transpose(inside(steps, time), 0, 1), 2), emitted);
    emitted = gr_cat(
        GR_TENSORS(emitted, gr_full(GR_INTS(1, batch, count), 0, GR_FLOAT64, states->device)), 0);
    gr_tensor *reached = GR_APPLY(ctc_forward, NULL, emitted, barriers(states));
    gr_tensor *rows = gr_scaled_add((double)batch, steps, 1, gr_iota(batch, states->device));
    gr_tensor *ends = gr_scaled_add((double)count, rows, 2, lengths);
    return gr_index_select(gr_flat(reached), 0, ends);
}

static gr_tensor *lengths_from(const gr_call *c, int input, int64_t batch, int64_t most,
                               const char *rule) {
    gr_tensor *lengths = c->in[input];
    if (lengths->rank > 1 || gr_numel(lengths) != batch)
        return gr_fail("'%s' must hold one length for each of the %lld samples, not shape %s",
                       c->op->params[input].name, (long long)batch, gr_shape_text(lengths));
    gr_check_range(lengths, 0, (double)most, rule);
    return gr_reshape(gr_as_indices(lengths), GR_INTS(batch));
}

static void ctc_loss_decompose(gr_call *c) {
    const ctc_attrs *a = c->attrs;
    gr_tensor *x = c->in[0], *targets = c->in[1];
    int64_t time = gr_size(x, 0), batch = x->rank == 3 ? x->shape[1] : 1, classes = gr_size(x, -1);
    if (!gr_check_float(x, "the log-probabilities") ||
        !GR_REQUIRE(
            x->rank == 2 || x->rank == 3,
            "the log-probabilities must be time x batch x classes, or time x classes, not %s",
            gr_shape_text(x)) ||
        !GR_REQUIRE(a->blank >= 0 && a->blank < classes,
                    "'blank' is %lld, but there are %lld classes, counted from 0",
                    (long long)a->blank, (long long)classes) ||
        !GR_REQUIRE(targets->rank == 1 || (targets->rank == 2 && targets->shape[0] == batch),
                    "the targets must be a row for each of the %lld samples, or all joined in one "
                    "vector, not shape %s",
                    (long long)batch, gr_shape_text(targets)))
        return;
    gr_tensor *steps =
        lengths_from(c, 2, batch, time, "input lengths must be from 0 to the number of time steps");
    gr_tensor *lengths = lengths_from(c, 3, batch, gr_size(targets, -1),
                                      "target lengths must be from 0 to the length of the targets");
    if (x->rank == 2 && targets->rank == 1) targets = gr_unsqueeze(targets, 0);
    /* More labels than steps are impossible, however many more. */
    int64_t width = gr_min(gr_size(targets, -1), time + 1);
    targets =
        targets->rank == 1 ? unjoined(targets, lengths, width) : gr_narrow(targets, 1, 0, width);
    gr_tensor *kept = gr_minimum(lengths, gr_number((double)width));
    gr_tensor *losses =
        gr_neg(log_likelihoods(gr_reshape(gr_widen(x), GR_INTS(time, batch, classes)),
                               states_of(targets, kept, a->blank, classes), steps, kept));
    if (a->zero_infinity) losses = gr_only_where(gr_ne(losses, gr_number(INFINITY)), losses);
    if (a->reduction == GR_REDUCE_MEAN) losses = gr_div(losses, gr_maximum(lengths, gr_number(1)));
    if (x->rank == 2) losses = gr_reshape(losses, GR_SCALAR);
    gr_return(c, gr_cast(gr_reduce_loss(losses, a->reduction), x->dtype));
}

GR_OP(ctc_loss,
      .doc = "Minus the log-probability of a target sequence, summed over its alignments.",
      GR_PARAMS(GR_INPUT(log_probs, TENSOR), GR_INPUT(targets, TENSOR),
                GR_INPUT(input_lengths, TENSOR), GR_INPUT(target_lengths, TENSOR),
                GR_ATTR(ctc_attrs, blank, INT, .optional = true), GR_REDUCTION(ctc_attrs),
                GR_OPTION(ctc_attrs, zero_infinity, BOOL)),
      .attrs_size = sizeof(ctc_attrs), .decompose = ctc_loss_decompose,
      .autocast = GR_FULL_PRECISION);
