/* safetensors: the length of a JSON header in 8 bytes; the header, which gives each tensor's dtype,
 * shape and range of bytes; then those ranges, with no gap or overlap. All is little-endian. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/pool.h"
#include "runtime/core/tensor.h"
#include "runtime/io/exchange.h"
#include "runtime/io/json/json.h"
#include "runtime/io/stored_tensor.h"

enum { MAX_HEADER_BYTES = 32 << 20 };

static const char METADATA[] = "__metadata__";

/* ---- Reading ---- */

typedef struct entry {
    const char *name, *foreign_type; /* its type, if grain has no dtype for that */
    gr_stored_tensor stored;
    int64_t begin, end;
} entry;

static void take_type(const gr_json *record, entry *e) {
    const gr_json *dtype = gr_json_field(record, "dtype");
    if (!GR_REQUIRE(dtype && dtype->kind == GR_JSON_TEXT, "it has no \"dtype\"")) return;
    e->foreign_type = gr_set_stored_type(&e->stored, dtype->text) ? NULL : dtype->text;
}

static gr_ints sizes_in(const gr_json *record, const char *key) {
    const gr_json *list = gr_json_field(record, key);
    gr_ints sizes = {0};
    if (!GR_REQUIRE(list && list->kind == GR_JSON_LIST, "it has no list \"%s\"", key) ||
        !GR_REQUIRE(list->count <= GR_MAX_RANK, "its \"%s\" has %d numbers, and the limit is %d",
                    key, list->count, GR_MAX_RANK))
        return sizes;
    for (const gr_json *item = list->items; item < list->items + list->count; item++) {
        double size = item->kind == GR_JSON_NUMBER ? item->number : -1;
        if (GR_REQUIRE(size >= 0 && size < 0x1p53 && size == trunc(size),
                       "its \"%s\" must hold whole numbers from 0 to 2^53", key))
            sizes.at[sizes.count++] = (int64_t)size;
    }
    return sizes;
}

static entry parse_entry(const gr_json *record) {
    entry e = {record->key};
    take_type(record, &e);
    e.stored.shape = sizes_in(record, "shape");
    gr_ints range = sizes_in(record, "data_offsets");
    e.begin = range.at[0];
    e.end = range.at[1];
    double bytes = gr_encoded_bytes(e.stored.shape, e.stored.encoding);
    if (range.count != 2) gr_fail("its \"data_offsets\" must be two numbers");
    if (e.end < e.begin) gr_fail("its \"data_offsets\" are not in order");
    if (!e.foreign_type && bytes != (double)(e.end - e.begin))
        gr_fail("shape %s needs %.0f bytes, but its offsets span %lld",
                gr_ints_text(e.stored.shape), bytes, (long long)(e.end - e.begin));
    gr_error_context("%s", e.name);
    return e;
}

static int by_place(const void *first, const void *second) {
    const entry *a = first, *b = second;
    int64_t later = a->begin != b->begin ? a->begin - b->begin : a->end - b->end;
    return (later > 0) - (later < 0);
}

/* Puts the entries in the file's order. As they may not overlap, the file's size bounds theirs. */
static void check_coverage(entry *entries, int count, int64_t data_bytes) {
    int64_t end = 0;
    qsort(entries, (size_t)count, sizeof *entries, by_place);
    for (const entry *e = entries; e < entries + count; end = e++->end)
        if (e->begin != end)
            gr_fail("%s: its data %s", e->name,
                    e->begin < end ? "overlaps another tensor's" : "comes after a gap");
    if (end != data_bytes)
        gr_fail("%sits header declares %lld bytes of data, but it holds %lld",
                end > data_bytes ? "it is cut short: " : "", (long long)end, (long long)data_bytes);
}

static gr_json read_header(gr_source *source) {
    uint64_t bytes = gr_take_number(source, 8);
    if (bytes > MAX_HEADER_BYTES)
        gr_fail("its header declares %llu bytes, and the limit is %d", (unsigned long long)bytes,
                MAX_HEADER_BYTES);
    gr_json header = gr_json_parse(gr_take_text(source, (int64_t)bytes), bytes);
    if (header.kind != GR_JSON_RECORD) gr_fail("its header is not a JSON object");
    return header;
}

static gr_tensor *take_entry(gr_source *source, const entry *e, gr_device device) {
    if (e->foreign_type)
        return device == GR_META ? NULL : gr_fail("grain has no dtype for %s", e->foreign_type);
    gr_tensor *x = gr_take_tensor(source, e->stored.shape, e->stored.encoding, device);
    return e->stored.float8 ? gr_widen_float8(x, e->stored.float8) : x;
}

static void take_metadata(const gr_json *metadata, gr_note **notes) {
    for (int i = 0; metadata && metadata->kind == GR_JSON_RECORD && i < metadata->count; i++)
        if (metadata->items[i].kind == GR_JSON_TEXT)
            gr_add_note(notes, metadata->items[i].key, metadata->items[i].text);
}

