/* From a Model message to nodes. Calls of the model's functions are replaced by their bodies, and a
 * subgraph gets an input for each outer value that it uses. */
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/graph/attributes.h"
#include "runtime/graph/document.h"
#include "runtime/io/onnx/operators.h"
#include "runtime/io/onnx/support.h"
#include "runtime/io/stream.h"

/* Subgraphs and calls of functions both add to the depth. Each call's nodes count anew. */
enum { DEEPEST = 32, MOST_NODES = 1000000, MOST_OPERANDS = 7000 };

typedef struct reader {
    const gr_message *model;
    const char *path;
    size_t budget; /* of bytes, for messages and for each copy of a function's constants */
    int nodes, depth;
    void *functions; /* a tree of their messages, for tsearch */
    gr_onnx_lacks lacks;
} reader;

typedef GR_VECTOR(gr_reference) references;

/* The names of a graph, or of one call of a function. */
typedef struct scope {
    reader *r;
    gr_onnx_graph *g;
    struct scope *outer; /* of a subgraph */
    references *captured;
    void *names; /* a tree of bindings, for tsearch */
    int opset;
    /* In a function: it, the node that called it, and the scope of that. */
    const gr_message *function, *call;
    const struct scope *caller;
} scope;

typedef struct binding {
    const char *name;
    gr_reference value;
} binding;

static int by_name(const void *a, const void *b) {
    return strcmp(((const binding *)a)->name, ((const binding *)b)->name);
}
static void leave_to_pool(void *item) { (void)item; }

static void define(scope *s, const char *name, gr_reference value) {
    binding *b = *name ? gr_scratch(1, sizeof *b) : NULL;
    if (!b) return;
    *b = (binding){name, value};
    binding *const *found = (binding *const *)tsearch(b, &s->names, by_name);
    if (!found) gr_fail_memory(sizeof *b);
    else if (*found != b) gr_fail("the value '%.200s' is defined twice", name);
}

static gr_reference latest(const scope *s) { return (gr_reference){s->g->nodes.count - 1}; }

static gr_onnx_node *add_input(scope *s, const char *name) {
    gr_onnx_node *node = gr_onnx_add_node(s->g, name, GR_ONNX_INPUT);
    int *place = node ? GR_APPEND(s->g->inputs) : NULL;
    if (place) *place = latest(s).node;
    return place ? node : NULL;
}

static gr_reference look_up(scope *s, const char *name) {
    binding *const *found = (binding *const *)tfind(&(binding){name}, &s->names, by_name);
    if (found || !*name) return found ? (*found)->value : GR_ONNX_ABSENT;
    if (!s->outer)
        return gr_fail("the value '%.200s' is used before anything defines it", name),
               GR_ONNX_ABSENT;
    gr_reference outer = look_up(s->outer, name);
    gr_reference *captured = outer.node >= 0 && add_input(s, name) ? GR_APPEND(*s->captured) : NULL;
    if (!captured) return GR_ONNX_ABSENT;
    *captured = outer;
    define(s, name, latest(s));
    return latest(s);
}

/* ---- Attributes ---- */

static const gr_message *attribute_named(const gr_message *holder, const char *field,
                                         const char *name) {
    GR_EACH_MESSAGE(attribute, holder, field)
    if (strcmp(gr_field_text(attribute, "name", 0), name) == 0) return attribute;
    return NULL;
}

/* In a function, an attribute may stand for one of the call's. NULL if that has been left out. */
static const gr_message *resolved(const scope *s, const gr_message *attribute) {
    const char *name = gr_field_text(attribute, "ref_attr_name", 0);
    if (!*name || !GR_REQUIRE(s->function, "the attribute '%.100s' refers to no function's", name))
        return attribute;
    const gr_message *given = resolved(s->caller, attribute_named(s->call, "attribute", name));
    return given ? given : attribute_named(s->function, "attribute_proto", name);
}

