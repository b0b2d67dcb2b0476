/* The job that this process is a rank of: joining it, and moving memory between its ranks.
 * One thread may use it. */
#pragma once

#include "runtime/comm/transport.h"

/* Loads MPI and joins the job, once. With `divide_threads`, this rank takes only its share of the
 * host's cores. False on failure. */
bool gr_world_open(bool divide_threads);

/* Starts to check that all ranks are about to run the collective that `what` describes. */
void gr_world_check_order(const char *what);
/* Starts a collective on memory of that device, which must last until gr_world_wait succeeds. */
void gr_world_start(const gr_collective *message, gr_device device);
void gr_world_poll(void);
/* Waits for every check and collective that was started. On a GPU, only the device waits. */
void gr_world_wait(void);
bool gr_world_busy(void);
