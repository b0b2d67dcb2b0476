/* Loading and writing ONNX files. */
#include "bindings/io/onnx.h"

#include "bindings/tensor/handles.h"
#include "runtime/io/onnx/onnx.h"

int grb_onnx_load(grb_state *state, const char *path, const char *bytes, double length,
                  gr_graph **graph) {
    size_t mark = grb_begin(state);
    gr_model *model = path ? gr_onnx_load(path) : gr_onnx_from_bytes(bytes, (size_t)length);
    int count = grb_end(state, mark, model ? model->weights : GRB_NOTHING);
    if (model && count >= 0) *graph = model->graph, model->graph = NULL;
    gr_model_free(model);
    return count;
}

const gr_json *grb_graph_document(const gr_graph *graph) { return &graph->document; }

int grb_onnx_write(grb_state *state, const char *path, const gr_json *model, const double *tensors,
                   int count, const char *data_path, int first_external) {
    size_t mark = grb_begin(state);
    gr_onnx_write(path, model, grb_tensors(state, tensors, count), data_path, first_external);
    return grb_end(state, mark, GRB_NOTHING);
}

bool grb_looks_like_onnx(const char *head, size_t size) { return gr_looks_like_onnx(head, size); }
