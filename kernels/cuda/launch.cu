/* The host's side of launch.cuh: the list of kernels, and indexers. */
#include "kernels/cuda/launch.cuh"

#include <string.h>

extern "C" {
#include "kernels/cpu/loop.h"
}

static const gr_cuda_kernel *kernels;

gr_cuda_kernel::gr_cuda_kernel(const char *op, unsigned dtypes, void (*run)(const gr_launch *),
                               gr_kernel_needs (*prepare)(const gr_launch *), uint32_t converts,
                               const void *data)
    : kernel{op, dtypes, run, prepare, data}, next(kernels) {
    kernel.converts = converts;
    kernels = this;
}

const gr_kernel *gr_cuda_find(const char *op, gr_dtype dtype) {
    for (const gr_cuda_kernel *k = kernels; k; k = k->next)
        if (k->kernel.dtypes & GR_ONLY(dtype) && strcmp(k->kernel.op, op) == 0) return &k->kernel;
    return nullptr;
}

gr_indexer gr_indexer_for(const gr_view *const *operands, int count) {
    static_assert(GR_INDEXER_OPERANDS == GR_LOOP_OPERANDS);
    gr_loop loop;
    gr_loop_over(&loop, operands, count);
    gr_indexer indexer = {loop.rank, loop.count};
    for (int axis = 0; axis < loop.rank; axis++) {
        indexer.size[axis] = loop.size[axis];
        for (int i = 0; i < count; i++)
            indexer.stride[axis][i] = loop.step[axis][i] / gr_dtype_size(operands[i]->dtype);
    }
    return indexer;
}
