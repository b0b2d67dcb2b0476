/* Ops whose gradient is written in the host language. The backward pass pauses at each and returns,
 * so C never calls back. */
#pragma once

#include "runtime/core/context.h"
#include "runtime/dispatch/op.h"

/* The node's inputs are the op's, without data, and then the tensors that it saved. */
typedef struct gr_custom_attrs {
    int64_t token; /* the host's name for this application */
    int inputs, outputs;
    gr_context *owner; /* which is told when the node is freed */
} gr_custom_attrs;

extern const gr_op gr_op_custom;

/* Returns aliases of `outputs` that depend on `inputs`. `token` stays 0 if nothing is recorded. */
gr_tensors gr_record_custom(gr_tensors inputs, gr_tensors outputs, gr_tensors saved,
                            int64_t *token);
/* Replaces gr_record_custom during an export. The file holds the ops of the forward alone, whose
 * gradient need not be the custom op's, so each result passes through an op that refuses one. */
gr_tensors gr_export_custom(gr_tensors inputs, gr_tensors outputs);
int64_t gr_custom_new_token(void);
/* A token of this context whose node has since been freed, or 0. */
int64_t gr_custom_next_freed(gr_context *context);
