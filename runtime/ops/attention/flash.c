/* Attention through a library's fused kernels for half precision: on CUDA, cuDNN's.
 *
 * They differ from `attend` in what they save, and in taking only batch x heads x time x width.
 * Whatever they refuse goes to `attend`, whose decomposition stores the scores. */
#include <stdlib.h>
#include <string.h>

#include "runtime/dispatch/node.h"
#include "runtime/ops/attention/attend.h"

enum { RANK = 4, BATCH = 0, HEADS, TIME, WIDTH, STRIDE_UNIT = 8 };

extern const gr_op gr_op_flash_attend, gr_op_flash_attend_grad;

gr_tensors gr_unfused(const gr_op *op, gr_tensor **in, const gr_attention_attrs *a) {
    int64_t heads = in[GR_QUERIES]->shape[HEADS], group = heads / in[GR_KEYS]->shape[HEADS];
    gr_tensor *grouped[GR_ATTENTION_GRAD + 1];
    int count = op == &gr_op_attend ? GR_ATTENTION_GRAD : GR_ATTENTION_GRAD + 1;
    for (int i = 0; i < count; i++) grouped[i] = gr_in_groups(in[i], heads, group);
    gr_tensors results = gr_apply_all(op, a, (gr_tensors){count, grouped});
    for (int i = 0; i < results.count; i++) {
        gr_tensor *x =
            op == &gr_op_attend ? results.at[i] : gr_sum_to(results.at[i], gr_shape(grouped[i]));
        gr_ints shape = gr_shape(in[i]);
        shape.at[WIDTH] = gr_size(x, -1);
        results.at[i] = gr_reshape(x, shape);
    }
    return results;
}

/* ---- The descriptors ---- */

static gr_ints order_of(const gr_call *c) {
    return ((const gr_flash_attrs *)c->attrs)->heads_inside ? GR_INTS(BATCH, TIME, HEADS, WIDTH)
                                                            : gr_row_major_order(RANK);
}

static void settle_strides(gr_call *c) {
    for (int i = GR_QUERIES; i <= GR_VALUES; i++) {
        const gr_tensor *x = c->in[i];
        bool suits = x->stride[WIDTH] == 1;
        for (int axis = 0; axis < WIDTH; axis++)
            suits &=
                x->shape[axis] == 1 || (x->stride[axis] > 0 && x->stride[axis] % STRIDE_UNIT == 0);
        if (!suits) c->in[i] = gr_dense_in(c->in[i], order_of(c));
    }
}

static void flash_infer(gr_call *c) {
    settle_strides(c);
    gr_ints shape = gr_shape(c->in[GR_QUERIES]);
    shape.at[WIDTH] = c->in[GR_VALUES]->shape[WIDTH];
    gr_set_order(gr_output(c, shape, c->in[GR_QUERIES]->dtype), order_of(c));
    shape.at[WIDTH] = 1;
    gr_output(c, shape, GR_FLOAT32);
}

static void flash_decompose(gr_call *c) {
    gr_tensors results = gr_unfused(&gr_op_attend, c->in, c->attrs);
    if (results.count) gr_return(c, results.at[0]);
}

static void grad_infer(gr_call *c) {
    settle_strides(c);
    c->in[GR_ATTENTION_GRAD] = gr_dense_in(c->in[GR_ATTENTION_GRAD], order_of(c));
    for (int i = GR_QUERIES; i <= GR_VALUES; i++)
        gr_set_order(gr_output(c, gr_shape(c->in[i]), c->in[i]->dtype), order_of(c));
}

/* Only the library knows which weights its generator dropped. */
static void grad_decompose(gr_call *c) {
    if (!GR_REQUIRE(!c->in[GR_DRAW], "attention with dropout has no second derivative in half "
                                     "precision on a GPU; use float32"))
        return;
    gr_tensors grads = gr_unfused(&gr_op_attend_grad, c->in, c->attrs);
    for (int i = 0; i < grads.count; i++) gr_return(c, grads.at[i]);
}

gr_tensors gr_flash_forward(gr_tensor **in, const gr_flash_attrs *a) {
    return gr_apply_all(&gr_op_flash_attend, a, (gr_tensors){GR_ATTENTION_GRAD, in});
}

gr_tensors gr_flash_backward(gr_tensor **in, const gr_flash_attrs *a, gr_tensors results) {
    gr_tensor *all[GR_FLASH_GRAD_INPUTS] = {
        [GR_FLASH_RESULT] = results.at[0], [GR_FLASH_LOG_SUMS] = results.at[1]};
    for (int i = 0; i <= GR_ATTENTION_GRAD; i++) all[i] = in[i];
    return gr_apply_all(&gr_op_flash_attend_grad, a, (gr_tensors){GR_FLASH_GRAD_INPUTS, all});
}

