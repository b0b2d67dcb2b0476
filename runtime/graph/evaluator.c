/* Running a graph's nodes, and freeing each result after its last use. */
#include "runtime/graph/evaluator.h"

#include <stdlib.h>

#include "runtime/core/pool.h"
#include "runtime/graph/document.h"

struct gr_evaluation {
    const gr_graph *graph;
    gr_call_mode mode;
    int count;
    gr_tensor *values[]; /* for each result; retained */
};

static void *zeroed(int64_t count, size_t size) {
    void *block = count < INT_MAX ? calloc((size_t)count + 1, size) : NULL;
    if (!block) gr_fail_memory((size_t)count * size);
    return block;
}

static int place_of(const gr_graph *graph, gr_reference reference) {
    return graph->first[reference.node] + reference.result;
}

static void note_uses(gr_graph *graph, const gr_json *values, int node) {
    for (int i = 0; values && i < values->count; i++) {
        const gr_json *value = &values->items[i];
        if (value->kind != GR_JSON_RECORD) note_uses(graph, value, node);
        else graph->last_use[place_of(graph, gr_reference_in(value))] = node;
    }
}

gr_graph *gr_graph_new(gr_json document) {
    gr_graph *graph = gr_failed() ? NULL : zeroed(0, sizeof *graph);
    if (!graph) return gr_json_free(&document), NULL;
    const gr_json *nodes = gr_json_field(&document, "nodes");
    *graph = (gr_graph){document, nodes, gr_json_field(&document, "outputs"),
                        zeroed(nodes->count, sizeof(int))};
    int64_t total = 0;
    for (int i = 0; graph->first && i < nodes->count; i++)
        graph->first[i + 1] = (int)(total += gr_count_at(&nodes->items[i], "results", 1));
    graph->last_use = zeroed(total, sizeof(int));
    if (!graph->first || !graph->last_use) return gr_graph_free(graph), NULL;
    for (int i = 0; i < nodes->count; i++)
        note_uses(graph, gr_json_field(&nodes->items[i], "args"), i);
    note_uses(graph, graph->outputs, nodes->count);
    return graph;
}

void gr_graph_free(gr_graph *graph) {
    if (!graph) return;
    if (graph->foreign) graph->foreign->free(graph->foreign);
    gr_json_free(&graph->document);
    free(graph->first);
    free(graph->last_use);
    free(graph);
}

gr_evaluation *gr_evaluation_new(const gr_graph *graph, gr_device device, bool training) {
    int count = graph->first[graph->nodes->count];
    gr_evaluation *run = zeroed(0, sizeof *run + (size_t)count * sizeof(gr_tensor *));
    if (run) *run = (gr_evaluation){graph, {gr_result, run, device, training}, count};
    return run;
}

void gr_evaluation_free(gr_evaluation *run) {
    for (int i = 0; run && i < run->count; i++) gr_release(run->values[i]);
    free(run);
}

gr_tensor *gr_result(void *context, gr_reference reference) {
    const gr_evaluation *run = context;
    gr_tensor *x = run->values[place_of(run->graph, reference)];
    return x ? x : gr_fail("node %d has no value", reference.node);
}

static void release_last_uses(gr_evaluation *run, const gr_json *values, int node) {
    for (int i = 0; values && i < values->count; i++) {
        const gr_json *value = &values->items[i];
        int place =
            value->kind == GR_JSON_RECORD ? place_of(run->graph, gr_reference_in(value)) : -1;
        if (place < 0) release_last_uses(run, value, node);
        if (place < 0 || run->graph->last_use[place] != node) continue;
        gr_release(run->values[place]);
        run->values[place] = NULL;
    }
}

void gr_supply(gr_evaluation *run, int node, gr_tensors results) {
    const gr_json *entry = &run->graph->nodes->items[node];
    int first = run->graph->first[node], count = run->graph->first[node + 1] - first;
    if (gr_failed() ||
        !GR_REQUIRE(results.count == count,
                    "%s gave %d results, but the symbol has %d; ask for them all with results(%d)",
                    gr_text_at(entry, "op"), results.count, count, results.count))
        return;
    for (int i = 0; i < count; i++)
        if (run->graph->last_use[first + i] > node && !run->values[first + i])
            run->values[first + i] = gr_retain(results.at[i]);
    release_last_uses(run, gr_json_field(entry, "args"), node);
}

void gr_evaluate(gr_evaluation *run, int node) {
    size_t mark = gr_pool_begin();
    const gr_json *entry = &run->graph->nodes->items[node];
    const gr_foreign *foreign = run->graph->foreign;
    gr_tensors results =
        foreign ? foreign->run(foreign, node, &run->mode) : gr_run_call(entry, &run->mode);
    /* An assignment returns nothing. In a symbol, its node stands for the changed tensor. */
    if (!gr_failed() && GR_AMONG(gr_text_at(entry, "op"), "assign", "assign_by") &&
        results.count < gr_count_at(entry, "results", 1)) {
        results = gr_list(1);
        gr_reference target = gr_reference_in(gr_json_field(gr_json_field(entry, "args"), "x"));
        if (!results.at) return gr_pool_end(mark);
        results.at[0] = gr_result(run, target);
    }
    gr_supply(run, node, results);
    gr_pool_end(mark);
}

gr_tensors gr_graph_run(const gr_graph *graph, gr_tensors given, gr_device device) {
    gr_evaluation *run = gr_failed() ? NULL : gr_evaluation_new(graph, device, false);
    if (!run) return (gr_tensors){0};
    for (int i = 0; i < graph->nodes->count && !gr_failed(); i++) {
        if (given.at[i]) gr_supply(run, i, GR_TENSORS(given.at[i]));
        else gr_evaluate(run, i);
        gr_error_context("node '%s'", gr_text_at(&graph->nodes->items[i], "name"));
    }
    gr_tensors outputs = gr_list(graph->outputs->count);
    for (int i = 0; i < outputs.count && !gr_failed(); i++)
        outputs.at[i] =
            gr_pool_adopt(gr_retain(gr_result(run, gr_reference_in(&graph->outputs->items[i]))));
    gr_evaluation_free(run);
    return gr_failed() ? (gr_tensors){0} : outputs;
}
