/* Recording launches, and all that crosses the edge of the call. */
#include "runtime/plan/trace.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/autograd/hooks.h"
#include "runtime/core/generator.h"
#include "runtime/core/gpu.h"
#include "runtime/dispatch/autocast.h"
#include "runtime/dispatch/node.h"
#include "runtime/dispatch/origin.h"
#include "runtime/ops/ops.h"
#include "runtime/plan/plan.h"

static _Thread_local struct {
    gr_plan *plan;
    bool has_gaps; /* something failed while recording, though the call may have gone on */
    GR_VECTOR(gr_node *) argument_nodes;
} trace;

void gr_trace_error(void) { trace.has_gaps |= gr_tracing(); }

static void note_gaps(void) { trace.has_gaps |= gr_failed_for_memory(); }

/* A trace retains no storage that it made, and so takes no more memory than an eager call. */
static int buffer_of(gr_storage *storage, gr_buffer_kind kind_if_old) {
    uint64_t name = gr_current_trace()->first_storage;
    if (storage->trace != name) {
        bool old = gr_predates_trace(storage);
        gr_buffer buffer = {old ? kind_if_old : GR_TEMPORARY, old ? storage : NULL,
                            .device = storage->device};
        storage->buffer = gr_add_buffer(trace.plan, buffer);
        storage->trace = name;
    }
    return storage->buffer;
}

static gr_operand operand_of(const gr_tensor *x, gr_buffer_kind kind_if_old) {
    if (!x) return (gr_operand){.buffer = GR_ABSENT};
    if (x->is_number) return (gr_operand){x->view, GR_A_NUMBER, .number = x->number};
    int64_t size = gr_dtype_size(x->dtype), reach = gr_extent(&x->view);
    gr_operand operand = {x->view, buffer_of(x->storage, kind_if_old), x->offset * size, 0};
    if (operand.buffer < 0) return operand;
    gr_buffer *buffer = &trace.plan->buffers.at[operand.buffer];
    if (reach > 0)
        buffer->bytes = (size_t)gr_max((int64_t)buffer->bytes, (x->offset + reach) * size);
    buffer->dtype = x->dtype;
    return operand;
}

static gr_port port_of(const gr_tensor *x, gr_buffer_kind kind_if_old) {
    return (gr_port){operand_of(x, kind_if_old), x ? gr_grad_kind_of(x) : GR_NO_GRAD, 0,
                     x ? x->origin : 0};
}

void gr_trace_capture(gr_tensor *x, bool with_data) {
    gr_plan *p = trace.plan;
    if (!gr_tracing()) return;
    gr_capture(p, x);
    int buffer = with_data && x->storage ? buffer_of(x->storage, GR_CAPTURED) : GR_ABSENT;
    if (buffer >= 0) p->buffers.at[buffer].pinned = p->buffers.at[buffer].kind == GR_BOUND;
    note_gaps();
}

static void add_step(gr_plan *p, const gr_call *c, const gr_prepared *prepared) {
    gr_step *step = GR_APPEND(p->steps);
    if (!step) return;
    void *attrs = malloc(c->op->attrs_size + 1);
    *step = (gr_step){c->op,
                      gr_outermost_name(),
                      p->steps.count - 1,
                      prepared->launch,
                      calloc((size_t)c->n_in + (size_t)c->n_out, sizeof(gr_operand)),
                      GR_ABSENT,
                      .device = c->device};
    step->launch.in = step->launch.out = NULL;
    step->launch.attrs = attrs;
    if (!attrs || !step->operands) {
        gr_fail_memory(sizeof(gr_operand));
        return;
    }
    memcpy(attrs, c->attrs, c->op->attrs_size);
    for (int i = 0; i < c->n_in; i++) step->operands[i] = operand_of(c->in[i], GR_CAPTURED);
    for (int i = 0; i < c->n_out; i++)
        step->operands[c->n_in + i] = operand_of(c->out[i], GR_CAPTURED);
    if (prepared->needs.workspace)
        step->workspace =
            gr_add_buffer(p, (gr_buffer){.bytes = prepared->needs.workspace, .device = c->device});
}

static void on_launch(const gr_call *c, const gr_prepared *prepared) {
    add_step(trace.plan, c, prepared);
    note_gaps();
}

/* ---- Gradients ---- */

static gr_leaf *meet_leaf(gr_plan *p, gr_node *node, bool reads) {
    if (node->leaf < p->leaves.count && p->leaves.at[node->leaf].node == node)
        return &p->leaves.at[node->leaf];
    node->leaf = p->leaves.count;
    gr_leaf *leaf = GR_APPEND(p->leaves);
    if (!leaf) return NULL;
    *leaf = (gr_leaf){gr_node_retain(node), -1, reads, port_of(reads ? node->grad : NULL, GR_BOUND),
                      .cleared_at = -1};
    int buffer = leaf->entry.operand.buffer;
    /* A gradient that was captured already is one that the function holds too. */
    if (buffer >= 0 && p->buffers.at[buffer].kind == GR_CAPTURED) {
        p->buffers.at[buffer].kind = GR_BOUND;
        p->buffers.at[buffer].pinned = true;
    }
    return leaf;
}

