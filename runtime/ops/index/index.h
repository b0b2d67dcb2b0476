/* What the files of indexing and sorting share. */
#pragma once

#include "runtime/ops/composite.h"

/* For the `infer` of an op on (x, index): the index has the rank of x, and along the other axes is
 * no larger. It becomes int64. */
bool gr_check_index(gr_call *c, int *axis);
/* As in PyTorch, what a scatter's source has beyond the shape of its index is ignored. */
gr_tensor *gr_scattered_part(gr_tensor *source, const gr_tensor *index);
/* A copy of x with `values` in the slices that gr_index_select would pick, or added to them. */
gr_tensor *gr_put_slices(gr_tensor *x, int axis, gr_tensor *index, gr_tensor *values, bool add);
/* The flat indices of a mask's true elements. How many there are depends on its data. */
gr_tensor *gr_true_places(gr_tensor *mask);
/* How many elements of each rising row of `sorted` lie below each value of the same row of
 * `values`; with `right`, below or at it. */
gr_tensor *gr_search(gr_tensor *sorted, gr_tensor *values, bool right);
/* The rows and then the columns of the elements on and below a diagonal, or on and above it. */
gr_tensor *gr_triangle_indices(int64_t rows, int64_t columns, int64_t offset, bool upper,
                               gr_device device);
/* The first `count` indices of a stable sort, in which NaN is largest. */
gr_tensor *gr_argsort(gr_tensor *x, int axis, bool descending, int64_t count);
