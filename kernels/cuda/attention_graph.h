/* Attention and its gradient as cuDNN graphs, which the library runs as fused kernels. */
#pragma once

#include "kernels/cuda/cudnn_plan.h"

/* The numbers of the tensors. The first eight are batch x heads x time x width. */
typedef enum gr_attention_part {
    GR_PART_Q,
    GR_PART_K,
    GR_PART_V,
    GR_PART_Y,
    GR_PART_DQ,
    GR_PART_DK,
    GR_PART_DV,
    GR_PART_DY,
    GR_PART_BIAS,     /* added to the scores; its sizes are those of the scores, or 1 */
    GR_PART_LOG_SUMS, /* float32, the logarithm of each query's sum of exponentials */
    GR_PART_ROW_SUMS, /* as large as that, for the gradient to work in */
    GR_PART_DQ_SUMS,  /* float32 and as large as dq, for a gradient that `accumulates` */
    GR_PART_SEED,
    GR_PART_OFFSET, /* for dropout, an int64 each */
    /* Floats on the host: */
    GR_PART_SCALE,
    GR_PART_MINUS_INFINITY,
    GR_PART_KEPT_SHARE,
    GR_PART_KEPT_FACTOR,
    GR_ATTENTION_PARTS
} gr_attention_part;

typedef struct gr_attention_problem {
    int64_t shapes[GR_PART_BIAS + 1][4], strides[GR_PART_BIAS + 1][4];
    double dropout;
    gr_dtype dtype;
    bool backward, causal, has_bias;
    /* The gradient adds up dq with atomics, so its last bits vary. Otherwise cuDNN's workspace
     * holds two bytes for each pair of a query and a key. */
    bool accumulates;
} gr_attention_problem;

void gr_plan_attention(gr_cudnn_plan *plan, gr_cudnn_target target, const void *problem);
