/* The JSON module: converts between Jansson's values and grain's trees. */
#include <jansson.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/error.h"
#include "runtime/io/json/json.h"

static const char SPECIAL[] = "$number";

static void *needed(void *block) {
    if (!block) gr_fail("out of memory for JSON");
    return block;
}

static double special_number(const char *word) {
    if (strcmp(word, "inf") == 0) return INFINITY;
    if (strcmp(word, "-inf") == 0) return -INFINITY;
    if (strcmp(word, "nan") != 0) gr_fail("\"%s\" must be \"nan\", \"inf\" or \"-inf\"", SPECIAL);
    return NAN;
}

static void read_value(json_t *value, gr_json *tree) {
    const char *word = json_string_value(json_object_get(value, SPECIAL));
    if (word || json_is_number(value)) {
        tree->kind = GR_JSON_NUMBER;
        tree->number = word ? special_number(word) : json_number_value(value);
    } else if (json_is_boolean(value)) {
        tree->kind = GR_JSON_BOOL;
        tree->number = json_is_true(value);
    } else if (json_is_string(value)) {
        tree->kind = GR_JSON_TEXT;
        tree->text = needed(strdup(json_string_value(value)));
    } else if (!json_is_null(value)) {
        size_t count = json_array_size(value) + json_object_size(value);
        tree->kind = json_is_array(value) ? GR_JSON_LIST : GR_JSON_RECORD;
        tree->items = needed(count < INT_MAX ? calloc(count ? count : 1, sizeof *tree) : NULL);
        void *field = json_object_iter(value);
        for (size_t i = 0; tree->items && i < count && !gr_failed(); i++) {
            gr_json *item = &tree->items[tree->count++];
            if (field) item->key = needed(strdup(json_object_iter_key(field)));
            read_value(field ? json_object_iter_value(field) : json_array_get(value, i), item);
            field = json_object_iter_next(value, field);
        }
    }
}

static void parse(const char *text, size_t length, gr_json *tree) {
    json_error_t error;
    json_t *value =
        json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, &error);
    if (value) read_value(value, tree);
    else if (json_error_code(&error) == json_error_premature_end_of_input ||
             (json_error_code(&error) == json_error_invalid_syntax &&
              (size_t)error.position >= length))
        gr_fail("the JSON is truncated: it ends too soon, after %zu bytes", length);
    else gr_fail("invalid JSON at line %d, column %d: %s", error.line, error.column, error.text);
    json_decref(value);
}

static json_t *number_value(double x) {
    if (!isfinite(x)) return json_pack("{ss}", SPECIAL, isnan(x) ? "nan" : x > 0 ? "inf" : "-inf");
    bool whole = x == trunc(x) && fabs(x) <= 0x1p53 && !(x == 0 && signbit(x));
    return whole ? json_integer((json_int_t)x) : json_real(x);
}

/* NULL on failure, which Jansson's setters refuse in turn. */
static json_t *value_of(const gr_json *tree) {
    switch (tree->kind) {
    case GR_JSON_NULL: return json_null();
    case GR_JSON_BOOL: return json_boolean(tree->number != 0);
    case GR_JSON_NUMBER: return number_value(tree->number);
    case GR_JSON_TEXT: return json_string(tree->text);
    default: break;
    }
    json_t *value = tree->kind == GR_JSON_LIST ? json_array() : json_object();
    for (const gr_json *item = tree->items; item < tree->items + tree->count; item++) {
        if ((tree->kind == GR_JSON_LIST ? json_array_append_new(value, value_of(item))
                                        : json_object_set_new(value, item->key, value_of(item)))) {
            json_decref(value);
            return NULL;
        }
    }
    return value;
}

static char *write_tree(const gr_json *tree) {
    json_t *value = value_of(tree);
    if (!value) return gr_fail("JSON cannot hold a name or string that is not UTF-8"), NULL;
    char *text = needed(json_dumps(value, JSON_SORT_KEYS));
    json_decref(value);
    return text;
}

GR_FOR_MODULES const gr_jansson gr_json_module = {parse, write_tree};
