/* Recording a model's op calls as a graph.
 *
 * The dispatcher hands over each call. The recorder writes it as a node and then runs that node, so
 * the model sees exactly what the exported graph will compute. A tensor that no recorded op made,
 * such as a weight, becomes a variable.
 *
 * To learn which sizes depend on the dynamic axes, each node also runs on a few "shadows": tensors
 * without data, which follow from inputs whose dynamic axes have other sizes. A size that is the
 * same in every shadow goes to the model as a plain number, and the graph checks it. Any other
 * becomes a node, so that the graph computes it afresh. A set of shadows is dropped when an op
 * fails on it, as one may that is longer than the model allows. A call that fails on the last set
 * has fixed a dynamic axis, and is an error. */
#include "runtime/graph/recorder.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/core/context.h"
#include "runtime/core/tracing.h"
#include "runtime/dispatch/autocast.h"
#include "runtime/graph/document.h"
#include "runtime/ops/ops.h"

extern const gr_op gr_op_axis_size, gr_op_fixed_shape;

enum { SHADOWS = 4, REAL = -1 };

/* A result of a node. */
typedef struct value {
    gr_reference reference;
    int guard;         /* its fixed_shape node, or 0 */
    gr_tensor *tensor; /* retained if a size or stored; else valid while it is an argument */
    gr_tensor *copy;   /* of a tensor that is stored with the graph */
    uint64_t version;  /* of that tensor's storage, when it was copied */
    gr_tensor *shadows[SHADOWS]; /* retained; NULL where the shape depends on data */
    bool is_retained;
} value;

typedef struct gr_recorder {
    gr_json nodes;
    GR_VECTOR(value) values;
    GR_VECTOR(int) first_values; /* of each node */
    int64_t base;  /* a tensor's `recorded` is this plus its value's index; one less if unusable */
    unsigned live; /* a bit for each set of shadows that has not been dropped */
    int set;       /* the one that a node is running on, or REAL */
    bool no_grad, autocast_off;
    bool is_spoilt; /* memory ran out while a node was being added, so no retry can go on */
} gr_recorder;

static gr_recorder *current(void) { return gr_current_context()->recorder; }

static value *value_of(const gr_recorder *r, const gr_tensor *x) {
    return r && x->recorded >= r->base ? &r->values.at[x->recorded - r->base] : NULL;
}

/* Adds a copy of `node`, and a value for each result. `shadows` has a list for each set. */
static void add_node(gr_recorder *r, gr_json node, gr_tensors results, const gr_tensors *shadows) {
    if (r->is_spoilt) gr_fail_memory(sizeof(value));
    if (gr_failed()) return;
    int *first = GR_APPEND(r->first_values);
    if (first) *first = r->values.count;
    gr_json_add(gr_json_add(&r->nodes, NULL, node), "results", GR_JSON_OF_NUMBER(results.count));
    r->first_values.count = r->nodes.count;
    for (int i = 0; i < results.count && !gr_failed(); i++) {
        gr_tensor *x = results.at[i];
        value *v = GR_APPEND(r->values);
        if (!v) break;
        *v = (value){{r->nodes.count - 1, i},
                     .tensor = x->is_number ? gr_retain(x) : x,
                     .is_retained = x->is_number};
        for (int set = 0; set < SHADOWS; set++)
            v->shadows[set] = i < shadows[set].count ? gr_retain(shadows[set].at[i]) : NULL;
        x->recorded = r->base + r->values.count - 1;
    }
    r->is_spoilt = gr_failed();
}

static value *add_variable(gr_recorder *r, gr_tensor *x, unsigned dynamic) {
    gr_tensor *placeholders[SHADOWS];
    gr_tensors shadows[SHADOWS] = {0};
    for (int set = 0; set < SHADOWS && r->live; set++) {
        gr_ints shape = gr_shape(x);
        for (int axis = 0; axis < shape.count; axis++) {
            int64_t n = shape.at[axis], others[SHADOWS] = {n + 1, 2 * n, 32 * n, n > 1 ? n / 2 : 2};
            if (dynamic >> axis & 1) shape.at[axis] = others[set];
        }
        placeholders[set] = gr_empty(shape, x->dtype, GR_META);
        shadows[set] = (gr_tensors){1, &placeholders[set]};
    }
    gr_json op = {GR_JSON_TEXT, .key = "op", .text = "variable"};
    add_node(r, (gr_json){GR_JSON_RECORD, 1, .items = &op}, GR_TENSORS(x), shadows);
    return gr_failed() ? NULL : value_of(r, x);
}

static value *store(gr_recorder *r, gr_tensor *x) {
    gr_tensor *copy = gr_clone(gr_detach(x));
    value *v = gr_failed() ? NULL : add_variable(r, x, 0);
    if (!v) return NULL;
    v->copy = gr_retain(copy);
    v->version = x->storage->version;
    v->is_retained = gr_retain(x);
    return v;
}

/* ---- Arguments ---- */

/* A size travels among a call's numbers as a NaN that holds its value's index ("NaN boxing"). */
typedef union boxed {
    double number;
    struct {
        uint32_t index, tag;
    };
} boxed;

