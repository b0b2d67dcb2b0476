/* Losses on class labels. The mean is over the labels that are not ignored, and 0 if all are. */
#include <math.h>

#include "runtime/dispatch/autocast.h"
#include "runtime/ops/kernel_dtype.h"
#include "runtime/ops/loss/loss.h"

/* ---- On rows of scores, with a vector of int64 labels ---- */

static void check_labels_infer(gr_call *c) { gr_output(c, gr_shape(c->in[0]), GR_INT64); }

/* Gives the labels back with ignored ones as 0, having checked that the rest name a class. */
GR_OP(check_labels, .attrs_size = sizeof(gr_label_attrs), .infer = check_labels_infer,
      GR_BATCH_FIRST(GR_IN(0)));

static gr_tensor *counts(gr_tensor *labels, const gr_label_attrs *a) {
    return gr_ne(labels, gr_number((double)a->ignore_index));
}

gr_tensor *gr_label_count(gr_tensor *labels, const gr_label_attrs *a) {
    return gr_maximum(gr_sum(counts(labels, a), GR_ALL_AXES, false), gr_number(1));
}

static gr_tensor *label_column(gr_tensor *labels, const gr_label_attrs *a) {
    return gr_unsqueeze(GR_APPLY(check_labels, a, labels), 1);
}

static gr_tensor *at_labels(gr_tensor *rows, gr_tensor *column) {
    return gr_reshape(gr_gather(rows, 1, column), GR_INTS(gr_size(column, 0)));
}

static gr_tensor *nll_of_rows(gr_tensor *log_probs, gr_tensor *labels, const gr_label_attrs *a) {
    gr_tensor *losses =
        gr_only_where(counts(labels, a), gr_neg(at_labels(log_probs, label_column(labels, a))));
    if (a->reduction != GR_REDUCE_MEAN) return gr_reduce_loss(losses, a->reduction);
    return gr_div(gr_sum(losses, GR_ALL_AXES, false), gr_label_count(labels, a));
}

gr_tensor *gr_softmax_errors(gr_tensor *log_probs, gr_tensor *labels, gr_tensor *g,
                             const gr_label_attrs *a) {
    gr_tensor *column = label_column(labels, a);
    gr_tensor *errors =
        gr_scatter(gr_exp(log_probs), 1, column, gr_expm1(gr_gather(log_probs, 1, column)), false);
    return gr_only_where(gr_unsqueeze(counts(labels, a), 1),
                         g ? gr_mul(errors, gr_unsqueeze(g, -1)) : errors);
}

/* (g, logits, labels, normalisers) to g (softmax(logits) - one_hot(labels)) / count */
static void softmax_loss_grad_infer(gr_call *c) {
    c->in[0] = gr_contiguous(c->in[0]);
    gr_output(c, gr_shape(c->in[1]), c->in[1]->dtype);
}

static void softmax_loss_grad_decompose(gr_call *c) {
    const gr_label_attrs *a = c->attrs;
    gr_tensor *g = c->in[0], *labels = c->in[2];
    if (a->reduction == GR_REDUCE_MEAN) g = gr_div(g, gr_label_count(labels, a));
    gr_return(c, gr_softmax_errors(gr_log_softmax(gr_widen(c->in[1]), 1), labels, g, a));
}

GR_OP(softmax_loss_grad, .attrs_size = sizeof(gr_label_attrs), .infer = softmax_loss_grad_infer,
      .decompose = softmax_loss_grad_decompose);

/* The hidden output holds each row's largest logit, and sum(exp(logit - largest)) - 1. */
static void softmax_loss_infer(gr_call *c) {
    const gr_label_attrs *a = c->attrs;
    gr_tensor *logits = c->in[0] = gr_contiguous(c->in[0]);
    gr_dtype dtype = gr_compute_dtype(c->dtype = logits->dtype);
    gr_output(c, a->reduction == GR_REDUCE_NONE ? gr_shape(c->in[1]) : GR_SCALAR, dtype);
    gr_output(c, GR_INTS(gr_size(logits, 0), 2), dtype);
}

static void softmax_loss_decompose(gr_call *c) {
    gr_return(c, nll_of_rows(gr_log_softmax(gr_widen(c->in[0]), 1), c->in[1], c->attrs));
}

static void softmax_loss_vjp(gr_vjp *v) {
    v->grad_in[0] =
        GR_APPLY(softmax_loss_grad, v->attrs, v->grad_out[0], v->in[0], v->in[1], v->out[1]);
}

GR_OP(softmax_loss, .attrs_size = sizeof(gr_label_attrs), .infer = softmax_loss_infer,
      .decompose = softmax_loss_decompose, .vjp = softmax_loss_vjp, .saves = GR_ALL_IN | GR_OUT(1),
      .hidden = 1);

gr_tensor *gr_logits_for_kernel(gr_tensor *logits) {
    return gr_cast(logits, gr_kernel_dtype(&gr_op_softmax_loss, logits, logits->dtype));
}

