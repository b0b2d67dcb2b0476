/* A last layer and its cross entropy as one op, which holds the logits of only a chunk of rows.
 *
 * With a large vocabulary the logits are most of a small model's activation memory. To compute them
 * again in backward would cost another matmul. So each chunk's gradients are found at once, while
 * its logits exist, and backward only scales them. That is why the op must know which are wanted.
 */
#include "runtime/core/gpu.h"
#include "runtime/dispatch/node.h"
#include "runtime/ops/loss/loss.h"

enum { X, WEIGHT, LABELS, BIAS, INPUTS };

/* A chunk has about this many logits, but enough rows to repay reading the whole weight. A GPU
 * needs far more to be kept busy. */
enum { CHUNK_LOGITS = 1 << 23, GPU_CHUNK_LOGITS = 1 << 27, MIN_CHUNK_ROWS = 128 };

typedef struct chunked_attrs {
    gr_label_attrs labels;
    bool wants[INPUTS]; /* the gradient of each input */
} chunked_attrs;

/* ---- (x, weight, labels, bias) to the losses of the rows, or their sum ----
 *
 * Hidden output i + 1 is the gradient of that sum for input i, or is empty. */

static void chunked_loss_infer(gr_call *c) {
    const chunked_attrs *a = c->attrs;
    gr_dtype dtype = gr_compute_dtype(c->in[X]->dtype);
    bool by_row = a->labels.reduction == GR_REDUCE_NONE;
    gr_output(c, by_row ? gr_shape(c->in[LABELS]) : GR_SCALAR, dtype);
    for (int i = 0; i < INPUTS; i++) {
        if (a->wants[i]) gr_output_like(c, c->in[i], dtype);
        else gr_output(c, GR_INTS(0), dtype);
    }
}

/* Each chunk adds to the whole of the weight's gradient. That is cheap beside its matmuls once it
 * has as many rows as x has features, and its logits are then no larger than that gradient. */
static int64_t chunk_rows(const gr_call *c) {
    const chunked_attrs *a = c->attrs;
    int64_t rows = gr_max(1, gr_size(c->in[X], 0));
    int64_t most = gr_max(MIN_CHUNK_ROWS, (gr_is_gpu(c->device) ? GPU_CHUNK_LOGITS : CHUNK_LOGITS) /
                                              a->labels.classes);
    if (a->wants[WEIGHT]) most = gr_max(most, gr_size(c->in[X], 1));
    return gr_ceil_div(rows, gr_ceil_div(rows, most));
}

/* x^T errors, in the weight's own memory order. A tied weight is an embedding's transpose. */
static gr_tensor *weight_grad(gr_tensor *x, gr_tensor *errors, const gr_tensor *weight) {
    return weight->stride[0] < weight->stride[1]
               ? gr_transposed(gr_matmul(gr_transposed(errors), x))
               : gr_matmul(gr_transposed(x), errors);
}

static void add_up(gr_tensor *total, gr_tensor *term, bool is_first) {
    if (is_first) gr_write(total, term);
    else gr_apply_into(total, &gr_op_add, NULL, GR_TENSORS(total, term));
}

static void run_chunk(gr_call *c, gr_tensor *losses, int64_t first, int64_t count) {
    const chunked_attrs *a = c->attrs;
    gr_tensor *x = gr_narrow(c->in[X], 0, first, count), *weight = c->in[WEIGHT];
    gr_tensor *labels = gr_narrow(c->in[LABELS], 0, first, count), **grads = c->out + 1;
    /* No mean has scaled the sums over the rows yet, so in float16 they could overflow. */
    bool sums_in_float32 = x->dtype == GR_FLOAT16 && (a->wants[WEIGHT] || a->wants[BIAS]);
    gr_tensor *logits = gr_linear(x, weight, c->in[BIAS]);
    logits = sums_in_float32 ? gr_widen(logits) : gr_logits_for_kernel(logits);
    gr_label_attrs by_row = {a->labels.classes, a->labels.ignore_index, GR_REDUCE_NONE};
    losses = gr_narrow(losses, 0, first, count);
    if (!a->wants[X] && !a->wants[WEIGHT] && !a->wants[BIAS]) {
        gr_write(losses, GR_APPLY(softmax_loss, &by_row, logits, labels));
        return;
    }
    gr_tensors found = gr_apply_all(&gr_op_softmax_errors, &by_row, GR_TENSORS(logits, labels));
    if (gr_failed()) return;
    gr_write(losses, found.at[0]);
    if (a->wants[BIAS]) add_up(grads[BIAS], gr_sum(found.at[1], GR_INTS(0), false), first == 0);
    gr_tensor *errors = gr_cast(found.at[1], x->dtype);
    if (a->wants[X])
        gr_write(gr_narrow(grads[X], 0, first, count), gr_matmul(errors, gr_transposed(weight)));
    if (sums_in_float32) errors = found.at[1];
    if (a->wants[WEIGHT]) add_up(grads[WEIGHT], weight_grad(x, errors, weight), first == 0);
}

