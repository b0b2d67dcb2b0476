/* ONNX's If, Loop and Scan, whose bodies are graphs of their own. */
#include <stdlib.h>

#include "runtime/graph/document.h"
#include "runtime/io/onnx/operators.h"

void gr_onnx_check_bodies(const gr_onnx_node *node) {
    const gr_onnx_graph *body = node->bodies[0], *other = node->bodies[1];
    bool is_if = GR_AMONG(node->op->name, "If"), is_loop = GR_AMONG(node->op->name, "Loop");
    if (!GR_REQUIRE(body && (other != NULL) == is_if, "it lacks a graph, or has one too many"))
        return;
    bool fits;
    if (is_if) {
        fits = body->declared == 0 && other->declared == 0 && other->outputs.count == node->n_out;
    } else {
        /* A Loop has a count and a condition beside its states, and a Scan the scanned inputs. */
        int64_t others = is_loop ? 2 : gr_onnx_whole(node, "num_scan_inputs", 0);
        int64_t states = node->n_own - others;
        fits = body->declared == node->n_own && others > 0 && states >= 0 && states <= node->n_out;
    }
    for (int i = is_loop ? 2 : 0; i < node->n_own; i++) fits &= node->in[i].node >= 0;
    if (!fits || body->outputs.count != node->n_out + is_loop)
        gr_fail("its graph's inputs and outputs do not fit its own");
}

static gr_tensor *branch(gr_onnx_call *c) {
    const gr_onnx_graph *body = c->node->bodies[gr_onnx_input_number(c, 0, 0) == 0];
    gr_tensors results = gr_onnx_run_body(c, body, GR_NO_INPUTS);
    for (int i = 0; i < c->node->n_out; i++)
        c->out.at[i] = gr_onnx_body_output(c, body, results, i);
    return c->out.at[0];
}

/* ---- Loops ---- */

/* Each turn has its own pool, so a long loop holds only its states and what it collects. */
typedef struct loop {
    gr_onnx_call *c;
    const gr_onnx_graph *body;
    gr_tensors inputs;                /* of the body */
    int first_state, states, skipped; /* `skipped` outputs come before the states */
    GR_VECTOR(gr_tensor *) collected; /* turn after turn; retained, as the states are */
} loop;

static void begin(loop *l) {
    gr_onnx_call *c = l->c;
    l->body = c->node->bodies[0];
    l->inputs = gr_list(l->body->declared);
    if (gr_failed()) l->states = 0;
    for (int i = l->first_state; i < l->first_state + l->states; i++)
        l->inputs.at[i] = gr_retain(IN(i));
}

static gr_tensors turn(loop *l) {
    gr_tensors results = gr_onnx_run_body(l->c, l->body, l->inputs);
    for (int i = 0; i < l->c->node->n_out && !gr_failed(); i++) {
        gr_tensor *x = gr_onnx_body_output(l->c, l->body, results, l->skipped + i);
        gr_tensor **place =
            i < l->states ? &l->inputs.at[l->first_state + i] : GR_APPEND(l->collected);
        if (!place) break;
        gr_retain(x);
        gr_release(*place);
        *place = x;
    }
    return results;
}

static int64_t listed(const gr_onnx_call *c, const char *name, int i) {
    const gr_json *list = gr_json_field(&c->node->attrs, name);
    return list && GR_REQUIRE(i < list->count, "'%s' is too short", name)
               ? gr_to_int64(list->items[i].number)
               : 0;
}

/* Without a turn, only the declared type says what the body would have given. */
static gr_tensor *nothing_like(const gr_onnx_call *c, gr_onnx_type type) {
    for (int i = 0; i < type.shape.count; i++) type.shape.at[i] = gr_max(type.shape.at[i], 0);
    gr_ints_insert(&type.shape, 0, 0);
    return gr_onnx_full(type.shape, 0, type.dtype == GR_NO_DTYPE ? GR_FLOAT32 : type.dtype,
                        c->device);
}

static gr_tensor *finish(loop *l) {
    gr_onnx_call *c = l->c;
    int series = c->node->n_out - l->states;
    for (int i = 0; i < l->states; i++)
        c->out.at[i] = gr_pool_adopt(l->inputs.at[l->first_state + i]);
    for (int i = 0; i < series && !gr_failed(); i++) {
        gr_tensors parts = gr_list(l->collected.count / series);
        bool is_reversed = listed(c, "scan_output_directions", i);
        for (int t = 0; l->collected.at && t < parts.count; t++)
            parts.at[is_reversed ? parts.count - 1 - t : t] = l->collected.at[t * series + i];
        gr_tensor *all =
            parts.count ? OP(stack, parts, 0)
                        : nothing_like(c, l->body->output_types.at[l->skipped + l->states + i]);
        c->out.at[l->states + i] = OP(movedim, all, 0, listed(c, "scan_output_axes", i));
    }
    for (int i = 0; l->collected.at && i < l->collected.count; i++) gr_release(l->collected.at[i]);
    free(l->collected.at);
    return c->out.at[0];
}

static gr_tensor *repeat(gr_onnx_call *c) {
    double most = gr_onnx_input_number(c, 0, INFINITY);
    bool goes_on = gr_onnx_input_number(c, 1, 1) != 0;
    gr_onnx_call on_host = {.device = GR_CPU};
    loop l = {c, .first_state = 2, .states = c->node->n_own - 2, .skipped = 1};
    begin(&l);
    for (int64_t i = 0; goes_on && (double)i < most && !gr_failed(); i++) {
        size_t mark = gr_pool_begin();
        if (gr_take_interrupt()) gr_fail("interrupted"); /* the body may have no op to do that */
        l.inputs.at[0] = gr_onnx_upload(&on_host, &i, GR_SCALAR, GR_INT64);
        l.inputs.at[1] = gr_onnx_upload(&on_host, &goes_on, GR_SCALAR, GR_BOOL);
        gr_tensors results = turn(&l);
        if (gr_onnx_has(c, 1)) goes_on = gr_onnx_body_condition(l.body, results);
        gr_pool_end(mark);
    }
    return finish(&l);
}

static gr_tensor *scan(gr_onnx_call *c) {
    loop l = {c, .states = c->node->n_own - (int)WHOLE("num_scan_inputs", 0)};
    gr_tensors series = gr_list(c->node->n_own - l.states);
    for (int i = 0; i < series.count; i++) {
        series.at[i] = OP(movedim, IN(l.states + i), listed(c, "scan_input_axes", i), 0);
        if (gr_size(series.at[i], 0) != gr_size(series.at[0], 0))
            gr_fail("the scanned inputs differ in length");
    }
    begin(&l);
    for (int64_t t = 0; !gr_failed() && t < gr_size(series.at[0], 0); t++) {
        size_t mark = gr_pool_begin();
        for (int i = 0; i < series.count; i++)
            l.inputs.at[l.states + i] =
                OP(select, series.at[i], 0, listed(c, "scan_input_directions", i) ? -1 - t : t);
        turn(&l);
        gr_pool_end(mark);
    }
    return finish(&l);
}

#define WITH_BODIES .outputs = GR_ONNX_MANY, .traits = GR_ONNX_HAS_BODIES

const gr_onnx_operator gr_onnx_control[] = {
    {"If", branch, 1, .fixed = AT(0), WITH_BODIES},
    {"Loop", repeat, 0, GR_ONNX_MANY, WITH_BODIES},
    {"Scan", scan, 1, GR_ONNX_MANY,
     "num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions",
     WITH_BODIES, .oldest = 9},
    {0},
};
