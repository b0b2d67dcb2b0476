/* The two recurrences behind ctc_loss, on row-major float64 tensors of time x batch x states.
 * A path moves ahead by k states in each step, with k below GR_CTC_MOVES. Terms that fall outside
 * a tensor are left out.
 *
 * ctc_forward(e, barrier) gives the log-probability a of reaching each state, from state 0:
 *     a[t][s] = e[t][s] + log sum_k exp(a[t - 1][s - k] + barrier[k][s])
 * where `barrier` is moves x 1 x batch x states, and holds 0 or -inf.
 *
 * ctc_flow(u, w), with w of moves x time x batch x states, is linear in u:
 *     y[t][s] = u[t][s] + sum_k w[k][t][s] y[t - 1][s - k]
 * and `backwards`, its transpose:
 *     y[t][s] = u[t][s] + sum_k w[k][t + 1][s + k] y[t + 1][s + k] */
#pragma once

#include <math.h>

#include "kernels/common/kernel.h"

enum { GR_CTC_MOVES = 3 };

typedef struct gr_flow_attrs {
    bool backwards;
} gr_flow_attrs;

/* The operands of either recurrence. */
typedef struct gr_trellis {
    int64_t time, samples, states;
    const double *terms, *moves; /* e and barrier, or u and w */
    double *out;
} gr_trellis;

static inline gr_trellis gr_trellis_of(const gr_launch *k) {
    const int64_t *shape = k->out[0]->shape;
    gr_trellis z = {shape[0],
                    shape[1],
                    shape[2],
                    (const double *)k->in[0]->data,
                    (const double *)k->in[1]->data,
                    (double *)k->out[0]->data};
    return z;
}

/* The largest term is left out of the sum, so that the others keep their digits beside it. */
GR_HOST_DEVICE double gr_log_sum_exp(const double *terms, int count) {
    int top = 0;
    for (int i = 1; i < count; i++) top = terms[i] > terms[top] || isnan(terms[i]) ? i : top;
    if (!isfinite(terms[top])) return terms[top];
    double rest = 0;
    for (int i = 0; i < count; i++) rest += i == top ? 0 : exp(terms[i] - terms[top]);
    return terms[top] + log1p(rest);
}

/* Writes a[t][s] for one sample, whose earlier steps are complete. */
GR_HOST_DEVICE void gr_ctc_forward_at(const gr_trellis *z, int64_t t, int64_t sample, int64_t s) {
    int64_t step = z->samples * z->states, place = sample * z->states + s, at = t * step + place;
    int moves = (int)gr_min(GR_CTC_MOVES, s + 1);
    double paths[GR_CTC_MOVES] = {0};
    for (int move = 0; move < moves; move++) {
        double before = t > 0 ? z->out[at - step - move] : s == move ? 0.0 : -INFINITY;
        paths[move] = before + z->moves[move * step + place];
    }
    z->out[at] = z->terms[at] + gr_log_sum_exp(paths, moves);
}

/* Writes y at state s of one sample, in the step that follows the `done` complete ones. */
GR_HOST_DEVICE void gr_ctc_flow_at(const gr_trellis *z, bool backwards, int64_t done,
                                   int64_t sample, int64_t s) {
    int64_t step = z->samples * z->states, t = backwards ? z->time - 1 - done : done;
    int64_t at = t * step + sample * z->states + s;
    int64_t moves = done == 0 ? 0 : gr_min(GR_CTC_MOVES, backwards ? z->states - s : s + 1);
    double total = z->terms[at];
    for (int64_t move = 0; move < moves; move++) {
        int64_t from = backwards ? at + step + move : at - step - move;
        total += z->moves[move * z->time * step + (backwards ? from : at)] * z->out[from];
    }
    z->out[at] = total;
}
