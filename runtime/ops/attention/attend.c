/* Fused attention and its gradient. Their kernels never hold the queries x keys matrix: the
 * gradient saves the inputs, and computes the weights again. Their decompositions do hold it, and
 * turn every option into a mask without reading a value on the host. */
#include "runtime/ops/attention/attend.h"

#include <math.h>

#include "runtime/ops/elementwise/math_ops.h"

gr_tensor *gr_in_groups(gr_tensor *x, int64_t heads, int64_t group) {
    if (!x || x->rank < 3) return x;
    gr_ints shape = gr_shape(x);
    int64_t members = gr_size(x, -3) == heads ? group : 1;
    shape.at[x->rank - 3] /= members;
    gr_ints_insert(&shape, x->rank - 2, members);
    return gr_reshape(x, shape);
}

static gr_ints batch_of(const gr_tensor *q) {
    gr_ints batch = gr_shape(q);
    batch.count -= 2;
    return batch;
}

/* ---- The decompositions ---- */

static void check_offsets(gr_tensor *offsets, int64_t keys) {
    int64_t sequences = offsets->shape[0] - 1;
    gr_check_range(gr_select(offsets, 0, 0), 0, 0, GR_FIRST_OFFSET_RULE);
    gr_check_range(offsets, 0, (double)keys, GR_OFFSETS_RULE);
    gr_check_range(gr_sub(gr_narrow(offsets, 0, 1, sequences), gr_narrow(offsets, 0, 0, sequences)),
                   0, INFINITY, GR_OFFSET_STEP_RULE);
}

/* The number, from 1, of the packed sequence that holds each position of a column. */
static gr_tensor *sequence_numbers(gr_tensor *positions, gr_tensor *offsets) {
    return gr_sum(gr_cast(gr_le(offsets, positions), GR_INT64), GR_INTS(-1), true);
}

/* In these two, a NULL condition holds everywhere. */
static gr_tensor *both(gr_tensor *a, gr_tensor *b) {
    return !a ? b : !b ? a : gr_logical_and(a, b);
}

static gr_tensor *rows_where(gr_tensor *condition, gr_tensor *x) {
    return condition ? gr_only_where(condition, x) : x;
}

/* The inputs in the dtype of q. The rows that do not exist may hold anything, so they are zeroed:
 * a weight of 0 would not cancel a NaN. `seen` is which keys each query's position lets it see. */
typedef struct operands {
    gr_tensor *q, *k, *v, *seen;
} operands;

static operands operands_of(gr_tensor **in, const gr_attention_attrs *a) {
    gr_tensor *q = in[GR_QUERIES], *length = in[GR_KEY_LENGTH], *offsets = in[GR_OFFSETS];
    operands x = {q, gr_cast(in[GR_KEYS], q->dtype), gr_cast(in[GR_VALUES], q->dtype)};
    if (!a->causal && !length && !offsets) return x;

    int64_t queries = gr_size(q, -2), keys = gr_size(in[GR_KEYS], -2);
    gr_tensor *key_at = gr_unsqueeze(gr_iota(keys, q->device), 1), *key_exists = NULL;
    gr_tensor *query_at = gr_shift(gr_unsqueeze(gr_iota(queries, q->device), 1), (double)-queries);
    query_at = gr_add(query_at, length ? length : gr_number((double)keys));
    if (length) {
        gr_check_range(length, 0, (double)keys, GR_KEY_LENGTH_RULE);
        key_exists = gr_lt(key_at, length);
    }
    if (offsets) {
        check_offsets(offsets, keys);
        gr_tensor *end = gr_select(offsets, 0, -1);
        key_exists = both(key_exists, gr_lt(key_at, end));
        x.q = rows_where(gr_lt(query_at, end), q);
        x.seen = gr_eq(sequence_numbers(query_at, offsets),
                       gr_transposed(sequence_numbers(key_at, offsets)));
    }
    x.k = rows_where(key_exists, x.k);
    x.v = rows_where(key_exists, x.v);
    if (key_exists) x.seen = both(x.seen, gr_transposed(key_exists));
    if (a->causal) x.seen = both(x.seen, gr_le(gr_transposed(key_at), query_at));
    if (a->window < INT64_MAX)
        x.seen = both(x.seen, gr_gt(gr_transposed(key_at), gr_shift(query_at, (double)-a->window)));
    return x;
}

