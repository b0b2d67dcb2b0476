/* Gradient hooks: functions of the host language that see a tensor's gradient, and may replace it.
 * The backward pass pauses at each as at a custom op with one input and one output. */
#pragma once

#include "runtime/autograd/custom.h"
#include "runtime/dispatch/node.h"

/* Adds a hook after those that `x` has, and returns its token, or 0 on failure. */
int64_t gr_add_hook(gr_tensor *x);
/* Does nothing unless the node of `x` has that hook. */
void gr_remove_hook(gr_tensor *x, int64_t token);
/* A number that changes with the hooks of `x`, and is 0 without any. */
uint64_t gr_hooks_identity(const gr_tensor *x);
