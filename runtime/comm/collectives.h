/* Collectives on tensors. They are launches, so a trace records them. They carry no gradient.
 * In a job of more than one rank, gr_world_open comes first. */
#pragma once

#include "runtime/comm/transport.h"

/* These two write in place. `averages` divides a sum by the number of ranks. */
void gr_all_reduce(gr_tensor *x, gr_reduce_op reduce_op, bool averages);
void gr_broadcast_from(gr_tensor *x, int root);
/* Every rank's `x`, along a new first axis. */
gr_tensor *gr_all_gather(gr_tensor *x);
void gr_barrier(void);

/* Starts to sum a dense tensor of float32 or float64 in place. The caller keeps it, and leaves it
 * alone, until gr_world_wait succeeds. */
void gr_start_sum(gr_tensor *x);
/* Makes progress on the sums that were started, without waiting. */
void gr_poll_sums(void);
