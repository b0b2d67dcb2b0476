/* Mixed precision. grain.h has the setter. */
#pragma once

#include "runtime/dispatch/op.h"

/* The context's lower dtype, or GR_NO_DTYPE. */
gr_dtype gr_autocast(void);
/* Converts the inputs of a call that no other op made, so that what an op does inside, and the
 * dtypes that its kernels get, never depend on the setting. */
void gr_autocast_inputs(gr_call *c);