static gr_tensor *read_tensor(const scope *s, const gr_message *tensor) {
    if (gr_onnx_supported_dtype(&s->r->lacks, gr_field_integer(tensor, "data_type")) == GR_NO_DTYPE)
        return NULL;
    gr_tensor *x = gr_onnx_read_tensor(tensor, s->r->path);
    size_t bytes = s->function && !gr_failed() ? x->storage->bytes : 0;
    if (GR_REQUIRE(bytes <= s->r->budget, "the constants of its functions take too much memory"))
        s->r->budget -= bytes;
    return gr_failed() ? NULL : x;
}

/* The value of a Constant or a ConstantOfShape, if this attribute gives one. */
static gr_tensor *value_in(const scope *s, const gr_message *attribute, const char *name) {
    if (GR_AMONG(name, "value") && gr_field_count(attribute, "t"))
        return read_tensor(s, gr_field_message(attribute, "t", 0));
    bool is_list = GR_AMONG(name, "value_ints", "value_floats"),
         is_whole = GR_AMONG(name, "value_int", "value_ints");
    if (!is_list && !is_whole && !GR_AMONG(name, "value_float")) return NULL;
    gr_field field = gr_field_of(attribute, is_list    ? is_whole ? "ints" : "floats"
                                            : is_whole ? "i"
                                                       : "f");
    return gr_from_data(field.values, is_list ? GR_INTS((int64_t)field.count) : GR_SCALAR,
                        is_whole ? GR_INT64 : GR_FLOAT32);
}

static void read_graph(scope *s, const gr_message *graph);

static gr_onnx_graph *read_body(scope *s, const gr_message *attribute, references *inputs) {
    gr_field bytes = gr_field_of(attribute, "g");
    scope inner = *s;
    inner.outer = s, inner.captured = inputs, inner.names = NULL;
    if (!GR_REQUIRE(bytes.count, "the attribute '%.100s' must be a graph",
                    gr_field_text(attribute, "name", 0)) ||
        !(inner.g = gr_onnx_new_graph()))
        return NULL;
    inner.g->first_capture = inputs->count;
    const gr_protobuf *protobuf = gr_load_protobuf();
    if (protobuf)
        read_graph(&inner, protobuf->parse(*(const gr_bytes *)bytes.values, false, &s->r->budget));
    return inner.g;
}

/* `node` is not yet in the graph, since reading a body may add inputs there. */
static void read_attributes(scope *s, const gr_message *message, gr_onnx_node *node,
                            references *inputs) {
    GR_EACH_MESSAGE(written, message, "attribute") {
        const char *name = gr_field_text(written, "name", 0);
        const gr_message *attribute = resolved(s, written);
        if (!attribute) continue;
        int body = GR_AMONG(name, "else_branch") ? 1 : 0;
        bool takes_value = node->op && node->op->traits & GR_ONNX_HAS_VALUE;
        gr_tensor *value = takes_value ? value_in(s, attribute, name) : NULL;
        /* An unknown operator's bodies are read too, for what else they need. */
        bool takes_body = !node->op || (node->op->traits & GR_ONNX_HAS_BODIES &&
                                        GR_AMONG(name, "body", "then_branch", "else_branch"));
        bool lacks_dtype = takes_value && gr_field_count(attribute, "t") && s->r->lacks.text[0];
        if (value && !node->value) {
            node->value = gr_retain(value);
        } else if (takes_body && gr_field_count(attribute, "g") && !node->bodies[body]) {
            node->bodies[body] = read_body(s, attribute, inputs);
        } else if (node->op && !lacks_dtype) {
            gr_json plain = gr_onnx_attribute_value(attribute);
            gr_onnx_check_attribute(&s->r->lacks, node->op, name, &plain);
            gr_json_add(&node->attrs, name, plain);
        }
    }
}

/* ---- Nodes ---- */

