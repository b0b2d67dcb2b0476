/* The evaluator, which runs the nodes of a graph in order. Executors, shape inference, imported
 * models and gr_model_run all use it.
 *
 * It applies the ops. Its caller supplies the results of the other nodes: variables and constants,
 * and the "grad" and "custom" nodes, which may run Lua code. */
#pragma once

#include "runtime/graph/call.h"

/* The nodes of a graph that came from another format, which runs them itself. */
typedef struct gr_foreign {
    gr_tensors (*run)(const struct gr_foreign *nodes, int node, const gr_call_mode *mode);
    void (*free)(struct gr_foreign *nodes);
} gr_foreign;

typedef struct gr_graph {
    gr_json document;
    const gr_json *nodes, *outputs;
    int *first;    /* for each node and one more: the place of its first result among all results */
    int *last_use; /* for each result: the last node that needs it */
    gr_foreign *foreign; /* or NULL */
} gr_graph;

/* Takes over a valid document. NULL on failure. */
gr_graph *gr_graph_new(gr_json document);
void gr_graph_free(gr_graph *graph);

/* One run of a graph. It holds each result until the last node that needs it has run. */
typedef struct gr_evaluation gr_evaluation;

/* The last two are as in gr_call_mode. NULL on failure. */
gr_evaluation *gr_evaluation_new(const gr_graph *graph, gr_device device, bool training);
void gr_evaluation_free(gr_evaluation *run);
/* Applies a node's op. If that fails, the node may be tried again. */
void gr_evaluate(gr_evaluation *run, int node);
void gr_supply(gr_evaluation *run, int node, gr_tensors results);
/* A result that a later node or the outputs need. */
gr_tensor *gr_result(void *run, gr_reference reference);

/* Runs a whole graph. `given` has the result of each node that is not to be applied, and else NULL.
 */
gr_tensors gr_graph_run(const gr_graph *graph, gr_tensors given, gr_device device);
