/* Activation checkpointing: a region of the graph that keeps none of the values that its nodes
 * saved. Backward pauses when it needs one, and the host runs the region's code again. */
#pragma once

#include "runtime/autograd/custom.h"
#include "runtime/core/pool.h"
#include "runtime/dispatch/node.h"

/* ---- For the host. Regions nest, and each of the first two is followed by the third. ---- */

/* The ops from here to gr_region_end are a new region. NULL on failure, which opens none. */
gr_region *gr_region_begin(gr_tensors inputs);
/* Opens it for a rerun, with the tensors that it wrote as they were before its first run. Returns
 * its inputs. */
gr_tensors gr_region_reopen(gr_region *r);
/* Closes the region if it is open, and undoes a rerun's writes. `is_complete` says that the code
 * ran to its end. A region that no node needs is freed here. */
void gr_region_end(gr_region *r, bool is_complete);
/* Holds the token by which the host knows the region's code. */
const gr_custom_attrs *gr_region_attrs(const gr_region *r);

/* ---- For the backward engine ---- */

/* The regions that one backward pass has had run again. What a rerun saves belongs to that pass,
 * which must free it: a filled region may hold inner ones, whose inputs lead back to it. */
typedef struct gr_reruns {
    gr_region *current; /* of the latest node to have one */
    GR_VECTOR(gr_region *) filled;
} gr_reruns;

/* Fails if a rerun would read other values than the first run did. */
bool gr_region_check(const gr_region *r);
/* Gives a node of a region the values that it saved, and returns NULL; or returns the region that
 * must be run again first. */
gr_region *gr_region_load(gr_reruns *reruns, gr_node *node);
/* Takes those values away again. */
void gr_region_unload(gr_node *node);
/* Frees the values that no node has taken, and lets go of the regions. */
void gr_reruns_clear(gr_reruns *reruns);
