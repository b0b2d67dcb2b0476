/* Lowering intercepts each op that a node runs. It lists those that are to be kept, and the
 * primitives. Any other op is made to decompose, or to fill its outputs, which leads to more ops.
 */
#include "runtime/graph/lowering.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/dispatch/interceptor.h"
#include "runtime/graph/attributes.h"
#include "runtime/graph/document.h"
#include "runtime/ops/ops.h"

enum { MOST_CALLS = 20000 };

static _Thread_local struct {
    gr_lowering how;
    GR_VECTOR(gr_tensor *) tensors; /* retained, so that no address is used twice */
    gr_json calls;
} current;

/* ---- Tensors ---- */

/* gr_detach makes such a pair without an op. */
static bool is_alias(const gr_tensor *a, const gr_tensor *b) {
    return a->storage && a->storage == b->storage && a->offset == b->offset &&
           gr_same_shape(a, b) &&
           memcmp(a->stride, b->stride, (size_t)a->rank * sizeof *a->stride) == 0;
}

static int add_tensor(gr_tensor *x) {
    gr_tensor **place = GR_APPEND(current.tensors);
    if (place) *place = gr_retain(x);
    return current.tensors.count;
}

/* The result of a view op is a new tensor even if it shows all of its input. */
static int place_of(gr_tensor *x, bool may_be_alias) {
    if (!x || x->is_number) return x ? add_tensor(x) : 0;
    for (int i = 0; i < current.tensors.count; i++)
        if (current.tensors.at[i] == x) return i + 1;
    for (int i = current.tensors.count; i > 0 && may_be_alias; i--)
        if (is_alias(x, current.tensors.at[i - 1])) return i;
    return add_tensor(x);
}

static void add_places(gr_json *record, const char *key, gr_tensors list, bool may_be_aliases) {
    gr_json *places = gr_json_add(record, key, (gr_json){GR_JSON_LIST});
    for (int i = 0; i < list.count && !gr_failed(); i++)
        gr_json_add(places, NULL, GR_JSON_OF_NUMBER(place_of(list.at[i], may_be_aliases)));
}

static void describe_tensor(gr_json *record, const gr_tensor *x) {
    if (x->is_number) return (void)gr_json_add(record, "number", GR_JSON_OF_NUMBER(x->number));
    int first = 0;
    while (current.tensors.at[first]->storage != x->storage) first++;
    gr_add_whole_numbers(record, "shape", x->shape, x->rank);
    gr_json_add(record, "dtype", GR_JSON_OF_TEXT(gr_dtype_name(x->dtype)));
    if (x->device != GR_META) gr_json_add(record, "has_data", (gr_json){GR_JSON_BOOL, .number = 1});
    gr_json_add(record, "storage", GR_JSON_OF_NUMBER(first + 1));
}

/* ---- Calls ---- */

static bool is_kept(const gr_op *op) {
    char word[GR_TEXT_SIZE];
    snprintf(word, sizeof word, " %s ", op->name);
    return !(op->decompose || op->fill) || strstr(current.how.kept, word);
}

static void take_apart(gr_call *c) {
    const gr_op *op = c->op;
    if (op->infer) op->infer(c);
    if (gr_failed()) return;
    if (op->decompose) return c->n_out = 0, op->decompose(c);
    for (int i = 0; i < c->n_out; i++)
        if (!c->out[i]->storage) gr_allocate(c->out[i]);
    if (!gr_failed()) op->fill(c);
    c->n_out -= c->n_hidden = op->hidden;
}

static void intercept(gr_call *c) {
    if (!is_kept(c->op)) return take_apart(c);
    if (!GR_REQUIRE(current.calls.count < MOST_CALLS, "it comes down to more than %d ops",
                    MOST_CALLS))
        return;
    gr_json *call = gr_json_add(&current.calls, NULL, (gr_json){GR_JSON_RECORD});
    gr_json_add(call, "op", GR_JSON_OF_TEXT(c->op->name));
    add_places(call, "inputs", (gr_tensors){c->n_in, c->in}, true);
    if (c->target) gr_json_add(call, "target", GR_JSON_OF_NUMBER(place_of(c->target, true)));
    gr_interceptor = NULL;
    if (GR_AMONG(c->op->name, "true_places"))
        gr_return(c, gr_empty(GR_INTS(current.how.true_count), GR_INT64, GR_META));
    else gr_run_intercepted(c);
    gr_interceptor = intercept;
    if (gr_failed()) return;
    add_places(call, "outputs", (gr_tensors){c->n_out, c->out}, !c->is_view);
    if (c->dtype != GR_NO_DTYPE)
        gr_json_add(call, "dtype", GR_JSON_OF_TEXT(gr_dtype_name(c->dtype)));
    gr_describe_attributes(gr_json_add(call, "args", (gr_json){GR_JSON_RECORD}), c->op, c->attrs);
}

static gr_tensor *resolve(void *context, gr_reference reference) {
    return ((gr_tensors *)context)->at[reference.node];
}

gr_tensors gr_lower(const gr_json *node, gr_tensors given, gr_lowering how, gr_json *listing) {
    current.how = how;
    current.calls = (gr_json){GR_JSON_LIST};
    for (int i = 0; i < given.count; i++) add_tensor(given.at[i]);
    gr_interceptor = intercept;
    gr_tensors results = gr_run_call(node, &(gr_call_mode){resolve, &given, GR_META});
    gr_interceptor = NULL;

    *listing = (gr_json){GR_JSON_RECORD};
    gr_json_add(listing, "calls", current.calls);
    add_places(listing, "results", results, true);
    gr_json *tensors = gr_json_add(listing, "tensors", (gr_json){GR_JSON_LIST});
    for (int i = 0; i < current.tensors.count && !gr_failed(); i++)
        describe_tensor(gr_json_add(tensors, NULL, (gr_json){GR_JSON_RECORD}),
                        current.tensors.at[i]);
    for (int i = 0; i < current.tensors.count; i++) gr_release(current.tensors.at[i]);
    free(current.tensors.at);
    gr_json_free(&current.calls);
    memset(&current, 0, sizeof current);
    return results;
}
