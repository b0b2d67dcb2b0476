/* Lowering: listing the simpler ops that one node of a graph comes down to. */
#pragma once

#include "runtime/graph/call.h"

typedef struct gr_lowering {
    const char *kept;   /* the ops that are not taken apart, each with a space on both sides */
    int64_t true_count; /* how many elements of any mask count as true */
} gr_lowering;

/* Runs a node on tensors without data, which its references name by their places in `given`.
 * Returns its results, and fills in `listing`, which the caller frees:
 *
 *   tensors  `given` and then the rest, each {shape, dtype, storage} or {number}. `storage` is the
 *            first tensor that has the same memory. One that is really there `has_data`.
 *   calls    each {op, args, inputs, outputs, dtype, target}. `args` has the attributes, in which
 *            axes count from 0, and `dtype` is the one that arithmetic runs in.
 *   results
 *
 * A tensor is named by its place from 1, and 0 is an absent input. */
gr_tensors gr_lower(const gr_json *node, gr_tensors given, gr_lowering how, gr_json *listing);
