/* Recording a plan while a function runs eagerly. A thread records one at a time. */
#ifndef GRAIN_TRACE_H
#define GRAIN_TRACE_H

#include "runtime/dispatch/launch.h"

typedef struct gr_program gr_program;

/* Returns the aliases of the arguments that the function must be given. */
gr_tensors gr_trace_begin(gr_tensors arguments);
/* Declares the results, and returns the ones to hand to the caller. */
gr_tensors gr_trace_results(gr_tensors results);
/* Call this once the function's temporaries are gone. NULL on failure, or if not `keep`. */
gr_program *gr_trace_end(bool keep);
/* While suspended, a trace records nothing, and takes new storages to be older than itself. */
void gr_trace_suspend(bool suspended);

/* ---- What the rest of the runtime tells the trace. They do nothing when there is none. ---- */

bool gr_tracing(void);
bool gr_trace_is_suspended(void);
/* A call has failed. If the function catches that, what it does next depends on the data. */
void gr_trace_error(void);
/* While tracing, fails with "a compiled function cannot <action>" and returns false. */
bool gr_untraced(const char *action);
bool gr_predates_trace(const gr_storage *storage);
bool gr_node_predates_trace(const gr_node *node);

void gr_trace_launch(const gr_call *c, const gr_prepared *prepared);
/* The function has reached a tensor some other way than through its arguments. */
void gr_trace_capture(gr_tensor *x, bool with_data);

typedef enum gr_touch { GR_READS_GRAD, GR_CHANGED_GRAD, GR_CLEARS_GRAD } gr_touch;
void gr_trace_leaf(gr_node *leaf, gr_touch touch);

#endif
