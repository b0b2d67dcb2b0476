/* The header of a NumPy array: a signature, a version, a length, and a Python literal such as
 * {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }. It is parsed, never evaluated. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/layout.h"
#include "runtime/core/pool.h"
#include "runtime/io/npy/npy.h"

enum { MAX_HEADER_BYTES = 1 << 20, ALIGNMENT = 64, SIGNATURE_BYTES = 6, PREAMBLE_BYTES = 10 };

static const char SIGNATURE[] = "\x93NUMPY";

static const struct {
    const char *code;
    gr_encoding encoding;
} TYPES[] = {{"b1", {GR_BOOL}},
             {"u1", {GR_UINT8}},
             {"i1", {GR_INT8}},
             {"i2", {GR_INT16}},
             {"i4", {GR_INT32}},
             {"i8", {GR_INT64}},
             {"f2", {GR_FLOAT16}},
             {"f4", {GR_FLOAT32}},
             {"f8", {GR_FLOAT64}},
             {"u2", {GR_INT32, 2}},
             {"u4", {GR_INT64, 4}},
             {"u8", {GR_INT64, 8}},
             {NULL}};

/* ---- Python's literals. Each function moves `at` past what it has read. ---- */

static bool accept(char **at, const char *word) {
    *at += strspn(*at, " \t\r\n");
    if (gr_failed() || strncmp(*at, word, strlen(word)) != 0) return false;
    *at += strlen(word);
    return true;
}

static void malformed(char **at, const char *wanted) {
    gr_fail("its header is malformed: expected %s at \"%.20s\"", wanted, *at);
}

static void expect(char **at, const char *word) {
    if (!accept(at, word)) malformed(at, word);
}

/* Whether another item comes before `close`. A comma may follow the last. */
static bool next_item(char **at, const char *close, bool is_first) {
    if (is_first || accept(at, ",")) return !accept(at, close) && !gr_failed();
    expect(at, close);
    return false;
}

/* Ends the string where it lies. */
static const char *parse_string(char **at) {
    accept(at, "u"); /* Python 2's mark for Unicode */
    char *end = accept(at, "'") || accept(at, "\"") ? strchr(*at, (*at)[-1]) : NULL;
    if (!end) return malformed(at, "a string"), "";
    const char *text = *at;
    *end = '\0';
    *at = end + 1;
    return text;
}

static gr_ints parse_shape(char **at) {
    gr_ints shape = {0};
    expect(at, "(");
    while (next_item(at, ")", shape.count == 0)) {
        if (!isdigit((unsigned char)**at)) malformed(at, "a size");
        else gr_ints_push(&shape, strtoll(*at, at, 10));
        accept(at, "L"); /* Python 2's mark for a long */
    }
    return shape;
}

static void add_field(gr_npy_header *header, const char *name, const char *type, gr_ints shape) {
    const char *code = type + (*type && strchr("<>|=", *type));
    gr_npy_field field = {name, {GR_NO_DTYPE}, shape, header->element_bytes};
    for (int i = 0; TYPES[i].code; i++)
        if (strcmp(TYPES[i].code, code) == 0) field.encoding = TYPES[i].encoding;
    field.encoding.big_endian = *type == '>';
    bool is_gap = name && !*name;
    if (is_gap && !GR_REQUIRE(*code == 'V', "its field of type '%.40s' has no name", type)) return;
    double bytes = 0;
    if (is_gap) bytes = (double)strtoull(code + 1, NULL, 10);
    else if (field.encoding.dtype != GR_NO_DTYPE) bytes = gr_encoded_bytes(shape, field.encoding);
    else if (!header->foreign_type) header->foreign_type = type;
    if (!GR_REQUIRE(bytes + (double)field.offset < 0x1p53, "its records are too large")) return;
    header->element_bytes += field.bytes = (int64_t)bytes;
    if (field.encoding.dtype != GR_NO_DTYPE) header->fields[header->field_count++] = field;
}

