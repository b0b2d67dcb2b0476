/* Scaled dot-product attention. Without a mask or dropout it is a fused op, whose kernels never
 * hold the queries x keys matrix: the gradient saves q, k and v, and recomputes the weights. */
#include <math.h>

#include "kernels/attrs/sequence.h"
#include "runtime/ops/kernel_dtype.h"

enum { Q, K, V, MASK, GRAD = MASK };

extern const gr_op gr_op_attend, gr_op_attend_grad, gr_op_product;

/* How much each query takes from each key. softmax gives zeros for a row that is all masked. */
static gr_tensor *weights_of(gr_tensor **in, const gr_attention_attrs *a, gr_tensor *mask) {
    gr_tensor *scores = gr_matmul(gr_scale(in[Q], a->scale), gr_transposed(in[K]));
    gr_tensor *never = gr_number(-INFINITY);
    if (mask && mask->dtype == GR_BOOL) scores = gr_where(mask, scores, never);
    else if (mask) scores = gr_add(scores, gr_cast(mask, scores->dtype));
    if (a->causal) {
        int64_t queries = gr_size(in[Q], -2), keys = gr_size(in[K], -2);
        gr_tensor *last_seen = gr_shift(gr_iota(queries, in[Q]->device), (double)(keys - queries));
        gr_tensor *seen = gr_le(gr_iota(keys, in[Q]->device), gr_unsqueeze(last_seen, 1));
        scores = gr_where(seen, scores, never);
    }
    return gr_softmax(scores, -1);
}

/* ---- The fused ops. Their inputs have the same batch axes, and any strides but the last. ---- */

static void make_rows_dense(gr_call *c) {
    for (int i = 0; i < c->n_in; i++)
        if (c->in[i]->stride[c->in[i]->rank - 1] != 1) c->in[i] = gr_contiguous(c->in[i]);
}

/* A result lies as `model` does, so heads that were split from a tensor join again for free. */
static void output_rows(gr_call *c, const gr_tensor *model, int64_t width) {
    if (gr_failed()) return;
    gr_ints shape = gr_shape(model), order = gr_order_of(model);
    int last = model->rank - 1;
    shape.at[last] = width;
    gr_tensor *out = gr_output(c, shape, model->dtype);
    if (!gr_failed() && order.at[last] == last) gr_set_order(out, order);
}

static void attend_infer(gr_call *c) {
    make_rows_dense(c);
    output_rows(c, c->in[Q], gr_size(c->in[V], -1));
}

static void attend_decompose(gr_call *c) {
    gr_return(c, gr_matmul(weights_of(c->in, c->attrs, NULL), c->in[V]));
}

static void attend_vjp(gr_vjp *v) {
    gr_tensors grads = gr_apply_all(&gr_op_attend_grad, v->attrs,
                                    GR_TENSORS(v->in[Q], v->in[K], v->in[V], v->grad_out[0]));
    for (int i = 0; i < grads.count; i++) v->grad_in[i] = grads.at[i];
}

/* Two products over the pairs of a query and a key that it sees. The gradient has four. */
static double arithmetic(const gr_launch *k) {
    int time = k->in[Q]->rank - 2;
    double queries = (double)k->in[Q]->shape[time], keys = (double)k->in[K]->shape[time];
    double corner = ((const gr_attention_attrs *)k->attrs)->causal ? fmin(queries, keys) : 0;
    double pairs = corner ? corner * (keys - (corner - 1) / 2) : queries * keys;
    double widths = (double)(k->in[Q]->shape[time + 1] + k->in[V]->shape[time + 1]);
    return (k->n_in > GRAD ? 4 : 2) * (double)gr_product_of(k->in[Q]->shape, time) * pairs * widths;
}

GR_OP(attend, .arithmetic = arithmetic, .attrs_size = sizeof(gr_attention_attrs),
      .infer = attend_infer, .decompose = attend_decompose, .vjp = attend_vjp, .saves = GR_ALL_IN);

static void grad_infer(gr_call *c) {
    make_rows_dense(c);
    for (int i = Q; i <= V; i++) output_rows(c, c->in[i], gr_size(c->in[i], -1));
}

/* With weights p and dp = g v^T, the gradient of the scores is p (dp - sum(p dp)). */
static void grad_decompose(gr_call *c) {
    const gr_attention_attrs *a = c->attrs;
    gr_tensor *p = weights_of(c->in, a, NULL), *g = c->in[GRAD];
    gr_tensor *dp = gr_matmul(g, gr_transposed(c->in[V]));
    gr_tensor *centred = gr_sub(dp, gr_sum(gr_mul(p, dp), GR_INTS(-1), true));
    gr_tensor *ds = gr_scale(gr_mul(p, centred), a->scale);
    gr_return(c, gr_matmul(ds, c->in[K]));
    gr_return(c, gr_matmul(gr_transposed(ds), c->in[Q]));
    gr_return(c, gr_matmul(gr_transposed(p), g));
}

GR_OP(attend_grad, .arithmetic = arithmetic, .attrs_size = sizeof(gr_attention_attrs),
      .infer = grad_infer, .decompose = grad_decompose);

/* ---- The public op ---- */

enum { BOTTOM_RIGHT, NOT_CAUSAL = -1 };

typedef struct options {
    int causal;
    double scale, dropout;
} options;