static void chunked_loss_fill(gr_call *c) {
    const chunked_attrs *a = c->attrs;
    gr_tensor *result = c->out[0];
    int64_t rows = gr_size(c->in[X], 0), size = chunk_rows(c), first = 0;
    gr_tensor *losses = result->rank ? result : gr_empty(GR_INTS(rows), result->dtype, c->device);
    /* Here a bad label's position is among all the rows, not among those of its chunk. */
    GR_APPLY(check_labels, &a->labels, c->in[LABELS]);
    do { /* at least once, since no rows still give gradients of zero */
        size_t mark = gr_pool_begin();
        run_chunk(c, losses, first, gr_min(size, rows - first));
        gr_pool_end(mark);
        first += size;
    } while (first < rows && !gr_failed());
    if (losses != result) gr_write(result, gr_sum(losses, GR_ALL_AXES, false));
}

/* The saved gradients are constants, so a second derivative needs the logits again. */
static void recorded_vjp(gr_vjp *v) {
    const chunked_attrs *a = v->attrs;
    gr_tensor *x = v->in[X], *weight = v->in[WEIGHT];
    gr_tensor *logits = gr_widen(gr_linear(x, weight, v->in[BIAS]));
    gr_tensor *errors = gr_cast(
        gr_softmax_errors(gr_log_softmax(logits, 1), v->in[LABELS], v->grad_out[0], &a->labels),
        x->dtype);
    if (v->needs[X]) v->grad_in[X] = gr_matmul(errors, gr_transposed(weight));
    if (v->needs[WEIGHT]) v->grad_in[WEIGHT] = weight_grad(x, errors, weight);
    v->grad_in[BIAS] = errors;
}

static void chunked_loss_vjp(gr_vjp *v) {
    gr_tensor *g = v->grad_out[0];
    if (gr_grad_enabled()) return recorded_vjp(v);
    for (int i = 0; i < INPUTS; i++)
        if (v->needs[i]) v->grad_in[i] = gr_mul(v->out[i + 1], g->rank ? gr_unsqueeze(g, 1) : g);
}

GR_OP(chunked_loss, .attrs_size = sizeof(chunked_attrs), .infer = chunked_loss_infer,
      .fill = chunked_loss_fill, .vjp = chunked_loss_vjp, .hidden = INPUTS,
      .saves = GR_ALL_IN | GR_OUT(1 + X) | GR_OUT(1 + WEIGHT) | GR_OUT(1 + BIAS));

/* ---- On any shape ---- */

static gr_tensor *loss_of_rows(gr_tensor **in, gr_label_attrs how) {
    chunked_attrs a = {how};
    for (int i = 0; i < INPUTS; i++) a.wants[i] = gr_wants_grad(GR_TENSORS(in[i]));
    /* The weight's gradient sums over the rows, so it could not be scaled row by row later. */
    if (how.reduction == GR_REDUCE_NONE && (a.wants[WEIGHT] || a.wants[BIAS]))
        return GR_APPLY(softmax_loss, &how,
                        gr_logits_for_kernel(gr_linear(in[X], in[WEIGHT], in[BIAS])), in[LABELS]);
    gr_tensor *loss = gr_apply(&gr_op_chunked_loss, &a, (gr_tensors){INPUTS, in});
    return how.reduction == GR_REDUCE_MEAN ? gr_div(loss, gr_label_count(in[LABELS], &how)) : loss;
}

static void linear_cross_entropy_decompose(gr_call *c) {
    gr_label_attrs *a = c->attrs;
    gr_tensor *x = c->in[X], *weight = c->in[WEIGHT], *labels = c->in[LABELS], *bias = c->in[BIAS];
    if (!gr_check_linear(x, weight, bias) || !gr_check_float(x, "the input")) return;
    gr_ints shape = gr_shape(x);
    gr_ints_remove(&shape, x->rank - 1);
    a->classes = weight->shape[1];
    if (!GR_REQUIRE(a->classes > 0, "a weight of shape %s has no classes", gr_shape_text(weight)) ||
        !GR_REQUIRE(gr_has_shape(labels, shape),
                    "an input of shape %s needs labels of shape %s, not %s", gr_shape_text(x),
                    gr_ints_text(shape), gr_shape_text(labels)))
        return;
    gr_dtype dtype = gr_common_dtype(GR_TENSORS(x, weight, bias));
    gr_tensor *in[] = {gr_cast(gr_rows(x), dtype), gr_cast(weight, dtype),
                       gr_contiguous(gr_flat(gr_as_indices(labels))), gr_cast(bias, dtype)};
    if (gr_failed()) return;
    gr_tensor *loss = loss_of_rows(in, *a);
    gr_return(c, a->reduction == GR_REDUCE_NONE ? gr_reshape(loss, shape) : loss);
}

GR_OP(
    linear_cross_entropy,
    .doc = "cross_entropy of linear(x, weight, bias), holding the logits of only a chunk of rows.",
    GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(weight, TENSOR), GR_INPUT(labels, TENSOR),
              GR_INPUT(bias, TENSOR, .optional = true), GR_IGNORE_INDEX(gr_label_attrs),
              GR_REDUCTION(gr_label_attrs)),
    .attrs_size = sizeof(gr_label_attrs), .decompose = linear_cross_entropy_decompose,
    .autocast = GR_LOW_PRECISION);
