/* Validating a graph's JSON. */
#include "runtime/graph/document.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/graph/call.h"
#include "runtime/ops/ops.h"

enum { FORMAT_VERSION = 1 };

bool gr_is_among(const char *word, const char *const *words) {
    while (*words && strcmp(*words, word) != 0) words++;
    return *words != NULL;
}

/* ---- Fields ---- */

static const gr_json *typed(const gr_json *record, const char *key, gr_json_kind kind,
                            bool required) {
    static const char *const kinds[] = {"null",     "true or false", "a number",
                                        "a string", "a list",        "an object"};
    const gr_json *field = gr_json_field(record, key);
    if (field ? field->kind == kind : !required) return field;
    return gr_fail("\"%s\" must be %s", key, kinds[kind]), NULL;
}

void gr_only_fields(const gr_json *record, const char *const *known) {
    if (!GR_REQUIRE(record->kind == GR_JSON_RECORD, "expected a JSON object")) return;
    for (int i = 0; i < record->count; i++)
        if (!gr_is_among(record->items[i].key, known))
            gr_fail("unknown field \"%s\"", record->items[i].key);
}

static bool is_whole(const gr_json *value, double least, double most) {
    return value->kind == GR_JSON_NUMBER && value->number >= least && value->number <= most &&
           value->number == trunc(value->number);
}

const char *gr_text_at(const gr_json *record, const char *key) {
    const gr_json *field = typed(record, key, GR_JSON_TEXT, false);
    return field ? field->text : NULL;
}

int gr_count_at(const gr_json *record, const char *key, int fallback) {
    const gr_json *field = gr_json_field(record, key);
    return field && GR_REQUIRE(is_whole(field, 0, INT_MAX), "\"%s\" must be a count", key)
               ? (int)field->number
               : fallback;
}

/* -1 stands for a size that is not known. */
static gr_ints shape_from(const gr_json *sizes) {
    gr_ints shape = {0};
    bool valid = sizes->kind == GR_JSON_LIST;
    for (int i = 0; valid && i < sizes->count; i++)
        if ((valid = is_whole(&sizes->items[i], -1, 0x1p53)))
            gr_ints_push(&shape, (int64_t)sizes->items[i].number);
    if (!valid) gr_fail("\"%s\" must be a list of sizes", sizes->key);
    return shape;
}

gr_ints gr_shape_at(const gr_json *record, const char *key) {
    const gr_json *sizes = gr_json_field(record, key);
    return sizes ? shape_from(sizes) : GR_SCALAR;
}

gr_dtype gr_dtype_at(const gr_json *record, const char *key) {
    gr_dtype dtype = GR_FLOAT32;
    gr_arg name = {GR_ARG_TEXT, .text = gr_text_at(record, key)};
    if (name.text) gr_store_attr(&(gr_param)GR_INPUT(dtype, DTYPE), &name, &dtype);
    return dtype;
}

/* ---- Nodes ---- */

typedef struct checking {
    const gr_json *nodes;
    int done; /* how many of them have passed */
    gr_tensor *stand_in;
} checking;

static gr_tensor *check_reference(void *context, gr_reference reference) {
    const checking *c = context;
    int node = reference.node;
    if (!GR_REQUIRE(node >= 0, "a reference needs a \"node\"") ||
        !GR_REQUIRE(node < c->nodes->count, "there is no node %d", node) ||
        !GR_REQUIRE(node < c->done,
                    "it uses node %d, which does not come before it: the graph has a cycle, or is "
                    "out of order",
                    node))
        return c->stand_in;
    const gr_json *source = &c->nodes->items[node];
    if (reference.result >= gr_count_at(source, "results", 1))
        gr_fail("node %d has no result %d", node, reference.result);
    return GR_AMONG(gr_text_at(source, "op"), "axis_size", "size_arithmetic") ? gr_number(1)
                                                                              : c->stand_in;
}

static void check_references(checking *c, const gr_json *record, const char *key, bool variables) {
    const gr_json *list = typed(record, key, GR_JSON_LIST, true);
    if (!list || !GR_REQUIRE(list->count > 0, "\"%s\" is empty", key)) return;
    for (int i = 0; i < list->count; i++) {
        if (check_reference(c, gr_reference_in(&list->items[i]))->is_number)
            gr_fail("\"%s\" must refer to tensors", key);
        if (gr_failed() || !variables) continue;
        const gr_json *source = &c->nodes->items[gr_count_at(&list->items[i], "node", 0)];
        if (!GR_AMONG(gr_text_at(source, "op"), "variable"))
            gr_fail("\"%s\" must refer to variables", key);
    }
}

static void check_variable(const gr_json *node) {
    GR_ONLY_FIELDS(node, "op", "name", "attrs", "role", "shape", "dtype", "init");
    const char *role = gr_text_at(node, "role");
    if (role && !GR_AMONG(role, "parameter", "auxiliary")) gr_fail("unknown role \"%s\"", role);
    gr_shape_at(node, "shape");
    gr_dtype_at(node, "dtype");
    typed(node, "init", GR_JSON_NUMBER, false);
}