static int opset_of(reader *r, const gr_message *holder) {
    GR_EACH_MESSAGE(set, holder, "opset_import") {
        int64_t version = gr_field_integer(set, "version");
        if (!GR_AMONG(gr_field_text(set, "domain", 0), "", "ai.onnx")) continue;
        if (version <= GR_ONNX_NEWEST_OPSET) return (int)gr_max(version, 0);
        gr_onnx_lack(&r->lacks, "opset %lld (the newest that it reads is %d)", (long long)version,
                     GR_ONNX_NEWEST_OPSET);
        return GR_ONNX_NEWEST_OPSET;
    }
    return 0;
}

static const gr_onnx_operator *operator_of(const scope *s, const gr_message *message) {
    const char *domain = gr_field_text(message, "domain", 0),
               *name = gr_field_text(message, "op_type", 0);
    bool is_standard = GR_AMONG(domain, "", "ai.onnx");
    const gr_onnx_operator *op = is_standard && *name != '.' ? gr_onnx_find_operator(name) : NULL;
    if (op && s->opset >= gr_max(op->oldest, 1)) return op;
    if (op) gr_onnx_lack(&s->r->lacks, "%s of opset %d", name, s->opset);
    else
        gr_onnx_lack(&s->r->lacks, "%s%s%s", is_standard ? "" : domain, is_standard ? "" : ".",
                     name);
    return NULL;
}

static void check_operands(reader *r, const gr_onnx_node *node) {
    const gr_onnx_operator *op = node->op;
    bool is_variadic = op->inputs == GR_ONNX_MANY && !(op->traits & GR_ONNX_HAS_BODIES);
    for (int i = 0; i < (is_variadic ? gr_max(node->n_own, 1) : op->required); i++)
        if (i >= node->n_own || node->in[i].node < 0)
            gr_onnx_lack(&r->lacks, "%s without input %d", op->name, i + 1);
    if (node->n_own > gr_max(op->inputs, op->required))
        gr_onnx_lack(&r->lacks, "%s with %d inputs", op->name, node->n_own);
    if (node->n_out > gr_max(op->outputs, 1))
        gr_onnx_lack(&r->lacks, "%s with %d outputs", op->name, node->n_out);
    gr_onnx_check_combination(&r->lacks, node);
    if (op->traits & GR_ONNX_HAS_BODIES && !r->lacks.text[0]) gr_onnx_check_bodies(node);
}

static void read_operator(scope *s, const gr_message *message) {
    gr_onnx_node own = {operator_of(s, message), .attrs = {GR_JSON_RECORD}};
    references inputs = {0};
    int n_in = (int)gr_field_count(message, "input"),
        n_out = (int)gr_field_count(message, "output");
    for (int i = 0; i < n_in && !gr_failed(); i++) {
        gr_reference value = look_up(s, gr_field_text(message, "input", (size_t)i)),
                     *place = GR_APPEND(inputs);
        if (place) *place = value;
    }
    read_attributes(s, message, &own, &inputs);
    while (own.op && own.op->outputs != GR_ONNX_MANY && n_out > 1 &&
           !*gr_field_text(message, "output", (size_t)n_out - 1))
        n_out--;

    const char *name = gr_field_text(message, "name", 0);
    gr_onnx_node *node =
        gr_onnx_add_node(s->g, *name ? name : gr_field_text(message, "output", 0), GR_ONNX_DYNAMIC);
    if (!node) {
        gr_json_free(&own.attrs), gr_release(own.value), free(inputs.at);
        for (int i = 0; i < 2; i++) gr_onnx_free_graph(own.bodies[i]);
        return;
    }
    own.name = node->name;
    own.opset = s->opset;
    own.in = inputs.at;
    own.n_in = inputs.count;
    own.n_own = n_in;
    own.n_out = (int)gr_max(n_out, 1);
    own.same = own.op && own.op->same ? gr_find_op(own.op->same, &(bool){false}) : NULL;
    *node = own;
    for (int i = 0; i < n_out; i++) {
        const char *output = gr_field_text(message, "output", (size_t)i);
        if (*output && i < 32) node->wanted |= 1U << i;
        define(s, output, (gr_reference){latest(s).node, i});
    }
    if (node->op && !gr_failed()) check_operands(s->r, node);
    if (node->op && GR_AMONG(node->op->name, "Constant") && !s->r->lacks.text[0] &&
        GR_REQUIRE(node->value, "it has no value"))
        gr_onnx_set_value(node, node->value, GR_ONNX_CONSTANT);
}

