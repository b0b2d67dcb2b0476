/* What outlasts a call, and belongs to one user of the library: modes and random streams.
 *
 * Each thread has a context of its own. A language binding has one for each interpreter, and lends
 * it to the thread for each call. So interpreters may share a thread, or move to another. */
#pragma once

#include "runtime/core/tensor.h"

typedef struct gr_stream_position {
    uint64_t seed, draws;
} gr_stream_position;

/* A vmap that is running. */
typedef struct gr_level {
    int64_t number, size;
    bool samples_draw_alike;
    struct gr_region *region; /* the context's, when it began */
} gr_level;

typedef struct gr_context {
    bool grad_enabled, detects_anomalies;
    gr_dtype autocast;
    int index_base; /* see gr_set_index_base */

    struct gr_recorder *recorder; /* takes each call of gr_invoke_op, while a model is exported */
    int64_t last_recorded;        /* the highest number that a recording has given to a tensor */

    bool seeded;
    gr_tensor *generators[GR_DEVICE_COUNT];
    gr_stream_position starts[GR_DEVICE_COUNT]; /* for the generators that are yet to be made */
    gr_tensor *chosen_generator;                /* takes the place of all of those, unless NULL */

    gr_level levels[GR_MAX_LEVELS]; /* the outermost first */
    int n_levels;

    /* The tokens of the custom ops and hooks that have been freed. */
    int64_t *freed_tokens;
    size_t freed_count, freed_capacity;
    bool has_ended;

    /* The innermost open region of runtime/autograd/recompute.h, or NULL. */
    struct gr_region *region;

    /* Each GPU's flag of a pending fault, as a storage that plans may hold. */
    gr_storage fault_flags[GR_DEVICE_COUNT];
} gr_context;

#define GR_NEW_CONTEXT                                                                             \
    { .grad_enabled = true, .autocast = GR_NO_DTYPE }

/* The one in use on this thread. */
gr_context *gr_current_context(void);
/* With NULL, the thread goes back to its own. */
void gr_lend_context(gr_context *context);
/* Frees what it holds. Nodes and plans may still point to it. */
void gr_end_context(gr_context *context);

/* Returns the previous setting. */
bool gr_set_anomaly_mode(bool on);

/* Has the thread free its pool and its own context when it exits. */
void gr_free_at_thread_exit(void);
/* Notes that a custom op or a gradient hook is gone, so that the host can drop its function. */
void gr_report_freed_token(gr_context *c, int64_t token);
