/* Handing an inferred call to its device's kernel. */
#pragma once

#include "runtime/core/device.h"
#include "runtime/dispatch/op.h"

typedef struct gr_prepared {
    gr_launch launch;
    gr_kernel_needs needs;
    const gr_view *views[2 * GR_FEW_OPERANDS];
} gr_prepared;

/* False if no kernel serves the call. That is an error only for an op that cannot decompose. */
bool gr_launch_prepare(gr_call *c, gr_prepared *prepared);
/* Runs the kernel, once the outputs have storage, and turns a fault into an error. On a GPU that
 * waits for gr_synchronize. */
void gr_launch_run(const gr_call *c, gr_prepared *prepared);
/* Runs or queues a launch that is ready, eagerly or in a plan. The launch's `fault` tells of bad
 * data on the CPU, or of an interruption. */
void gr_perform(const gr_op *op, gr_device device, gr_launch *launch);

/* Whether a launch has written to a storage that is older than the thread's last watch. A call that
 * fails after that cannot be tried again. */
void gr_watch_writes(void);
bool gr_wrote_old_storage(void);
