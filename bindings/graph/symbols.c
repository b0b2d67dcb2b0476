/* What grain.symbol asks about ops and tensors, and its documents. */
#include "bindings/graph/symbols.h"

#include <stdlib.h>

#include "bindings/tensor/handles.h"
#include "runtime/core/generator.h"
#include "runtime/dispatch/invoke.h"
#include "runtime/dispatch/node.h"
#include "runtime/graph/document.h"
#include "runtime/graph/model.h"
#include "runtime/io/json/json.h"
#include "runtime/io/model/model_file.h"

bool grb_op_param(const gr_op *op, int index, grb_param_info *info) {
    const gr_param *param = &op->params[index];
    bool is_list = param->kind == GR_PARAM_TENSORS || param->kind >= GR_PARAM_INTS;
    *info = (grb_param_info){param->name, param->fallback, is_list && !param->by_name_only,
                             param->spread, op->elementwise};
    return param->name != NULL;
}

int grb_check_call(grb_state *state, const gr_op *op, const grb_arg *args, int count,
                   const double *values) {
    gr_op idle = gr_dry_op(op);
    return grb_invoke(state, &idle, false, args, count, values);
}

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

int grb_load_model(grb_state *state, const char *path, const gr_json **document) {
    size_t mark = grb_begin(state);
    grb_forget_document();
    last.model = gr_model_load(path);
    if (last.model) *document = gr_model_document(last.model);
    return grb_end(state, mark, last.model ? gr_model_weights(last.model) : GRB_NOTHING);
}

int grb_from_bytes(grb_state *state, const char *bytes, double length) {
    size_t mark = grb_begin(state);
    gr_tensor *x = gr_from_data(bytes, GR_INTS((int64_t)length), GR_UINT8);
    return grb_end(state, mark, GR_TENSORS(x));
}
