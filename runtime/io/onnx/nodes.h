/* An ONNX graph between reading and running: its nodes, and the passes over them. */
#pragma once

#include "runtime/core/pool.h"
#include "runtime/graph/evaluator.h"
#include "runtime/io/onnx/protobuf.h"

#define GR_ONNX_ABSENT ((gr_reference){-1, 0})

/* A *static* value depends only on constants and shapes. It stays on the CPU, and no trace records
 * it, so a compiled function may read it. */
typedef enum gr_onnx_role {
    GR_ONNX_DYNAMIC,
    GR_ONNX_STATIC,
    GR_ONNX_CONSTANT, /* static, and held in `value` */
    /* The rest are variables, which the graph's caller supplies. */
    GR_ONNX_INPUT,
    GR_ONNX_STATIC_INPUT,
    GR_ONNX_PARAMETER,
    GR_ONNX_BUFFER
} gr_onnx_role;

/* The type that a file declares for a value. */
typedef struct gr_onnx_type {
    gr_dtype dtype; /* or GR_NO_DTYPE */
    bool has_shape;
    gr_ints shape; /* -1 for a free size */
} gr_onnx_type;

typedef struct gr_onnx_graph gr_onnx_graph;

typedef struct gr_onnx_node {
    const struct gr_onnx_operator *op; /* NULL for a constant or a variable */
    const struct gr_op *same;          /* the grain op that `op` names, if any */
    gr_onnx_role role;
    char *name;
    int opset, n_in, n_out;
    int n_own;        /* the inputs after these are what its bodies capture */
    unsigned wanted;  /* a bit for each of its first outputs that has a name */
    gr_reference *in; /* GR_ONNX_ABSENT for one that is left out */
    gr_json attrs;
    gr_tensor *value; /* retained */
    gr_onnx_graph *bodies[2];
    /* For the passes: */
    int uses;
    bool is_read; /* the host reads its values, or it must not be trained */
} gr_onnx_node;

struct gr_onnx_graph {
    gr_foreign foreign;
    gr_graph *evaluated; /* the evaluator's side, once it is finished; that then owns this */
    GR_VECTOR(gr_onnx_node) nodes;
    GR_VECTOR(int) inputs; /* nodes: those that it declares, then those that it captures */
    GR_VECTOR(gr_reference) outputs;
    GR_VECTOR(gr_onnx_type) output_types;
    gr_json declared_outputs; /* each with its name, dtype and shape */
    int declared;             /* how many of the inputs */
    int first_capture;        /* among the inputs of the node whose body it is */
};

static inline gr_onnx_node *gr_onnx_source(const gr_onnx_graph *g, gr_reference value) {
    return value.node < 0 ? NULL : &g->nodes.at[value.node];
}

static inline bool gr_onnx_is_static(const gr_onnx_node *node) {
    return node->role == GR_ONNX_STATIC || node->role == GR_ONNX_CONSTANT ||
           node->role == GR_ONNX_STATIC_INPUT;
}

/* ---- nodes.c ---- */

gr_onnx_graph *gr_onnx_new_graph(void);
void gr_onnx_free_graph(gr_onnx_graph *g);
/* A node with one result and no inputs; NULL on failure. It stays in place until the next is added.
 */
gr_onnx_node *gr_onnx_add_node(gr_onnx_graph *g, const char *name, gr_onnx_role role);
/* Makes a node an application of another operator, without attributes. */
void gr_onnx_rewrite(gr_onnx_node *node, const char *op, const gr_reference *in, int n_in);
/* Makes it a constant or a stored variable. */
void gr_onnx_set_value(gr_onnx_node *node, gr_tensor *value, gr_onnx_role role);
/* Sets `uses`, counting only what the outputs need. */
void gr_onnx_count_uses(gr_onnx_graph *g);
/* Drops the unused nodes, and makes `evaluated`, for the bodies too. */
void gr_onnx_finish(gr_onnx_graph *g);

/* ---- tensors.c ---- */

/* GR_NO_DTYPE if grain has none for one of ONNX's numbers for a type. */
gr_dtype gr_onnx_dtype(int64_t number);
const char *gr_onnx_type_name(int64_t number);
/* A Tensor message of one of grain's dtypes, in the model at `path`. */
gr_tensor *gr_onnx_read_tensor(const gr_message *tensor, const char *path);

/* ---- The passes, in order ---- */

/* Reads a Model message. NULL on failure (reader.c). */
gr_onnx_graph *gr_onnx_read(gr_bytes bytes, const char *path);
/* Decides each node's role, and folds constants (roles.c). */
void gr_onnx_assign_roles(gr_onnx_graph *g);
/* Joins the nodes of a linear layer, a norm, GELU or attention (patterns.c). */
void gr_onnx_fuse(gr_onnx_graph *g);
/* Makes buffers of large constants, which then move with the model (roles.c). */
void gr_onnx_make_buffers(gr_onnx_graph *g);

/* ---- run.c ---- */

/* Applies a node's operator to these inputs. */
gr_tensors gr_onnx_apply(const gr_onnx_graph *g, const gr_onnx_node *node, gr_tensors in,
                         gr_device device);
gr_tensors gr_onnx_run_node(const gr_foreign *graph, int node, const gr_call_mode *mode);