static gr_named_tensors read_tensors(gr_source *source, const gr_json *header,
                                     gr_read_request request) {
    entry *entries = gr_scratch((size_t)header->count, sizeof *entries);
    int count = 0;
    for (int i = 0; i < header->count && !gr_failed(); i++)
        if (strcmp(header->items[i].key, METADATA) != 0)
            entries[count++] = parse_entry(&header->items[i]);
    if (!gr_failed()) check_coverage(entries, count, gr_bytes_left(source));

    take_metadata(gr_json_field(header, METADATA), request.notes);

    gr_named_tensors content = {0};
    int64_t data_start = source->position;
    for (int i = 0; i < count && !gr_failed(); i++) {
        const entry *e = &entries[i];
        source->position = data_start + e->begin;
        if (gr_wants(request, e->name))
            gr_add_named(&content, e->name, take_entry(source, e, request.device));
        gr_error_context("%s", e->name);
    }
    return content;
}

gr_named_tensors gr_read_safetensors(const char *path, gr_read_request request) {
    gr_source source;
    gr_named_tensors content = {0};
    if (!gr_open_source(&source, path)) return content;
    gr_json header = read_header(&source);
    if (!gr_failed()) content = read_tensors(&source, &header, request);
    gr_json_free(&header);
    gr_close_source(&source);
    return content;
}

/* ---- Writing ---- */

/* Wider elements go first, so that each tensor is aligned for a reader that maps the file. */
static gr_named_tensors widest_first(gr_named_tensors content) {
    gr_named_tensors sorted = {0};
    for (int size = 8; size > 0; size /= 2)
        for (int i = 0; i < content.count; i++)
            if (gr_dtype_size(content.tensors[i]->dtype) == size)
                gr_add_named(&sorted, content.names[i], content.tensors[i]);
    return sorted;
}

static gr_json number_list(const char *key, gr_ints numbers) {
    gr_json *items = gr_scratch(GR_MAX_RANK, sizeof *items);
    for (int i = 0; items && i < numbers.count; i++)
        items[i] = (gr_json){GR_JSON_NUMBER, .number = (double)numbers.at[i]};
    return (gr_json){GR_JSON_LIST, numbers.count, key, .items = items};
}

static gr_json metadata_of(const gr_note *notes) {
    gr_json metadata = {GR_JSON_RECORD, 0, METADATA};
    for (const gr_note *note = notes; note; note = note->next) metadata.count++;
    gr_json *item = metadata.items = gr_scratch((size_t)metadata.count, sizeof *item);
    for (const gr_note *note = notes; note && item; note = note->next)
        *item++ = (gr_json){GR_JSON_TEXT, .key = note->key, .text = note->text};
    return metadata;
}

/* Text for `free`; NULL on failure. */
static char *header_text(gr_named_tensors content, const gr_note *notes) {
    gr_json *records = gr_scratch((size_t)content.count + 1, sizeof *records);
    gr_json(*fields)[3] = gr_scratch((size_t)content.count, sizeof *fields);
    if (gr_failed()) return NULL;
    records[content.count] = metadata_of(notes);
    for (int64_t i = 0, begin = 0, end; i < content.count; i++, begin = end) {
        const gr_tensor *x = content.tensors[i];
        end = begin + gr_numel(x) * gr_dtype_size(x->dtype);
        fields[i][0] =
            (gr_json){GR_JSON_TEXT, .key = "dtype", .text = gr_stored_type_name(x->dtype)};
        fields[i][1] = number_list("shape", gr_shape(x));
        fields[i][2] = number_list("data_offsets", GR_INTS(begin, end));
        records[i] = (gr_json){GR_JSON_RECORD, 3, content.names[i], .items = fields[i]};
        if (strcmp(content.names[i], METADATA) == 0)
            gr_fail("safetensors reserves the name '%s'", METADATA);
    }
    if (gr_failed()) return NULL;
    return gr_json_write(&(gr_json){GR_JSON_RECORD, content.count + 1, .items = records});
}

static void put_header(gr_sink *sink, gr_named_tensors content, const gr_note *notes) {
    char *text = header_text(content, notes);
    int64_t length = text ? (int64_t)strlen(text) : 0, padded = gr_round_up(length, 8);
    if (padded > MAX_HEADER_BYTES)
        gr_fail("its header would take %lld bytes, and the limit is %d", (long long)padded,
                MAX_HEADER_BYTES);
    for (int i = 0; i < 8; i++) gr_put(sink, &(uint8_t){(uint8_t)(padded >> 8 * i)}, 1);
    gr_put(sink, text, length);
    gr_put(sink, "       ", padded - length);
    free(text);
}

void gr_write_safetensors(const char *path, gr_named_tensors content, const gr_note *notes) {
    gr_sink sink;
    if (!gr_open_sink(&sink, path, gr_content_bytes(content))) return;
    content = widest_first(content);
    put_header(&sink, content, notes);
    for (int i = 0; i < content.count; i++) gr_put_tensor(&sink, content.tensors[i]);
    gr_close_sink(&sink);
}
