/* Running a plan: check that the call is like the traced one, bind its buffers, launch, and leave
 * gradients and versions as an eager call would. */
#include "kernels/cpu/parallel.h"
#include "runtime/autograd/hooks.h"
#include "runtime/core/generator.h"
#include "runtime/core/gpu.h"
#include "runtime/dispatch/autocast.h"
#include "runtime/dispatch/launch.h"
#include "runtime/dispatch/node.h"
#include "runtime/dispatch/origin.h"
#include "runtime/dispatch/profile.h"
#include "runtime/ops/ops.h"
#include "runtime/plan/plan.h"

static gr_buffer *outer(gr_plan *p, int i) { return &p->buffers.at[p->outer.at[i]]; }

static gr_node *node_of(const gr_leaf *leaf, gr_tensors arguments) {
    return leaf->node ? leaf->node : arguments.at[leaf->argument]->node;
}

/* ---- Guards ---- */

/* Binds a tensor to its buffer. It may lie in any storage, but must alias others as when traced. */
static bool bind(gr_plan *p, const gr_port *port, const gr_tensor *x) {
    if (!x || port->operand.buffer < 0) return !x && port->operand.buffer < 0;
    gr_buffer *b = &p->buffers.at[port->operand.buffer];
    if (x->device != b->device || !gr_same_layout(&x->view, &port->operand.view)) return false;
    if (b->written && x->storage->is_computed) return false; /* so that the op refuses it */
    char *data = (char *)x->data - port->operand.offset;
    if (b->storage) return b->storage == x->storage && b->data == data;
    for (int i = 0; i < p->outer.count; i++)
        if (outer(p, i)->storage == x->storage && (b->written || outer(p, i)->written))
            return false;
    b->storage = gr_storage_retain(x->storage);
    b->data = data;
    return true;
}

/* A plan takes its buffers to be apart, but a borrowed storage may lie on another. */
static bool writes_to_overlap(gr_plan *p) {
    for (int i = 0; i < p->outer.count; i++) {
        const gr_buffer *a = outer(p, i);
        if (!a->storage || !a->storage->is_borrowed) continue;
        for (int j = 0; j < p->outer.count; j++) {
            const gr_buffer *b = outer(p, j);
            if (a != b && (a->written || b->written) && gr_storages_overlap(a->storage, b->storage))
                return true;
        }
    }
    return false;
}

static bool matches(gr_plan *p, gr_tensors arguments) {
    if (p->grad_enabled != gr_grad_enabled() || p->autocast != gr_autocast() ||
        p->threads != gr_threads() || p->tf32 != gr_uses_tf32() ||
        p->generator != gr_generator_identity() || arguments.count != p->arguments.count)
        return false;
    for (int i = 0; i < p->outer.count; i++) {
        gr_buffer *b = outer(p, i);
        if (b->storage && b->stamp != b->storage->rebinds) return false;
        if (b->storage) b->data = b->storage->data;
    }
    if (!gr_captures_unchanged(p)) return false;
    for (int i = 0; i < arguments.count; i++) {
        const gr_port *port = &p->arguments.at[i];
        if (port->grad != gr_grad_kind_of(arguments.at[i]) ||
            port->hooks != gr_hooks_identity(arguments.at[i]) ||
            port->twin != gr_first_duplicate(arguments, i) || !bind(p, port, arguments.at[i]))
            return false;
    }
    for (int i = 0; i < p->leaves.count; i++) {
        const gr_leaf *leaf = &p->leaves.at[i];
        const gr_node *node = node_of(leaf, arguments);
        if (!node || (leaf->argument >= 0 && node != arguments.at[leaf->argument]->node))
            return false;
        for (int j = 0; j < p->leaves.count && !leaf->node; j++)
            if (p->leaves.at[j].node == node) return false;
        if (leaf->reads && !bind(p, &leaf->entry, node->grad)) return false;
    }
    return !writes_to_overlap(p);
}

static void unbind(gr_plan *p) {
    for (int i = 0; i < p->outer.count; i++) {
        gr_buffer *b = outer(p, i);
        if (b->kind == GR_CAPTURED || b->pinned) continue;
        gr_storage_release(b->storage);
        b->storage = NULL;
    }
}

/* ---- Outputs ---- */

/* Reuses the memory of an old gradient that the call discards unread, if nobody else holds it. */
static void reuse_gradient(gr_plan *p, const gr_leaf *leaf, const gr_tensor *old) {
    gr_buffer *b =
        leaf->exit.operand.buffer >= 0 ? &p->buffers.at[leaf->exit.operand.buffer] : NULL;
    if (!b || b->kind != GR_OUTPUT || b->storage || !b->used || !old || !gr_is_sole_owner(old) ||
        old->storage->bytes < b->bytes || old->device != b->device)
        return;
    if (leaf->cleared_at >= 0 && leaf->cleared_at <= p->steps.at[b->first].position)
        b->storage = gr_storage_retain(old->storage);
}

