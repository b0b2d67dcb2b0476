/* Running an exported model: a graph, and the weights of its variables. */
#include "runtime/graph/model.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/graph/document.h"
#include "runtime/ops/ops.h"

struct gr_model {
    gr_json document;
    const gr_json *nodes, *inputs, *outputs;
    gr_tensor **weights; /* for each node: a stored variable's value, or NULL */
    int *first;          /* for each node and one more: the place of its first result among all */
    int *uses;           /* for each result: how many references there are to it */
};

const gr_json *gr_model_document(const gr_model *model) { return &model->document; }

gr_tensors gr_model_weights(const gr_model *model) {
    return (gr_tensors){model->nodes->count, model->weights};
}

static bool is_op(const gr_json *node, const char *op) {
    return strcmp(gr_text_at(node, "op"), op) == 0;
}

static int place_of(const gr_model *model, const gr_json *reference) {
    return model->first[gr_count_at(reference, "node", 0)] + gr_count_at(reference, "result", 0);
}

/* ---- Loading ---- */

/* A weight is stored under a dot and its name. The search starts after the last one found, as the
 * next is often near. */
static gr_tensor *find_weight(gr_named_tensors content, const char *name, int *position) {
    for (int tried = 0; tried < content.count; tried++) {
        *position = (*position + 1) % content.count;
        const char *stored = content.names[*position];
        if (stored[0] == '.' && strcmp(stored + 1, name) == 0) return content.tensors[*position];
    }
    return NULL;
}

static bool is_input(const gr_model *model, int node) {
    for (int i = 0; i < model->inputs->count; i++)
        if (gr_count_at(&model->inputs->items[i], "node", 0) == node) return true;
    return false;
}

static void find_weights(gr_model *model, gr_named_tensors content) {
    for (int i = 0, position = 0; i < model->nodes->count && !gr_failed(); i++) {
        const gr_json *node = &model->nodes->items[i];
        const char *name = gr_text_at(node, "name");
        if (is_op(node, "constant") || is_op(node, "grad") || is_op(node, "custom"))
            gr_fail("an exported model cannot hold a %s node", gr_text_at(node, "op"));
        if (gr_json_field(node, "follows")) gr_fail("an exported model has no training mode");
        if (!is_op(node, "variable") || is_input(model, i)) continue;
        const gr_tensor *x = model->weights[i] = gr_retain(find_weight(content, name, &position));
        gr_ints shape = gr_shape_at(node, "shape");
        if (GR_REQUIRE(x, "it lacks the values of '%s'", name) && !gr_has_shape(x, shape))
            gr_fail("'%s' has shape %s, but the graph says %s", name, gr_shape_text(x),
                    gr_ints_text(shape));
    }
}

static void count_uses(gr_model *model, const gr_json *values) {
    for (int i = 0; values && i < values->count; i++) {
        const gr_json *value = &values->items[i];
        if (value->kind == GR_JSON_RECORD) model->uses[place_of(model, value)]++;
        else count_uses(model, value);
    }
}

static void *zeroed(int64_t count, size_t size) {
    void *block = count < INT_MAX ? calloc((size_t)count + 1, size) : NULL;
    if (!block) gr_fail_memory((size_t)count * size);
    return block;
}

static void count_results(gr_model *model) {
    const gr_json *nodes = model->nodes;
    int64_t total = 0;
    if (!(model->first = zeroed(nodes->count, sizeof(int)))) return;
    for (int i = 0; i < nodes->count; i++)
        model->first[i + 1] = (int)(total += gr_count_at(&nodes->items[i], "results", 1));
    if (!(model->uses = zeroed(total, sizeof(int)))) return;
    for (int i = 0; i < nodes->count; i++)
        count_uses(model, gr_json_field(&nodes->items[i], "args"));
    count_uses(model, model->outputs);
}

