/* Recording ops as nodes, and freeing them. */
#include "runtime/dispatch/node.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/context.h"
#include "runtime/core/tracing.h"
#include "runtime/dispatch/operands.h"

struct gr_region_hooks gr_region_hooks;

static _Thread_local int64_t live;
static atomic_uint_fast64_t recorded;

bool gr_grad_enabled(void) { return gr_current_context()->grad_enabled; }
int64_t gr_live_nodes(void) { return live; }

uint64_t gr_last_node_sequence(void) { return recorded; }

bool gr_set_grad_enabled(bool on) {
    gr_context *context = gr_current_context();
    bool was = context->grad_enabled;
    context->grad_enabled = on;
    return was;
}

bool gr_wants_grad(gr_tensors in) {
    for (int i = 0; i < in.count; i++)
        if (in.at[i] && in.at[i]->requires_grad) return gr_grad_enabled();
    return false;
}

void gr_check_view(const gr_tensor *x) {
    if (x->is_view && x->rebinds != x->storage->rebinds && gr_grad_enabled())
        gr_fail("this view was taken before its base was changed in place, so its gradient would "
                "be wrong; take the view again");
}

static gr_node *new_node(size_t extra_bytes) {
    gr_node *node = malloc(sizeof *node + extra_bytes);
    if (!node) return gr_fail_memory(sizeof *node + extra_bytes), NULL;
    *node = (gr_node){.refs = 1};
    live++;
    return node;
}

static const gr_op dead_end = {.name = "compile"};

gr_node *gr_dead_end_node(void) {
    gr_node *node = new_node(0);
    if (node) *node = (gr_node){&dead_end, .refs = 1, .sequence = 1};
    return node;
}

gr_node *gr_node_retain(gr_node *node) {
    if (node) node->refs++;
    return node;
}

void gr_unlink_hook(gr_hook **place) {
    gr_hook *hook = *place;
    *place = hook->next;
    gr_report_freed_token(hook->owner, hook->token);
    free(hook);
}

/* Dying nodes queue up in a list, since a recursion would be as deep as the graph. */
void gr_node_release(gr_node *node) {
    if (!node || --node->refs > 0) return;
    node->next_dead = NULL;
    while (node) {
        gr_node *next = node->next_dead;
        for (int i = 0; i < node->n_in; i++) {
            gr_node *source = node->operands[i].node;
            if (!source || --source->refs > 0) continue;
            source->next_dead = next;
            next = source;
        }
        if (node->op && node->op->on_free) node->op->on_free(node->attrs);
        while (node->hooks) gr_unlink_hook(&node->hooks);
        gr_node_spend(node);
        gr_release(node->grad);
        free(node);
        live--;
        node = next;
    }
}

__attribute__((constructor)) static void release_with_tensors(void) {
    gr_release_node = gr_node_release;
}

void gr_trace_leaf(gr_node *leaf, gr_grad_event event) {
    if (gr_tracing()) gr_active_tracer()->on_gradient(leaf, event);
}

void gr_node_spend(gr_node *node) {
    for (int i = 0; i < node->n_in + node->n_out; i++) {
        gr_saved *saved = &node->operands[i];
        node->spent |= saved->storage != NULL;
        gr_storage_release(saved->storage);
        saved->storage = NULL;
    }
    if (!node->region) return;
    gr_region_hooks.release(node->region);
    node->region = NULL;
    node->spent = true;
}

void gr_set_node(gr_tensor *x, gr_node *node, int output) {
    gr_node_retain(node);
    gr_node_release(x->node);
    x->node = node;
    x->output = output;
    x->requires_grad = node != NULL;
}

static size_t sizes_in(const gr_tensor *x) {
    return 2 * (size_t)x->rank + x->n_mapped * (sizeof *x->mapped / sizeof(int64_t));
}

/* Writes the sizes at `*space`, and moves that on. */
static gr_saved remember(const gr_tensor *x, bool with_data, int64_t **space) {
    if (!x) return (gr_saved){.rank = -1};
    if (x->is_number) return (gr_saved){.is_number = true, .number = x->number};
    gr_saved saved = {.offset = x->offset,
                      .sizes = *space,
                      .device = x->device,
                      .dtype = x->dtype,
                      .rank = (int8_t)x->rank,
                      .n_mapped = x->n_mapped};
    for (int i = 0; i < x->rank; i++) {
        (*space)[i] = x->shape[i];
        (*space)[x->rank + i] = x->stride[i];
    }
    if (x->n_mapped)
        memcpy(*space + 2 * (ptrdiff_t)x->rank, x->mapped, x->n_mapped * sizeof *x->mapped);
    *space += sizes_in(x);
    if (with_data && x->storage) {
        saved.storage = gr_storage_retain(x->storage);
        saved.version = x->storage->version;
    }
    return saved;
}

static bool is_differentiable(const gr_op *op, int n_out, int output, gr_dtype dtype) {
    return output < n_out - op->hidden && gr_is_float(dtype);
}

