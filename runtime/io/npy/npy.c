/* NumPy's .npy files: the elements that follow a header. */
#include "runtime/io/npy/npy.h"

#include "runtime/core/layout.h"
#include "runtime/core/pool.h"
#include "runtime/io/exchange.h"
#include "runtime/ops/ops.h"

static void refuse_type(const char *type) {
    const char *what = strchr(type, 'O')     ? "pickled Python objects, which could run code"
                       : strchr(type, 'c')   ? "complex numbers"
                       : strpbrk(type, "Mm") ? "dates or durations"
                       : strpbrk(type, "US") ? "text"
                                             : "a type that grain has no dtype for";
    gr_fail("grain cannot read '%.40s': %s", type, what);
}

/* One field of records in memory, as a source that is read in one piece. */
typedef struct column {
    const char *first;
    int64_t bytes, stride;
} column;

static void fetch_column(gr_source *source, void *data, int64_t bytes) {
    const column *c = source->handle;
    for (int64_t i = 0; i < bytes / c->bytes; i++)
        memcpy((char *)data + i * c->bytes, c->first + i * c->stride, (size_t)c->bytes);
}

/* An array in Fortran's order is the transpose of a row-major one, and stays so in memory. */
static gr_tensor *take_field(gr_source *source, const gr_npy_header *header,
                             const gr_npy_field *field, gr_device device) {
    gr_ints shape = {0}, order = {0};
    for (int i = 0, rank = header->shape.count; i < rank + field->shape.count; i++) {
        int axis = header->fortran_order && i < rank ? rank - 1 - i : i;
        gr_ints_push(&shape, i < rank ? header->shape.at[axis] : field->shape.at[i - rank]);
        gr_ints_push(&order, axis);
    }
    gr_tensor *x = gr_take_tensor(source, shape, field->encoding, device);
    return header->fortran_order ? gr_detach(gr_permute(x, order)) : x;
}

static void take_records(gr_source *source, const gr_npy_header *header, gr_device device,
                         const char *name, gr_named_tensors *content) {
    int64_t bytes = gr_bytes_left(source);
    const char *records = device == GR_META ? NULL : gr_take_text(source, bytes);
    for (int i = 0; i < header->field_count && !gr_failed(); i++) {
        const gr_npy_field *field = &header->fields[i];
        column c = {records ? records + gr_min(field->offset, bytes) : NULL, field->bytes,
                    header->element_bytes};
        gr_source values = {0, bytes, fetch_column, &c};
        size_t room = strlen(name) + strlen(field->name) + 2;
        char *full_name = gr_scratch(room, 1);
        if (full_name) snprintf(full_name, room, "%s%s%s", name, *name ? "." : "", field->name);
        gr_add_named(content, full_name, take_field(&values, header, field, device));
    }
}

void gr_take_npy_data(gr_source *source, const gr_npy_header *header, gr_device device,
                      const char *name, gr_named_tensors *content) {
    if (header->foreign_type) refuse_type(header->foreign_type);
    double bytes =
        gr_encoded_bytes(header->shape, (gr_encoding){GR_UINT8}) * (double)header->element_bytes;
    if (gr_failed() ||
        !GR_REQUIRE(bytes == (double)gr_bytes_left(source),
                    "%sshape %s needs %.0f bytes, but it holds %lld",
                    bytes > (double)gr_bytes_left(source) ? "it is cut short: " : "",
                    gr_ints_text(header->shape), bytes, (long long)gr_bytes_left(source)))
        return;
    if (header->field_count == 1 && !header->fields->name)
        gr_add_named(content, name, take_field(source, header, header->fields, device));
    else take_records(source, header, device, name, content);
}

gr_named_tensors gr_read_npy(const char *path, gr_read_request request) {
    gr_source source;
    gr_named_tensors content = {0};
    if (!gr_open_source(&source, path)) return content;
    gr_npy_header header = gr_take_npy_header(&source);
    gr_take_npy_data(&source, &header, request.device, "", &content);
    gr_close_source(&source);
    return content;
}

void gr_write_npy(const char *path, gr_named_tensors content, const gr_note *notes) {
    (void)notes;
    gr_sink sink;
    char header[GR_NPY_MAX_HEADER];
    if (!gr_open_sink(&sink, path, gr_content_bytes(content))) return;
    gr_put(&sink, header, gr_npy_header_for(content.tensors[0], header));
    gr_put_tensor(&sink, content.tensors[0]);
    gr_close_sink(&sink);
}
