/* The tensors that vmap maps over.
 *
 * Such a tensor has the shape and strides of one sample, which is all that ops and Lua see. Beside
 * those it has a hidden axis for each vmap that it varies with: a size and a stride through the
 * same storage. Each call of vmap is a level with a number of its own, so hidden axes are matched
 * by level and not by position. A tensor without a level's axis is the same for all its samples. */
#pragma once

#include "runtime/core/tensor.h"

/* Starts a vmap, and returns its level, or 0 on failure. */
int64_t gr_open_level(int64_t size, bool samples_draw_alike);
/* Ends the innermost one. Its tensors live on in the autograd graph. */
void gr_close_level(void);
bool gr_is_open_level(int64_t level);

/* NULL if the tensor is the same for all the samples of that level. */
const gr_mapped_axis *gr_find_mapped(const gr_tensor *x, int64_t level);
/* Adds a hidden axis, unless `x` has one of that level. They stay in order of level. */
void gr_add_mapped(gr_tensor *x, gr_mapped_axis axis);

/* These three make views outside the autograd graph. The first makes a hidden axis the first
 * visible one, with a stride of 0 if `x` lacks it. The second hides the first axis. */
gr_tensor *gr_expose(const gr_tensor *x, gr_mapped_axis axis);
gr_tensor *gr_hide(const gr_tensor *x, int64_t level);
/* All the samples of all levels, as an ordinary tensor. */
gr_tensor *gr_expose_all(const gr_tensor *x);
