/* Scaled dot-product attention: checking its arguments, and bringing them into the form that the
 * fused op in attend.c takes. */
#include <math.h>

#include "runtime/dispatch/autocast.h"
#include "runtime/dispatch/node.h"
#include "runtime/ops/attention/attend.h"
#include "runtime/ops/kernel_dtype.h"

extern const gr_op gr_op_product;

enum { BOTTOM_RIGHT, NOT_CAUSAL = -1 };

#define NO_WINDOW (-0x1p62)

typedef struct options {
    int causal;
    double scale, dropout;
    int64_t window;
    bool enable_gqa;
} options;

/* ---- Checks ---- */

static bool check_matrices(gr_tensor **in) {
    static const char *const names[] = {"q", "k", "v"};
    for (int i = GR_QUERIES; i <= GR_VALUES; i++)
        if (!gr_check_float(in[i], names[i]) ||
            !GR_REQUIRE(in[i]->rank >= 2, "%s must end in time x width, but has shape %s", names[i],
                        gr_shape_text(in[i])))
            return false;
    const gr_tensor *q = in[GR_QUERIES], *k = in[GR_KEYS], *v = in[GR_VALUES];
    return GR_REQUIRE(gr_size(q, -1) == gr_size(k, -1),
                      "q (shape %s) and k (shape %s) differ in width", gr_shape_text(q),
                      gr_shape_text(k)) &&
           GR_REQUIRE(gr_size(k, -2) == gr_size(v, -2),
                      "k (shape %s) and v (shape %s) differ in length", gr_shape_text(k),
                      gr_shape_text(v));
}

/* How many heads of q share each head of k and v; but 1 where they simply broadcast. The first of
 * only three axes may be a batch, so it holds heads only if the caller says so. */
static int64_t group_size(gr_tensor **in, const options *o) {
    int64_t heads = gr_size(in[GR_QUERIES], -3);
    int64_t key_heads = gr_max(gr_size(in[GR_KEYS], -3), gr_size(in[GR_VALUES], -3));
    if ((in[GR_QUERIES]->rank < 4 && !o->enable_gqa) || heads <= 1 || key_heads <= 1) return 1;
    if (heads % key_heads == 0) return heads / key_heads;
    gr_fail("the %lld heads of q (shape %s) are not a multiple of the %lld of k and v",
            (long long)heads, gr_shape_text(in[GR_QUERIES]), (long long)key_heads);
    return 1;
}

/* Also gives the batch axes of the result. */
static bool check_batches(gr_tensor **in, int64_t group, gr_ints *batch) {
    for (int i = GR_QUERIES; i <= GR_VALUES; i++) {
        gr_tensor leading = {.view = in[i]->view};
        leading.rank -= 2;
        if (i != GR_QUERIES && gr_size(&leading, -1) > 1) leading.shape[leading.rank - 1] *= group;
        if (!GR_REQUIRE(gr_broadcast(batch, &leading),
                        "the batch axes of q (%s), k (%s) and v (%s) do not broadcast together",
                        gr_shape_text(in[GR_QUERIES]), gr_shape_text(in[GR_KEYS]),
                        gr_shape_text(in[GR_VALUES])))
            return false;
    }
    return true;
}

static bool check_covers(const gr_tensor *x, const char *name, gr_ints scores) {
    return GR_REQUIRE(gr_broadcasts_to(x, scores),
                      "a %s of shape %s does not broadcast to %s (batch axes, queries, keys)", name,
                      gr_shape_text(x), gr_ints_text(scores));
}

static bool check_masks(const gr_tensor *mask, const gr_tensor *bias, gr_ints scores) {
    if (bias && !(gr_check_float(bias, "the bias") && check_covers(bias, "bias", scores)))
        return false;
    return !mask || (GR_REQUIRE(mask->dtype == GR_BOOL || gr_is_float(mask->dtype),
                                "the mask must be bool or floating-point, not %s",
                                gr_dtype_name(mask->dtype)) &&
                     check_covers(mask, "mask", scores));
}

