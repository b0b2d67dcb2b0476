/* Symbols and exported models: their documents, the recorder and the evaluator. */
#include "bindings/graph/symbols.h"

#include <stdlib.h>
#include <string.h>

#include "bindings/tensor/handles.h"
#include "runtime/core/generator.h"
#include "runtime/dispatch/invoke.h"
#include "runtime/dispatch/node.h"
#include "runtime/graph/document.h"
#include "runtime/graph/lowering.h"
#include "runtime/graph/model.h"
#include "runtime/graph/recorder.h"
#include "runtime/io/json/json.h"
#include "runtime/io/model/model_file.h"

bool grb_is_leaf(grb_state *state, double id) { return gr_is_leaf(grb_tensor(state, id)); }

double grb_version(grb_state *state, double id) {
    const gr_storage *storage = grb_tensor(state, id)->storage;
    return storage ? (double)storage->version : -1;
}

int grb_random_state(grb_state *state, const char *device) {
    size_t mark = grb_begin(state);
    return grb_end(state, mark, GR_TENSORS(gr_generator(gr_device_named(device))));
}

/* ---- Documents ---- */

static _Thread_local struct {
    gr_json document;
    gr_model *model;
    char *text;
} last;

void grb_forget_document(void) {
    gr_json_free(&last.document);
    gr_model_free(last.model);
    free(last.text);
    last.model = NULL;
    last.text = NULL;
}

int grb_parse_document(grb_state *state, const char *text, double length,
                       const gr_json **document) {
    size_t mark = grb_begin(state);
    grb_forget_document();
    last.document = gr_document_parse(text, (size_t)length);
    *document = &last.document;
    return grb_end(state, mark, GRB_NOTHING);
}

int grb_write_document(grb_state *state, const gr_json *document, const char **text) {
    size_t mark = grb_begin(state);
    grb_forget_document();
    gr_document_check(document);
    *text = last.text = gr_json_write(document);
    return grb_end(state, mark, GRB_NOTHING);
}

int grb_load_model(grb_state *state, const char *path, const char *bytes, double length,
                   const gr_json **document) {
    size_t mark = grb_begin(state);
    grb_forget_document();
    last.model = path ? gr_model_load(path) : gr_model_from_bytes(bytes, (size_t)length);
    if (last.model) *document = &last.model->graph->document;
    return grb_end(state, mark, last.model ? last.model->weights : GRB_NOTHING);
}

/* ---- Recording ---- */

static gr_reference slot_of(void *context, gr_tensor *x, double number) {
    (void)context, (void)number;
    return (gr_reference){x ? x->handle : -1};
}

int grb_write_call(grb_state *state, const gr_op *op, const grb_arg *args, int count,
                   const double *values, const gr_json **node) {
    size_t mark = grb_begin(state);
    gr_arg resolved[GRB_MOST_ARGS];
    gr_matched m;
    grb_resolve(state, args, count, values, resolved);
    grb_forget_document();
    gr_check_call(&m, op, resolved, count);
    last.document = gr_write_call(&m, false, slot_of, NULL);
    *node = &last.document;
    return grb_end(state, mark, GRB_NOTHING);
}

int grb_record_begin(grb_state *state, const double *examples, const int *dynamic, int count) {
    size_t mark = grb_begin(state);
    return grb_end(state, mark, gr_record_begin(grb_tensors(state, examples, count), dynamic));
}

int grb_record_end(grb_state *state, const double *outputs, int count, const gr_json **document) {
    size_t mark = grb_begin(state);
    grb_forget_document();
    gr_tensors stored =
        count ? gr_record_outputs(grb_tensors(state, outputs, count), &last.document) : GRB_NOTHING;
    gr_record_end();
    *document = &last.document;
    return grb_end(state, mark, stored);
}

void grb_size_argument(grb_state *state, const grb_size *size, void *number) {
    size_t mark = grb_begin(state);
    *(double *)number = gr_size_argument((int64_t)size->recorded, size->value);
    grb_end(state, mark, GRB_NOTHING);
}

bool grb_size_in(grb_state *state, double id, grb_size *size) {
    const gr_tensor *x = grb_tensor(state, id);
    *size = (grb_size){x->number, (double)x->recorded};
    return x->recorded > grb_context(state)->last_recorded + 1;
}

int grb_lower(grb_state *state, const gr_json *node, const double *given, int count,
              const char *kept, double true_count, const gr_json **listing) {
    size_t mark = grb_begin(state);
    grb_forget_document();
    *listing = &last.document;
    gr_lowering how = {kept, (int64_t)true_count};
    return grb_end(state, mark,
                   gr_lower(node, grb_tensors(state, given, count), how, &last.document));
}

/* ---- Evaluating ---- */

gr_graph *grb_new_graph(const gr_json *document) { return gr_graph_new(gr_json_copy(*document)); }
void grb_free_graph(gr_graph *graph) { gr_graph_free(graph); }

gr_evaluation *grb_new_evaluation(const gr_graph *graph, const char *device, bool training) {
    gr_device where = !device                       ? GR_NO_DEVICE
                      : strcmp(device, "meta") == 0 ? GR_META
                                                    : gr_device_named(device);
    return gr_failed() ? NULL : gr_evaluation_new(graph, where, training);
}

void grb_free_evaluation(gr_evaluation *run) { gr_evaluation_free(run); }

int grb_evaluate(grb_state *state, gr_evaluation *run, int node) {
    size_t mark = grb_begin_with_mapped(state);
    gr_evaluate(run, node);
    return grb_end(state, mark, GRB_NOTHING);
}

int grb_supply(grb_state *state, gr_evaluation *run, int node, const double *ids, int count) {
    size_t mark = grb_begin_with_mapped(state);
    gr_supply(run, node, grb_tensors(state, ids, count));
    return grb_end(state, mark, GRB_NOTHING);
}

int grb_result(grb_state *state, gr_evaluation *run, int node, int result) {
    size_t mark = grb_begin(state);
    return grb_end(state, mark, GR_TENSORS(gr_result(run, (gr_reference){node, result})));
}

bool grb_result_size(gr_evaluation *run, int node, int result, double *size) {
    const gr_tensor *x = gr_result(run, (gr_reference){node, result});
    *size = x->number;
    return !gr_failed() && x->is_number;
}
