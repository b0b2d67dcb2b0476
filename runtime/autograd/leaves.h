/* Which leaves a graph leads to. */
#pragma once

#include "runtime/core/tensor.h"

/* Whether a gradient of `outputs` could reach any leaf other than those of `known`. */
bool gr_reaches_other_leaves(gr_tensors outputs, gr_tensors known);
