/* What grain.onnx calls through the FFI. bridge.h gives the conventions. It is not public. */
#pragma once

#include "bindings/graph/symbols.h"

/* Reads the path, or else the bytes. Gives a graph for grb_free_graph. The results are each node's
 * stored value, or nil. */
int grb_onnx_load(grb_state *state, const char *path, const char *bytes, double length,
                  gr_graph **graph);
const gr_json *grb_graph_document(const gr_graph *graph);
/* As gr_onnx_write. */
int grb_onnx_write(grb_state *state, const char *path, const gr_json *model, const double *tensors,
                   int count, const char *data_path, int first_external);
bool grb_looks_like_onnx(const char *head, size_t size);
