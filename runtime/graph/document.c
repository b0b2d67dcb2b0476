/* Validating a symbol's JSON, and calling the ops that it names. */
#include "runtime/graph/document.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/dispatch/invoke.h"
#include "runtime/ops/ops.h"

enum { FORMAT_VERSION = 1 };

/* Internal ops may trust their arguments, so a file can name only these, which do not. */
static const char *const ALLOWED[] = {"index",
                                      "index_by",
                                      "assign",
                                      "assign_by",
                                      "recur",
                                      "split_heads",
                                      "fixed_shape",
                                      "softmax_output",
                                      "make_loss",
                                      "l2_normalize",
                                      "softmax_activation",
                                      "global_pool",
                                      NULL};

static bool is_among(const char *word, const char *const *words) {
    while (*words && strcmp(*words, word) != 0) words++;
    return *words != NULL;
}
#define AMONG(word, ...) is_among(word, (const char *const[]){__VA_ARGS__, NULL})

/* ---- Fields ---- */

static const gr_json *typed(const gr_json *record, const char *key, gr_json_kind kind,
                            bool required) {
    static const char *const kinds[] = {"null",     "true or false", "a number",
                                        "a string", "a list",        "an object"};
    const gr_json *field = gr_json_field(record, key);
    if (field ? field->kind == kind : !required) return field;
    return gr_fail("\"%s\" must be %s", key, kinds[kind]), NULL;
}

static void only_fields(const gr_json *record, const char *const *known) {
    if (!GR_REQUIRE(record->kind == GR_JSON_RECORD, "expected a JSON object")) return;
    for (int i = 0; i < record->count; i++)
        if (!is_among(record->items[i].key, known))
            gr_fail("unknown field \"%s\"", record->items[i].key);
}
#define ONLY_FIELDS(record, ...) only_fields(record, (const char *const[]){__VA_ARGS__, NULL})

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

/* ---- Calls ---- */

static const gr_op *allowed_op(const char *name, bool *in_place) {
    const gr_op *op = gr_find_op(name, in_place);
    if (!op || op->doc || is_among(op->name, ALLOWED)) return op;
    return gr_fail("op '%s' is internal, so no file may name it", name), NULL;
}

static void do_nothing(gr_call *c) { (void)c; }

gr_op gr_dry_op(const gr_op *op) {
    return (gr_op){.name = op->name,
                   .params = op->params,
                   .attrs_size = op->attrs_size,
                   .decompose = do_nothing,
                   .state = op->state};
}

static gr_arg list_argument(const gr_json *list, gr_resolver *resolve, void *context) {
    gr_arg arg = {GR_ARG_NUMBERS, list->count, list->key};
    if (list->count > 0 && list->items[0].kind == GR_JSON_RECORD) {
        gr_tensors tensors = gr_list(list->count);
        for (int i = 0; i < tensors.count; i++) tensors.at[i] = resolve(context, &list->items[i]);
        arg.kind = GR_ARG_TENSORS;
        arg.tensors = tensors.at;
        return arg;
    }
    double *numbers = gr_scratch((size_t)list->count, sizeof *numbers);
    for (int i = 0; numbers && i < list->count; i++)
        if (GR_REQUIRE(list->items[i].kind == GR_JSON_NUMBER,
                       "'%s' must be a list of numbers or of references", list->key))
            numbers[i] = list->items[i].number;
    arg.numbers = numbers;
    return arg;
}

static gr_arg argument(const gr_json *value, gr_resolver *resolve, void *context) {
    const char *name = value->key;
    switch (value->kind) {
    case GR_JSON_BOOL: return (gr_arg){GR_ARG_BOOL, .name = name, .number = value->number};
    case GR_JSON_NUMBER: return (gr_arg){GR_ARG_NUMBER, .name = name, .number = value->number};
    case GR_JSON_TEXT: return (gr_arg){GR_ARG_TEXT, .name = name, .text = value->text};
    case GR_JSON_LIST: return list_argument(value, resolve, context);
    case GR_JSON_RECORD:
        return (gr_arg){GR_ARG_TENSOR, .name = name, .tensor = resolve(context, value)};
    default: return (gr_arg){GR_ARG_OTHER, .name = name, .text = "null"};
    }
}