/* ---- Functions ---- */

typedef struct function {
    const char *domain, *name, *overload;
    const gr_message *message;
} function;

static function key_of(const gr_message *message, const char *name_field) {
    return (function){gr_field_text(message, "domain", 0), gr_field_text(message, name_field, 0),
                      gr_field_text(message, "overload", 0), message};
}

static int by_key(const void *first, const void *second) {
    const function *a = first, *b = second;
    int name = strcmp(a->name, b->name), domain = name ? name : strcmp(a->domain, b->domain);
    return domain ? domain : strcmp(a->overload, b->overload);
}

static void read_nodes(scope *s, const gr_message *holder);

static void read_call(scope *s, const gr_message *call, const gr_message *callee) {
    int opset = opset_of(s->r, callee);
    scope inner = {s->r,         s->g,       .opset = opset ? opset : s->opset, .function = callee,
                   .call = call, .caller = s};
    size_t n_in = gr_field_count(callee, "input"), n_out = gr_field_count(call, "output");
    if (gr_field_count(call, "input") > n_in || n_out > gr_field_count(callee, "output"))
        gr_fail("it has more inputs or outputs than the function that it calls");
    for (size_t i = 0; i < n_in && !gr_failed(); i++)
        define(&inner, gr_field_text(callee, "input", i),
               look_up(s, gr_field_text(call, "input", i)));
    read_nodes(&inner, callee);
    for (size_t i = 0; i < n_out && !gr_failed(); i++)
        define(s, gr_field_text(call, "output", i),
               look_up(&inner, gr_field_text(callee, "output", i)));
    tdestroy(inner.names, leave_to_pool);
}

static void read_nodes(scope *s, const gr_message *holder) {
    reader *r = s->r;
    if (++r->depth > DEEPEST)
        gr_fail("its graphs and functions are nested more than %d deep", DEEPEST);
    GR_EACH_MESSAGE(node, holder, "node") {
        function key = key_of(node, "op_type");
        function *const *callee = (function *const *)tfind(&key, &r->functions, by_key);
        size_t operands = gr_field_count(node, "input") + gr_field_count(node, "output") +
                          gr_field_count(node, "attribute");
        if (operands > MOST_OPERANDS)
            gr_fail("it has more than %d inputs, outputs and attributes", MOST_OPERANDS);
        else if ((r->nodes += 1 + (int)operands / 8) > MOST_NODES)
            gr_fail("the model has more than %d nodes", MOST_NODES);
        else if (callee) read_call(s, node, (*callee)->message);
        else read_operator(s, node);
        if (r->depth == 1)
            gr_error_context("node '%.200s' (%.100s)", gr_field_text(node, "name", 0), key.name);
    }
    r->depth--;
}

/* ---- Graphs ---- */

static void describe_type(gr_json *record, const gr_onnx_type *type) {
    if (type->dtype != GR_NO_DTYPE)
        gr_json_add(record, "dtype", GR_JSON_OF_TEXT(gr_dtype_name(type->dtype)));
    if (type->has_shape) gr_add_whole_numbers(record, "shape", type->shape.at, type->shape.count);
}

/* The model's own inputs pass through a check of their declared types. */
static void read_input(scope *s, const gr_message *value) {
    const char *name = gr_field_text(value, "name", 0);
    if (tfind(&(binding){name}, &s->names, by_name) && !s->outer)
        return; /* an initializer is its default */
    gr_onnx_type type = gr_onnx_declared_type(&s->r->lacks, value);
    gr_onnx_node *node = add_input(s, name);
    if (!node) return;
    describe_type(&node->attrs, &type);
    gr_reference input = latest(s);
    if (!s->outer && (node = gr_onnx_add_node(s->g, name, GR_ONNX_DYNAMIC))) {
        gr_onnx_rewrite(node, ".Input", &input, 1);
        node->attrs = gr_json_copy(gr_onnx_source(s->g, input)->attrs);
    }
    define(s, name, latest(s));
}

