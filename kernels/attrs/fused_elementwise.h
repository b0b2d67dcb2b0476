/* The attributes of `elementwise_chain`, the kernel that runs several fused elementwise ops. It
 * takes a slab of rows through all the ops, so intermediate results never leave the cache. On a
 * GPU, a slab is the few elements of one thread. */
#pragma once

#include "kernels/common/constants.h"
#include "kernels/common/kernel.h"

enum { GR_MAX_FUSED_OPS = 16, GR_FUSED_OPERANDS = 4 };

/* One of the ops. The launch's inputs are the operands of each op in turn, its output last. All are
 * scalars or have one rank, and are cut into slabs along axis 0. */
typedef struct gr_fused_op {
    const gr_kernel *kernel;
    gr_dtype dtype;
    gr_constants constants; /* its attributes, if it has any */
    int n_in;
    int slab[GR_FUSED_OPERANDS]; /* which slab of the workspace stands in for the operand, or -1 */
} gr_fused_op;

typedef struct gr_fused_attrs {
    int count, slabs;
    int64_t rows;      /* in a slab */
    size_t slab_bytes; /* the workspace has `slabs` of these for each thread */
    gr_fused_op ops[GR_MAX_FUSED_OPS];
} gr_fused_attrs;

/* A GPU fuses only what it computes in float32, over this many axes and with 32-bit offsets. */
enum { GR_FUSED_AXES = 4 };

static inline bool gr_fits_32_bits(const gr_view *x) {
    int64_t last = 0;
    for (int axis = 0; axis < x->rank; axis++) last += (x->shape[axis] - 1) * x->stride[axis];
    return last <= INT32_MAX && gr_count(x) <= INT32_MAX;
}