gr_tensors gr_node_apply(const gr_json *node, bool dry, gr_resolver *resolve, void *context) {
    bool in_place = false;
    const gr_op *op = allowed_op(gr_text_at(node, "op"), &in_place);
    const gr_json *given = typed(node, "args", GR_JSON_RECORD, true);
    gr_arg *args = op && given ? gr_scratch((size_t)given->count, sizeof *args) : NULL;
    if (!args) return GR_NO_INPUTS;
    for (int i = 0; i < given->count; i++) args[i] = argument(&given->items[i], resolve, context);

    int origin = (int)gr_shown(0);
    gr_op idle = gr_dry_op(op);
    gr_set_origin(1);
    gr_tensors results = gr_invoke_op(dry ? &idle : op, in_place && !dry, args, given->count);
    gr_set_origin(origin);
    return results;
}

/* ---- Nodes ---- */

typedef struct checking {
    const gr_json *nodes;
    int done; /* how many of them have passed */
    gr_tensor *stand_in;
} checking;

static gr_tensor *check_reference(void *context, const gr_json *reference) {
    const checking *c = context;
    ONLY_FIELDS(reference, "node", "result");
    int node = gr_count_at(reference, "node", -1), result = gr_count_at(reference, "result", 0);
    if (GR_REQUIRE(node >= 0, "a reference needs a \"node\"") &&
        GR_REQUIRE(node < c->nodes->count, "there is no node %d", node) &&
        GR_REQUIRE(node < c->done,
                   "it uses node %d, which does not come before it: the graph has a cycle, or is "
                   "out of order",
                   node) &&
        result >= gr_count_at(&c->nodes->items[node], "results", 1))
        gr_fail("node %d has no result %d", node, result);
    return c->stand_in;
}

static void check_references(checking *c, const gr_json *record, const char *key, bool variables) {
    const gr_json *list = typed(record, key, GR_JSON_LIST, true);
    if (!list || !GR_REQUIRE(list->count > 0, "\"%s\" is empty", key)) return;
    for (int i = 0; i < list->count; i++) {
        check_reference(c, &list->items[i]);
        if (gr_failed() || !variables) continue;
        const gr_json *source = &c->nodes->items[gr_count_at(&list->items[i], "node", 0)];
        if (!AMONG(gr_text_at(source, "op"), "variable"))
            gr_fail("\"%s\" must refer to variables", key);
    }
}

static void check_variable(const gr_json *node) {
    ONLY_FIELDS(node, "op", "name", "attrs", "role", "shape", "dtype", "init");
    const char *role = gr_text_at(node, "role");
    if (role && !AMONG(role, "parameter", "auxiliary")) gr_fail("unknown role \"%s\"", role);
    gr_shape_at(node, "shape");
    gr_dtype_at(node, "dtype");
    typed(node, "init", GR_JSON_NUMBER, false);
}

static void check_constant(const gr_json *node) {
    ONLY_FIELDS(node, "op", "name", "attrs", "shape", "dtype", "values");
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
    ONLY_FIELDS(node, "op", "name", "attrs", "args", "results", "follows", "no_grad", "shapes");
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
    if (AMONG(op, "grad")) {
        ONLY_FIELDS(args, "of", "wrt");
        check_references(c, args, "of", false);
        check_references(c, args, "wrt", true);
    } else if (AMONG(op, "custom")) {
        ONLY_FIELDS(args, "op", "inputs");
        typed(args, "op", GR_JSON_TEXT, true);
        check_references(c, args, "inputs", false);
    } else {
        gr_node_apply(node, true, check_reference, c);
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
    if (AMONG(op->text, "variable")) check_variable(node);
    else if (AMONG(op->text, "constant")) check_constant(node);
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
        if (AMONG(gr_text_at(&nodes->items[i], "op"), "variable"))
            names[count++] = gr_text_at(&nodes->items[i], "name");
    qsort(names, count, sizeof *names, by_text);
    for (size_t i = 1; i < count; i++)
        if (strcmp(names[i - 1], names[i]) == 0) gr_fail("two variables are named '%s'", names[i]);
}

/* ---- The whole ---- */

static void check_header(const gr_json *document) {
    const gr_json *format = gr_json_field(document, "format");
    if (!GR_REQUIRE(format && format->kind == GR_JSON_TEXT && AMONG(format->text, "grain.symbol"),
                    "this JSON is not a symbol: its \"format\" must be \"grain.symbol\""))
        return;
    int version = gr_count_at(document, "version", 0);
    if (version == 0) gr_fail("\"version\" must be at least 1");
    if (version > FORMAT_VERSION)
        gr_fail("this symbol has format version %d, but grain %s reads up to version %d; it needs "
                "a newer grain",
                version, gr_version(), FORMAT_VERSION);
    ONLY_FIELDS(document, "format", "version", "nodes", "inputs", "outputs");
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
