/* The autograd graph: a node for each recorded op, and one for each leaf. */
#pragma once

#include "runtime/core/tracing.h"
#include "runtime/dispatch/op.h"

typedef struct gr_region gr_region;

/* An operand as the node remembers it. This is not a tensor, so the graph has no cycles. */
typedef struct gr_saved {
    gr_node *node;       /* of an input that requires gradients: the edge that backward follows */
    gr_storage *storage; /* NULL unless the vjp reads the data */
    union {
        uint64_t version; /* the storage's, when saved */
        double number;
    };
    int64_t offset;
    const int64_t *sizes; /* the shape, the strides, and then the hidden axes */
    int output;           /* which of that node's outputs; -1 - i for this node's own output i */
    int slot;             /* from 1, if the node's region has taken the storage */
    gr_device device;
    gr_dtype dtype;
    int8_t rank; /* -1 for an absent input */
    uint8_t n_mapped;
    bool is_number;
} gr_saved;

/* One of a node's gradient hooks: see runtime/autograd/hooks.h. */
typedef struct gr_hook {
    int64_t token; /* the host's name for it */
    int output;
    struct gr_context *owner; /* which is told when it is freed */
    struct gr_hook *next;
} gr_hook;

struct gr_node {
    const gr_op *op; /* NULL in a leaf */
    const void *attrs;
    gr_tensor *grad;   /* a leaf's gradient, or NULL */
    gr_region *region; /* that computes its saved values again, or NULL */
    gr_hook *hooks;    /* the oldest first */
    int64_t refs;
    uint64_t sequence; /* a node's inputs all come from nodes with lower numbers */
    int n_in, n_out;
    int leaf;   /* its place among the leaves of the plan that last took it */
    bool spent; /* backward has released what it saved */
    union {
        size_t step;        /* while a walk is being planned: its place there, from 1 */
        gr_node *next_dead; /* while it is being freed */
    };
    gr_saved operands[]; /* inputs, then outputs */
};

/* What the context's open region hears of. runtime/autograd/recompute.c sets these. */
extern struct gr_region_hooks {
    void (*on_outermost_call)(gr_region *r, const gr_call *c);
    void (*before_compute)(gr_region *r, const gr_call *c);
    void (*on_record)(gr_region *r, gr_node *node);
    void (*release)(gr_region *r);
} gr_region_hooks;

bool gr_grad_enabled(void);
/* Whether an op on these inputs is recorded. */
bool gr_wants_grad(gr_tensors in);
static inline bool gr_is_leaf(const gr_tensor *x) { return !x->node || !x->node->op; }

/* Fails, while gradients are recorded, for a view whose base has since been rebound. */
void gr_check_view(const gr_tensor *x);

/* Makes a node for a finished call, and attaches its floating-point outputs to it. */
void gr_record(const gr_call *c);
void gr_set_node(gr_tensor *x, gr_node *node, int output);
gr_node *gr_node_retain(gr_node *node);
void gr_node_release(gr_node *node);
/* Frees the hook that `place` points to, and puts the next there. */
void gr_unlink_hook(gr_hook **place);
/* Drops the data that the node saved, once its vjp has run. */
void gr_node_spend(gr_node *node);
/* Fails, naming the op, if the node was spent or a value that it saved has since changed. */
bool gr_node_check(const gr_node *node);
/* An operand as a tensor in the pool; part of the graph again if `attached`. */
gr_tensor *gr_node_operand(gr_node *node, int index, bool attached);
/* A node that backward refuses to enter. */
gr_node *gr_dead_end_node(void);
uint64_t gr_last_node_sequence(void);
/* How many more nodes this thread has made than freed. A garbage collector cannot see them. */
int64_t gr_live_nodes(void);

/* Tells any trace what is happening to a leaf's gradient. */
void gr_trace_leaf(gr_node *leaf, gr_grad_event event);
/* Replaces a leaf's gradient with a copy of `grad`, or with none. */
void gr_set_grad(gr_tensor *x, gr_tensor *grad);
