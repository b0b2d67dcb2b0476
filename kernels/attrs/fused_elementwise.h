/* The attributes of `elementwise_chain`: several elementwise launches of one shape, run together
 * a slab at a time, so that what passes between them never leaves the cache. */
#ifndef GRAIN_CHAIN_H
#define GRAIN_CHAIN_H

#include "kernels/common/kernel.h"

enum { GR_MAX_FUSED_OPS = 16, GR_FUSED_OPERANDS = 4 };

/* The launch's inputs are the operands of each link in turn, its output last. All have the chain's
 * rank, or none, and are cut into slabs along axis 0. */
typedef struct gr_fused_op {
    const gr_kernel *kernel;
    gr_dtype dtype;
    int n_in;
    int slab[GR_FUSED_OPERANDS]; /* which slab of the workspace stands in for the operand, or -1 */
} gr_fused_op;

typedef struct gr_fused_attrs {
    int count, slabs;
    int64_t rows;      /* in a slab */
    size_t slab_bytes; /* the workspace has `slabs` of these for each thread */
    gr_fused_op links[GR_MAX_FUSED_OPS];
} gr_fused_attrs;

#endif
