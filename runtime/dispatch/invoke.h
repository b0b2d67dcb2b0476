/* Calling an op with loosely typed arguments, as a scripting language has them. */
#ifndef GRAIN_INVOKE_H
#define GRAIN_INVOKE_H

#include "runtime/dispatch/op.h"

/* Matches the arguments to the op's schema and applies it. Axes and positions among them count
 * from gr_set_origin's number; this is the one place where they come to count from 0. */
gr_tensors gr_invoke_op(const gr_op *op, bool in_place, const gr_arg *args, int count);

/* Stores one argument, or the fallback if `arg` is NULL, in the parameter's field of `attrs`. */
void gr_store_attr(const gr_param *param, const gr_arg *arg, void *attrs);
/* Fails, saying what the parameter takes and what it got. */
void gr_reject_arg(const gr_param *param, const gr_arg *arg);

#endif
