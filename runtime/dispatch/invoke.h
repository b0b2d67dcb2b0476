/* Calling an op with loosely typed arguments, as a scripting language has them. */
#pragma once

#include "runtime/dispatch/op.h"

enum { GR_MAX_PARAMS = 24 };

/* A call's arguments, by parameter. It points into the arguments that it was made from. */
typedef struct gr_matched {
    const gr_op *op;
    const gr_arg *given[GR_MAX_PARAMS]; /* NULL for one that was left out */
    gr_arg spread;                      /* separate arguments, gathered into a list */
    double numbers[GR_MAX_RANK + 1];
} gr_matched;

/* Fills in `m`, and fails unless each argument suits its parameter. It runs nothing. */
void gr_check_call(gr_matched *m, const gr_op *op, const gr_arg *args, int count);

/* Takes a call in place of the dispatcher. runtime/graph/recorder.c sets it. */
extern gr_tensors (*gr_record_call)(const gr_matched *m, bool in_place);

/* Matches the arguments to the op's schema and applies it. Axes and positions among them count
 * from gr_set_index_base's number; this is the one place where they come to count from 0. */
gr_tensors gr_invoke_op(const gr_op *op, bool in_place, const gr_arg *args, int count);

/* Stores one argument, or the fallback if `arg` is NULL, in the parameter's field of `attrs`. */
void gr_store_attr(const gr_param *param, const gr_arg *arg, void *attrs);
/* Fails, saying what the parameter takes and what it got. */
void gr_reject_arg(const gr_param *param, const gr_arg *arg);