static bool check_integers(const gr_tensor *x, const char *name) {
    return GR_REQUIRE(x->dtype != GR_BOOL && !gr_is_float(x->dtype),
                      "'%s' must be a tensor of integers, not of %s", name,
                      gr_dtype_name(x->dtype));
}

/* The kernel checks their values. */
static bool check_lengths(gr_tensor **in) {
    const gr_tensor *length = in[GR_KEY_LENGTH], *offsets = in[GR_OFFSETS];
    int64_t queries = gr_size(in[GR_QUERIES], -2), keys = gr_size(in[GR_KEYS], -2);
    if (length &&
        !(check_integers(length, "key_length") &&
          GR_REQUIRE(gr_numel(length) == 1, "'key_length' must have one element, not shape %s",
                     gr_shape_text(length))))
        return false;
    return !offsets ||
           (check_integers(offsets, "offsets") &&
            GR_REQUIRE(offsets->rank == 1 && offsets->shape[0] > 0,
                       "'offsets' must be a vector that starts at 0, but has shape %s",
                       gr_shape_text(offsets)) &&
            GR_REQUIRE(length || queries == keys,
                       "'offsets' needs as many queries as keys, but there are %lld and %lld",
                       (long long)queries, (long long)keys));
}

static bool check_options(gr_tensor **in, const options *o) {
    int64_t queries = gr_size(in[GR_QUERIES], -2), keys = gr_size(in[GR_KEYS], -2);
    bool unaligned = o->causal != NOT_CAUSAL && o->causal != BOTTOM_RIGHT;
    return GR_REQUIRE(o->dropout >= 0 && o->dropout <= 1, "'dropout' must be from 0 to 1, not %g",
                      o->dropout) &&
           GR_REQUIRE(o->window > 0 || o->window == (int64_t)NO_WINDOW,
                      "'window' must be at least 1, not %lld", (long long)o->window) &&
           GR_REQUIRE(!unaligned || !in[GR_KEY_LENGTH],
                      "causal = true is ambiguous with 'key_length'; "
                      "causal = \"bottom_right\" lets the last query see every key that exists") &&
           GR_REQUIRE(!unaligned || queries == keys,
                      "causal = true is ambiguous for %lld queries and %lld keys; "
                      "causal = \"bottom_right\" lets the last query see every key",
                      (long long)queries, (long long)keys);
}

/* ---- The fused op's operands ---- */

/* Sets the dtypes of q, k and v, and returns that of the result. The op applies autocast itself,
 * because the dispatcher would convert a whole cache, and expand a broadcast mask. */
static gr_dtype convert(gr_tensor **in) {
    gr_dtype dtype = gr_common_dtype((gr_tensors){GR_VALUES + 1, in});
    if (gr_autocast() != GR_NO_DTYPE && dtype != GR_FLOAT64) dtype = gr_autocast();
    for (int i = GR_QUERIES; i <= (in[GR_KEY_LENGTH] ? GR_QUERIES : GR_VALUES); i++)
        if (gr_is_half(dtype)) in[i] = gr_cast(in[i], dtype);
    gr_tensor *q = in[GR_QUERIES];
    bool fused = gr_find_kernel(&gr_op_attend, q->device, gr_compute_dtype(dtype));
    in[GR_QUERIES] = gr_cast(q, gr_kernel_dtype(fused ? &gr_op_attend : &gr_op_product, q, dtype));
    return dtype;
}

/* Only the fused op's bias gets a gradient, so an additive mask that wants one takes its place. */
static void move_learned_mask(gr_tensor **in) {
    gr_tensor *mask = in[GR_MASK], *bias = in[GR_BIAS];
    if (!gr_wants_grad(GR_TENSORS(mask))) return;
    bool both_learn = gr_wants_grad(GR_TENSORS(bias));
    in[GR_BIAS] = both_learn ? gr_add(mask, bias) : mask;
    in[GR_MASK] = both_learn ? NULL : bias;
}

