/* Checking that values lie in a range, as a kernel, so that the check is part of a traced step. */
#ifndef GRAIN_OPS_ELEMENTWISE_RANGE_CHECK_H
#define GRAIN_OPS_ELEMENTWISE_RANGE_CHECK_H

#include "runtime/ops/ops.h"

/* Fails on a NaN or a value outside low..high, with "<rule>, not <value> (at position <n>)".
 * `x` may be a number. `rule` must be a string literal, since the failure may come later. */
bool gr_check_range(gr_tensor *x, double low, double high, const char *rule);

#endif