enum { SIZE_TAG = 0x7ffc5123 };

double gr_size_argument(int64_t recorded, double size) {
    const gr_recorder *r = current();
    return r && recorded >= r->base
               ? (boxed){.index = (uint32_t)(recorded - r->base), SIZE_TAG}.number
               : size;
}

static gr_reference refer(void *context, gr_tensor *x, double number) {
    gr_recorder *r = context;
    boxed size = {number};
    if (!x && size.tag == SIZE_TAG) return r->values.at[size.index].reference;
    if (x && x->recorded == r->base - 1)
        gr_fail(
            "export: the model uses a gradient, a file or a compiled function, which are not ops");
    value *v = !x || gr_failed() ? NULL : value_of(r, x) ? value_of(r, x) : store(r, x);
    if (v) v->tensor = x;
    return v ? v->reference : (gr_reference){-1};
}

static gr_tensor *resolve(void *context, gr_reference reference) {
    gr_recorder *r = context;
    const value *v = &r->values.at[r->first_values.at[reference.node] + reference.result];
    gr_tensor *x = r->set == REAL ? v->tensor : v->shadows[r->set];
    return x ? x : gr_fail(GR_NO_VALUES);
}

/* ---- Calls ---- */

/* A file does not depend on the device. */
static void drop_device(gr_json *args) {
    gr_json *device = (gr_json *)gr_json_field(args, "device");
    if (!device) return;
    gr_json_free(device);
    *device = args->items[--args->count];
}

static void run_shadows(gr_recorder *r, const gr_json *node, int count, gr_tensors *shadows) {
    for (r->set = 0; r->set < SHADOWS && !gr_failed(); r->set++) {
        unsigned bit = 1U << r->set;
        if (!(r->live & bit)) continue;
        shadows[r->set] = gr_run_call(node, &(gr_call_mode){resolve, r, GR_META});
        if (shadows[r->set].count != count) gr_fail("it gives another number of results");
        if (!gr_failed() || gr_failed_for_memory()) continue;
        unsigned left = strstr(gr_error(), GR_NO_VALUES) ? r->live : r->live & ~bit;
        if (left) r->live = left, gr_clear_error();
        else gr_error_context("export: this line fixes an axis that is dynamic; at other sizes");
    }
}

static bool varies(const gr_recorder *r, const gr_tensor *size, const gr_tensors *shadows) {
    for (int set = 0; set < SHADOWS; set++)
        if (r->live >> set & 1 &&
            (!shadows[set].count || shadows[set].at[0]->number != size->number))
            return true;
    return false;
}

/* Has the graph check that an axis, counted from 1, has this size. */
static void fix_size(gr_recorder *r, const gr_tensor *x, int axis, double size) {
    if (!gr_record_description(x) || gr_failed()) return;
    const gr_json *args = gr_json_field(&r->nodes.items[value_of(r, x)->guard], "args");
    gr_json_field(args, "shape")->items[axis > 0 ? axis - 1 : x->rank + axis].number = size;
}

bool gr_record_no_grad(gr_recorder *r, bool on) {
    if (!r) return false;
    bool was_on = r->no_grad;
    r->no_grad = on;
    return was_on;
}

bool gr_record_autocast_off(gr_recorder *r, bool off) {
    if (!r) return false;
    bool was_off = r->autocast_off;
    r->autocast_off = off;
    return was_off;
}

/* Marks a call that was made inside `no_grad`, and returns the tensors that stand for its results.
 * The results of a marked node are detached. But a tensor that the call wrote, or only handed back,
 * keeps its gradient, so later nodes must not reach it through a marked one. */
static gr_tensors mark_no_grad(const gr_recorder *r, gr_json *node, gr_tensors results,
                               bool writes) {
    gr_tensors stand_ins = gr_list(results.count);
    for (int i = 0; i < stand_ins.count; i++) {
        gr_tensor *x = results.at[i];
        if (x->is_number || (value_of(r, x) && !writes)) return results;
        stand_ins.at[i] = value_of(r, x) ? gr_detach(x) : x;
    }
    gr_json_add(node, "no_grad", (gr_json){GR_JSON_BOOL, .number = 1});
    return stand_ins;
}

