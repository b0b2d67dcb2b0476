/* What the files of losses share. A loss is computed in float32 at least, and rounded once. */
#pragma once

#include "runtime/ops/elementwise/math_ops.h"

/* Fails unless x is floating-point and `other`, named by `what`, has its shape. */
bool gr_check_pair(const gr_tensor *x, const gr_tensor *other, const char *what);
/* weight * logarithm, but 0 for 0 times minus infinity. */
gr_tensor *gr_times_log(gr_tensor *weight, gr_tensor *logarithm);