static void flash_vjp(gr_vjp *v) {
    gr_tensor *in[GR_ATTENTION_GRAD + 1] = {[GR_ATTENTION_GRAD] = v->grad_out[0]};
    for (int i = 0; i < GR_ATTENTION_GRAD; i++) in[i] = v->in[i];
    gr_tensors grads = gr_flash_backward(in, v->attrs, (gr_tensors){2, v->out});
    for (int i = 0; i < grads.count; i++) v->grad_in[i] = grads.at[i];
}

GR_OP(flash_attend, .arithmetic = gr_attention_arithmetic, .attrs_size = sizeof(gr_flash_attrs),
      .infer = flash_infer, .decompose = flash_decompose, .vjp = flash_vjp,
      .saves = GR_ALL_IN | GR_OUT(0) | GR_OUT(1), .never_faults = true);
GR_OP(flash_attend_grad, .arithmetic = gr_attention_arithmetic,
      .attrs_size = sizeof(gr_flash_attrs), .infer = grad_infer, .decompose = grad_decompose,
      .never_faults = true);

/* ---- Choosing them ---- */

static bool is_usual_width(int64_t width) {
    return width > 0 && width % STRIDE_UNIT == 0 && width <= 256;
}

bool gr_suits_flash(gr_tensor **in, const gr_attention_attrs *a) {
    const gr_tensor *q = in[GR_QUERIES], *k = in[GR_KEYS], *v = in[GR_VALUES], *mask = in[GR_MASK];
    if (gr_failed() || !gr_is_half(q->dtype) ||
        !gr_find_kernel(&gr_op_flash_attend, q->device, q->dtype))
        return false;
    for (int i = GR_QUERIES; i <= GR_VALUES; i++)
        if (in[i]->rank != RANK || in[i]->dtype != q->dtype ||
            in[i]->shape[BATCH] != q->shape[BATCH] || gr_numel(in[i]) == 0 ||
            !is_usual_width(in[i]->shape[WIDTH]))
            return false;
    bool has_plain_rule =
        !a->causal || (q->shape[TIME] == k->shape[TIME] && a->window >= k->shape[TIME]);
    /* A fused softmax may scale the scores after it has masked them and found their peak. */
    return a->scale > 0 && q->shape[TIME] > GR_FEW_QUERIES && k->shape[HEADS] == v->shape[HEADS] &&
           has_plain_rule && a->dropout < 1 && !in[GR_BIAS] && !in[GR_KEY_LENGTH] &&
           !in[GR_OFFSETS] && (!mask || mask->dtype == GR_BOOL);
}

/* The mask with four axes: all the keys, and 1 for any other axis along which it repeats. */
static gr_tensor *compact(gr_tensor *mask, int64_t keys) {
    while (mask->rank < RANK && !gr_failed()) mask = gr_unsqueeze(mask, 0);
    for (int axis = 0; axis < WIDTH && !gr_failed(); axis++)
        if (mask->stride[axis] == 0) mask = gr_narrow(mask, axis, 0, 1);
    return gr_expand(
        mask, GR_INTS(gr_size(mask, BATCH), gr_size(mask, HEADS), gr_size(mask, TIME), keys));
}

/* The other way is repeatable, but stores two bytes for each score. */
static bool should_accumulate(const gr_tensor *q, int64_t keys) {
    enum { MOST_STORED_BYTES = 32 << 20 };
    const char *deterministic = getenv("GRAIN_DETERMINISTIC");
    return 2 * (double)gr_product_of(q->shape, WIDTH) * (double)keys > MOST_STORED_BYTES &&
           !(deterministic && strcmp(deterministic, "1") == 0);
}

gr_tensor *gr_flash_attention(gr_tensor **in, const gr_attention_attrs *attention) {
    const gr_tensor *q = in[GR_QUERIES];
    gr_flash_attrs a = {*attention, q->stride[HEADS] < q->stride[TIME],
                        gr_wants_grad((gr_tensors){GR_VALUES + 1, in})};
    int64_t keys = in[GR_KEYS]->shape[TIME];
    a.accumulates = a.trains && should_accumulate(q, keys);
    if (in[GR_MASK]) in[GR_MASK] = compact(in[GR_MASK], keys);
    gr_check_flash(in, &a);
    gr_tensors results = gr_flash_forward(in, &a);
    return results.count ? results.at[0] : gr_poison();
}
