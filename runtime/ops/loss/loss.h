/* What the files of losses share. A loss is computed in float32 at least, and rounded once. */
#pragma once

#include "runtime/ops/elementwise/math_ops.h"

/* Fails unless x is floating-point and `other`, named by `what`, has its shape. */
bool gr_check_pair(const gr_tensor *x, const gr_tensor *other, const char *what);
/* weight * logarithm, but 0 for 0 times minus infinity. */
gr_tensor *gr_times_log(gr_tensor *weight, gr_tensor *logarithm);

/* ---- On rows of scores, with a vector of int64 labels (class_loss.c) ---- */

enum { GR_USUAL_IGNORE_INDEX = -100 };
#define GR_IGNORE_INDEX(attrs)                                                                     \
    GR_OPTION(attrs, ignore_index, INT, .fallback = GR_USUAL_IGNORE_INDEX)

extern const gr_op gr_op_check_labels, gr_op_softmax_loss, gr_op_softmax_errors;

/* What a mean divides by: how many labels are not ignored, but at least 1. */
gr_tensor *gr_label_count(gr_tensor *labels, const gr_label_attrs *a);
/* g (softmax - one_hot(labels)), where `g` is NULL, a scalar, or a number for each row. */
gr_tensor *gr_softmax_errors(gr_tensor *log_probs, gr_tensor *labels, gr_tensor *g,
                             const gr_label_attrs *a);

/* As float32 at least, unless the device's kernels for cross entropy read halves. */
gr_tensor *gr_logits_for_kernel(gr_tensor *logits);
