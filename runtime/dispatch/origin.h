/* Where a tensor's values came from: a chain of grain's, or a file in PyTorch's layout.
 *
 * A square weight and its transpose look alike, so a copy, a rounding or an average of weights has
 * to carry their layout along, for the file that it is saved in to record. */
#pragma once

#include "runtime/dispatch/op.h"

/* The bits of a tensor's `origin`. lua/grain/ffi/origins.lua repeats them. */
enum {
    GR_FROM_GRAIN = 1,
    GR_FROM_TORCH = 2,
    GR_TRANSPOSED = 4, /* since then */
    GR_REARRANGED = 8, /* since then, by an op that may not keep each element in its place */
    GR_IN_CHAIN = 16   /* a parameter or buffer, whose origin stays whatever is written to it */
};

void gr_pass_on_origin(const gr_op *op, gr_tensors in, gr_tensors results);