/* How much each query takes from each key. softmax gives zeros for a row that is all masked. */
static gr_tensor *weights_of(gr_tensor **in, const gr_attention_attrs *a, operands x) {
    gr_tensor *scores = gr_matmul(gr_scale(x.q, a->scale), gr_transposed(x.k));
    gr_tensor *never = gr_number(-INFINITY);
    for (int i = GR_BIAS; i >= GR_MASK; i--) {
        if (in[i] && in[i]->dtype == GR_BOOL) scores = gr_where(in[i], scores, never);
        else if (in[i]) scores = gr_add(scores, gr_cast(in[i], scores->dtype));
    }
    return gr_softmax(x.seen ? gr_where(x.seen, scores, never) : scores, -1);
}

/* Dropout, on a tensor of the weights' shape. It drops the same elements in every dtype. In place
 * of a draw, the check of a library's kernels gives which weights those kept. */
static gr_tensor *dropped(gr_tensor **in, const gr_attention_attrs *a, gr_tensor *x) {
    if (!in[GR_DRAW]) return x;
    int64_t keys = gr_size(in[GR_KEYS], -2);
    gr_ints padded = gr_matrices_shape(batch_of(in[GR_QUERIES]), gr_size(in[GR_QUERIES], -2),
                                       gr_round_up(keys, GR_KEYS_PER_DRAW));
    gr_tensor *factors =
        in[GR_DRAW]->dtype == GR_BOOL
            ? in[GR_DRAW]
            : gr_narrow(gr_dropout_mask(in[GR_DRAW], padded, a->dropout), -1, 0, keys);
    return gr_scale(gr_only_where(gr_ne(factors, gr_number(0)), x),
                    a->dropout < 1 ? 1 / (1 - a->dropout) : 0);
}

static void attend_decompose(gr_call *c) {
    operands x = operands_of(c->in, c->attrs);
    gr_return(c, gr_matmul(dropped(c->in, c->attrs, weights_of(c->in, c->attrs, x)), x.v));
}

/* With weights p and dp = g v^T, the gradient of the scores is p (dp - sum(p dp)). */
static void grad_decompose(gr_call *c) {
    const gr_attention_attrs *a = c->attrs;
    operands x = operands_of(c->in, a);
    gr_tensor *p = weights_of(c->in, a, x), *g = c->in[GR_ATTENTION_GRAD];
    gr_tensor *dp = dropped(c->in, a, gr_matmul(g, gr_transposed(x.v)));
    gr_tensor *ds = gr_mul(p, gr_sub(dp, gr_sum(gr_mul(p, dp), GR_INTS(-1), true)));
    gr_return(c, gr_scale(gr_matmul(ds, x.k), a->scale));
    gr_return(c, gr_scale(gr_matmul(gr_transposed(ds), x.q), a->scale));
    gr_return(c, gr_matmul(gr_transposed(dropped(c->in, a, p)), g));
    if (a->bias_grad) gr_return(c, ds);
}

/* ---- The descriptors ---- */

/* A result has the batch axes of q. It lies in memory as `model` does, or else as q does, so heads
 * that were split from a tensor join again without a copy. */
static void output_rows(gr_call *c, const gr_tensor *model, int64_t width) {
    const gr_tensor *q = c->in[GR_QUERIES];
    gr_ints shape = gr_matrices_shape(batch_of(q), gr_size(model, -2), width);
    gr_ints order = gr_order_of(gr_has_shape(model, shape) ? model : q);
    gr_tensor *out = gr_output(c, shape, q->dtype);
    if (order.at[q->rank - 1] == q->rank - 1) gr_set_order(out, order);
}