static void allocate_outputs(gr_plan *p) {
    for (int i = 0; i < p->outer.count && !gr_failed(); i++) {
        gr_buffer *b = outer(p, i);
        if (b->kind != GR_OUTPUT) continue;
        if (!b->storage) b->storage = gr_storage_new(b->bytes, b->device);
        if (b->storage) b->data = b->storage->data;
    }
}

static gr_tensor *tensor_on(gr_storage *storage, const gr_view *view, int64_t offset) {
    gr_tensor *x = gr_describe(GR_SCALAR, view->dtype, storage->device);
    if (gr_failed()) return x;
    x->view = *view;
    gr_set_storage(x, storage, offset / gr_dtype_size(view->dtype));
    return x;
}

static gr_tensor *tensor_at(const gr_plan *p, const gr_port *port) {
    if (port->operand.buffer < 0) return NULL;
    const gr_buffer *b = &p->buffers.at[port->operand.buffer];
    gr_tensor *x = tensor_on(b->storage, &port->operand.view,
                             b->data - (char *)b->storage->data + port->operand.offset);
    if (port->grad == GR_RECORDED && !gr_failed()) gr_set_node(x, p->dead_end, 0);
    return x;
}

/* Leaves each gradient as it was when the trace had made `reached` launches. */
static void settle_gradients(gr_plan *p, gr_tensors arguments, int reached) {
    for (int i = 0; i < p->leaves.count; i++) {
        const gr_leaf *leaf = &p->leaves.at[i];
        gr_node *node = node_of(leaf, arguments);
        bool settled = reached >= leaf->settled_at,
             cleared = leaf->cleared_at >= 0 && reached >= leaf->cleared_at;
        const gr_operand *exit = &leaf->exit.operand;
        if (!cleared && !(settled && !node->grad)) continue;
        if (settled && node->grad && exit->buffer >= 0 &&
            node->grad->data == p->buffers.at[exit->buffer].data + exit->offset &&
            gr_same_layout(&node->grad->view, &exit->view))
            continue;
        gr_tensor *grad = settled ? tensor_at(p, &leaf->exit) : NULL;
        gr_release(node->grad);
        node->grad = gr_failed() ? NULL : gr_retain(grad);
    }
}

/* ---- Launching ---- */

/* A model's weights push the plan itself out of the caches between calls, and a small step would
 * spend most of its time waiting for its own description. */
static void prefetch_step(const gr_step *step) {
    const char *operands = (const char *)step->operands;
    for (size_t i = 0; i < (size_t)gr_operand_count(step) * sizeof(gr_operand); i += 64)
        __builtin_prefetch(operands + i);
    __builtin_prefetch(step->launch.in);
    __builtin_prefetch(step->launch.attrs);
}

/* Returns the step that failed, or NULL. A GPU's fault comes only when it is waited for. */
static const gr_step *launch_all(gr_plan *p, gr_fault *fault) {
    enum { STEPS_AHEAD = 2 };
    for (int i = 0; i < p->moving.count; i++) {
        gr_operand *operand = p->moving.at[i];
        operand->view.data = p->buffers.at[operand->buffer].data + operand->offset;
    }
    for (int i = 0; i < p->steps.count; i++) {
        gr_step *step = &p->steps.at[i];
        const gr_view *next = step->next_weights;
        if (next)
            gr_parallel_expect(next->data, gr_count(next) * gr_dtype_size(next->dtype), p->threads);
        if (i + STEPS_AHEAD < p->steps.count) prefetch_step(step + STEPS_AHEAD);
        step->launch.fault = fault;
        gr_perform(step->op, step->device, &step->launch);
        if (fault->kind != GR_NO_FAULT || (p->device != GR_CPU && gr_failed())) return step;
    }
    return NULL;
}

/* Takes memory for the results before the first launch, so that lacking it changes nothing. */
static gr_tensors make_results(gr_plan *p, gr_tensors arguments) {
    for (int i = 0; i < p->leaves.count; i++)
        reuse_gradient(p, &p->leaves.at[i], node_of(&p->leaves.at[i], arguments)->grad);
    allocate_outputs(p);
    gr_tensors results = gr_list(gr_failed() ? 0 : p->results.count);
    /* A plan does not know which results come from an argument whose origin is new. */
    int news = 0;
    for (int i = 0; i < arguments.count; i++) {
        int origin = arguments.at[i]->origin;
        if ((origin ^ p->arguments.at[i].origin) & ~GR_IN_CHAIN)
            news |= (origin & (GR_FROM_GRAIN | GR_FROM_TORCH)) | GR_REARRANGED;
    }
    for (int i = 0; i < results.count; i++) {
        results.at[i] = tensor_at(p, &p->results.at[i]);
        if (!gr_failed()) results.at[i]->origin = (uint8_t)(p->results.at[i].origin | news);
    }
    return results;
}

