/* What every call from Lua starts and ends with: ids in, ids out. */
#pragma once

#include "bindings/bridge.h"
#include "runtime/core/context.h"
#include "runtime/core/pool.h"
#include "runtime/core/tensor.h"

#pragma GCC visibility push(hidden) /* the FFI never calls these */

gr_context *grb_context(grb_state *state);

/* Starts a call in the state's context, and returns the mark for grb_end. */
size_t grb_begin(grb_state *state);
/* The same, for a call that may be given the tensors of vmap. Any other would see only one sample
 * of them, so grb_tensor refuses those. */
size_t grb_begin_with_mapped(grb_state *state);
/* Gives ids to the results, ends the call's pool, and returns what the call should. */
int grb_end(grb_state *state, size_t mark, gr_tensors results);
#define GRB_NOTHING ((gr_tensors){0, NULL})

/* From now on a trace hears of each use of a tensor that is older than the latest scope. */
void grb_start_capturing(grb_state *state);

/* For a slot from 1 to state->slots. NULL if it is free. */
gr_tensor *grb_in_slot(grb_state *state, int index);
/* The tensor that an id names; for a stale id, these fail and give poison. The first takes 0 for
 * NULL. */
gr_tensor *grb_optional(grb_state *state, double id);
gr_tensor *grb_tensor(grb_state *state, double id);
/* As grb_tensor, for a caller that will not reach its data. */
const gr_tensor *grb_properties(grb_state *state, double id);
gr_tensors grb_tensors(grb_state *state, const double *ids, int count);
void grb_resolve(grb_state *state, const grb_arg *args, int count, const double *values,
                 gr_arg *resolved);
gr_ints grb_ints(const double *sizes, int rank);
gr_dtype grb_dtype(const char *name);

#pragma GCC visibility pop

/* These bytes, which the call has just allocated, do not count towards the next collection. */
void grb_expect_to_keep(grb_state *state, size_t bytes);
