/* Running one ONNX node: finding its operator, and giving that its inputs and attributes. */
#include <string.h>

#include "runtime/core/context.h"
#include "runtime/core/tracing.h"
#include "runtime/dispatch/autocast.h"
#include "runtime/dispatch/invoke.h"
#include "runtime/graph/recorder.h"
#include "runtime/io/onnx/operators.h"

extern const gr_onnx_operator gr_onnx_attention[], gr_onnx_control[], gr_onnx_creation[],
    gr_onnx_elementwise[], gr_onnx_indexing[], gr_onnx_layers[], gr_onnx_norms[],
    gr_onnx_quantized[], gr_onnx_recurrent[], gr_onnx_reductions[], gr_onnx_resizing[],
    gr_onnx_shapes[], gr_onnx_signals[], gr_onnx_windows[];

const gr_onnx_operator *gr_onnx_find_operator(const char *name) {
    static const gr_onnx_operator *const families[] = {
        gr_onnx_attention, gr_onnx_control,    gr_onnx_creation, gr_onnx_elementwise,
        gr_onnx_indexing,  gr_onnx_layers,     gr_onnx_norms,    gr_onnx_quantized,
        gr_onnx_recurrent, gr_onnx_reductions, gr_onnx_resizing, gr_onnx_shapes,
        gr_onnx_signals,   gr_onnx_windows};
    for (size_t i = 0; i < sizeof families / sizeof(void *); i++)
        for (const gr_onnx_operator *op = families[i]; op->name; op++)
            if (op->name[0] == name[0] && strcmp(op->name, name) == 0) return op;
    return NULL;
}

/* ---- Static work, which no trace, export or autocast sees ---- */

typedef struct watchers {
    bool was_suspended;
    struct gr_recorder *recorder;
    gr_dtype autocast;
} watchers;

static watchers hide(void) {
    gr_trace_state *trace = gr_current_trace();
    watchers before = {trace->is_suspended, gr_current_context()->recorder,
                       gr_set_autocast(GR_NO_DTYPE)};
    trace->is_suspended = trace->tracer != NULL;
    gr_current_context()->recorder = NULL;
    return before;
}

/* A trace takes the results for tensors that are older than itself, and so keeps them. */
static void reveal(watchers before, gr_tensors results) {
    gr_current_trace()->is_suspended = before.was_suspended;
    gr_current_context()->recorder = before.recorder;
    gr_set_autocast(before.autocast);
    for (int i = 0; i < results.count && gr_tracing(); i++)
        if (results.at[i] && results.at[i]->storage) results.at[i]->storage->serial = 0;
}

/* ---- Inputs ---- */

bool gr_onnx_is_known(const gr_onnx_call *c, int i) {
    return gr_onnx_has(c, i) && gr_onnx_is_static(gr_onnx_source(c->graph, c->node->in[i]));
}

static gr_tensor *placed(gr_tensor *x, gr_device device) {
    if (x->device == device) return x;
    watchers before = hide();
    x = gr_to_device(x, device);
    reveal(before, GR_TENSORS(x));
    return x;
}

gr_tensor *gr_onnx_input(const gr_onnx_call *c, int i) {
    if (!gr_onnx_has(c, i)) return NULL;
    if (gr_onnx_is_known(c, i)) c->given.at[i] = placed(c->given.at[i], c->device);
    return c->given.at[i];
}

gr_tensor *gr_onnx_upload(const gr_onnx_call *c, const void *data, gr_ints shape, gr_dtype dtype) {
    watchers before = hide();
    gr_tensor *x =
        gr_failed() ? gr_poison() : gr_to_device(gr_from_data(data, shape, dtype), c->device);
    reveal(before, GR_TENSORS(x));
    return x;
}

static void read_values(gr_tensor *x, bool is_static, void *data, gr_dtype dtype) {
    if (is_static) {
        watchers before = hide();
        gr_read(x, data, dtype);
        reveal(before, GR_NO_INPUTS);
    } else {
        gr_record_read(x);
        gr_read(x, data, dtype);
    }
}

