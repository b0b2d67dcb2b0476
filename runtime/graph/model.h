/* An exported model, as the bindings see it. */
#pragma once

#include "runtime/graph/evaluator.h"

struct gr_model {
    gr_graph *graph;
    const gr_json *inputs;
    gr_tensors weights; /* for each node: a stored variable's value, or NULL */
};

/* Takes over a document that has passed gr_document_check. NULL on failure. */
gr_model *gr_model_new(gr_json document, gr_named_tensors content);
/* One without weights yet. It takes over the graph, unless it fails and gives NULL. */
gr_model *gr_model_of(gr_graph *graph);
