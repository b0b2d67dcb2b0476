/* The backward engine. backward.c explains how it works. */
#pragma once

#include "runtime/autograd/custom.h"

typedef struct gr_backward_request {
    gr_tensors outputs;
    gr_tensors grads;   /* one for each output; NULL means 1, for an output of one element */
    gr_tensors targets; /* whose gradients to collect. With none, each leaf accumulates its own. */
    bool retain_graph;  /* keep what the nodes saved, for another pass */
    bool create_graph;  /* record the pass itself, for higher derivatives */
} gr_backward_request;

/* A backward pass in progress. All its state is here, so passes can nest and be abandoned. */
typedef struct gr_backward_pass gr_backward_pass;

/* Orders the nodes and checks every saved value, changing nothing. NULL on failure. */
gr_backward_pass *gr_backward_begin(const gr_backward_request *request);
/* Runs the pass. Returns NULL at its end or on failure; or pauses at a custom op, and returns
 * it. A region that must run again pauses it too, as a custom op without inputs or outputs.
 * So does a gradient hook, as one with an input and an output. */
const gr_custom_attrs *gr_backward_run(gr_backward_pass *pass);
/* At a custom op: the gradients of its outputs, then the tensors that it saved. */
gr_tensors gr_backward_custom_args(const gr_backward_pass *pass);
/* Gives a gradient, or NULL, for each input of the custom op, so that the pass can go on. */
void gr_backward_resume(gr_backward_pass *pass, gr_tensors grads);
/* The gradient of each target, in the pool; NULL where the outputs do not depend on it. */
gr_tensors gr_backward_results(const gr_backward_pass *pass);
void gr_backward_end(gr_backward_pass *pass);

/* The next pass in this thread that accumulates into leaves calls `watcher` for each leaf, as soon
 * as its gradient is final. A pass with a custom op or a hook never calls it, since those might run
 * another pass. A NULL watcher removes the one with this context, which must outlive the pass. */
typedef void gr_leaf_watcher(void *context, const gr_node *leaf);
void gr_watch_leaves(gr_leaf_watcher *watcher, void *context);
