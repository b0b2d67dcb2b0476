/* A convolution, or one of its gradients, as a cuDNN graph of one operation. */
#pragma once

#include "kernels/attrs/attrs.h"
#include "kernels/cuda/cudnn_plan.h"

/* The three tensors of y = x * w. Any two give the third, or its gradient. */
typedef enum gr_conv_part { GR_CONV_X, GR_CONV_W, GR_CONV_Y, GR_CONV_PARTS } gr_conv_part;

/* All three are dense. Tensor cores want them channels-last. Strict float32 may not use those, and
 * cuDNN's other fast engines want them channels-first. */
typedef struct gr_convolution {
    gr_conv_part result;
    gr_dtype dtype;
    int64_t batch, inputs, outputs; /* the channels of all groups together */
    gr_conv_attrs attrs;
    bool channels_first;
} gr_convolution;

/* The tensors are numbered by gr_conv_part. */
void gr_plan_convolution(gr_cudnn_plan *plan, gr_cudnn_target target, const void *convolution);
