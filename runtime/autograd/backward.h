/* The backward engine. */
#ifndef GRAIN_BACKWARD_H
#define GRAIN_BACKWARD_H

#include "runtime/autograd/custom.h"

typedef struct gr_backward_request {
    gr_tensors outputs;
    gr_tensors grads;   /* one for each output; NULL means 1, for an output of one element */
    gr_tensors targets; /* whose gradients to collect. With none, each leaf accumulates its own. */
    bool retain_graph;  /* keep what the nodes saved, for another walk */
    bool create_graph;  /* record the walk itself, for higher derivatives */
} gr_backward_request;

/* A backward pass in progress. All its state is here, so walks can nest and be abandoned. */
typedef struct gr_backward_pass gr_backward_pass;

/* Plans the walk and checks every saved value, changing nothing. NULL on failure. */
gr_backward_pass *gr_backward_begin(const gr_backward_request *request);
/* Runs the walk to its end or a failure, and returns NULL; or to a custom op, and returns that. */
const gr_custom_attrs *gr_backward_run(gr_backward_pass *walk);
/* At a custom op: the gradients of its outputs, then the tensors that it saved. */
gr_tensors gr_backward_custom_args(const gr_backward_pass *walk);
/* Gives a gradient, or NULL, for each input of the custom op, so that the walk can go on. */
void gr_backward_resume(gr_backward_pass *walk, gr_tensors grads);
/* The gradient of each target, in the pool; NULL where the outputs do not depend on it. */
gr_tensors gr_backward_results(const gr_backward_pass *walk);
void gr_backward_end(gr_backward_pass *walk);

/* The next walk in this thread that accumulates tells `watcher` of each leaf as soon as it has
 * added the last of its gradient. One with a custom op tells nothing, since that might run another
 * walk. A NULL watcher withdraws the one with this context, which must outlast the walk. */
typedef void gr_leaf_watcher(void *context, const gr_node *leaf);
void gr_watch_leaves(gr_leaf_watcher *watcher, void *context);

#endif
