/* cuDNN on the device that this thread has entered: its handle, and the plans made so far. */
#pragma once

#include "kernels/cuda/cudnn_plan.h"

typedef void gr_planner(gr_cudnn_plan *plan, gr_cudnn_target target, const void *problem);

/* Problems are compared as bytes, so their padding and unused fields must be zeros. */
typedef struct gr_cudnn_problem {
    gr_planner *planner;
    const void *fields;
    size_t bytes;
} gr_cudnn_problem;

/* Plans it, the first time. A capture forbids that, so a kernel's `prepare` must call this. */
gr_kernel_needs gr_cudnn_prepare(gr_cudnn_problem problem);
/* As gr_cudnn_execute. */
void gr_cudnn_run(gr_cudnn_problem problem, void *const *data, int count, void *workspace,
                  void *stream);
