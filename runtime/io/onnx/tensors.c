/* ONNX's types and Tensor messages, whose data may lie in another file. */
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/io/byte_range.h"
#include "runtime/io/onnx/nodes.h"
#include "runtime/ops/ops.h"

enum { EXTERNAL = 1 };

static const char *const TYPES[] = {
    "undefined",      "float32",    "uint8",          "int8",       "uint16",   "int16",
    "int32",          "int64",      "string",         "bool",       "float16",  "float64",
    "uint32",         "uint64",     "complex64",      "complex128", "bfloat16", "float8e4m3fn",
    "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",      "int4",     "float4e2m1"};

const char *gr_onnx_type_name(int64_t number) {
    return (uint64_t)number < sizeof TYPES / sizeof *TYPES ? TYPES[number] : "a newer type";
}

gr_dtype gr_onnx_dtype(int64_t number) {
    for (gr_dtype dtype = 0; dtype < GR_DTYPE_COUNT; dtype++)
        if (strcmp(gr_dtype_name(dtype), gr_onnx_type_name(number)) == 0) return dtype;
    return GR_NO_DTYPE;
}

/* ---- External data ---- */

static const char *entry(const gr_message *tensor, const char *key) {
    GR_EACH_MESSAGE(item, tensor, "external_data")
    if (strcmp(gr_field_text(item, "key", 0), key) == 0) return gr_field_text(item, "value", 0);
    return NULL;
}

static int64_t number_entry(const gr_message *tensor, const char *key, int64_t fallback) {
    const char *text = entry(tensor, key);
    char *end;
    long long number = text ? strtoll(text, &end, 10) : fallback;
    if (text && (number < 0 || end == text || *end))
        gr_fail("its %s is \"%.40s\", which is not a size", key, text);
    return number;
}

static bool lies_beside(const char *real, const char *model) {
    char folder[PATH_MAX], *copy = gr_scratch_text(model, strlen(model));
    if (!copy || !realpath(dirname(copy), folder)) return false;
    size_t length = strlen(folder);
    return strncmp(real, folder, length) == 0 && (real[length] == '/' || length == 1);
}

/* The real path of a file in the model's folder. A hub's cache makes both files links into one
 * folder, so that folder counts too. */
static bool locate(char *real, const char *location, const char *model) {
    char joined[2 * PATH_MAX], real_model[PATH_MAX], *copy = gr_scratch_text(model, strlen(model));
    if (!copy || !GR_REQUIRE(location, "its external data has no location")) return false;
    /* Between two slashes, each part of the location can be told from a name such as "a..". */
    snprintf(joined, sizeof joined, "/%s/", location);
    bool climbs = location[0] == '/' || strstr(joined, "/../");
    snprintf(joined, sizeof joined, "%s/%s", dirname(copy), location);
    if (!climbs && !realpath(joined, real))
        return gr_fail("cannot open its data, %s: %s", joined, strerror(errno)), false;
    return GR_REQUIRE(!climbs && (lies_beside(real, model) ||
                                  (realpath(model, real_model) && lies_beside(real, real_model))),
                      "its data is in \"%.200s\", which is outside the model's folder", location);
}

static gr_tensor *read_external(const gr_message *tensor, const gr_tensor *like,
                                const char *model) {
    int64_t bytes = gr_numel(like) * gr_dtype_size(like->dtype),
            offset = number_entry(tensor, "offset", 0);
    int64_t length = number_entry(tensor, "length", bytes);
    char real[PATH_MAX];
    gr_source file, part;
    if (!GR_REQUIRE(model,
                    "its data is in another file, so the model must be loaded by its path") ||
        !GR_REQUIRE(length == bytes, "its length is %lld bytes, but its shape needs %lld",
                    (long long)length, (long long)bytes) ||
        !locate(real, entry(tensor, "location"), model) || !gr_open_source(&file, real))
        return gr_poison();
    gr_tensor *x = gr_poison();
    if (GR_REQUIRE(offset <= file.size && bytes <= file.size - offset, "%s is too short for it",
                   real) &&
        gr_open_range(&part, &file, (gr_byte_range){offset, bytes})) {
        x = gr_take_tensor(&part, gr_shape(like), (gr_encoding){like->dtype}, GR_CPU);
        gr_close_range(&part);
    }
    gr_close_source(&file);
    return x;
}

/* ---- Data in the message ---- */

static gr_tensor *read_raw(gr_bytes raw, const gr_tensor *like) {
    int64_t bytes = gr_numel(like) * gr_dtype_size(like->dtype);
    if ((int64_t)raw.size != bytes)
        return gr_fail("it has %zu bytes, but its shape needs %lld", raw.size, (long long)bytes);
    gr_dtype stored = like->dtype == GR_BOOL ? GR_UINT8 : like->dtype;
    return gr_cast(gr_from_data(raw.data, gr_shape(like), stored), like->dtype);
}

/* Narrow types are listed as int32, and halves by their bits. */
static gr_tensor *read_listed(const gr_message *tensor, const gr_tensor *like) {
    static const char *const fields[GR_DTYPE_COUNT] = {
        [GR_INT64] = "int64_data", [GR_FLOAT32] = "float_data", [GR_FLOAT64] = "double_data"};
    gr_dtype dtype = like->dtype;
    gr_field values = gr_field_of(tensor, fields[dtype] ? fields[dtype] : "int32_data");
    if ((int64_t)values.count != gr_numel(like))
        return gr_fail("it has %zu values, but its shape is %s", values.count, gr_shape_text(like));
    gr_tensor *x = gr_from_data(values.values, gr_shape(like), fields[dtype] ? dtype : GR_INT32);
    if (!gr_is_half(dtype)) return gr_cast(x, dtype);
    x = gr_cast(x, GR_INT16);
    return gr_failed() ? x : gr_from_data(x->data, gr_shape(like), dtype);
}

gr_tensor *gr_onnx_read_tensor(const gr_message *tensor, const char *path) {
    gr_field dims = gr_field_of(tensor, "dims"), raw = gr_field_of(tensor, "raw_data");
    gr_ints shape = {0};
    for (size_t i = 0; i < dims.count && !gr_failed(); i++)
        gr_ints_push(&shape, ((const int64_t *)dims.values)[i]);
    const gr_tensor *like =
        gr_describe(shape, gr_onnx_dtype(gr_field_integer(tensor, "data_type")), GR_META);
    if (gr_field_count(tensor, "segment"))
        gr_fail("it is stored in segments, which grain does not read");
    gr_tensor *x = gr_failed() ? gr_poison()
                   : gr_field_integer(tensor, "data_location") == EXTERNAL
                       ? read_external(tensor, like, path)
                   : raw.count ? read_raw(*(const gr_bytes *)raw.values, like)
                               : read_listed(tensor, like);
    gr_error_context("tensor '%.200s'", gr_field_text(tensor, "name", 0));
    return x;
}