static void check_constant(const gr_json *node) {
    GR_ONLY_FIELDS(node, "op", "name", "attrs", "shape", "dtype", "values");
    const gr_json *values = typed(node, "values", GR_JSON_LIST, true);
    typed(node, "shape", GR_JSON_LIST, true);
    typed(node, "dtype", GR_JSON_TEXT, true);
    const gr_tensor *x =
        gr_describe(gr_shape_at(node, "shape"), gr_dtype_at(node, "dtype"), GR_META);
    if (!values || !GR_REQUIRE(values->count == gr_numel(x), "%d values do not fill shape %s",
                               values->count, gr_shape_text(x)))
        return;
    for (int i = 0; i < values->count; i++)
        if (values->items[i].kind != GR_JSON_NUMBER) gr_fail("\"values\" must be numbers");
}

static void check_call(checking *c, const gr_json *node, const char *op) {
    GR_ONLY_FIELDS(node, "op", "name", "attrs", "args", "results", "follows", "no_grad", "autocast",
                   "shapes");
    typed(node, "no_grad", GR_JSON_BOOL, false);
    const gr_json *args = typed(node, "args", GR_JSON_RECORD, true);
    const gr_json *shapes = typed(node, "shapes", GR_JSON_RECORD, false);
    int results = gr_count_at(node, "results", 1);
    if (results > GR_MAX_RESULTS) gr_fail("%d results are too many", results);
    for (int i = 0; shapes && i < shapes->count; i++) shape_from(&shapes->items[i]);
    if (!args || gr_failed()) return;
    const char *follows = gr_text_at(node, "follows");
    const gr_json *setting = follows ? gr_json_field(args, follows) : NULL;
    if (follows && !(setting && (setting->kind == GR_JSON_BOOL || setting->kind == GR_JSON_NUMBER)))
        gr_fail("\"follows\" must name an argument that is a boolean or a number");
    if (GR_AMONG(op, "grad")) {
        GR_ONLY_FIELDS(args, "of", "wrt");
        check_references(c, args, "of", false);
        check_references(c, args, "wrt", true);
    } else if (GR_AMONG(op, "custom")) {
        GR_ONLY_FIELDS(args, "op", "inputs");
        typed(args, "op", GR_JSON_TEXT, true);
        check_references(c, args, "inputs", false);
    } else {
        gr_run_call(node, &(gr_call_mode){check_reference, c, GR_NO_DEVICE, .only_checks = true});
    }
}

static void check_node(checking *c, const gr_json *node) {
    const gr_json *op = typed(node, "op", GR_JSON_TEXT, true);
    const gr_json *attrs = typed(node, "attrs", GR_JSON_RECORD, false);
    if (!op || !typed(node, "name", GR_JSON_TEXT, true)) return;
    for (int i = 0; attrs && i < attrs->count; i++)
        if (attrs->items[i].kind == GR_JSON_NULL || attrs->items[i].kind > GR_JSON_TEXT)
            gr_fail("attribute \"%s\" must be a string, a number or a boolean",
                    attrs->items[i].key);
    if (GR_AMONG(op->text, "variable")) check_variable(node);
    else if (GR_AMONG(op->text, "constant")) check_constant(node);
    else check_call(c, node, op->text);
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void check_distinct_variables(const gr_json *nodes) {
    const char **names = gr_scratch((size_t)nodes->count, sizeof *names);
    size_t count = 0;
    if (!names) return;
    for (int i = 0; i < nodes->count; i++)
        if (GR_AMONG(gr_text_at(&nodes->items[i], "op"), "variable"))
            names[count++] = gr_text_at(&nodes->items[i], "name");
    qsort(names, count, sizeof *names, by_text);
    for (size_t i = 1; i < count; i++)
        if (strcmp(names[i - 1], names[i]) == 0) gr_fail("two variables are named '%s'", names[i]);
}

/* ---- The whole ---- */

static void check_header(const gr_json *document) {
    const gr_json *format = gr_json_field(document, "format");
    if (!GR_REQUIRE(format && format->kind == GR_JSON_TEXT &&
                        GR_AMONG(format->text, "grain.symbol"),
                    "this JSON is not a symbol: its \"format\" must be \"grain.symbol\""))
        return;
    int version = gr_count_at(document, "version", 0);
    if (version == 0) gr_fail("\"version\" must be at least 1");
    if (version > FORMAT_VERSION)
        gr_fail("this symbol has format version %d, but grain %s reads up to version %d; it needs "
                "a newer grain",
                version, gr_version(), FORMAT_VERSION);
    GR_ONLY_FIELDS(document, "format", "version", "nodes", "inputs", "outputs");
}

void gr_document_check(const gr_json *document) {
    size_t whole = gr_pool_begin();
    check_header(document);
    checking c = {typed(document, "nodes", GR_JSON_LIST, true), 0,
                  gr_empty(GR_SCALAR, GR_FLOAT32, GR_META)};
    for (; c.nodes && !gr_failed() && c.done < c.nodes->count; c.done++) {
        size_t mark = gr_pool_begin();
        const gr_json *node = &c.nodes->items[c.done];
        check_node(&c, node);
        const char *name = gr_text_at(node, "name");
        gr_error_context("node %d ('%s')", c.done, name ? name : "");
        gr_pool_end(mark);
    }
    if (c.nodes && !gr_failed()) {
        check_references(&c, document, "outputs", false);
        if (gr_json_field(document, "inputs")) check_references(&c, document, "inputs", true);
        check_distinct_variables(c.nodes);
    }
    gr_pool_end(whole);
}
