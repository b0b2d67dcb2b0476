/* The mode that fails at the first op, or gradient of one, whose result holds a NaN. */
#pragma once

#include "runtime/core/context.h"

/* Put these around a computation; only the outermost is checked, since an op may make a NaN and
 * mask it again. The first returns the argument for the second. */
static inline bool gr_anomaly_begin(void) { return gr_set_anomaly_mode(false); }
void gr_anomaly_end(bool watching, gr_tensors results, gr_tensors inputs);
