/* Describing a convolution to cuDNN's graph interface, and choosing an engine for it. */
#pragma once

#include <cudnn.h>

#include "kernels/cuda/convolution.h"

/* The GPU to plan for: the one behind a handle, or one that a description stands for. */
typedef struct gr_cudnn_target {
    cudnnHandle_t handle;
    cudnnBackendDescriptor_t description;
} gr_cudnn_target;

/* Descriptors that were made together, and the first failure in making them. */
typedef struct gr_descriptors {
    cudnnBackendDescriptor_t at[10];
    int count;
    cudnnStatus_t status;
} gr_descriptors;

typedef struct gr_cudnn_plan {
    const char *refusal; /* why there is no plan, or NULL */
    int64_t workspace;
    gr_descriptors parts; /* the plan is the last, and may refer to the others */
} gr_cudnn_plan;

gr_cudnn_plan gr_cudnn_make_plan(gr_cudnn_target target, const gr_convolution *c, bool tf32);
void gr_cudnn_free_plan(gr_cudnn_plan *plan);
/* `data` is indexed by gr_conv_part. */
cudnnStatus_t gr_cudnn_execute(cudnnHandle_t handle, const gr_cudnn_plan *plan, void *const *data,
                               void *workspace);
