/* ONNX's attention and rotary embedding, and the attention that patterns.c finds. */
#include "runtime/io/onnx/operators.h"

enum { Q, K, V, MASK, PAST_K, PAST_V, LENGTHS };

static bool broadcasts_to(const gr_tensor *x, gr_ints shape) {
    bool fits = x->rank <= shape.count;
    for (int i = 1; fits && i <= x->rank; i++)
        fits = gr_size(x, -i) == 1 || gr_size(x, -i) == shape.at[shape.count - i];
    return fits;
}

/* softmax(q k scale + mask) v, where k is already transposed. */
static gr_tensor *recognised(gr_onnx_call *c) {
    gr_tensor *q = IN(Q), *k = IN(K), *v = IN(V), *mask = IN(MASK);
    gr_ints scores = gr_shape(q);
    int64_t axis = WHOLE("axis", c->node->opset < 13 ? 1 : -1);
    bool fits = gr_is_float(q->dtype) && q->rank > 1 && k->rank == q->rank && v->rank == q->rank &&
                (axis == -1 || axis == q->rank - 1);
    for (int i = 0; fits && i < q->rank - 2; i++)
        fits = k->shape[i] == q->shape[i] && v->shape[i] == q->shape[i];
    if (fits) scores.at[q->rank - 1] = gr_size(k, -1);
    if (fits && (!mask || broadcasts_to(mask, scores)))
        return gr_onnx_cast(OP(scaled_dot_product_attention, q, OP(transpose, k, -1, -2), v, mask,
                               NAMED(scale, NUMBER("scale", 1))),
                            v->dtype);
    gr_tensor *all = OP(matmul, q, k);
    if (!gr_is_float(all->dtype)) all = gr_onnx_widen(all); /* patterns.c skipped this Cast */
    all = OP(mul, all, NUMBER("scale", 1));
    return OP(matmul,
              gr_onnx_cast(gr_onnx_softmax(c, mask ? OP(add, all, mask) : all, false), v->dtype),
              v);
}

/* ---- Attention ---- */

static gr_tensor *in_heads(gr_tensor *x, int64_t heads) {
    return x->rank == 3 ? OP(transpose, OP(unflatten, x, 2, GR_INTS(heads, -1)), 1, 2) : x;
}
static gr_tensor *both(gr_tensor *a, gr_tensor *b) { return a ? OP(logical_and, a, b) : b; }

/* Which keys each query sees by their positions, or NULL for all. A query's position follows the
 * cached keys. */
static gr_tensor *visible(const gr_onnx_call *c, int64_t queries, int64_t keys) {
    int64_t left = WHOLE("left_window_size", -1),
            right = WHOLE("is_causal", 0) ? 0 : WHOLE("right_window_size", -1);
    if (left < 0 && right < 0 && !IN(LENGTHS)) return NULL;
    gr_tensor *key = gr_onnx_iota(keys, c->device),
              *query = OP(unsqueeze, gr_onnx_iota(queries, c->device), 1);
    gr_tensor *lengths = IN(LENGTHS) ? gr_onnx_along(IN(LENGTHS), 0, 4) : NULL,
              *seen = lengths ? OP(lt, key, lengths) : NULL;
    if (IN(PAST_K)) query = OP(add, query, gr_size(IN(PAST_K), 2));
    else if (lengths) query = OP(add, query, OP(sub, lengths, queries));
    if (right >= 0) seen = both(seen, OP(le, key, OP(add, query, right)));
    return left >= 0 ? both(seen, OP(ge, key, OP(sub, query, left))) : seen;
}

/* A bool mask, or one to add; or NULL. A short one hides the last keys. */
static gr_tensor *mask_of(const gr_onnx_call *c, int64_t queries, int64_t keys) {
    gr_tensor *mask = IN(MASK), *seen = visible(c, queries, keys);
    if (!mask) return seen;
    bool is_bool = mask->dtype == GR_BOOL;
    if (!is_bool) mask = gr_onnx_cast(mask, IN(Q)->dtype);
    if (c->node->opset > 23 || gr_size(mask, -1) > 1)
        mask = gr_onnx_pad(mask, GR_INTS(0), GR_INTS(keys - gr_size(mask, -1)),
                           is_bool ? 0 : -INFINITY);
    return is_bool ? both(seen, mask) : seen ? OP(where, seen, mask, -(double)INFINITY) : mask;
}