/* Also gives the batch axes that the three broadcast to. */
static bool check_shapes(gr_tensor **in, gr_ints *batch) {
    static const char *const names[] = {"q", "k", "v"};
    for (int i = Q; i <= V; i++) {
        gr_tensor leading = {.view = in[i]->view};
        leading.rank -= 2;
        if (!gr_check_float(in[i], names[i]) ||
            !GR_REQUIRE(leading.rank >= 0, "%s must end in time x width, but has shape %s",
                        names[i], gr_shape_text(in[i])) ||
            !GR_REQUIRE(gr_broadcast(batch, &leading),
                        "the batch axes of q (%s), k (%s) and v (%s) do not broadcast together",
                        gr_shape_text(in[Q]), gr_shape_text(in[K]), gr_shape_text(in[V])))
            return false;
    }
    return GR_REQUIRE(gr_size(in[Q], -1) == gr_size(in[K], -1),
                      "q (shape %s) and k (shape %s) differ in width", gr_shape_text(in[Q]),
                      gr_shape_text(in[K])) &&
           GR_REQUIRE(gr_size(in[K], -2) == gr_size(in[V], -2),
                      "k (shape %s) and v (shape %s) differ in length", gr_shape_text(in[K]),
                      gr_shape_text(in[V]));
}

static gr_ints matrices(gr_ints batch, int64_t rows, int64_t columns) {
    gr_ints_push(&batch, rows);
    gr_ints_push(&batch, columns);
    return batch;
}

static bool check_mask(const gr_tensor *mask, gr_ints scores) {
    return GR_REQUIRE(mask->dtype == GR_BOOL || gr_is_float(mask->dtype),
                      "the mask must be bool or floating-point, not %s",
                      gr_dtype_name(mask->dtype)) &&
           GR_REQUIRE(gr_broadcasts_to(mask, scores),
                      "a mask of shape %s does not broadcast to %s (batch axes, queries, keys)",
                      gr_shape_text(mask), gr_ints_text(scores));
}

static bool is_causal(int causal, int64_t queries, int64_t keys) {
    if (causal == NOT_CAUSAL) return false;
    return causal == BOTTOM_RIGHT ||
           GR_REQUIRE(queries == keys,
                      "causal = true is ambiguous for %lld queries and %lld keys; "
                      "causal = \"bottom_right\" lets the last query see every key",
                      (long long)queries, (long long)keys);
}

static gr_tensor *dropped(gr_tensor *x, double p) {
    gr_arg args[] = {{GR_ARG_TENSOR, .tensor = x}, {GR_ARG_NUMBER, .number = p}};
    gr_tensors results = gr_invoke("dropout", args, 2);
    return results.count ? results.at[0] : gr_poison();
}

static void attention_decompose(gr_call *c) {
    const options *o = c->attrs;
    gr_tensor **in = c->in;
    gr_ints batch = GR_SCALAR;
    int64_t queries = gr_size(in[Q], -2), keys = gr_size(in[K], -2);
    if (!check_shapes(in, &batch) ||
        (in[MASK] && !check_mask(in[MASK], matrices(batch, queries, keys))) ||
        !GR_REQUIRE(o->dropout >= 0 && o->dropout <= 1, "'dropout' must be from 0 to 1, not %g",
                    o->dropout))
        return;
    gr_attention_attrs a = {o->scale, is_causal(o->causal, queries, keys)};
    if (isnan(a.scale)) a.scale = 1 / sqrt((double)gr_max(gr_size(in[Q], -1), 1));
    gr_dtype dtype = gr_common_dtype((gr_tensors){MASK, in});
    bool plain = !in[MASK] && o->dropout == 0;
    bool fused = plain && gr_find_kernel(&gr_op_attend, c->device, gr_compute_dtype(dtype));
    gr_dtype wide = gr_kernel_dtype(fused ? &gr_op_attend : &gr_op_product, in[Q], dtype);
    for (int i = Q; i <= V; i++)
        in[i] = gr_expand(gr_cast(in[i], wide),
                          matrices(batch, gr_size(in[i], -2), gr_size(in[i], -1)));
    if (gr_failed()) return;
    gr_tensor *y = plain ? GR_APPLY(attend, &a, in[Q], in[K], in[V])
                         : gr_matmul(dropped(weights_of(in, &a, in[MASK]), o->dropout), in[V]);
    gr_return(c, gr_cast(y, dtype));
}

GR_OP(scaled_dot_product_attention,
      .doc = "softmax(scale q k^T + mask) v, each batch x heads x time x width.",
      GR_PARAMS(GR_INPUT(q, TENSOR), GR_INPUT(k, TENSOR), GR_INPUT(v, TENSOR),
                GR_INPUT(mask, TENSOR, .optional = true),
                GR_OPTION(options, causal, CHOICE, GR_CHOICES("bottom_right"), .takes_bool = true,
                          .fallback = NOT_CAUSAL),
                GR_OPTION(options, scale, NUMBER, .fallback = NAN),
                GR_OPTION(options, dropout, NUMBER)),
      .attrs_size = sizeof(options), .decompose = attention_decompose,
      .autocast = GR_LOW_PRECISION);

/* ---- For MultiHeadAttention: time x (heads * width) as heads x time x width ---- */

typedef struct heads_attrs {
    int64_t heads;
} heads_attrs;

static void split_heads_decompose(gr_call *c) {
    gr_tensor *x = c->in[0];
    int64_t heads = ((const heads_attrs *)c->attrs)->heads, width = gr_size(x, -1);
    if (!GR_REQUIRE(x->rank >= 2, "the input must end in time x width, but has shape %s",
                    gr_shape_text(x)) ||
        !GR_REQUIRE(heads > 0 && width % heads == 0, "shape %s does not divide into %lld heads",
                    gr_shape_text(x), (long long)heads))
        return;
    gr_ints leading = gr_shape(x);
    leading.count--;
    gr_return(c, gr_transpose(gr_reshape(x, matrices(leading, heads, width / heads)), -3, -2));
}

GR_OP(split_heads, GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(heads_attrs, heads, INT)),
      .attrs_size = sizeof(heads_attrs), .decompose = split_heads_decompose);
