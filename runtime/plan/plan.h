/* A plan: one call of a function as a flat list of kernel launches on views of buffers.
 *
 * trace.c records it, the passes rewrite it, arena.c gives it memory, and replay.c runs it,
 * with replay_gpu.c where it uses a GPU. */
#pragma once

#include "runtime/core/pool.h"
#include "runtime/dispatch/op.h"

typedef enum gr_buffer_kind {
    GR_TEMPORARY, /* lives in the arena */
    GR_OUTPUT,    /* outlives the call, as a result or a gradient, so each call has its own */
    GR_CAPTURED,  /* older than the trace: a parameter, a setting, a constant */
    GR_BOUND      /* found anew by each call: an argument, or a gradient that it adds to */
} gr_buffer_kind;

/* What was one storage while tracing. */
typedef struct gr_buffer {
    gr_buffer_kind kind;
    gr_storage *storage; /* retained; but for a captured or pinned one, only during a call */
    char *data;          /* where the operands' offsets count from */
    size_t bytes;        /* as far as any view reaches */
    gr_device device;
    gr_dtype dtype;
    uint64_t stamp; /* a captured storage's count of rebinds when the trace ended */
    bool pinned;    /* bound, but also captured: so it must be this very storage */

    /* Counted by gr_compact_steps: */
    int first, last; /* steps */
    bool used, written;
    size_t place; /* in the arena */
    bool live;    /* while the arena is laid out */

    /* Outside the arena, in a plan that is a CUDA graph: */
    size_t start, end; /* the bytes that launches touch */
    char *seen_at;     /* `data` in the previous call */
    gr_storage *fixed; /* once that has changed: what the graph uses in its place */
} gr_buffer;

/* In place of a buffer. */
enum { GR_A_NUMBER = -1, GR_ABSENT = -2, GR_A_SLAB = -3 };

typedef struct gr_operand {
    gr_view view;
    int buffer;
    int64_t offset; /* in bytes */
    double number;
} gr_operand;

typedef struct gr_step {
    const gr_op *op;
    const char *caller; /* the op that the user called, for errors */
    int position;       /* in the trace, before any pass */
    gr_launch launch;   /* owns its attributes */
    gr_operand *operands;
    int workspace; /* a buffer, or GR_ABSENT */
    char *fused;   /* the ops that a pass joined into this step, or NULL */
    gr_device device;
    const gr_view *next_weights; /* if this step streams weights: those of the next that does */
} gr_step;

typedef enum gr_grad_kind { GR_NO_GRAD, GR_LEAF, GR_RECORDED } gr_grad_kind;

/* A tensor that crosses the edge of the plan: an argument, a result, or a leaf's gradient. */
typedef struct gr_port {
    gr_operand operand; /* GR_ABSENT for a gradient that there was not */
    gr_grad_kind grad;
    int twin;       /* of an argument: the first with the same node */
    uint8_t origin; /* as runtime/dispatch/origin.h describes */
    uint64_t hooks; /* of an argument: their identity */
} gr_port;

/* A leaf whose gradient the call reads or changes. Positions are in the trace. */
typedef struct gr_leaf {
    gr_node *node; /* retained; NULL for an argument's */
    int argument;
    bool reads; /* what it had at the start matters */
    gr_port entry, exit;
    int cleared_at, settled_at; /* when its first gradient went, or -1; and its last change */
} gr_leaf;

typedef struct gr_captured {
    gr_tensor *tensor; /* retained */
    gr_view view;      /* as it was */
    bool requires_before, requires_after;
    uint64_t hooks; /* their identity */
} gr_captured;

typedef struct gr_plan {
    GR_VECTOR(gr_buffer) buffers;
    GR_VECTOR(gr_step) steps;
    GR_VECTOR(gr_port) arguments, results;
    GR_VECTOR(gr_leaf) leaves;
    GR_VECTOR(gr_captured) captures;
    GR_VECTOR(int) outer;                /* the buffers outside the arena... */
    GR_VECTOR(gr_operand *) moving;      /* ...and the operands on them */
    gr_storage *arenas[GR_DEVICE_COUNT]; /* which other plans may share */
    size_t arena_bytes[GR_DEVICE_COUNT]; /* how much of each this one uses */
    gr_device device; /* of every buffer that a step uses, or GR_NO_DEVICE if they differ */
    void *graph;      /* the CUDA graph, once there is one */
    bool replayed, uncapturable;
    gr_node *dead_end; /* stands behind the results that had a graph, and refuses backward */
    bool grad_enabled, tf32;
    uint64_t generator;
    gr_dtype autocast;
    int threads;
    int traced, pruned; /* counts of steps */
    size_t unshared;    /* the bytes that the temporaries would take without the arena */
} gr_plan;

static inline int gr_operand_count(const gr_step *step) {
    return step->launch.n_in + step->launch.n_out;
}

/* ---- plan.c ---- */

int gr_add_buffer(gr_plan *p, gr_buffer buffer);
gr_grad_kind gr_grad_kind_of(const gr_tensor *x);
/* The first of the tensors to have the same node as tensor i. */
int gr_first_duplicate(gr_tensors list, int i);
bool gr_same_layout(const gr_view *a, const gr_view *b);
/* Whether two operands are the same elements of the same buffer, in the same arrangement. */
bool gr_same_elements(const gr_operand *a, const gr_operand *b);
/* Whether an operand is each element of its buffer exactly once. */
bool gr_covers_buffer(const gr_plan *p, const gr_operand *operand);
/* Frees a step's memory and marks it as gone; gr_compact_steps then removes all such. */
void gr_drop_step(gr_step *step);
void gr_compact_steps(gr_plan *p);
/* Adds a name to the step's list of fused ops. */
void gr_note_fusion(gr_step *step, const char *name);
void gr_plan_free(gr_plan *p);

/* ---- captures.c ---- */

void gr_capture(gr_plan *p, gr_tensor *x);
void gr_note_captured_flags(gr_plan *p);
bool gr_captures_unchanged(const gr_plan *p);
void gr_set_captured_flags(const gr_plan *p);
void gr_release_captures(gr_plan *p);

/* ---- The passes, in order. Each keeps every value that outlives the call. ---- */

void gr_prune(gr_plan *p);
void gr_fuse_epilogues(gr_plan *p);
void gr_absorb_casts(gr_plan *p);
void gr_fuse_elementwise(gr_plan *p);
void gr_batch_casts(gr_plan *p);
void gr_assign_memory(gr_plan *p);
void gr_link_weights(gr_plan *p);

/* Gives plans that never run at the same time one arena on each device, as large as the largest
 * needs. Nothing in an arena outlives a call. */
void gr_share_arenas(gr_plan *const *plans, int count);

/* ---- replay.c ---- */

/* Returns false, having changed nothing, if the call differs from the traced one. A rehearsal also
 * changes nothing: it works on copies, and adds to the results what gr_plan_effects lists. */
bool gr_replay(gr_plan *p, gr_tensors arguments, bool rehearsal, gr_tensors *results);
/* All else that a call with these arguments may change, as it is now. */
gr_tensors gr_plan_effects(gr_plan *p, gr_tensors arguments);

/* ---- replay_gpu.c ---- */

/* Queues a plan as a CUDA graph, once its buffers are bound. False if it launched nothing. */
bool gr_launch_graph(gr_plan *p);
void gr_free_graph(gr_plan *p);
/* Waits for each GPU that the plan uses. */
void gr_synchronize_all(const gr_plan *p);

/* ---- explain.c ---- */

/* The caller frees it. NULL on failure. */
char *gr_plan_text(const gr_plan *p);