/* (logits, labels) to each row's loss and its gradient, which the kernel writes over the logits. */
static void softmax_errors_infer(gr_call *c) {
    gr_output(c, gr_shape(c->in[1]), gr_compute_dtype(c->dtype = c->in[0]->dtype));
    gr_return(c, c->in[0] = gr_contiguous(c->in[0]));
}

static void softmax_errors_decompose(gr_call *c) {
    gr_tensor *log_probs = gr_log_softmax(gr_widen(c->in[0]), 1);
    gr_return(c, nll_of_rows(log_probs, c->in[1], c->attrs));
    gr_return(c, gr_softmax_errors(log_probs, c->in[1], NULL, c->attrs));
}

GR_OP(softmax_errors, .attrs_size = sizeof(gr_label_attrs), .infer = softmax_errors_infer,
      .decompose = softmax_errors_decompose);

/* ---- With options ---- */

typedef struct class_loss_attrs {
    int axis, reduction;
    int64_t ignore_index, p;
    double label_smoothing, margin;
} class_loss_attrs;

typedef struct batch {
    gr_tensor *scores; /* rows x classes */
    gr_tensor *labels; /* int64, one for each row; or probabilities in the shape of the scores */
    gr_tensor *weight; /* of each class, or NULL */
    gr_label_attrs rows;
    const class_loss_attrs *options;
} batch;

static gr_tensor *row_sums(gr_tensor *x) { return gr_sum(x, GR_INTS(1), false); }

/* Each row's weight: its class's, or 0 if it is ignored. */
static gr_tensor *row_weights(const batch *b) {
    gr_tensor *counted = counts(b->labels, &b->rows);
    if (!b->weight) return gr_cast(counted, b->scores->dtype);
    return gr_only_where(
        counted, gr_index_select(b->weight, 0, GR_APPLY(check_labels, &b->rows, b->labels)));
}

/* The mean is over the rows' weights. */
static gr_tensor *weighted_nll(const batch *b, gr_tensor *log_probs) {
    double smoothing = b->options->label_smoothing;
    gr_tensor *weights = row_weights(b), *counted = counts(b->labels, &b->rows);
    gr_tensor *picked =
        gr_only_where(counted, at_labels(log_probs, label_column(b->labels, &b->rows)));
    gr_tensor *gains = gr_times_log(gr_scale(weights, 1 - smoothing), picked);
    if (smoothing > 0) {
        gr_tensor *all = row_sums(b->weight ? gr_times_log(b->weight, log_probs) : log_probs);
        gains = gr_scaled_add(1, gains, smoothing / (double)b->rows.classes,
                              gr_only_where(counted, all));
    }
    if (b->rows.reduction != GR_REDUCE_MEAN)
        return gr_reduce_loss(gr_neg(gains), b->rows.reduction);
    gr_tensor *total = gr_sum(weights, GR_ALL_AXES, false);
    return gr_div(gr_sum(gr_neg(gains), GR_ALL_AXES, false),
                  gr_where(gr_eq(total, gr_number(0)), gr_number(1), total));
}

static gr_tensor *mean_over_rows(const batch *b, gr_tensor *losses) {
    bool none_to_average = b->rows.reduction == GR_REDUCE_MEAN && gr_numel(losses) == 0;
    return gr_reduce_loss(losses, none_to_average ? GR_REDUCE_SUM : b->rows.reduction);
}

static gr_tensor *soft_cross_entropy(const batch *b) {
    double smoothing = b->options->label_smoothing;
    if (b->rows.ignore_index != GR_USUAL_IGNORE_INDEX)
        return gr_fail("'ignore_index' needs class labels, not probabilities");
    gr_tensor *shares = b->labels;
    if (smoothing > 0)
        shares =
            gr_scaled_add(1 - smoothing, shares, smoothing / (double)b->rows.classes, gr_number(1));
    if (b->weight) shares = gr_mul(shares, b->weight);
    return mean_over_rows(b, gr_neg(row_sums(gr_times_log(shares, gr_log_softmax(b->scores, 1)))));
}

static gr_tensor *nll(const batch *b) {
    return b->weight ? weighted_nll(b, b->scores) : nll_of_rows(b->scores, b->labels, &b->rows);
}

static gr_tensor *cross_entropy(const batch *b) {
    double smoothing = b->options->label_smoothing;
    if (!gr_check_range(gr_number(smoothing), 0, 1, "'label_smoothing' must be from 0 to 1"))
        return gr_poison();
    if (b->labels->rank == 2) return soft_cross_entropy(b);
    if (b->weight || smoothing > 0) return weighted_nll(b, gr_log_softmax(b->scores, 1));
    return GR_APPLY(softmax_loss, &b->rows, b->scores, b->labels);
}

