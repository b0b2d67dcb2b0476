/* weighted_choice(weights, draws) turns each uniform draw into an index along the last axis of the
 * weights. Both are row-major float64, and each row has enough weights above 0.
 *
 * Every back end goes down the same binary tree of sums, so that equal draws choose alike. Node i
 * has the children 2i and 2i + 1, and the `count` weights are the nodes from `count` on. A choice,
 * and a removal, each take log(count) steps. */
#pragma once

#include "kernels/common/kernel.h"

typedef struct gr_choice_attrs {
    int64_t num_samples; /* the draws for each row */
    bool replacement;
} gr_choice_attrs;

static inline int64_t gr_categories(const gr_launch *k) {
    return k->in[0]->shape[k->in[0]->rank - 1];
}

GR_HOST_DEVICE void gr_sum_children(double *tree, int64_t node) {
    tree[node] = tree[2 * node] + tree[2 * node + 1];
}

/* However the sums were rounded, this never enters a branch that weighs nothing. */
GR_HOST_DEVICE int64_t gr_choose(const double *tree, int64_t count, double draw) {
    int64_t node = 1;
    for (double rest = draw * tree[1]; node < count;) {
        node *= 2;
        if (rest >= tree[node] && tree[node + 1] > 0) rest -= tree[node++];
    }
    return node - count;
}

GR_HOST_DEVICE void gr_remove_choice(double *tree, int64_t count, int64_t choice) {
    tree[count + choice] = 0;
    for (int64_t node = (count + choice) / 2; node > 0; node /= 2) gr_sum_children(tree, node);
}
