/* An exported model: a graph, and the weights of its variables. */
#include "runtime/graph/model.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/core/pool.h"
#include "runtime/graph/document.h"
#include "runtime/ops/ops.h"

/* ---- Loading ---- */

static int by_name(const void *a, const void *b) {
    return strcmp(**(const char **const *)a, **(const char **const *)b);
}

/* A weight is stored under a dot and its name. `sorted` points into the names of `content`. */
static gr_tensor *find_weight(gr_named_tensors content, const char ***sorted, const char *name) {
    char *stored = gr_scratch(strlen(name) + 2, 1), **key = &stored;
    if (!stored) return NULL;
    stpcpy(stpcpy(stored, "."), name);
    const char ***found = bsearch(&key, sorted, (size_t)content.count, sizeof *sorted, by_name);
    return found ? content.tensors[*found - content.names] : NULL;
}

static bool is_input(const gr_model *model, int node) {
    for (int i = 0; i < model->inputs->count; i++)
        if (gr_reference_in(&model->inputs->items[i]).node == node) return true;
    return false;
}

static void find_weights(gr_model *model, gr_named_tensors content) {
    const char ***sorted = gr_scratch((size_t)content.count, sizeof *sorted);
    if (!sorted) return;
    for (int i = 0; i < content.count; i++) sorted[i] = &content.names[i];
    qsort(sorted, (size_t)content.count, sizeof *sorted, by_name);
    for (int i = 0; i < model->weights.count && !gr_failed(); i++) {
        const gr_json *node = &model->graph->nodes->items[i];
        const char *name = gr_text_at(node, "name"), *op = gr_text_at(node, "op");
        if (GR_AMONG(op, "constant", "grad", "custom"))
            gr_fail("an exported model cannot hold a %s node", op);
        if (gr_json_field(node, "follows")) gr_fail("an exported model has no training mode");
        if (!GR_AMONG(op, "variable") || is_input(model, i)) continue;
        const gr_tensor *x = model->weights.at[i] = gr_retain(find_weight(content, sorted, name));
        gr_ints shape = gr_shape_at(node, "shape");
        if (GR_REQUIRE(x, "it lacks the values of '%s'", name) && !gr_has_shape(x, shape))
            gr_fail("'%s' has shape %s, but the graph says %s", name, gr_shape_text(x),
                    gr_ints_text(shape));
    }
}

gr_model *gr_model_of(gr_graph *graph) {
    size_t bytes = sizeof(gr_model) + (size_t)graph->nodes->count * sizeof(gr_tensor *);
    gr_model *model = calloc(1, bytes);
    if (!model) return gr_fail_memory(bytes), NULL;
    *model = (gr_model){graph,
                        gr_json_field(&graph->document, "inputs"),
                        {graph->nodes->count, (gr_tensor **)(model + 1)}};
    return model;
}

gr_model *gr_model_new(gr_json document, gr_named_tensors content) {
    gr_graph *graph = gr_graph_new(document);
    gr_model *model = graph ? gr_model_of(graph) : NULL;
    if (!model) return gr_graph_free(graph), NULL;
    if (GR_REQUIRE(model->inputs, "its graph lists no \"inputs\"")) find_weights(model, content);
    if (!gr_failed()) return model;
    gr_model_free(model);
    return NULL;
}

void gr_model_free(gr_model *model) {
    if (!model) return;
    for (int i = 0; i < model->weights.count; i++) gr_release(model->weights.at[i]);
    gr_graph_free(model->graph);
    free(model);
}

/* ---- Inputs ---- */

int gr_model_input_count(const gr_model *model) { return model ? model->inputs->count : 0; }

static const gr_json *input_node(const gr_model *model, int index) {
    if (!GR_REQUIRE(index >= 0 && index < gr_model_input_count(model), "the model has no input %d",
                    index))
        return NULL;
    return &model->graph->nodes->items[gr_reference_in(&model->inputs->items[index]).node];
}

gr_ints gr_model_input_shape(const gr_model *model, int index) {
    return gr_shape_at(input_node(model, index), "shape");
}

gr_dtype gr_model_input_dtype(const gr_model *model, int index) {
    return gr_dtype_at(input_node(model, index), "dtype");
}

/* ---- Running ---- */

gr_tensors gr_model_run(gr_model *model, gr_tensors inputs) {
    if (gr_failed() || !GR_REQUIRE(model, "there is no model to run") ||
        !GR_REQUIRE(inputs.count == model->inputs->count, "the model takes %d inputs, not %d",
                    model->inputs->count, inputs.count))
        return GR_NO_INPUTS;
    gr_tensors given = gr_list(model->weights.count);
    for (int i = 0; i < given.count; i++) given.at[i] = model->weights.at[i];
    for (int i = 0; i < inputs.count && !gr_failed(); i++)
        if (GR_REQUIRE(inputs.at[i], "input %d is NULL", i))
            given.at[gr_reference_in(&model->inputs->items[i]).node] = inputs.at[i];
    return gr_graph_run(model->graph, given, GR_NO_DEVICE);
}