static gr_tensor *multi_margin(const batch *b) {
    const class_loss_attrs *a = b->options;
    if (a->p != 1 && a->p != 2) return gr_fail("'p' must be 1 or 2, not %lld", (long long)a->p);
    gr_tensor *column = label_column(b->labels, &b->rows);
    gr_tensor *excess =
        gr_relu(gr_shift(gr_sub(b->scores, gr_gather(b->scores, 1, column)), a->margin));
    excess = gr_scatter(a->p == 2 ? gr_square(excess) : excess, 1, column, gr_number(0), false);
    return mean_over_rows(b, gr_mul(gr_mean(excess, GR_INTS(1), false), row_weights(b)));
}

/* ---- On any shape ---- */

static bool check_scores(const gr_tensor *x, int axis) {
    return gr_check_float(x, "the scores") &&
           GR_REQUIRE(axis != GR_NO_AXIS || x->rank <= 2,
                      "say which axis of shape %s holds the classes, as in { axis = -1 }",
                      gr_shape_text(x));
}

static void over_rows(gr_call *c, gr_tensor *(*loss)(const batch *), bool soft) {
    const class_loss_attrs *a = c->attrs;
    gr_tensor *x = c->in[0], *labels = c->in[1], *weight = c->in[2];
    if (!check_scores(x, a->axis)) return;
    int axis = a->axis == GR_NO_AXIS ? -1 : a->axis;
    gr_tensor *scores = gr_move_axis(x, axis, -1);
    int64_t classes = gr_size(scores, -1);
    if (!GR_REQUIRE(scores->rank > 0 && classes > 0, "scores of shape %s have no classes",
                    gr_shape_text(x)))
        return;
    gr_ints shape = gr_shape(scores);
    gr_ints_remove(&shape, scores->rank - 1);
    if (!GR_REQUIRE(soft || gr_has_shape(labels, shape),
                    "scores of shape %s need labels of shape %s, not %s", gr_shape_text(x),
                    gr_ints_text(shape), gr_shape_text(labels)) ||
        !GR_REQUIRE(!weight || gr_has_shape(weight, GR_INTS(classes)),
                    "'weight' must hold one number for each of the %lld classes, not shape %s",
                    (long long)classes, gr_shape_text(weight)) ||
        (soft && !gr_check_range(labels, 0, INFINITY, "soft labels must be at least 0")))
        return;
    bool is_fused = loss == cross_entropy && !soft && !weight && a->label_smoothing == 0;
    scores = gr_rows(is_fused ? gr_logits_for_kernel(scores) : gr_widen(scores));
    labels = soft ? gr_cast(gr_rows(gr_move_axis(labels, axis, -1)), scores->dtype)
                  : gr_contiguous(gr_reshape(gr_as_indices(labels), GR_INTS(gr_numel(labels))));
    batch b = {scores,
               labels,
               gr_cast(weight, scores->dtype),
               {classes, a->ignore_index, a->reduction},
               a};
    /* These ops apply autocast themselves, since the dispatcher would widen all the logits. */
    gr_tensor *result =
        gr_cast(loss(&b), gr_autocast() == GR_NO_DTYPE ? x->dtype : gr_compute_dtype(x->dtype));
    gr_return(c, a->reduction == GR_REDUCE_NONE ? gr_reshape(result, shape) : result);
}

static void nll_loss_decompose(gr_call *c) { over_rows(c, nll, false); }

static void cross_entropy_decompose(gr_call *c) {
    over_rows(c, cross_entropy, gr_is_float(c->in[1]->dtype) && gr_same_shape(c->in[0], c->in[1]));
}

static void multi_margin_loss_decompose(gr_call *c) {
    ((class_loss_attrs *)c->attrs)->ignore_index = INT64_MIN;
    over_rows(c, multi_margin, false);
}

#define CLASS_LOSS(id, text, scores, ...)                                                          \
    GR_OP(id, .doc = (text),                                                                       \
          GR_PARAMS(GR_INPUT(scores, TENSOR), GR_INPUT(labels, TENSOR), __VA_ARGS__,               \
                    GR_OPTION(class_loss_attrs, axis, AXIS, .fallback = GR_NO_AXIS),               \
                    GR_REDUCTION(class_loss_attrs)),                                               \
          .attrs_size = sizeof(class_loss_attrs), .decompose = id##_decompose)
#define WEIGHT_INPUT GR_INPUT(weight, TENSOR, .optional = true)
#define IGNORE_INDEX GR_IGNORE_INDEX(class_loss_attrs)

CLASS_LOSS(nll_loss, "Minus the log-probability of each label; labels count from 0.", log_probs,
           WEIGHT_INPUT, IGNORE_INDEX);
CLASS_LOSS(cross_entropy, "nll_loss of log_softmax, in one stable step; labels count from 0.",
           logits, WEIGHT_INPUT, IGNORE_INDEX,
           GR_OPTION(class_loss_attrs, label_smoothing, NUMBER));
CLASS_LOSS(multi_margin_loss,
           "The hinge loss: how far the other classes come within `margin` of the label's score.",
           scores, GR_ATTR(class_loss_attrs, p, INT, .optional = true, .fallback = 1),
           GR_ATTR(class_loss_attrs, margin, NUMBER, .optional = true, .fallback = 1),
           WEIGHT_INPUT);