gr_onnx_values gr_onnx_read_input(const gr_onnx_call *c, int i, gr_dtype dtype) {
    if (!gr_onnx_has(c, i)) return (gr_onnx_values){0};
    gr_tensor *x = c->given.at[i];
    void *data = gr_scratch((size_t)gr_numel(x) + 1, sizeof(double));
    read_values(x, gr_onnx_is_known(c, i), data, dtype);
    return (gr_onnx_values){gr_failed() ? 0 : gr_numel(x), {data}};
}

gr_ints gr_onnx_input_ints(const gr_onnx_call *c, int i) {
    gr_onnx_values values = gr_onnx_read_input(c, i, GR_INT64);
    gr_ints list = {0};
    for (int64_t j = 0; j < values.count && !gr_failed(); j++) gr_ints_push(&list, values.whole[j]);
    return list;
}

double gr_onnx_input_number(const gr_onnx_call *c, int i, double fallback) {
    gr_onnx_values values = gr_onnx_read_input(c, i, GR_FLOAT64);
    if (gr_onnx_has(c, i) && values.count != 1)
        gr_fail("input %d must be one number, not of shape %s", i + 1,
                gr_shape_text(c->given.at[i]));
    return values.count ? values.real[0] : fallback;
}

/* ---- Attributes ---- */

double gr_onnx_number(const gr_onnx_node *node, const char *name, double fallback) {
    const gr_json *value = gr_json_field(&node->attrs, name);
    if (value && value->kind != GR_JSON_NUMBER)
        gr_fail("the attribute '%s' must be a number", name);
    return value ? value->number : fallback;
}

/* No size is this large, and a few of them can be added or multiplied without overflow. */
static int64_t within_limit(double value, const char *name) {
    return GR_REQUIRE(fabs(value) <= INT32_MAX, "the attribute '%s' is too large", name)
               ? (int64_t)value
               : 1;
}

int64_t gr_onnx_whole(const gr_onnx_node *node, const char *name, int64_t fallback) {
    return gr_json_field(&node->attrs, name) ? within_limit(gr_onnx_number(node, name, 0), name)
                                             : fallback;
}

bool gr_onnx_is(const gr_onnx_node *node, const char *name, const char *word) {
    const gr_json *value = gr_json_field(&node->attrs, name);
    if (value)
        return GR_REQUIRE(value->kind == GR_JSON_TEXT, "the attribute '%s' must be a string",
                          name) &&
               strcmp(value->text, word) == 0;
    for (const char *at = node->op->attributes; (at = strstr(at, name)); at++) {
        const char *first = at + strlen(name) + 1;
        if ((at == node->op->attributes || at[-1] == ' ') && first[-1] == '=')
            return strcspn(first, "| ") == strlen(word) && strncmp(first, word, strlen(word)) == 0;
    }
    return false;
}

gr_ints gr_onnx_list(const gr_onnx_call *c, const char *name, int i) {
    const gr_json *value = gr_json_field(&c->node->attrs, name);
    if (!value) return i < 0 ? GR_SCALAR : gr_onnx_input_ints(c, i);
    gr_ints list = {0};
    if (value->kind != GR_JSON_LIST) gr_fail("the attribute '%s' must be a list", name);
    for (int j = 0; j < value->count && !gr_failed(); j++)
        gr_ints_push(&list, within_limit(value->items[j].number, name));
    return list;
}

gr_dtype gr_onnx_dtype_in(const gr_onnx_call *c, const char *name, gr_dtype fallback) {
    int64_t number = WHOLE(name, 0);
    gr_dtype dtype = number ? gr_onnx_dtype(number) : fallback;
    return GR_REQUIRE(dtype != GR_NO_DTYPE, "the attribute '%s' must name a type", name)
               ? dtype
               : GR_FLOAT32;
}

int gr_onnx_axis(int64_t axis, int rank) {
    if (!GR_REQUIRE(axis >= -rank && axis < rank, "axis %lld is outside a rank of %d",
                    (long long)axis, rank))
        return 0;
    return (int)(axis < 0 ? axis + rank : axis);
}

/* ---- Calls ---- */

