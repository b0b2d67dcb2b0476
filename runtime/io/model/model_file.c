/* Reading a symbol's JSON, and the files that grain.export writes. */
#include "runtime/io/model/model_file.h"

#include <stdio.h>
#include <string.h>

#include "runtime/core/pool.h"
#include "runtime/graph/document.h"
#include "runtime/graph/model.h"
#include "runtime/io/hdf5/named_tensors.h"
#include "runtime/io/json/json.h"
#include "runtime/io/onnx/onnx.h"

gr_json gr_document_parse(const char *text, size_t length) {
    gr_json document = gr_json_parse(text, length);
    if (!gr_failed()) gr_document_check(&document);
    if (gr_failed()) gr_json_free(&document);
    return document;
}

static gr_json read_graph(gr_named_tensors content) {
    for (int i = 0; i < content.count; i++) {
        gr_tensor *bytes = content.tensors[i];
        if (strcmp(content.names[i], "graph") != 0 || bytes->dtype != GR_UINT8) continue;
        char *text = gr_scratch((size_t)gr_numel(bytes), 1);
        gr_read(bytes, text, GR_UINT8);
        return gr_document_parse(text, (size_t)gr_numel(bytes));
    }
    gr_fail("it holds no graph; grain.export writes such a file");
    return (gr_json){GR_JSON_NULL};
}

static bool is_onnx(const char *path) {
    char head[4];
    FILE *file = path ? fopen(path, "rbe") : NULL;
    size_t size = file ? fread(head, 1, sizeof head, file) : 0;
    if (file) fclose(file);
    return gr_looks_like_onnx(head, size);
}

gr_model *gr_model_load(const char *path) {
    if (is_onnx(path)) return gr_onnx_load(path);
    size_t mark = gr_pool_begin();
    gr_named_tensors content = gr_load(path);
    gr_model *model = NULL;
    if (!gr_failed()) {
        model = gr_model_new(read_graph(content), content);
        gr_error_context("import: %s", path);
    }
    gr_pool_end(mark);
    return model;
}

gr_model *gr_model_from_bytes(const void *bytes, size_t size) {
    if (gr_failed()) return NULL;
    if (bytes && gr_looks_like_onnx(bytes, size)) return gr_onnx_from_bytes(bytes, size);
    size_t mark = gr_pool_begin();
    gr_named_tensors content = {0};
    if (GR_REQUIRE(bytes && size > 0, "there are no bytes")) content = gr_load_bytes(bytes, size);
    gr_model *model = gr_failed() ? NULL : gr_model_new(read_graph(content), content);
    gr_error_context("import");
    gr_pool_end(mark);
    return model;
}