static void attend_infer(gr_call *c) {
    output_rows(c, c->in[GR_QUERIES], gr_size(c->in[GR_VALUES], -1));
}

/* Heads that share keys get a gradient each, which the engine sums, so that they can run on
 * different threads. So do heads that share a bias, if that is only one row. */
static void grad_infer(gr_call *c) {
    for (int i = GR_QUERIES; i <= GR_VALUES; i++) output_rows(c, c->in[i], gr_size(c->in[i], -1));
    if (!((const gr_attention_attrs *)c->attrs)->bias_grad) return;
    const gr_tensor *q = c->in[GR_QUERIES], *bias = c->in[GR_BIAS];
    gr_ints shape = gr_shape(q);
    for (int axis = -1; axis >= (gr_size(bias, -2) == 1 ? -2 : -q->rank); axis--)
        shape.at[q->rank + axis] = gr_size(bias, axis);
    gr_output(c, shape, q->dtype);
}

static void attend_vjp(gr_vjp *v) {
    gr_attention_attrs a = *(const gr_attention_attrs *)v->attrs;
    a.bias_grad = v->needs[GR_BIAS];
    gr_tensor *in[GR_ATTENTION_GRAD + 1] = {[GR_ATTENTION_GRAD] = v->grad_out[0]};
    for (int i = 0; i < GR_ATTENTION_GRAD; i++) in[i] = v->in[i];
    gr_tensors grads =
        gr_apply_all(&gr_op_attend_grad, &a, (gr_tensors){GR_ATTENTION_GRAD + 1, in});
    for (int i = 0; i < grads.count; i++) v->grad_in[i <= GR_VALUES ? i : GR_BIAS] = grads.at[i];
}

/* The keys that the first `count` positions of a sequence see under the causal rule, in all. */
static double causal_pairs(double count, double window) {
    double corner = fmin(count, window);
    return corner * (count - (corner - 1) / 2);
}

static double pairs_seen(const gr_attention_attrs *a, double queries, double keys) {
    if (!a->causal) return queries * keys;
    return causal_pairs(keys, (double)a->window) -
           causal_pairs(fmax(keys - queries, 0), (double)a->window);
}

/* Two products over the pairs of a query and a key that it sees. The gradient has four. A GPU's
 * `key_length` cannot be read here, so all its keys count. */
double gr_attention_arithmetic(const gr_launch *k) {
    const gr_view *q = k->in[GR_QUERIES], *v = k->in[GR_VALUES];
    const gr_view *length = k->in[GR_KEY_LENGTH], *offsets = k->in[GR_OFFSETS];
    int64_t keys = length && !k->stream ? *(const int64_t *)length->data : v->shape[v->rank - 2];
    double pairs = offsets ? 0 : pairs_seen(k->attrs, (double)q->shape[q->rank - 2], (double)keys);
    for (int64_t i = 1; offsets && i < offsets->shape[0]; i++) {
        const int64_t *at = offsets->data;
        pairs += pairs_seen(k->attrs, (double)(at[i] - at[i - 1]), (double)(at[i] - at[i - 1]));
    }
    double widths = (double)(q->shape[q->rank - 1] + v->shape[v->rank - 1]);
    double heads = (double)gr_product_of(q->shape, q->rank - 2);
    return (k->n_in > GR_ATTENTION_GRAD ? 4 : 2) * heads * pairs * widths;
}

GR_OP(attend, .arithmetic = gr_attention_arithmetic, .attrs_size = sizeof(gr_attention_attrs),
      .infer = attend_infer, .decompose = attend_decompose, .vjp = attend_vjp, .saves = GR_ALL_IN);
GR_OP(attend_grad, .arithmetic = gr_attention_arithmetic, .attrs_size = sizeof(gr_attention_attrs),
      .infer = grad_infer, .decompose = grad_decompose);
