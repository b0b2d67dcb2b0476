/* ONNX files. docs/onnx.md says what is supported.
 *
 * An operator's meaning depends on ranks and values that are known only as it runs. So a model is
 * not translated: its nodes become a graph's nodes, which the evaluator hands to the functions in
 * operators/, and those call grain's ops. Autograd, compile and devices then need nothing more. */
#pragma once

#include "runtime/graph/model.h"

/* From the first bytes of a file. */
bool gr_looks_like_onnx(const char *head, size_t size);
/* NULL on failure. */
gr_model *gr_onnx_load(const char *path);
gr_model *gr_onnx_from_bytes(const void *bytes, size_t size);
/* `model` is a Model message as JSON, in which each `raw_data` is the index of a tensor. If there
 * is a `data_path`, that file gets the tensors from `first_external` on, end to end. */
void gr_onnx_write(const char *path, const gr_json *model, gr_tensors tensors,
                   const char *data_path, int first_external);
