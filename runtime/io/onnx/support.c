/* Checking a model's types and attributes against what grain has. */
#include "runtime/io/onnx/support.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "runtime/graph/document.h"
#include "runtime/io/onnx/operators.h"

void gr_onnx_lack(gr_onnx_lacks *lacks, const char *format, ...) {
    enum { LONGEST = 200 };
    if (lacks->is_cut_short) return;
    char item[LONGEST + 4] = "; ";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(item + 2, LONGEST, format, arguments);
    va_end(arguments);
    size_t used = strlen(lacks->text), length = strlen(item);
    for (const char *at = lacks->text; (at = strstr(at, item)); at++)
        if (at[length] == ';' || at[length] == 0) return;
    if (used + length < sizeof lacks->text) memcpy(lacks->text + used, item, length + 1);
    else lacks->is_cut_short = true;
}

void gr_onnx_refuse(const gr_onnx_lacks *lacks) {
    if (!lacks->text[0]) return;
    char message[GR_LIST_IN_ERROR];
    snprintf(message, sizeof message, "it needs what grain lacks: %s%s", lacks->text + 2,
             lacks->is_cut_short ? "; and more" : "");
    gr_fail_with_list(message);
}

/* ---- Types ---- */

gr_dtype gr_onnx_supported_dtype(gr_onnx_lacks *lacks, int64_t number) {
    gr_dtype dtype = gr_onnx_dtype(number);
    if (dtype == GR_NO_DTYPE) gr_onnx_lack(lacks, "tensors of %s", gr_onnx_type_name(number));
    return dtype;
}

gr_onnx_type gr_onnx_declared_type(gr_onnx_lacks *lacks, const gr_message *value) {
    static const char *const others[][2] = {{"sequence_type", "sequences"},
                                            {"map_type", "maps"},
                                            {"sparse_tensor_type", "sparse tensors"},
                                            {"optional_type", "optional values"}};
    const gr_message *type = gr_field_message(value, "type", 0),
                     *tensor = gr_field_message(type, "tensor_type", 0);
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        if (gr_field_count(type, others[i][0])) gr_onnx_lack(lacks, "%s", others[i][1]);
    const gr_message *shape = gr_field_message(tensor, "shape", 0);
    int64_t element = gr_field_integer(tensor, "elem_type");
    gr_onnx_type found = {element ? gr_onnx_supported_dtype(lacks, element) : GR_NO_DTYPE,
                          shape != NULL};
    GR_EACH_MESSAGE(size, shape, "dim")
    gr_ints_push(&found.shape, gr_field_count(size, "dim_value")
                                   ? gr_max(gr_field_integer(size, "dim_value"), -1)
                                   : -1);
    return found;
}

/* ---- Attributes ---- */

gr_json gr_onnx_attribute_value(const gr_message *attribute) {
    enum { FLOAT = 1, INT, STRING, FLOATS = 6, INTS, STRINGS };
    int64_t type = gr_field_integer(attribute, "type");
    gr_field number = gr_field_of(attribute, "f");
    if (type == FLOAT) return GR_JSON_OF_NUMBER(number.count ? *(const float *)number.values : 0);
    if (type == INT) return GR_JSON_OF_NUMBER(gr_field_integer(attribute, "i"));
    if (type == STRING) return GR_JSON_OF_TEXT(gr_field_text(attribute, "s", 0));
    if (type < FLOATS || type > STRINGS) return (gr_json){GR_JSON_NULL};
    gr_field list = gr_field_of(attribute, type == FLOATS ? "floats"
                                           : type == INTS ? "ints"
                                                          : "strings");
    gr_json *items = gr_scratch(list.count + 1, sizeof *items);
    for (size_t i = 0; items && i < list.count; i++)
        items[i] = type == FLOATS ? GR_JSON_OF_NUMBER(((const float *)list.values)[i])
                   : type == INTS ? GR_JSON_OF_NUMBER(((const int64_t *)list.values)[i])
                                  : GR_JSON_OF_TEXT(gr_field_text(attribute, "strings", i));
    return (gr_json){GR_JSON_LIST, items ? (int)list.count : 0, .items = items};
}

/* The word's end in a list of words, each of which ends at one of `ends`; or NULL. */
static const char *find_word(const char *list, const char *word, const char *ends, char separator) {
    for (const char *at = list; at && *at; at = strchr(at, separator), at += at != NULL) {
        size_t length = strcspn(at, ends);
        if (length == strlen(word) && strncmp(at, word, length) == 0) return at + length;
    }
    return NULL;
}

static void check_choice(gr_onnx_lacks *lacks, const char *op, const char *name,
                         const gr_json *value, const char *choices) {
    char text[64], own[256];
    if (value->kind == GR_JSON_TEXT) snprintf(text, sizeof text, "%s", value->text);
    else snprintf(text, sizeof text, "%g", value->number);
    snprintf(own, sizeof own, "%.*s", (int)strcspn(choices, " "), choices);
    if (!find_word(own, text, "|", '|')) gr_onnx_lack(lacks, "%s with %s = %s", op, name, text);
}

void gr_onnx_check_attribute(gr_onnx_lacks *lacks, const gr_onnx_operator *op, const char *name,
                             const gr_json *value) {
    const char *rest = find_word(op->attributes, name, "= ", ' ');
    if (!rest || value->kind == GR_JSON_NULL) {
        gr_onnx_lack(lacks, "%s with the attribute %s", op->name, name);
    } else if (*rest == '=') {
        bool is_list = value->kind == GR_JSON_LIST;
        for (int i = 0; i < (is_list ? value->count : 1); i++)
            check_choice(lacks, op->name, name, is_list ? &value->items[i] : value, rest + 1);
    } else if (GR_AMONG(name, "to", "dtype", "output_dtype", "output_datatype", "stash_type",
                        "precision", "softmax_precision") &&
               value->number != 0) {
        gr_onnx_supported_dtype(lacks, gr_to_int64(value->number));
    }
}

/* The standard's own case counts the part of a window that hangs over the end, and ONNX Runtime
 * does not. */
void gr_onnx_check_combination(gr_onnx_lacks *lacks, const gr_onnx_node *node) {
    const gr_json *dilations = gr_json_field(&node->attrs, "dilations");
    if (!dilations || !gr_onnx_number(node, "ceil_mode", 0) ||
        !gr_onnx_number(node, "count_include_pad", 0))
        return;
    for (int i = 0; i < dilations->count; i++)
        if (dilations->items[i].number > 1)
            gr_onnx_lack(lacks,
                         "AveragePool with all of dilations, ceil_mode and count_include_pad");
}
