/* The fused op under scaled_dot_product_attention. kernels/attrs/attention.h lists its inputs. */
#pragma once

#include "kernels/attrs/attention.h"
#include "runtime/ops/ops.h"

extern const gr_op gr_op_attend;

/* The shape of a batch of matrices. */
static inline gr_ints gr_matrices_shape(gr_ints batch, int64_t rows, int64_t columns) {
    gr_ints_push(&batch, rows);
    gr_ints_push(&batch, columns);
    return batch;
}
