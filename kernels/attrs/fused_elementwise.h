/* The attributes of `elementwise_chain`: several elementwise launches of one shape, run together
 * a slab at a time, so that what passes between them never leaves the cache. */
#ifndef GRAIN_CHAIN_H
#define GRAIN_CHAIN_H

#include "kernels/common/kernel.h"

enum { GR_MOST_LINKS = 16, GR_LINK_OPERANDS = 4 };

/* The launch's inputs are the operands of each link in turn, its output last. All have the chain's
 * rank, or none, and are cut into slabs along axis 0. */
typedef struct gr_link {
    const gr_kernel *kernel;
    gr_dtype dtype;
    int n_in;
    int slab[GR_LINK_OPERANDS]; /* which slab of the workspace stands in for the operand, or -1 */
} gr_link;

typedef struct gr_chain_attrs {
    int count, slabs;
    int64_t rows;      /* in a slab */
    size_t slab_bytes; /* the workspace has `slabs` of these for each thread */
    gr_link links[GR_MOST_LINKS];
} gr_chain_attrs;

#endif