static void perform(gr_plan *p, gr_tensors arguments) {
    if (gr_take_interrupt()) gr_report_fault(&(gr_fault){GR_INTERRUPTED});
    if (gr_failed()) return;
    gr_fault fault = {0};
    bool as_graph = gr_is_gpu(p->device) && !gr_profiling() && gr_launch_graph(p);
    if (gr_failed()) return;
    const gr_step *failed = as_graph ? NULL : launch_all(p, &fault);
    for (int i = 0; i < p->outer.count; i++) {
        const gr_buffer *b = outer(p, i);
        if (b->written && (!failed || b->first <= failed - p->steps.at)) b->storage->version++;
    }
    settle_gradients(p, arguments, failed ? failed->position : p->traced);
    if (!failed) return;
    if (fault.kind != GR_NO_FAULT) gr_report_fault(&fault);
    if (failed->caller) gr_error_context("%s", failed->caller);
}

/* ---- Rehearsing ---- */

/* The storages that a call writes and did not make, as vectors; then the leaves' gradients. */
gr_tensors gr_plan_effects(gr_plan *p, gr_tensors arguments) {
    gr_tensors effects = gr_list(p->outer.count + p->leaves.count);
    for (int i = 0; i < p->outer.count && effects.at; i++) {
        const gr_buffer *b = outer(p, i);
        gr_storage *storage = b->kind == GR_CAPTURED ? b->storage : NULL;
        for (int j = 0; j < arguments.count && b->written; j++)
            if (p->arguments.at[j].operand.buffer == p->outer.at[i])
                storage = arguments.at[j]->storage;
        if (!storage || !b->written) continue;
        gr_view whole = {
            NULL, b->dtype, 1, {(int64_t)storage->bytes / gr_dtype_size(b->dtype)}, {1}};
        effects.at[i] = tensor_on(storage, &whole, 0);
    }
    for (int i = 0; i < p->leaves.count && effects.at; i++) {
        const gr_tensor *grad = node_of(&p->leaves.at[i], arguments)->grad;
        effects.at[p->outer.count + i] = grad ? gr_alias(grad) : NULL;
    }
    return effects;
}

static gr_tensors rehearse(gr_plan *p, gr_tensors arguments) {
    gr_tensors effects = gr_plan_effects(p, arguments),
               all = gr_list(p->results.count + effects.count);
    gr_storage **real = gr_scratch((size_t)p->outer.count, sizeof(gr_storage *));
    if (!real) return GR_NO_INPUTS;
    for (int i = 0; i < p->outer.count && !gr_failed(); i++) {
        gr_buffer *b = outer(p, i);
        if (!b->storage || !b->written) continue;
        gr_view bytes = {NULL, GR_UINT8, 1, {(int64_t)b->storage->bytes}, {1}};
        gr_tensor *copy = gr_clone(tensor_on(b->storage, &bytes, 0));
        if (gr_failed()) break;
        if (effects.at[i]) gr_set_storage(effects.at[i], copy->storage, 0);
        b->data = (char *)copy->data + (b->data - (char *)b->storage->data);
        real[i] = b->storage;
        b->storage = copy->storage;
    }
    allocate_outputs(p);
    /* After a fault in the data there is nothing to compare: the eager call will meet it too. */
    gr_fault fault = {0};
    bool finished = !gr_failed() && !launch_all(p, &fault);
    if (fault.kind == GR_INTERRUPTED) gr_report_fault(&fault);
    gr_synchronize_all(p); /* but on a GPU it would go on, so the fault is raised here */
    for (int i = 0; i < all.count && finished; i++) {
        int effect = i - p->results.count, leaf = effect - p->outer.count;
        all.at[i] = effect < 0 ? tensor_at(p, &p->results.at[i])
                    : leaf < 0 ? effects.at[effect]
                               : tensor_at(p, &p->leaves.at[leaf].exit);
    }
    for (int i = 0; i < p->outer.count; i++)
        if (real[i]) outer(p, i)->storage = real[i];
    return all;
}

bool gr_replay(gr_plan *p, gr_tensors arguments, bool rehearsal, gr_tensors *results) {
    bool matched = matches(p, arguments);
    if (matched && rehearsal) {
        *results = rehearse(p, arguments);
    } else if (matched) {
        *results = make_results(p, arguments);
        perform(p, arguments);
        if (gr_failed()) *results = GR_NO_INPUTS;
        else gr_set_captured_flags(p);
    }
    unbind(p);
    return matched;
}
