/* What the layers below runtime/plan know of a trace: whether there is one, and whom to tell.
 *
 * A thread records one trace at a time. Without one, all of these do nothing. */
#pragma once

#include "runtime/core/storage.h"

struct gr_call;
struct gr_node;
struct gr_prepared;

typedef enum gr_grad_event { GR_READS_GRAD, GR_CHANGED_GRAD, GR_CLEARS_GRAD } gr_grad_event;

typedef struct gr_tracer {
    void (*on_launch)(const struct gr_call *c, const struct gr_prepared *prepared);
    void (*on_gradient)(struct gr_node *leaf, gr_grad_event event);
} gr_tracer;

typedef struct gr_trace_state {
    const gr_tracer *tracer; /* NULL when there is no trace */
    bool is_suspended;      /* it records nothing, and takes new storages to be older than itself */
    uint64_t first_storage; /* the serial of its first storage, which also identifies it */
    uint64_t last_node;     /* the sequence number of the last autograd node before it */
    char refused[128]; /* the first action to be refused, in case the function caught the error */
} gr_trace_state;

gr_trace_state *gr_current_trace(void);
/* The tracer to tell of what happens now, or NULL. */
const gr_tracer *gr_active_tracer(void);
static inline bool gr_tracing(void) { return gr_active_tracer() != NULL; }
bool gr_predates_trace(const gr_storage *storage);
/* While tracing, fails with "a compiled function cannot <action>" and returns false. */
bool gr_untraced(const char *action);
