/* What the files of indexing and sorting share. */
#pragma once

#include "runtime/ops/composite.h"

/* As in PyTorch, what a scatter's source has beyond the shape of its index is ignored. */
gr_tensor *gr_scattered_part(gr_tensor *source, const gr_tensor *index);
/* The first `count` indices of a stable sort, in which NaN is largest. */
gr_tensor *gr_argsort(gr_tensor *x, int axis, bool descending, int64_t count);