void gr_record(const gr_call *c) {
    const gr_op *op = c->op;
    uint32_t saves = op->saves;
    size_t operands = (size_t)c->n_in + (size_t)c->n_out, sizes = 0;
    for (int i = 0; i < c->n_in; i++) {
        if (!c->in[i]) continue;
        sizes += sizes_in(c->in[i]);
        if (i < 3 && c->in[i]->requires_grad) saves |= op->saves_for[i];
    }
    for (int i = 0; i < c->n_out; i++) sizes += sizes_in(c->out[i]);

    /* One allocation holds the node, its operands, their sizes and the attributes. */
    gr_node *node =
        new_node(operands * sizeof(gr_saved) + sizes * sizeof(int64_t) + op->attrs_size);
    if (!node) return;
    int64_t *space = (int64_t *)(node->operands + operands);
    node->op = op;
    node->attrs = memcpy(space + sizes, c->attrs, op->attrs_size);
    node->sequence = atomic_fetch_add_explicit(&recorded, 1, memory_order_relaxed) + 1;
    node->n_in = c->n_in;
    node->n_out = c->n_out;
    for (int i = 0; i < c->n_in; i++) {
        const gr_tensor *x = c->in[i];
        node->operands[i] = remember(x, saves & GR_IN(i), &space);
        if (!x || !x->requires_grad) continue;
        node->operands[i].node = gr_node_retain(x->node);
        node->operands[i].output = x->output;
    }
    for (int i = 0; i < c->n_out; i++) {
        node->operands[c->n_in + i] = remember(c->out[i], saves & GR_OUT(i), &space);
        if (is_differentiable(op, c->n_out, i, c->out[i]->dtype)) gr_set_node(c->out[i], node, i);
    }
    gr_region *region = gr_current_context()->region;
    if (region) gr_region_hooks.on_record(region, node);
    gr_node_release(node);
}

bool gr_node_check(const gr_node *node) {
    if (!node->op) return true; /* a leaf's */
    if (node->op == &dead_end)
        return gr_fail("gradients do not pass through a compiled function; call backward inside "
                       "it, or detach its result"),
               false;
    if (gr_tracing() && node->sequence <= gr_current_trace()->last_node)
        return gr_untraced("take gradients through ops that ran before the call");
    if (node->spent)
        return gr_fail("the values that %s saved were freed by an earlier backward; detach what "
                       "carries over between steps, or pass retain_graph = true to that backward",
                       node->op->name),
               false;
    for (int i = 0; i < node->n_in + node->n_out; i++) {
        const gr_saved *saved = &node->operands[i];
        if (!saved->storage || saved->version == saved->storage->version) continue;
        return gr_fail("%s of %s was changed in place, but the gradient needs its old values",
                       i < node->n_in ? "an input" : "the result", node->op->name),
               false;
    }
    return true;
}

gr_tensor *gr_node_operand(gr_node *node, int index, bool attached) {
    const gr_saved *saved = &node->operands[index];
    if (saved->rank < 0) return NULL;
    if (saved->is_number) return gr_number(saved->number);
    gr_tensor *x = gr_describe(GR_SCALAR, saved->dtype, saved->device);
    if (gr_failed()) return x;
    x->rank = (uint8_t)saved->rank;
    for (int i = 0; i < x->rank; i++) {
        x->shape[i] = saved->sizes[i];
        x->stride[i] = saved->sizes[x->rank + i];
    }
    x->n_mapped = saved->n_mapped;
    if (x->n_mapped)
        memcpy(x->mapped, saved->sizes + 2 * (ptrdiff_t)x->rank, x->n_mapped * sizeof *x->mapped);
    gr_set_storage(x, saved->storage, saved->offset);
    int output = index - node->n_in;
    if (attached && saved->output < 0) gr_set_node(x, node, -1 - saved->output);
    else if (attached && output < 0) gr_set_node(x, saved->node, saved->output);
    else if (attached && is_differentiable(node->op, node->n_out, output, x->dtype))
        gr_set_node(x, node, output);
    return x;
}

bool gr_requires_grad(const gr_tensor *x) { return x->requires_grad; }

gr_tensor *gr_set_requires_grad(gr_tensor *x, bool on) {
    if (gr_failed()) return gr_poison();
    if (on == x->requires_grad) return x;
    if (!gr_is_leaf(x)) return gr_fail("requires_grad can be changed only on a leaf; use detach");
    if (!x->storage || !gr_is_float(x->dtype))
        return gr_fail("only a floating-point tensor can require gradients, not one of %s",
                       gr_dtype_name(x->dtype));
    if (!x->node && !(x->node = new_node(0))) return gr_poison();
    x->requires_grad = on;
    return x;
}

gr_tensor *gr_grad(const gr_tensor *x) {
    if (x->node) gr_trace_leaf(x->node, GR_READS_GRAD);
    return x->node && x->node->grad ? gr_pool_adopt(gr_retain(x->node->grad)) : NULL;
}

void gr_zero_grad(gr_tensor *x) {
    if (!x->node) return;
    gr_trace_leaf(x->node, GR_CLEARS_GRAD);
    gr_release(x->node->grad);
    x->node->grad = NULL;
}

void gr_set_grad(gr_tensor *x, gr_tensor *grad) {
    if (!grad) {
        gr_zero_grad(x);
    } else if (!x->node || !gr_is_leaf(x)) {
        gr_fail("grad: only a leaf that requires gradients has one");
    } else if (!gr_same_shape(x, grad)) {
        gr_fail("grad: shape %s does not match the tensor's, %s", gr_shape_text(grad),
                gr_shape_text(x));
    } else {
        gr_tensor *copy = gr_write(gr_empty(gr_shape(x), x->dtype, x->device), grad);
        if (gr_failed()) return;
        gr_zero_grad(x);
        x->node->grad = gr_retain(copy);
    }
}