/* For a soft cap or the fourth output, which the fused kernel lacks. */
static gr_tensor *attend_in_steps(gr_onnx_call *c, gr_tensor *q, gr_tensor *k, gr_tensor *v,
                                  gr_tensor *mask, double scale) {
    int64_t group = gr_size(q, 1) / gr_max(gr_size(k, 1), 1);
    double cap = NUMBER("softcap", 0);
    gr_tensor *steps[4],
        *keys = OP(transpose, OP(repeat_interleave, gr_onnx_widen(k), group, 1), 2, 3);
    steps[0] = OP(mul, OP(matmul, gr_onnx_widen(q), keys), scale);
    steps[1] = cap > 0 ? OP(mul, OP(tanh, OP(div, steps[0], cap)), cap) : steps[0];
    steps[2] = !mask                    ? steps[1]
               : mask->dtype == GR_BOOL ? OP(where, mask, steps[1], -(double)INFINITY)
                                        : OP(add, steps[1], mask);
    steps[3] = OP(softmax, steps[2], -1);
    c->out.at[3] = gr_onnx_cast(steps[WHOLE("qk_matmul_output_mode", 0) & 3], q->dtype);
    return gr_onnx_cast(OP(matmul, steps[3], OP(repeat_interleave, gr_onnx_widen(v), group, 1)),
                        q->dtype);
}

static gr_tensor *attention(gr_onnx_call *c) {
    gr_tensor *q = in_heads(IN(Q), WHOLE("q_num_heads", 0));
    for (int i = K; i <= V; i++) {
        gr_tensor *own = in_heads(IN(i), WHOLE("kv_num_heads", 0)), *past = IN(i + PAST_K - K);
        c->out.at[i] = past ? OP(cat, GR_TENSORS(past, own), 2) : own;
    }
    gr_tensor *k = c->out.at[K], *v = c->out.at[V],
              *mask = mask_of(c, gr_size(q, 2), gr_size(k, 2));
    double scale = NUMBER("scale", 1 / sqrt((double)gr_size(q, 3)));
    gr_tensor *y = NUMBER("softcap", 0) > 0 || gr_onnx_wants(c, 3)
                       ? attend_in_steps(c, q, k, v, mask, scale)
                       : OP(scaled_dot_product_attention, q, k, v, mask, NAMED(scale, scale),
                            NAMED(enable_gqa, FLAG(true)));
    return IN(Q)->rank == 3 ? OP(flatten, OP(transpose, y, 1, 2), 2, 3) : y;
}

/* ---- RotaryEmbedding ---- */

static gr_tensor *rotary(gr_onnx_call *c) {
    gr_tensor *x = in_heads(IN(0), WHOLE("num_heads", 0)), *turns[2], *halves[2];
    int64_t width = gr_size(x, 3),
            pairs =
                (WHOLE("rotary_embedding_dim", 0) ? WHOLE("rotary_embedding_dim", 0) : width) / 2;
    bool is_interleaved = WHOLE("interleaved", 0);
    for (int i = 0; i < 2; i++) {
        turns[i] = OP(unsqueeze, IN(3) ? OP(embedding, IN(3), IN(1 + i)) : IN(1 + i), 1);
        halves[i] =
            gr_onnx_stride(x, 3, is_interleaved ? i : i * pairs, pairs, is_interleaved ? 2 : 1);
    }
    gr_tensor *real = OP(sub, OP(mul, halves[0], turns[0]), OP(mul, halves[1], turns[1]));
    gr_tensor *imaginary = OP(add, OP(mul, halves[0], turns[1]), OP(mul, halves[1], turns[0]));
    gr_tensor *turned =
        OP(flatten, OP(stack, GR_TENSORS(real, imaginary), is_interleaved ? 4 : 3), 3, 4);
    gr_tensor *y = OP(cat, GR_TENSORS(turned, OP(narrow, x, 3, 2 * pairs, width - 2 * pairs)), 3);
    return IN(0)->rank == 3 ? OP(flatten, OP(transpose, y, 1, 2), 2, 3) : y;
}

/* Softmax is computed in float32 at least, whatever `softmax_precision` asks for. */
const gr_onnx_operator gr_onnx_attention[] = {
    {".Attention", recognised, 3, 4},
    {"Attention", attention, 3, 7,
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode=0|1|2|3 scale softcap "
     "softmax_precision left_window_size right_window_size",
     .outputs = 4},
    {"RotaryEmbedding", rotary, 3, 4, "interleaved num_heads rotary_embedding_dim",
     .fixed = FROM(1)},
    {0},
};
