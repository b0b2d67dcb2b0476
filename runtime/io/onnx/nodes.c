/* Making, changing and freeing an ONNX graph's nodes, and handing them to the evaluator. */
#include "runtime/io/onnx/nodes.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/io/onnx/operators.h"

static void *zeroed(size_t count, size_t size) {
    void *block = gr_failed() ? NULL : calloc(count + 1, size);
    if (!block) gr_fail_memory(count * size);
    return block;
}

/* Frees all but its name. */
static void clear(gr_onnx_node *node) {
    free(node->in);
    gr_json_free(&node->attrs);
    gr_release(node->value);
    for (int i = 0; i < 2; i++) gr_onnx_free_graph(node->bodies[i]);
    *node = (gr_onnx_node){.name = node->name,
                           .role = node->role,
                           .opset = node->opset,
                           .n_out = 1,
                           .wanted = 1,
                           .attrs = {GR_JSON_RECORD},
                           .uses = node->uses,
                           .is_read = node->is_read};
}

static void free_nodes(gr_foreign *graph) {
    gr_onnx_graph *g = (gr_onnx_graph *)graph;
    for (int i = 0; i < g->nodes.count; i++) clear(&g->nodes.at[i]), free(g->nodes.at[i].name);
    free(g->nodes.at);
    free(g->inputs.at);
    free(g->outputs.at);
    free(g->output_types.at);
    gr_json_free(&g->declared_outputs);
    free(g);
}

gr_onnx_graph *gr_onnx_new_graph(void) {
    gr_onnx_graph *g = zeroed(0, sizeof *g);
    if (g) *g = (gr_onnx_graph){{gr_onnx_run_node, free_nodes}, .declared_outputs = {GR_JSON_LIST}};
    return g;
}

void gr_onnx_free_graph(gr_onnx_graph *g) {
    if (g && g->evaluated) gr_graph_free(g->evaluated);
    else if (g) free_nodes(&g->foreign);
}

gr_onnx_node *gr_onnx_add_node(gr_onnx_graph *g, const char *name, gr_onnx_role role) {
    char *copy = zeroed(strlen(name), 1);
    gr_onnx_node *node = copy ? GR_APPEND(g->nodes) : NULL;
    if (!node) return free(copy), NULL;
    *node = (gr_onnx_node){.name = memcpy(copy, name, strlen(name) + 1), .role = role};
    clear(node);
    return node;
}

void gr_onnx_rewrite(gr_onnx_node *node, const char *op, const gr_reference *in, int n_in) {
    gr_reference *copy = zeroed((size_t)n_in, sizeof *copy);
    if (!copy) return;
    if (n_in) memcpy(copy, in, (size_t)n_in * sizeof *in);
    clear(node);
    node->op = gr_onnx_find_operator(op);
    node->same = node->op->same ? gr_find_op(node->op->same, &(bool){false}) : NULL;
    node->in = copy;
    node->n_in = node->n_own = n_in;
}

void gr_onnx_set_value(gr_onnx_node *node, gr_tensor *value, gr_onnx_role role) {
    if (gr_failed()) return;
    gr_retain(value);
    clear(node);
    node->value = value;
    node->role = role;
}

void gr_onnx_count_uses(gr_onnx_graph *g) {
    for (int i = 0; i < g->nodes.count; i++) g->nodes.at[i].uses = 0;
    for (int i = 0; i < g->outputs.count; i++) gr_onnx_source(g, g->outputs.at[i])->uses++;
    for (int i = g->nodes.count - 1; i >= 0; i--) {
        const gr_onnx_node *node = &g->nodes.at[i];
        for (int j = 0; node->uses && j < node->n_in; j++)
            if (node->in[j].node >= 0) gr_onnx_source(g, node->in[j])->uses++;
    }
}

static void drop_unused(gr_onnx_graph *g) {
    int *places = gr_scratch((size_t)g->nodes.count + 1, sizeof *places), kept = 0;
    if (!places) return;
    gr_onnx_count_uses(g);
    for (int i = 0; i < g->inputs.count; i++) g->nodes.at[g->inputs.at[i]].uses++;
    for (int i = 0; i < g->nodes.count; i++) {
        gr_onnx_node *node = &g->nodes.at[i];
        for (int j = 0; j < node->n_in; j++)
            if (node->in[j].node >= 0) node->in[j].node = places[node->in[j].node];
        if (node->uses) g->nodes.at[places[i] = kept++] = *node;
        else clear(node), free(node->name);
    }
    g->nodes.count = kept;
    for (int i = 0; i < g->inputs.count; i++) g->inputs.at[i] = places[g->inputs.at[i]];
    for (int i = 0; i < g->outputs.count; i++)
        g->outputs.at[i].node = places[g->outputs.at[i].node];
}

/* The evaluator learns from this when each result can be freed. Lua learns what to supply. */
static void describe(gr_json *nodes, const gr_onnx_node *node) {
    gr_json *entry = gr_json_add(
        nodes, NULL, node->role == GR_ONNX_INPUT ? node->attrs : (gr_json){GR_JSON_RECORD});
    const char *op = node->op                         ? node->op->name
                     : node->role == GR_ONNX_CONSTANT ? "Constant"
                                                      : "variable";
    gr_json_add(entry, "op", GR_JSON_OF_TEXT(op));
    gr_json_add(entry, "name", GR_JSON_OF_TEXT(node->name));
    gr_json_add(entry, "results", GR_JSON_OF_NUMBER(node->n_out));
    if (node->role >= GR_ONNX_PARAMETER)
        gr_json_add(entry, "role",
                    GR_JSON_OF_TEXT(node->role == GR_ONNX_BUFFER ? "auxiliary" : "parameter"));
    gr_json *inputs = gr_json_add(gr_json_add(entry, "args", (gr_json){GR_JSON_RECORD}), "inputs",
                                  (gr_json){GR_JSON_LIST});
    for (int i = 0; i < node->n_in; i++)
        if (node->in[i].node >= 0) gr_add_reference(inputs, NULL, node->in[i]);
}

void gr_onnx_finish(gr_onnx_graph *g) {
    drop_unused(g);
    gr_json document = {GR_JSON_RECORD};
    gr_json *list = gr_json_add(&document, "nodes", (gr_json){GR_JSON_LIST});
    for (int i = 0; i < g->nodes.count && !gr_failed(); i++) {
        for (int j = 0; j < 2; j++)
            if (g->nodes.at[i].bodies[j]) gr_onnx_finish(g->nodes.at[i].bodies[j]);
        describe(list, &g->nodes.at[i]);
    }
    list = gr_json_add(&document, "inputs", (gr_json){GR_JSON_LIST});
    for (int i = 0; i < g->inputs.count; i++)
        gr_add_reference(list, NULL, (gr_reference){g->inputs.at[i]});
    list = gr_json_add(&document, "outputs", (gr_json){GR_JSON_LIST});
    for (int i = 0; i < g->outputs.count; i++) gr_add_reference(list, NULL, g->outputs.at[i]);
    gr_json_add(&document, "declared_outputs", g->declared_outputs);
    if ((g->evaluated = gr_graph_new(document))) g->evaluated->foreign = &g->foreign;
}
