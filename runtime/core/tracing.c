/* The thread's trace, as the layers below runtime/plan see it. */
#include "runtime/core/tracing.h"

#include <stdio.h>

#include "runtime/core/error.h"

static _Thread_local gr_trace_state trace;

gr_trace_state *gr_current_trace(void) { return &trace; }

const gr_tracer *gr_active_tracer(void) { return trace.is_suspended ? NULL : trace.tracer; }

bool gr_predates_trace(const gr_storage *storage) {
    return gr_tracing() && storage->serial < trace.first_storage;
}

bool gr_untraced(const char *action) {
    if (!gr_tracing()) return true;
    if (!trace.refused[0]) snprintf(trace.refused, sizeof trace.refused, "%s", action);
    gr_fail("a compiled function cannot %s, since its Lua code runs only once; do that outside, "
            "and pass what changes as an argument",
            action);
    return false;
}