gr_model *gr_model_new(gr_json document, gr_named_tensors content) {
    gr_model *model = gr_failed() ? NULL : zeroed(0, sizeof *model);
    if (!model) return gr_json_free(&document), NULL;
    model->document = document;
    model->nodes = gr_json_field(&model->document, "nodes");
    model->inputs = gr_json_field(&model->document, "inputs");
    model->outputs = gr_json_field(&model->document, "outputs");
    if (GR_REQUIRE(model->inputs, "its graph lists no \"inputs\"") &&
        (model->weights = zeroed(model->nodes->count, sizeof(gr_tensor *)))) {
        find_weights(model, content);
        count_results(model);
    }
    if (!gr_failed()) return model;
    gr_model_free(model);
    return NULL;
}

void gr_model_free(gr_model *model) {
    if (!model) return;
    for (int i = 0; model->weights && i < model->nodes->count; i++) gr_release(model->weights[i]);
    gr_json_free(&model->document);
    free(model->weights);
    free(model->first);
    free(model->uses);
    free(model);
}

/* ---- Inputs ---- */

int gr_model_input_count(const gr_model *model) { return model ? model->inputs->count : 0; }

static const gr_json *input_node(const gr_model *model, int index) {
    if (!GR_REQUIRE(index >= 0 && index < gr_model_input_count(model), "the model has no input %d",
                    index))
        return NULL;
    return &model->nodes->items[gr_count_at(&model->inputs->items[index], "node", 0)];
}

gr_ints gr_model_input_shape(const gr_model *model, int index) {
    return gr_shape_at(input_node(model, index), "shape");
}

gr_dtype gr_model_input_dtype(const gr_model *model, int index) {
    return gr_dtype_at(input_node(model, index), "dtype");
}

/* ---- Running ---- */

typedef struct running {
    const gr_model *model;
    gr_tensor **values; /* each holds a reference until its last use */
    int *used;
} running;

static gr_tensor *fetch(void *context, const gr_json *reference) {
    running *run = context;
    int place = place_of(run->model, reference);
    gr_tensor *x = run->values[place];
    if (++run->used[place] < run->model->uses[place]) return x;
    run->values[place] = NULL;
    return gr_pool_adopt(x);
}

static void store(running *run, int place, gr_tensor *x) {
    if (x && run->model->uses[place] > 0 && !run->values[place]) run->values[place] = gr_retain(x);
}

static void run_node(running *run, int index) {
    const gr_json *node = &run->model->nodes->items[index];
    int first = run->model->first[index], count = run->model->first[index + 1] - first;
    if (is_op(node, "variable")) {
        store(run, first, run->model->weights[index]);
        return;
    }
    size_t mark = gr_pool_begin();
    gr_tensors results = gr_node_apply(node, false, fetch, run);
    if (GR_REQUIRE(results.count == count, "it gave %d results, but the graph expects %d",
                   results.count, count))
        for (int i = 0; i < count; i++) store(run, first + i, results.at[i]);
    gr_error_context("node '%s'", gr_text_at(node, "name"));
    gr_pool_end(mark);
}

gr_tensors gr_model_run(gr_model *model, gr_tensors inputs) {
    if (gr_failed() || !GR_REQUIRE(model, "there is no model to run") ||
        !GR_REQUIRE(inputs.count == model->inputs->count, "the model takes %d inputs, not %d",
                    model->inputs->count, inputs.count))
        return GR_NO_INPUTS;
    size_t total = (size_t)model->first[model->nodes->count];
    running run = {model, gr_scratch(total, sizeof(gr_tensor *)), gr_scratch(total, sizeof(int))};
    gr_tensors outputs = gr_list(model->outputs->count);
    if (gr_failed()) return GR_NO_INPUTS;
    for (int i = 0; i < inputs.count; i++)
        if (GR_REQUIRE(inputs.at[i], "input %d is NULL", i))
            store(&run, place_of(model, &model->inputs->items[i]), inputs.at[i]);
    for (int i = 0; i < model->nodes->count && !gr_failed(); i++) run_node(&run, i);
    for (int i = 0; i < outputs.count && !gr_failed(); i++)
        outputs.at[i] = fetch(&run, &model->outputs->items[i]);
    for (size_t i = 0; i < total; i++) gr_release(run.values[i]);
    return gr_failed() ? GR_NO_INPUTS : outputs;
}
