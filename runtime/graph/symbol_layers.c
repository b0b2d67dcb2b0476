/* The ops behind those of grain.symbol's layers that need their input's rank or a gradient of their
 * own. A file may name them, so each checks its arguments. */
#include "runtime/dispatch/node.h"
#include "runtime/ops/ops.h"

enum { BY_NOTHING, BY_BATCH, BY_VALID };
enum { INSTANCE, CHANNEL, SPATIAL };

typedef struct layer_attrs {
    double grad_scale, valid_thresh, eps;
    int64_t ignore_label;
    int normalization, mode;
    bool use_ignore, multi_output, preserve_shape;
} layer_attrs;

#define LOSS_OPTIONS                                                                               \
    GR_OPTION(layer_attrs, grad_scale, NUMBER, .fallback = 1),                                     \
        GR_OPTION(layer_attrs, normalization, CHOICE, GR_CHOICES("null", "batch", "valid"))

static bool check_batch(const gr_tensor *x, int least_rank) {
    return gr_check_float(x, "the input") &&
           GR_REQUIRE(x->rank >= least_rank, "the input must be batch x channels%s, not %s",
                      least_rank > 2 ? " x spatial axes" : "", gr_shape_text(x));
}

static gr_ints axes_from(int first, const gr_tensor *x) {
    gr_ints axes = {0};
    for (int axis = first; axis < x->rank; axis++) gr_ints_push(&axes, axis);
    return axes;
}

/* One row for each sample. */
static gr_tensor *samples(gr_tensor *x) {
    return gr_reshape(x, GR_INTS(x->shape[0], gr_product_of(x->shape + 1, x->rank - 1)));
}

/* How many of `flags` hold, but at least 1. */
static gr_tensor *count_true(gr_tensor *flags, gr_dtype dtype) {
    return gr_cast(gr_maximum(gr_sum(flags, GR_ALL_AXES, false), gr_number(1)), dtype);
}

/* ---- Heads: each passes its input on, and starts a gradient whatever reaches it ---- */

static void head_infer(gr_call *c) {
    if (gr_check_float(c->in[0], "the input")) gr_output_like(c, c->in[0], c->in[0]->dtype);
}

static void head_fill(gr_call *c) { gr_write(c->out[0], c->in[0]); }

static void make_loss_vjp(gr_vjp *v) {
    const layer_attrs *a = v->attrs;
    gr_tensor *x = v->in[0], *g = gr_full(GR_SCALAR, a->grad_scale, GR_FLOAT64, x->device);
    if (a->normalization == BY_BATCH) g = gr_div(g, gr_number((double)gr_size(x, 0)));
    if (a->normalization == BY_VALID)
        g = gr_div(g, count_true(gr_gt(x, gr_number(a->valid_thresh)), GR_FLOAT64));
    v->grad_in[0] = gr_expand(gr_cast(g, x->dtype), gr_shape(x));
}

GR_OP(make_loss,
      GR_PARAMS(GR_INPUT(x, TENSOR), LOSS_OPTIONS, GR_OPTION(layer_attrs, valid_thresh, NUMBER)),
      .attrs_size = sizeof(layer_attrs), .infer = head_infer, .fill = head_fill,
      .vjp = make_loss_vjp, .saves = GR_IN(0));

/* (y, x, g) to y, with g as the gradient of x. */
static void with_gradient_vjp(gr_vjp *v) { v->grad_in[1] = v->in[2]; }

GR_OP(with_gradient, .infer = head_infer, .fill = head_fill, .vjp = with_gradient_vjp,
      .saves = GR_IN(2));

/* ---- Softmax ---- */

static gr_tensor *softmax_of_samples(gr_tensor *x) {
    return gr_reshape(gr_softmax(samples(x), 1), gr_shape(x));
}

static void softmax_activation_decompose(gr_call *c) {
    gr_tensor *x = c->in[0];
    bool by_channel = ((const layer_attrs *)c->attrs)->mode == CHANNEL;
    if (check_batch(x, 2)) gr_return(c, by_channel ? gr_softmax(x, 1) : softmax_of_samples(x));
}

GR_OP(softmax_activation,
      GR_PARAMS(GR_INPUT(x, TENSOR),
                GR_OPTION(layer_attrs, mode, CHOICE, GR_CHOICES("instance", "channel"))),
      .attrs_size = sizeof(layer_attrs), .decompose = softmax_activation_decompose);

extern const gr_op gr_op_check_labels;