static gr_tensors record_call(const gr_matched *m, bool in_place) {
    gr_recorder *r = current();
    gr_tensors shadows[SHADOWS] = {0};
    gr_current_context()->recorder = NULL;
    gr_json node = gr_write_call(m, in_place, refer, r);
    if (gr_autocast() != GR_NO_DTYPE)
        gr_json_add(&node, "autocast", GR_JSON_OF_TEXT(gr_dtype_name(gr_autocast())));
    else if (r->autocast_off && m->op != &gr_op_fixed_shape) /* its check allows for autocast */
        gr_json_add(&node, "autocast", GR_JSON_OF_TEXT("float32"));
    r->set = REAL;
    gr_tensors results = gr_run_call(&node, &(gr_call_mode){resolve, r, GR_NO_DEVICE});
    /* An op such as squeeze returns its input only at some sizes, so the two must stay distinct. */
    bool writes = in_place || strrchr(m->op->name, 0)[-1] == '_';
    bool keeps_identity = writes || GR_AMONG(m->op->name, "to", "contiguous");
    for (int i = 0; i < results.count && !keeps_identity; i++)
        if (value_of(r, results.at[i])) results.at[i] = gr_detach(results.at[i]);
    if (!gr_failed()) drop_device((gr_json *)gr_json_field(&node, "args"));
    run_shadows(r, &node, results.count, shadows);
    gr_tensors recorded = r->no_grad ? mark_no_grad(r, &node, results, writes) : results;
    gr_current_context()->recorder = r;
    if (!gr_failed() && m->op == &gr_op_axis_size && !varies(r, results.at[0], shadows))
        fix_size(r, m->given[0]->tensor, (int)m->given[1]->number, results.at[0]->number);
    else if (!gr_failed()) add_node(r, node, recorded, shadows);
    gr_json_free(&node);
    return gr_failed() ? GR_NO_INPUTS : results;
}

/* ---- What else the model learns ---- */

bool gr_record_description(const gr_tensor *x) {
    gr_recorder *r = current();
    const value *v = value_of(r, x);
    if (!v || v->is_retained) return false;
    if (v->guard) return true;
    double free_sizes[GR_MAX_RANK];
    for (int i = 0; i < x->rank; i++) free_sizes[i] = -1;
    gr_arg args[] = {{GR_ARG_TENSOR, .tensor = (gr_tensor *)x},
                     {GR_ARG_NUMBERS, x->rank, .numbers = free_sizes},
                     {GR_ARG_TEXT, .text = gr_dtype_name(x->dtype)}};
    gr_invoke_op(&gr_op_fixed_shape, false, args, 3);
    if (!gr_failed()) value_of(r, x)->guard = r->nodes.count - 1;
    return true;
}

void gr_record_read(const gr_tensor *x) {
    const value *v = value_of(current(), x);
    if (v && !(v->copy && v->version == x->storage->version))
        gr_fail(
            "export: the model reads a tensor's values, so its ops may differ for another input");
}

void gr_record_outsider(gr_tensor *x, bool is_constant) {
    gr_recorder *r = current();
    if (!r || !x || gr_failed() || value_of(r, x)) return;
    if (is_constant) store(r, x);
    else x->recorded = r->base - 1;
}

/* ---- The beginning and the end ---- */

__attribute__((constructor)) static void offer_recording(void) { gr_record_call = record_call; }

gr_tensors gr_record_begin(gr_tensors examples, const int *dynamic) {
    gr_tensors inputs = gr_list(examples.count);
    if (!gr_untraced("export a model") || !GR_REQUIRE(!current(), "another export is under way"))
        return GR_NO_INPUTS;
    gr_recorder *r = gr_failed() ? NULL : calloc(1, sizeof *r);
    if (!r) return gr_fail_memory(sizeof *r), GR_NO_INPUTS;
    *r = (gr_recorder){{GR_JSON_LIST}, .base = gr_current_context()->last_recorded + 2};
    gr_current_context()->recorder = r;
    for (int i = 0; i < inputs.count; i++) r->live |= dynamic[i] ? (1U << SHADOWS) - 1 : 0;
    for (int i = 0; i < inputs.count; i++)
        add_variable(r, inputs.at[i] = gr_clone(gr_detach(examples.at[i])), (unsigned)dynamic[i]);
    for (int i = 0; i < inputs.count && !gr_failed(); i++) gr_record_description(inputs.at[i]);
    if (gr_failed()) gr_record_end();
    return inputs;
}

gr_tensors gr_record_outputs(gr_tensors outputs, gr_json *document) {
    gr_recorder *r = current();
    *document = (gr_json){GR_JSON_RECORD};
    if (r->is_spoilt) gr_fail_memory(sizeof(value));
    gr_json *list = gr_json_add(document, "outputs", (gr_json){GR_JSON_LIST});
    for (int i = 0; i < outputs.count; i++)
        gr_add_reference(list, NULL, refer(r, outputs.at[i], 0));
    gr_json_add(document, "nodes", r->nodes);
    gr_tensors stored = gr_list(2 * r->values.count);
    stored.count = 0;
    for (int i = 0; i < r->values.count && !gr_failed(); i++) {
        if (!r->values.at[i].copy) continue;
        stored.at[stored.count++] = gr_pool_adopt(gr_retain(r->values.at[i].tensor));
        stored.at[stored.count++] = gr_pool_adopt(gr_retain(r->values.at[i].copy));
    }
    return stored;
}

void gr_record_end(void) {
    gr_recorder *r = current();
    if (!r) return;
    for (const value *v = r->values.at; v < r->values.at + r->values.count; v++) {
        if (v->is_retained) gr_release(v->tensor);
        gr_release(v->copy);
        for (int set = 0; set < SHADOWS; set++) gr_release(v->shadows[set]);
    }
    gr_current_context()->last_recorded = r->base + r->values.count;
    gr_current_context()->recorder = NULL;
    gr_json_free(&r->nodes);
    free(r->values.at);
    free(r->first_values.at);
    free(r);
}
