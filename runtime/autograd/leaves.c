/* Searching a graph for its leaves. */
#include "runtime/autograd/leaves.h"

#include <stdlib.h>

#include "runtime/core/pool.h"
#include "runtime/dispatch/node.h"

typedef GR_VECTOR(gr_node *) nodes;

static void visit(nodes *seen, gr_node *node) {
    gr_node **place = node && !node->step ? GR_APPEND(*seen) : NULL;
    if (!place) return;
    *place = node;
    node->step = 1;
}

/* A node without inputs is a leaf, or the dead end of a compiled function. */
bool gr_reaches_other_leaves(gr_tensors outputs, gr_tensors known) {
    nodes seen = {0};
    for (int i = 0; i < known.count; i++) visit(&seen, known.at[i]->node);
    int next = seen.count;
    for (int i = 0; i < outputs.count; i++)
        if (outputs.at[i]->requires_grad) visit(&seen, outputs.at[i]->node);
    for (; next < seen.count && seen.at[next]->n_in > 0; next++)
        for (int i = 0; i < seen.at[next]->n_in; i++) visit(&seen, seen.at[next]->operands[i].node);
    for (int i = 0; i < seen.count; i++) seen.at[i]->step = 0;
    free(seen.at);
    return next < seen.count;
}
