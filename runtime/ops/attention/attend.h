/* The fused op under scaled_dot_product_attention. kernels/attrs/attention.h lists its inputs. */
#pragma once

#include "kernels/attrs/attention.h"
#include "runtime/ops/ops.h"

extern const gr_op gr_op_attend, gr_op_attend_grad;

double gr_attention_arithmetic(const gr_launch *k);

/* Views the axis of heads as key heads x group. Keys then broadcast along the group. */
gr_tensor *gr_in_groups(gr_tensor *x, int64_t heads, int64_t group);

/* The shape of a batch of matrices. */
static inline gr_ints gr_matrices_shape(gr_ints batch, int64_t rows, int64_t columns) {
    gr_ints_push(&batch, rows);
    gr_ints_push(&batch, columns);
    return batch;
}

/* ---- A library's kernels for half precision, on inputs that are not in groups (flash.c) ---- */

/* Whether they are worth asking. They may still refuse, and the op then decomposes. */
bool gr_suits_flash(gr_tensor **in, const gr_attention_attrs *a);
gr_tensor *gr_flash_attention(gr_tensor **in, const gr_attention_attrs *a);
/* The result and the log-sums; and the gradients of q, k and v, given `in[GR_ATTENTION_GRAD]`. */
gr_tensors gr_flash_forward(gr_tensor **in, const gr_flash_attrs *a);
gr_tensors gr_flash_backward(gr_tensor **in, const gr_flash_attrs *a, gr_tensors results);
/* Applies `attend` or `attend_grad` in their place, and gives its results their shapes. */
gr_tensors gr_unfused(const gr_op *op, gr_tensor **in, const gr_attention_attrs *a);

/* Fails if the kernels for this kind of call disagree with the decomposition (flash_check.c). */
void gr_check_flash(gr_tensor **in, const gr_flash_attrs *a);
