/* Describing a graph of operations to cuDNN's back-end interface, and choosing an engine for it. */
#pragma once

#include <cudnn.h>

#include "kernels/common/kernel.h"

typedef cudnnBackendDescriptor_t gr_descriptor;

/* The GPU to plan for: the one behind a handle, or one that a description stands for. */
typedef struct gr_cudnn_target {
    cudnnHandle_t handle;
    gr_descriptor description;
} gr_cudnn_target;

/* Descriptors that were made together, and the first failure in making them. */
typedef struct gr_descriptors {
    gr_descriptor at[160];
    int count;
    cudnnStatus_t status;
} gr_descriptors;

/* Each of these acts on the latest descriptor, and does nothing after a failure. */
void gr_begin_descriptor(gr_descriptors *d, cudnnBackendDescriptorType_t type);
void gr_set_values(gr_descriptors *d, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t count, const void *values);
void gr_set_integer(gr_descriptors *d, cudnnBackendAttributeName_t name, int64_t value);
void gr_set_type(gr_descriptors *d, cudnnBackendAttributeName_t name, gr_dtype dtype);
void gr_set_part(gr_descriptors *d, cudnnBackendAttributeName_t name, gr_descriptor part);
/* NULL after a failure. */
gr_descriptor gr_finish_descriptor(gr_descriptors *d);

/* Every tensor in device memory is aligned to this many bytes. */
enum { GR_CUDNN_ALIGNMENT = 16 };

/* A virtual tensor exists only between two operations. One that is passed by value is a float. */
typedef enum gr_residence { GR_ON_DEVICE, GR_VIRTUAL, GR_BY_VALUE } gr_residence;

/* Describes the shape, strides and dtype of a view. `number` tells it from the graph's other
 * tensors, and is the place of its address for gr_cudnn_execute. */
gr_descriptor gr_describe_tensor(gr_descriptors *d, const gr_view *x, int number,
                                 gr_residence residence);

typedef struct gr_cudnn_plan {
    const char *refusal; /* why there is no plan, or NULL */
    int64_t workspace;
    gr_descriptors parts; /* the plan is the last, and may refer to the others */
} gr_cudnn_plan;

/* What an engine may do. */
typedef struct gr_engine_rules {
    bool tensor_cores;
    int64_t most_workspace;
    bool may_vary; /* in its last bits, from run to run */
} gr_engine_rules;

/* Completes a plan whose parts describe these operations, or leaves it with only a refusal. */
void gr_choose_engine(gr_cudnn_plan *plan, gr_cudnn_target target, const gr_descriptor *operations,
                      int count, gr_engine_rules rules);
void gr_cudnn_free_plan(gr_cudnn_plan *plan);

enum { GR_MOST_ADDRESSES = 32 };

/* `data` has the address of each tensor by its number, and NULL for numbers that the graph lacks.
 */
cudnnStatus_t gr_cudnn_execute(cudnnHandle_t handle, const gr_cudnn_plan *plan, void *const *data,
                               int count, void *workspace);
