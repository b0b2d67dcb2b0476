/* What the copy kernel borrows from the elementwise ones. */
#pragma once

#include "kernels/cuda/launch.cuh"

/* Writes the launch's input, which may be a number, to its output, by way of a compute dtype. */
void gr_convert_elements(const gr_launch *k, gr_dtype compute);

/* Whether an operand of the indexer can move `count` elements at a time as one aligned vector. */
static inline bool gr_is_vectorizable(const gr_indexer &indexer, int operand, const gr_view *x,
                                      int64_t count) {
    bool aligned = (uintptr_t)x->data % (count * gr_dtype_size(x->dtype)) == 0;
    for (int axis = 1; axis < indexer.rank; axis++)
        aligned &= indexer.stride[axis][operand] % count == 0;
    return aligned && indexer.stride[0][operand] == 1;
}
