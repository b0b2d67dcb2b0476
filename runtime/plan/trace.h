/* Recording a plan while a function runs eagerly. A thread records one at a time. */
#pragma once

#include "runtime/core/tracing.h"
#include "runtime/dispatch/launch.h"

typedef struct gr_plan gr_plan;

/* Returns the aliases of the arguments that the function must be given. */
gr_tensors gr_trace_begin(gr_tensors arguments);
/* Declares the results, and returns the ones to hand to the caller. */
gr_tensors gr_trace_results(gr_tensors results);
/* Call this once the function's temporaries are gone. NULL on failure, or if not `keep`. */
gr_plan *gr_trace_end(bool keep);

/* A call has failed. If the function catches that, what it does next depends on the data. */
void gr_trace_error(void);
/* The function has reached a tensor some other way than through its arguments. */
void gr_trace_capture(gr_tensor *x, bool with_data);
