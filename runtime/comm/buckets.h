/* Summing gradients over the ranks while backward runs.
 *
 * Parameters are grouped in buckets, the last first, since backward meets them in about that order.
 * A gradient moves into its bucket as soon as it is final, and a full bucket starts its all-reduce
 * once those before it have: every rank must start them in one order, whatever its graph. */
#pragma once

#include "grain.h"

typedef struct gr_buckets gr_buckets;

/* For distinct leaves that require gradients. NULL on failure. */
gr_buckets *gr_buckets_new(gr_tensors parameters);
void gr_buckets_free(gr_buckets *b);

/* Has the next backward pass in this thread, the last before an update, fill the buckets. */
void gr_buckets_watch(gr_buckets *b);
/* Ends the watch, if there is one, and sends what is left: zeros for a parameter with no gradient.
 * Up to here, all can be traced. */
void gr_buckets_flush(gr_buckets *b);
/* Waits for the sums, and makes them the gradients. A parameter that had none on any rank has none.
 * They lie in the buckets, so the next update overwrites them. */
void gr_buckets_finish(gr_buckets *b);
