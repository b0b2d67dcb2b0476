/* Convolutions on cuDNN, whose plans are kept by shape. */
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/cublas.h"
#include "kernels/cuda/cudnn_plan.h"
#include "kernels/cuda/module.h"

/* A compiled step keeps the workspace that it was planned with, while the TF32 setting may change.
 * So a float32 convolution gets both plans at once. None is ever freed: a captured graph may
 * launch its code. */
typedef struct plans {
    gr_convolution convolution;
    gr_cudnn_plan strict, fast;
} plans;

typedef struct library {
    cudnnHandle_t handle;
    void *tree; /* of plans, for tsearch */
} library;

static library libraries[GR_MAX_GPUS];

static bool succeeded(const char *call, cudnnStatus_t status) {
    return status == CUDNN_STATUS_SUCCESS || gr_cuda_failed(call, cudnnGetErrorString(status));
}

enum { KEY_SIZE = 6 + 6 * GR_MAX_SPATIAL };

/* The numbers that tell convolutions apart, without the struct's padding and unused axes. */
static void write_key(const gr_convolution *c, int64_t *key) {
    const gr_window *w = &c->attrs.window;
    const int64_t whole[] = {c->result, c->dtype, c->batch, c->inputs, c->outputs, c->attrs.groups};
    memcpy(key, whole, sizeof whole);
    for (int64_t i = 0; i < w->rank; i++) {
        const int64_t axis[] = {w->in[i],     w->out[i],      w->size[i],
                                w->stride[i], w->dilation[i], w->before[i]};
        memcpy(key + 6 + 6 * i, axis, sizeof axis);
    }
}

static int compare(const void *a, const void *b) {
    int64_t keys[2][KEY_SIZE] = {0};
    write_key(a, keys[0]);
    write_key(b, keys[1]);
    return memcmp(keys[0], keys[1], sizeof keys[0]);
}

/* NULL when the host's memory has run out. */
static const plans *plans_for(library *l, const gr_convolution *c) {
    plans *const *known = (plans *const *)tfind(c, &l->tree, compare);
    if (known) return *known;
    plans *p = calloc(1, sizeof *p);
    if (p) p->convolution = *c;
    if (!p || !tsearch(p, &l->tree, compare)) {
        free(p);
        return NULL;
    }
    gr_cudnn_target target = {.handle = l->handle};
    p->fast = p->strict = gr_cudnn_make_plan(target, c, false);
    if (c->dtype == GR_FLOAT32 && !p->strict.refusal) p->fast = gr_cudnn_make_plan(target, c, true);
    if (p->fast.refusal) p->fast = p->strict;
    return p;
}

gr_kernel_needs gr_cudnn_prepare(const gr_convolution *c) {
    library *l = &libraries[gr_cuda_entered()];
    cudnnHandle_t handle = l->handle;
    if (!handle && !succeeded("cudnnCreate", cudnnCreate(&handle)))
        return (gr_kernel_needs){.refusal = "cuDNN could not start"};
    l->handle = handle;
    const plans *p = plans_for(l, c);
    if (!p) return (gr_kernel_needs){.refusal = "out of memory"};
    return (gr_kernel_needs){gr_max(p->strict.workspace, p->fast.workspace), p->strict.refusal};
}

void gr_cudnn_convolve(const gr_convolution *c, void *const *data, void *workspace, void *stream) {
    library *l = &libraries[gr_cuda_entered()];
    const plans *p = plans_for(l, c);
    const gr_cudnn_plan *plan = gr_tf32_allowed() ? &p->fast : &p->strict;
    if (succeeded("cudnnSetStream", cudnnSetStream(l->handle, stream)))
        succeeded("cudnnBackendExecute", gr_cudnn_execute(l->handle, plan, data, workspace));
}