/* (p - one_hot(labels)) / count, for probabilities whose classes lie along `axis`. */
static gr_tensor *label_errors(gr_tensor *p, int axis, gr_tensor *labels, const layer_attrs *a) {
    gr_ints shape = gr_shape(p), column = shape;
    gr_ints_remove(&shape, axis);
    column.at[axis] = 1;
    if (gr_numel(labels) != gr_product_of(shape.at, shape.count) ||
        gr_size(labels, 0) != shape.at[0])
        return gr_fail("the labels have shape %s, but the input needs %s", gr_shape_text(labels),
                       gr_ints_text(shape));
    gr_label_attrs range = {p->shape[axis], a->use_ignore ? a->ignore_label : INT64_MIN};
    labels = gr_contiguous(gr_flat(gr_as_indices(labels)));
    gr_tensor *places = gr_reshape(GR_APPLY(check_labels, &range, labels), column);
    gr_tensor *counted = gr_ne(gr_reshape(labels, column), gr_number((double)range.ignore_index));
    gr_tensor *errors = gr_only_where(counted, gr_scatter(p, axis, places, gr_number(-1), true));
    if (a->normalization == BY_VALID) return gr_div(errors, count_true(counted, p->dtype));
    int64_t positions = a->multi_output ? gr_product_of(shape.at + 1, shape.count - 1) : 1;
    int64_t batch = a->preserve_shape && !a->multi_output ? gr_numel(labels) : shape.at[0];
    return gr_div(errors,
                  gr_number((double)(positions * (a->normalization == BY_BATCH ? batch : 1))));
}

/* The labels matter only to the gradient, so inference needs none that fit. */
static void softmax_output_decompose(gr_call *c) {
    const layer_attrs *a = c->attrs;
    gr_tensor *x = c->in[0], *label = c->in[1];
    if (!check_batch(x, 2)) return;
    gr_tensor *scores = gr_widen(a->multi_output || a->preserve_shape ? x : samples(x));
    int axis = a->multi_output ? 1 : scores->rank - 1;
    gr_tensor *p = gr_softmax(scores, axis), *y = gr_cast(gr_reshape(p, gr_shape(x)), x->dtype);
    if (gr_wants_grad(GR_TENSORS(x)) && !gr_failed()) {
        gr_tensor *errors = gr_same_shape(label, x)
                                ? gr_sub(y, gr_detach(label))
                                : gr_reshape(label_errors(p, axis, label, a), gr_shape(x));
        y = GR_APPLY(with_gradient, NULL, gr_detach(y), x, gr_scale(errors, a->grad_scale));
    }
    gr_return(c, y);
}

GR_OP(softmax_output,
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(label, TENSOR), LOSS_OPTIONS,
                GR_OPTION(layer_attrs, ignore_label, INT, .fallback = -1),
                GR_OPTION(layer_attrs, use_ignore, BOOL),
                GR_OPTION(layer_attrs, multi_output, BOOL),
                GR_OPTION(layer_attrs, preserve_shape, BOOL)),
      .attrs_size = sizeof(layer_attrs), .decompose = softmax_output_decompose);

/* ---- Over whole samples and images ---- */

/* x / sqrt(sum(x^2) + eps) */
static void l2_normalize_decompose(gr_call *c) {
    const layer_attrs *a = c->attrs;
    gr_tensor *x = gr_widen(c->in[0]);
    if (!check_batch(x, a->mode == SPATIAL ? 3 : 2)) return;
    gr_ints axes = a->mode == CHANNEL ? GR_INTS(1) : axes_from(a->mode == SPATIAL ? 2 : 1, x);
    gr_tensor *norm = gr_sqrt(gr_shift(gr_sum(gr_square(x), axes, true), a->eps));
    gr_return(c, gr_cast(gr_div(x, norm), c->in[0]->dtype));
}

GR_OP(l2_normalize,
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_OPTION(layer_attrs, eps, NUMBER, .fallback = 1e-10),
                GR_OPTION(layer_attrs, mode, CHOICE, GR_CHOICES("instance", "channel", "spatial"))),
      .attrs_size = sizeof(layer_attrs), .decompose = l2_normalize_decompose);

static void global_pool_decompose(gr_call *c) {
    static gr_tensor *(*const reduce[])(gr_tensor *, gr_ints, bool) = {gr_largest, gr_mean, gr_sum};
    gr_tensor *x = c->in[0];
    if (check_batch(x, 3))
        gr_return(c, reduce[((const layer_attrs *)c->attrs)->mode](x, axes_from(2, x), true));
}

GR_OP(global_pool,
      GR_PARAMS(GR_INPUT(x, TENSOR),
                GR_OPTION(layer_attrs, mode, CHOICE, GR_CHOICES("max", "avg", "sum"))),
      .attrs_size = sizeof(layer_attrs), .decompose = global_pool_decompose);