/* A list of (name, type) or (name, type, shape). */
static void parse_fields(char **at, gr_npy_header *header) {
    for (bool is_first = true; next_item(at, "]", is_first); is_first = false) {
        expect(at, "(");
        const char *name = parse_string(at);
        expect(at, ",");
        if (accept(at, "[")) gr_fail("grain cannot read the records within its field '%s'", name);
        const char *type = parse_string(at);
        add_field(header, name, type, accept(at, ",") ? parse_shape(at) : GR_SCALAR);
        expect(at, ")");
    }
}

static void parse_header(char **at, gr_npy_header *header) {
    bool has_type = false, has_order = false, has_shape = false;
    expect(at, "{");
    for (bool is_first = true; next_item(at, "}", is_first); is_first = false) {
        const char *key = parse_string(at);
        expect(at, ":");
        if (strcmp(key, "descr") == 0 && !has_type) {
            has_type = true;
            if (accept(at, "[")) parse_fields(at, header);
            else add_field(header, NULL, parse_string(at), GR_SCALAR);
        } else if (strcmp(key, "fortran_order") == 0) {
            has_order = true;
            header->fortran_order = accept(at, "True");
            if (!header->fortran_order) expect(at, "False");
        } else if (GR_REQUIRE(strcmp(key, "shape") == 0, "its header has a stray key '%s'", key)) {
            has_shape = true;
            header->shape = parse_shape(at);
        }
    }
    if (!(has_type && has_order && has_shape))
        gr_fail("its header lacks one of 'descr', 'fortran_order' and 'shape'");
}

gr_npy_header gr_take_npy_header(gr_source *source) {
    gr_npy_header header = {0};
    const char *signature = gr_take_text(source, SIGNATURE_BYTES);
    if (signature && strcmp(signature, SIGNATURE) != 0) gr_fail("it is not a NumPy array");
    int major = (int)gr_take_number(source, 1), minor = (int)gr_take_number(source, 1);
    if (major < 1 || major > 3)
        gr_fail("it has version %d.%d of NumPy's format, and grain reads 1 to 3", major, minor);
    int64_t bytes = (int64_t)gr_take_number(source, major == 1 ? 2 : 4);
    if (bytes > MAX_HEADER_BYTES)
        gr_fail("its header declares %lld bytes, and the limit is %d", (long long)bytes,
                MAX_HEADER_BYTES);
    char *text = gr_take_text(source, bytes);
    if (!text) return header;
    size_t most_fields = 1;
    for (const char *c = text; *c; c++) most_fields += *c == '(';
    header.fields = gr_scratch(most_fields, sizeof *header.fields);
    if (header.fields) parse_header(&text, &header);
    return header;
}

int gr_npy_header_for(const gr_tensor *x, char header[GR_NPY_MAX_HEADER]) {
    if (!GR_REQUIRE(x->dtype != GR_BFLOAT16, "NumPy has no bfloat16; convert it to float32 first"))
        return 0;
    int type = 0, length = PREAMBLE_BYTES;
    while (TYPES[type].encoding.dtype != x->dtype) type++;
#define APPEND(...)                                                                                \
    (length += snprintf(header + length, (size_t)(GR_NPY_MAX_HEADER - length), __VA_ARGS__))
    APPEND("{'descr': '%c%s', 'fortran_order': False, 'shape': (",
           gr_dtype_size(x->dtype) == 1 ? '|' : '<', TYPES[type].code);
    for (int i = 0; i < x->rank; i++) APPEND("%s%lld", i ? ", " : "", (long long)x->shape[i]);
    APPEND("%s), }", x->rank == 1 ? "," : "");
    APPEND("%*s", (int)gr_round_up(length + 1, ALIGNMENT) - length, "\n");
#undef APPEND
    int text_bytes = length - PREAMBLE_BYTES;
    memcpy(header, SIGNATURE, SIGNATURE_BYTES);
    memcpy(header + SIGNATURE_BYTES, (uint8_t[]){1, 0, text_bytes % 256, text_bytes / 256}, 4);
    return length;
}