/* `x` is NULL if grain cannot hold it. Reading goes on, to find what else the model needs. */
static void add_initializer(scope *s, const gr_message *tensor, gr_tensor *x) {
    const char *name = gr_field_text(tensor, "name", 0);
    gr_onnx_node *node = gr_onnx_add_node(s->g, name, GR_ONNX_CONSTANT);
    bool may_train = x && !s->outer && gr_is_float(x->dtype) && x->rank > 0 && gr_numel(x) > 0;
    if (x && node) gr_onnx_set_value(node, x, may_train ? GR_ONNX_PARAMETER : GR_ONNX_CONSTANT);
    define(s, name, latest(s));
}

static void read_graph(scope *s, const gr_message *graph) {
    gr_onnx_graph *g = s->g;
    GR_EACH_MESSAGE(sparse, graph, "sparse_initializer") {
        gr_onnx_lack(&s->r->lacks, "sparse initializers");
        add_initializer(s, gr_field_message(sparse, "values", 0), NULL);
    }
    GR_EACH_MESSAGE(tensor, graph, "initializer") {
        add_initializer(s, tensor, read_tensor(s, tensor));
    }
    GR_EACH_MESSAGE(value, graph, "input") read_input(s, value);
    g->declared = g->inputs.count;
    read_nodes(s, graph);
    GR_EACH_MESSAGE(value, graph, "output") {
        gr_reference output = look_up(s, gr_field_text(value, "name", 0)),
                     *place = GR_APPEND(g->outputs);
        gr_onnx_type *type = GR_APPEND(g->output_types);
        if (!place || !type || !GR_REQUIRE(output.node >= 0, "an output of a graph has no value"))
            break;
        *place = output, *type = gr_onnx_declared_type(&s->r->lacks, value);
        gr_json *declared = gr_json_add(&g->declared_outputs, NULL, (gr_json){GR_JSON_RECORD});
        gr_json_add(declared, "name", GR_JSON_OF_TEXT(gr_field_text(value, "name", 0)));
        describe_type(declared, type);
    }
    if (gr_max(g->declared, g->outputs.count) > MOST_OPERANDS)
        gr_fail("a graph has more than %d inputs or outputs", MOST_OPERANDS);
    tdestroy(s->names, leave_to_pool);
}

gr_onnx_graph *gr_onnx_read(gr_bytes bytes, const char *path) {
    enum { BYTES_FOR_EACH = 8, SPARE_BYTES = 256 << 20 };
    reader r = {.path = path, .budget = BYTES_FOR_EACH * bytes.size + SPARE_BYTES};
    const gr_protobuf *protobuf = gr_load_protobuf();
    r.model = protobuf ? protobuf->parse(bytes, true, &r.budget) : NULL;
    const gr_message *graph = gr_field_message(r.model, "graph", 0);
    if (!gr_field_count(graph, "output"))
        gr_fail("it is not an ONNX model: it has no graph with outputs");
    GR_EACH_MESSAGE(message, r.model, "functions") {
        function *key = gr_scratch(1, sizeof *key);
        if (key) *key = key_of(message, "name");
        if (key && !tsearch(key, &r.functions, by_key)) gr_fail_memory(sizeof *key);
    }
    scope s = {&r, gr_onnx_new_graph(), .opset = opset_of(&r, r.model)};
    if (s.g) read_graph(&s, graph);
    tdestroy(r.functions, leave_to_pool);
    gr_onnx_refuse(&r.lacks);
    if (!gr_failed()) return s.g;
    gr_onnx_free_graph(s.g);
    return NULL;
}
