/* NumPy's .npz files: a zip archive with a member "name.npy" for each array. */
#include "runtime/core/pool.h"
#include "runtime/core/tensor.h"
#include "runtime/io/exchange.h"
#include "runtime/io/npy/npy.h"
#include "runtime/io/zip/archive.h"

static const char SUFFIX[] = ".npy";

typedef struct reading {
    gr_read_request request;
    gr_named_tensors content;
} reading;

static void read_member(void *job, const char *file_name, const char *comment, gr_source *source) {
    reading *r = job;
    const char *suffix = strrchr(file_name, '.');
    size_t length =
        suffix && strcmp(suffix, SUFFIX) == 0 ? (size_t)(suffix - file_name) : strlen(file_name);
    char *name = gr_scratch_text(file_name, length);
    bool is_folder = source->size == 0 && length > 0 && file_name[length - 1] == '/';
    if (!name || is_folder || !gr_wants(r->request, name)) return;
    if (*comment) gr_add_note(r->request.notes, name, comment);
    gr_npy_header header = gr_take_npy_header(source);
    if (header.foreign_type && r->request.device == GR_META) gr_add_named(&r->content, name, NULL);
    else gr_take_npy_data(source, &header, r->request.device, name, &r->content);
}

gr_named_tensors gr_read_npz(const char *path, gr_read_request request) {
    reading r = {request};
    gr_source file;
    const gr_zip *zip = gr_libzip();
    if (!zip || !gr_open_source(&file, path)) return r.content;
    zip->read(path, file.size, read_member, &r);
    gr_close_source(&file);
    return r.content;
}

static gr_zip_member member_for(const char *name, gr_tensor *x) {
    size_t room = strlen(name) + sizeof SUFFIX;
    char *file_name = gr_scratch(room, 1), *header = gr_scratch(GR_NPY_MAX_HEADER, 1);
    x = gr_encode(x);
    if (room > UINT16_MAX) gr_fail("a name in a zip archive has at most %d bytes", UINT16_MAX);
    if (gr_failed()) return (gr_zip_member){0};
    snprintf(file_name, room, "%s%s", name, SUFFIX);
    int header_bytes = gr_npy_header_for(x, header);
    gr_error_context("%s", name);
    return (gr_zip_member){file_name, NULL,         header,
                           x->data,   header_bytes, gr_numel(x) * gr_dtype_size(x->dtype)};
}

void gr_write_npz(const char *path, gr_named_tensors content, const gr_note *notes) {
    static const char EMPTY_ARCHIVE[22] = "PK\5\6"; /* which libzip will not write */
    const gr_zip *zip = gr_libzip();
    gr_sink sink;
    if (!zip || !gr_open_sink(&sink, path, gr_content_bytes(content))) return;
    gr_zip_member *members = gr_scratch((size_t)content.count, sizeof *members);
    for (int i = 0; i < content.count && !gr_failed(); i++) {
        members[i] = member_for(content.names[i], content.tensors[i]);
        if (!notes || strcmp(notes->key, content.names[i]) != 0) continue;
        members[i].comment = notes->text;
        notes = notes->next;
    }
    if (content.count == 0) gr_put(&sink, EMPTY_ARCHIVE, sizeof EMPTY_ARCHIVE);
    else if (!gr_failed()) zip->write(sink.replacement.draft, members, content.count);
    gr_close_sink(&sink);
}
