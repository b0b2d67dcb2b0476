/* Group norm in one kernel, which keeps the order of an image in memory. */
#pragma once

#include "runtime/ops/ops.h"

/* Whether `x` has several positions, and its device has the kernel. */
bool gr_can_fuse_groups(const gr_tensor *x);
/* The operands have been checked. The weight and the bias may be NULL. */
gr_tensor *gr_fused_group_norm(gr_tensor *x, int64_t groups, gr_tensor *weight, gr_tensor *bias,
                               double eps);