static void on_gradient(gr_node *node, gr_grad_event event) {
    gr_plan *p = trace.plan;
    if (node->op) return;
    gr_leaf *leaf = meet_leaf(p, node, event != GR_CLEARS_GRAD);
    note_gaps();
    if (!leaf || event == GR_READS_GRAD) return;
    leaf->settled_at = p->steps.count;
    if (event == GR_CLEARS_GRAD && leaf->cleared_at < 0) leaf->cleared_at = p->steps.count;
}

static void outlive_call(gr_plan *p, const gr_port *port) {
    int buffer = port->operand.buffer;
    if (buffer >= 0 && p->buffers.at[buffer].kind == GR_TEMPORARY)
        p->buffers.at[buffer].kind = GR_OUTPUT;
}

/* Forgets the leaves that died with the call, and notes what the others are left with. */
static void settle_leaves(gr_plan *p) {
    int kept = 0;
    for (int i = 0; i < p->leaves.count; i++) {
        gr_leaf leaf = p->leaves.at[i];
        for (int j = p->arguments.count - 1; j >= 0; j--)
            if (trace.argument_nodes.at[j] == leaf.node) leaf.argument = j;
        bool alive = leaf.node->refs > 1,
             pinned = leaf.argument >= 0 &&
                      p->buffers.at[p->arguments.at[leaf.argument].operand.buffer].pinned;
        if (alive) leaf.exit = port_of(leaf.node->grad, GR_BOUND);
        if (alive) outlive_call(p, &leaf.exit);
        if (!alive || (leaf.argument >= 0 && !pinned)) {
            gr_node_release(leaf.node);
            leaf.node = NULL;
        }
        if (alive) p->leaves.at[kept++] = leaf;
    }
    p->leaves.count = kept;
}

/* ---- The beginning and the end ---- */

gr_tensors gr_trace_begin(gr_tensors arguments) {
    gr_tensors aliases = gr_list(arguments.count);
    gr_plan *p = gr_failed() ? NULL : calloc(1, sizeof *p);
    if (!p) return gr_fail_memory(sizeof *p), GR_NO_INPUTS;
    p->grad_enabled = gr_grad_enabled();
    p->autocast = gr_autocast();
    p->threads = gr_threads();
    p->tf32 = gr_uses_tf32();
    p->generator = gr_generator_identity();
    trace.plan = p;
    static const gr_tracer tracer = {on_launch, on_gradient};
    *gr_current_trace() = (gr_trace_state){&tracer, .first_storage = gr_next_storage_serial(),
                                           .last_node = gr_last_node_sequence()};
    for (int i = 0; i < arguments.count; i++) {
        const gr_tensor *x = arguments.at[i];
        gr_tensor *alias = aliases.at[i] = gr_alias(x);
        gr_port *port = GR_APPEND(p->arguments);
        gr_node **node = GR_APPEND(trace.argument_nodes);
        if (gr_failed()) break;
        gr_set_node(alias, x->node, x->output);
        alias->requires_grad = x->requires_grad;
        alias->origin = x->origin;
        *node = x->node;
        *port = port_of(x, GR_BOUND);
        port->twin = gr_first_duplicate(arguments, i);
        port->hooks = gr_hooks_identity(x);
    }
    if (gr_failed()) gr_trace_end(false);
    return aliases;
}

gr_tensors gr_trace_results(gr_tensors results) {
    gr_plan *p = trace.plan;
    gr_tensors fresh = gr_list(results.count);
    if (gr_current_trace()->refused[0]) gr_untraced(gr_current_trace()->refused);
    for (int i = 0; i < fresh.count && !gr_failed(); i++) {
        gr_tensor *x = gr_detach(results.at[i]);
        if (!gr_failed() && gr_predates_trace(x->storage)) x = gr_clone(x);
        gr_port *port = gr_failed() ? NULL : GR_APPEND(p->results);
        if (!port) break;
        x->origin = results.at[i]->origin & ~GR_IN_CHAIN;
        *port = port_of(x, GR_CAPTURED);
        outlive_call(p, port);
        if (results.at[i]->requires_grad) {
            if (!p->dead_end) p->dead_end = gr_dead_end_node();
            port->grad = GR_RECORDED;
            gr_set_node(x, p->dead_end, 0);
        }
        fresh.at[i] = x;
    }
    return fresh;
}

gr_plan *gr_trace_end(bool keep) {
    gr_plan *p = trace.plan;
    keep = keep && !trace.has_gaps;
    if (keep) settle_leaves(p);
    gr_note_captured_flags(p);
    free(trace.argument_nodes.at);
    memset(&trace, 0, sizeof trace);
    *gr_current_trace() = (gr_trace_state){0};
    p->traced = p->steps.count;
    for (int i = 0; i < p->buffers.count; i++) {
        gr_buffer *b = &p->buffers.at[i];
        if (b->storage) b->stamp = b->storage->rebinds;
        if (b->kind != GR_BOUND || b->pinned) continue;
        gr_storage_release(b->storage);
        b->storage = NULL;
    }
    static void (*const passes[])(gr_plan *) = {
        gr_prune,       gr_fuse_epilogues, gr_absorb_casts, gr_fuse_elementwise,
        gr_batch_casts, gr_assign_memory,  gr_link_weights};
    for (size_t i = 0; i < sizeof passes / sizeof *passes && keep && !gr_failed(); i++)
        passes[i](p);
    if (keep && !gr_failed()) return p;
    gr_plan_free(p);
    return NULL;
}
