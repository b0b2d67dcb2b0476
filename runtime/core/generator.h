/* The context's random streams, one for each device. */
#pragma once

#include "grain.h"

/* An int64 tensor {seed, draws so far} on the device. Random kernels advance it in place, so a
 * replayed trace draws fresh numbers. Until gr_seed, the seed comes from the operating system,
 * or from the job. */
gr_tensor *gr_generator(gr_device device);

/* Has every draw use such a tensor of the caller's; or with NULL, the device's own again. */
void gr_choose_generator(gr_tensor *generator);
/* A number that differs with that choice. */
uint64_t gr_generator_identity(void);

/* Every stream, as the rows of an int64 tensor on the CPU: the CPU's, then each GPU's. */
gr_tensor *gr_random_streams(void);
/* Puts them back. A GPU that is not in use takes up its stream if it ever is. */
void gr_set_random_streams(gr_tensor *rows);