gr_arg gr_onnx_of_ints(gr_ints list) {
    double *numbers = gr_scratch(GR_MAX_RANK, sizeof *numbers);
    for (int i = 0; numbers && i < list.count; i++) numbers[i] = (double)list.at[i];
    return (gr_arg){GR_ARG_NUMBERS, list.count, .numbers = numbers};
}

gr_tensors gr_onnx_invoke(const gr_op *op, gr_arg *args, int count) {
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (args[i].kind != GR_ARG_NONE || !args[i].name) args[kept++] = args[i];
    return gr_invoke_op(op, false, args, kept);
}

gr_tensors gr_onnx_run_body(const gr_onnx_call *c, const gr_onnx_graph *body, gr_tensors inputs) {
    gr_tensors given = gr_list(body->nodes.count);
    for (int i = 0; i < body->inputs.count && !gr_failed(); i++)
        given.at[body->inputs.at[i]] = i < body->declared
                                           ? inputs.at[i]
                                           : c->given.at[body->first_capture + i - body->declared];
    return gr_graph_run(body->evaluated, given, c->device);
}

gr_tensor *gr_onnx_body_output(const gr_onnx_call *c, const gr_onnx_graph *body, gr_tensors outputs,
                               int i) {
    gr_tensor *x = gr_onnx_result(outputs, i);
    return !gr_failed() && gr_onnx_is_static(gr_onnx_source(body, body->outputs.at[i]))
               ? placed(x, c->device)
               : x;
}

bool gr_onnx_body_condition(const gr_onnx_graph *body, gr_tensors outputs) {
    bool holds = false;
    if (!gr_failed() && GR_REQUIRE(gr_numel(outputs.at[0]) == 1, "the condition must be one value"))
        read_values(outputs.at[0], gr_onnx_is_static(gr_onnx_source(body, body->outputs.at[0])),
                    &holds, GR_BOOL);
    return holds;
}

gr_tensors gr_onnx_apply(const gr_onnx_graph *g, const gr_onnx_node *node, gr_tensors in,
                         gr_device device) {
    bool is_static = node->role == GR_ONNX_STATIC;
    gr_onnx_call c = {g, node, in, gr_list((int)gr_max(node->n_out, 4)),
                      is_static ? GR_CPU : device};
    if (node->op->traits & GR_ONNX_SHAPED_BY_VALUES && !is_static && gr_current_context()->recorder)
        gr_fail("export: " GR_NO_VALUES);
    if (gr_failed()) return GR_NO_INPUTS;
    int base = (int)gr_shown(0);
    gr_set_index_base(0);
    watchers before = is_static ? hide() : (watchers){0};
    c.out.at[0] = node->op->run(&c);
    c.out.count = node->n_out;
    if (is_static) reveal(before, c.out);
    gr_set_index_base(base);
    for (int i = 1; i < c.out.count; i++)
        if (!c.out.at[i] && (i >= 32 || gr_onnx_wants(&c, i)))
            gr_fail("it has no output %d with these attributes", i + 1);
    gr_error_context("%s", node->op->name + (node->op->name[0] == '.'));
    return gr_failed() ? GR_NO_INPUTS : c.out;
}

gr_tensors gr_onnx_run_node(const gr_foreign *graph, int index, const gr_call_mode *mode) {
    const gr_onnx_graph *g = (const gr_onnx_graph *)graph;
    const gr_onnx_node *node = &g->nodes.at[index];
    gr_tensors in = gr_list(node->op ? node->n_in : 1);
    if (gr_failed() || !GR_REQUIRE(node->op || node->value, "it was given no value"))
        return GR_NO_INPUTS;
    if (!node->op) return in.at[0] = node->value, in;
    gr_device device = GR_NO_DEVICE;
    for (int i = 0; i < in.count; i++) {
        if (node->in[i].node < 0) continue;
        in.at[i] = mode->resolve(mode->context, node->in[i]);
        if (device == GR_NO_DEVICE && !gr_onnx_is_static(gr_onnx_source(g, node->in[i])))
            device = in.at[i]->device;
    }
    if (device == GR_NO_DEVICE) device = mode->device == GR_NO_DEVICE ? GR_CPU : mode->device;
    return gr_onnx_apply(g, node, in, device);
}
