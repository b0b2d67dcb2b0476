/* Watching every op that runs on this thread, those inside decompositions too. */
#pragma once

#include "runtime/dispatch/op.h"

/* While this is set, it is given each call to run, once the inputs have been checked. Only
 * runtime/graph/lowering.c sets it. Ops then take no short cut that depends on a size. */
extern _Thread_local void (*gr_interceptor)(gr_call *c);

/* Runs a call in the usual way. */
void gr_run_intercepted(gr_call *c);
