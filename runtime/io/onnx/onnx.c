/* Reading an ONNX file as a model, and writing one. */
#include "runtime/io/onnx/onnx.h"

#include "runtime/io/onnx/nodes.h"
#include "runtime/io/stream.h"

/* Protobuf's own limit. Larger models keep their weights in other files. */
static const int64_t LARGEST_FILE = INT32_MAX;

/* Writers put the fields in order, so the version of the format comes first. */
bool gr_looks_like_onnx(const char *head, size_t size) {
    return size > 2 && head[0] == '\x08' && head[1] > 0 && head[1] < ' ' && (head[2] & 7) == 2;
}

/* Takes over the graph, which may be NULL. */
static gr_model *model_of(gr_onnx_graph *g) {
    static void (*const passes[])(gr_onnx_graph *) = {gr_onnx_assign_roles, gr_onnx_fuse,
                                                      gr_onnx_make_buffers, gr_onnx_finish};
    for (size_t i = 0; g && i < sizeof passes / sizeof *passes && !gr_failed(); i++) passes[i](g);
    gr_model *model = g && !gr_failed() ? gr_model_of(g->evaluated) : NULL;
    for (int i = 0; model && i < g->nodes.count; i++) {
        gr_onnx_node *node = &g->nodes.at[i];
        if (node->role < GR_ONNX_PARAMETER) continue;
        model->weights.at[i] = node->value;
        node->value = NULL;
    }
    if (!model) gr_onnx_free_graph(g);
    return model;
}

static bool check_size(int64_t size) {
    return GR_REQUIRE(size <= LARGEST_FILE, "it is over 2 GiB, which no ONNX file can be");
}

gr_model *gr_onnx_load(const char *path) {
    gr_source file;
    size_t mark = gr_pool_begin();
    gr_onnx_graph *g = NULL;
    if (gr_open_source(&file, path)) {
        const char *bytes = check_size(file.size) ? gr_take_text(&file, file.size) : NULL;
        g = bytes ? gr_onnx_read((gr_bytes){(size_t)file.size, bytes}, path) : NULL;
        gr_close_source(&file);
    }
    gr_pool_end(mark); /* the file's bytes go before any weight is copied again */
    gr_model *model = model_of(g);
    gr_error_context("%s", path);
    gr_pool_end(mark);
    return model;
}

gr_model *gr_onnx_from_bytes(const void *bytes, size_t size) {
    size_t mark = gr_pool_begin();
    gr_model *model =
        check_size((int64_t)size) ? model_of(gr_onnx_read((gr_bytes){size, bytes}, NULL)) : NULL;
    gr_pool_end(mark);
    return model;
}

static void put(void *sink, gr_bytes piece) { gr_put(sink, piece.data, (int64_t)piece.size); }

void gr_onnx_write(const char *path, const gr_json *model, gr_tensors tensors,
                   const char *data_path, int first_external) {
    const gr_protobuf *protobuf = gr_load_protobuf();
    gr_bytes *blobs = gr_scratch((size_t)first_external + 1, sizeof *blobs);
    for (int i = 0; i < first_external && !gr_failed(); i++) {
        const gr_tensor *x = gr_encode(tensors.at[i]);
        blobs[i] = (gr_bytes){(size_t)(gr_numel(x) * gr_dtype_size(x->dtype)), x->data};
    }
    gr_sink file, data;
    if (gr_failed() || !gr_open_sink(&file, path, 0)) return;
    protobuf->write(model, blobs, put, &file);
    if (data_path && gr_open_sink(&data, data_path, 0)) {
        for (int i = first_external; i < tensors.count; i++) gr_put_tensor(&data, tensors.at[i]);
        gr_close_sink(&data);
    }
    gr_close_sink(&file);
}
