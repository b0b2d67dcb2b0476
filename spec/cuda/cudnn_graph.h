/* A graph of operations, as the stand-in for cuDNN holds it. */
#pragma once

#include <cudnn.h>

#include <map>
#include <vector>

#include "spec/cuda/numbers.h"

namespace emulation::cudnn {

enum { MOST_SPATIAL = 3 };
/* The tensors of a convolution, any of which may be its result. */
enum { X, W, Y, TENSORS };

struct tensor {
    int64_t id, alignment, rank, size[2 + MOST_SPATIAL], stride[2 + MOST_SPATIAL];
    gr_dtype dtype;
    bool is_virtual, by_value;

    int64_t extent() const {
        int64_t last = 0;
        for (int axis = 0; axis < rank; axis++) last += (size[axis] - 1) * stride[axis];
        return last + 1;
    }
};

struct window {
    int64_t rank, before[MOST_SPATIAL], after[MOST_SPATIAL], stride[MOST_SPATIAL],
        dilation[MOST_SPATIAL];
    bool flipped;
    gr_dtype compute;
};

enum kind { CONVOLUTION, MATMUL, POINTWISE, REDUCTION, RESHAPE, RANDOM };

struct operation {
    kind what;
    std::vector<tensor> tensors;
    int result; /* its place among the tensors: last, but for a convolution's gradient */
    window w;
    int mode;           /* of a pointwise operation or a reduction */
    int64_t axis;       /* of an index */
    double probability; /* of a 1 in a draw */
};

struct bindings {
    std::map<int64_t, void *> addresses;
    std::map<int64_t, float> numbers; /* those passed by value */
};

/* Runs the operations in the order given. With `tf32`, float32 inputs are rounded first. */
void run_graph(const std::vector<operation> &graph, const bindings &bound, bool tf32);

} // namespace emulation::cudnn
