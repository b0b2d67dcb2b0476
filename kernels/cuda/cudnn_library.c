/* cuDNN on the device that this thread has entered: its handle, and the plans made so far. */
#include "kernels/cuda/cudnn_library.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/module.h"

enum { OLDEST_VERSION = 90800 };

/* None is ever freed: a captured graph may launch its code. */
typedef struct known_plan {
    gr_cudnn_problem problem;
    gr_cudnn_plan plan;
    char fields[];
} known_plan;

typedef struct library {
    cudnnHandle_t handle;
    void *tree; /* of entries, for tsearch */
} library;

static library libraries[GR_MAX_GPUS];

static bool succeeded(const char *call, cudnnStatus_t status) {
    return status == CUDNN_STATUS_SUCCESS || gr_cuda_failed(call, cudnnGetErrorString(status));
}

static int compare(const void *first, const void *second) {
    const gr_cudnn_problem *a = first, *b = second;
    if (a->planner != b->planner) return (uintptr_t)a->planner < (uintptr_t)b->planner ? -1 : 1;
    return memcmp(a->fields, b->fields, a->bytes);
}

/* NULL when the host's memory has run out. */
static const gr_cudnn_plan *plan_for(library *l, gr_cudnn_problem problem) {
    known_plan *const *known = (known_plan *const *)tfind(&problem, &l->tree, compare);
    if (known) return &(*known)->plan;
    known_plan *e = calloc(1, sizeof *e + problem.bytes);
    if (!e) return NULL;
    e->problem = problem;
    e->problem.fields = memcpy(e->fields, problem.fields, problem.bytes);
    if (!tsearch(e, &l->tree, compare)) return free(e), NULL;
    problem.planner(&e->plan, (gr_cudnn_target){.handle = l->handle}, problem.fields);
    return &e->plan;
}

/* The library that loads may be older than the one that grain was built with. */
static bool start(library *l) {
    cudnnHandle_t handle;
    if (cudnnGetVersion() < OLDEST_VERSION)
        return gr_cuda_failed("loading cuDNN", "grain needs version 9.8 or later");
    if (!succeeded("cudnnCreate", cudnnCreate(&handle))) return false;
    l->handle = handle;
    return true;
}

gr_kernel_needs gr_cudnn_prepare(gr_cudnn_problem problem) {
    library *l = &libraries[gr_cuda_entered()];
    if (!l->handle && !start(l)) return (gr_kernel_needs){.refusal = "cuDNN could not start"};
    const gr_cudnn_plan *plan = plan_for(l, problem);
    if (!plan) return (gr_kernel_needs){.refusal = "out of memory"};
    return (gr_kernel_needs){(size_t)plan->workspace, plan->refusal};
}

void gr_cudnn_run(gr_cudnn_problem problem, void *const *data, int count, void *workspace,
                  void *stream) {
    library *l = &libraries[gr_cuda_entered()];
    if (succeeded("cudnnSetStream", cudnnSetStream(l->handle, stream)))
        succeeded("cudnnBackendExecute",
                  gr_cudnn_execute(l->handle, plan_for(l, problem), data, count, workspace));
}
