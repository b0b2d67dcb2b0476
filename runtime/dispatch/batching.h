/* Computing an op for all the samples of a vmap at once. batching.c explains how. */
#pragma once

#include "runtime/core/mapped.h"
#include "runtime/dispatch/op.h"

/* Computes the outputs that `infer` declared for mapped inputs. False if the op must decompose. */
bool gr_compute_mapped(gr_call *c);

/* ---- Batching rules that suit many ops, for a descriptor's `batch` ---- */

/* For an op that takes any leading axes as a batch. */
bool gr_batch_leading(gr_call *c);
/* The same, for one whose attributes start with an axis that `infer` has checked. */
bool gr_batch_along_axis(gr_call *c);
/* For an op whose `fill` writes only its outputs, with ops. */
bool gr_batch_by_fill(gr_call *c);
/* For an op whose outputs, and the given set of inputs, have a batch as their first axis. The
 * samples join that batch, unless another input is mapped too. */
#define GR_BATCH_FIRST(inputs) .batch = gr_batch_folded, .batch_first = (inputs)
bool gr_batch_folded(gr_call *c);

/* ---- For writing a rule, which deals with one level and applies ops for the others ---- */

/* The hidden axis of the innermost level among the inputs. */
gr_mapped_axis gr_batch_axis(const gr_call *c);
/* Makes the outputs of `results`, whose first axis is that one. False if some are missing. */
bool gr_batch_return(gr_call *c, gr_mapped_axis axis, gr_tensors results);