static gr_attention_attrs attrs_of(const options *o, int64_t width) {
    return (gr_attention_attrs){.scale =
                                    isnan(o->scale) ? 1 / sqrt((double)gr_max(width, 1)) : o->scale,
                                .dropout = o->dropout,
                                .window = o->window > 0 ? o->window : INT64_MAX,
                                .causal = o->causal != NOT_CAUSAL || o->window > 0};
}

static void attention_decompose(gr_call *c) {
    const options *o = c->attrs;
    gr_tensor *in[GR_ATTENTION_GRAD] = {c->in[GR_QUERIES], c->in[GR_KEYS], c->in[GR_VALUES]};
    for (int i = GR_MASK; i < c->n_in; i++) in[i] = c->in[i];
    if (!check_matrices(in)) return;
    int64_t group = group_size(in, o), heads = gr_size(in[GR_QUERIES], -3);
    int64_t queries = gr_size(in[GR_QUERIES], -2), width = gr_size(in[GR_QUERIES], -1);
    int64_t keys = gr_size(in[GR_VALUES], -2), value_width = gr_size(in[GR_VALUES], -1);
    gr_ints batch = GR_SCALAR;
    if (gr_failed() || !check_batches(in, group, &batch) ||
        !check_masks(in[GR_MASK], in[GR_BIAS], gr_matrices_shape(batch, queries, keys)) ||
        !check_lengths(in) || !check_options(in, o))
        return;

    gr_dtype dtype = convert(in);
    in[GR_QUERIES] = gr_expand(in[GR_QUERIES], gr_matrices_shape(batch, queries, width));
    move_learned_mask(in);
    if (in[GR_KEY_LENGTH])
        in[GR_KEY_LENGTH] = gr_reshape(gr_cast(in[GR_KEY_LENGTH], GR_INT64), GR_SCALAR);
    in[GR_OFFSETS] = gr_contiguous(gr_cast(in[GR_OFFSETS], GR_INT64));
    if (o->dropout > 0) in[GR_DRAW] = gr_reserve_draw(c->device);

    gr_attention_attrs a = attrs_of(o, width);
    if (gr_suits_flash(in, &a)) {
        gr_return(c, gr_flash_attention(in, &a));
        return;
    }
    for (int i = GR_QUERIES; i <= GR_BIAS && group > 1; i++)
        in[i] = gr_in_groups(in[i], heads, group);
    gr_tensor *y = gr_apply(&gr_op_attend, &a, (gr_tensors){GR_ATTENTION_GRAD, in});
    gr_return(c, gr_cast(gr_reshape(y, gr_matrices_shape(batch, queries, value_width)), dtype));
}

#define NAMED_INPUT(id) GR_INPUT(id, TENSOR, .optional = true, .by_name_only = true)

GR_OP(scaled_dot_product_attention,
      .doc = "softmax(scale q k^T + mask + bias) v, each batch x heads x time x width.",
      GR_PARAMS(GR_INPUT(q, TENSOR), GR_INPUT(k, TENSOR), GR_INPUT(v, TENSOR),
                GR_INPUT(mask, TENSOR, .optional = true), NAMED_INPUT(bias),
                NAMED_INPUT(key_length), NAMED_INPUT(offsets),
                GR_OPTION(options, causal, CHOICE, GR_CHOICES("bottom_right"), .takes_bool = true,
                          .fallback = NOT_CAUSAL),
                GR_OPTION(options, window, INT, .fallback = NO_WINDOW),
                GR_OPTION(options, scale, NUMBER, .fallback = NAN),
                GR_OPTION(options, dropout, NUMBER), GR_OPTION(options, enable_gqa, BOOL)),
      .attrs_size = sizeof(options), .decompose = attention_decompose);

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
    gr_tensor *split = gr_reshape(x, gr_matrices_shape(leading, heads, width / heads));
    gr_return(c, gr_transpose(split, -3, -2));
}

GR_OP(split_heads, GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(heads_attrs, heads, INT)),
      .attrs_size = sizeof(heads_attrs), .decompose = split_heads_decompose);
