/* The backward engine: reverse-mode differentiation of the graph that forward ops recorded.
 *
 * Each recorded op left a node, with edges to the nodes that made its inputs. Its vjp (vector-
 * Jacobian product) turns the gradients of its outputs into those of its inputs. A node may run
 * only after every node that used its outputs. Nodes are numbered as they are made, so running
 * them from the newest to the oldest is enough, and needs neither recursion nor a ready queue:
 *
 *      h = x * w    (1)        3: dy -> dh, da
 *      a = relu(h)  (2)        2: da -> another dh, which is added to the first
 *      y = h + a    (3)        1: dh -> dx, dw, which are added to the leaves' `grad`
 *
 * gr_backward_begin collects the reachable nodes, sorts them, prunes the edges that lead to no
 * wanted gradient, and checks that no saved tensor was freed or overwritten. So those errors come
 * before any gradient has changed. gr_backward_run then calls the vjps. After each, it releases
 * the incoming gradients and, without `retain_graph`, what the node saved: memory falls as it goes.
 *
 * A vjp is written in ordinary ops. With `create_graph` those are recorded too, which gives higher
 * derivatives. A custom op's gradient is Lua code, which C never calls: the pass returns to its
 * caller there, and gr_backward_resume continues it. It pauses in the same way at a node whose
 * saved values must first be computed again (recompute.h), and at a gradient hook (hooks.h). */
#include "runtime/autograd/backward.h"

#include <stdlib.h>

#include "runtime/autograd/anomaly.h"
#include "runtime/autograd/recompute.h"
#include "runtime/core/tracing.h"
#include "runtime/dispatch/node.h"
#include "runtime/ops/ops.h"

typedef struct step {
    gr_node *node;
    size_t grads; /* where the gradients of its outputs start in the pass's `grads` */
    size_t edges; /* where the steps that made its inputs start in the pass's `edges` */
    bool runs;    /* its vjp leads to something wanted */
    bool wanted;  /* it runs, accumulates or holds a target */
    bool is_target;
    bool has_hooks;    /* if it is a leaf, its gradient is summed in the pass for them to see */
    int pending_edges; /* with a watcher: the edges to this leaf that are yet to be passed */
} step;

typedef struct watch {
    gr_leaf_watcher *watcher;
    void *context;
} watch;

static _Thread_local watch next_watch;

struct gr_backward_pass {
    step *steps;
    size_t count, capacity, next;
    gr_tensor **grads;
    size_t n_grads;
    size_t *edges;   /* a step's place from 1, or 0 where no gradient is wanted */
    size_t *results; /* a place in `grads` from 1 for each target, or 0 */
    int n_targets;
    gr_tensors custom_grads; /* for the custom op at `next` */
    gr_custom_attrs hook;    /* the last one to run at `next`, or zeros */
    gr_tensor **hooked;      /* the gradient that the host is giving to it now, or NULL */
    gr_reruns reruns;
    gr_region *awaited; /* the one of those that the host is running now */
    watch watch;
    bool accumulates, retain_graph, create_graph;
};

/* ---- Ordering and pruning the nodes ---- */

static void visit(gr_backward_pass *pass, gr_node *node) {
    if (!node || node->step ||
        !gr_reserve(&pass->steps, &pass->capacity, pass->count + 1, sizeof(step)))
        return;
    pass->steps[pass->count++] =
        (step){.node = gr_node_retain(node), .has_hooks = node->hooks != NULL};
    node->step = pass->count;
}

static int newest_first(const void *a, const void *b) {
    uint64_t first = ((const step *)a)->node->sequence, second = ((const step *)b)->node->sequence;
    return (first < second) - (first > second);
}

static void collect(gr_backward_pass *pass, const gr_backward_request *request) {
    for (int i = 0; i < request->outputs.count; i++) visit(pass, request->outputs.at[i]->node);
    for (size_t i = 0; i < pass->count; i++)
        for (int j = 0; j < pass->steps[i].node->n_in; j++)
            visit(pass, pass->steps[i].node->operands[j].node);
    if (gr_failed() || pass->count == 0) return;
    qsort(pass->steps, pass->count, sizeof(step), newest_first);

    size_t n_edges = 0;
    for (size_t i = 0; i < pass->count; i++) {
        step *s = &pass->steps[i];
        s->node->step = i + 1;
        s->grads = pass->n_grads;
        s->edges = n_edges;
        pass->n_grads += (size_t)gr_max(s->node->n_out, 1);
        n_edges += (size_t)s->node->n_in;
    }
    pass->grads = calloc(pass->n_grads, sizeof(gr_tensor *));
    pass->edges = calloc(n_edges + (size_t)request->targets.count + 1, sizeof(size_t));
    if (!pass->grads || !pass->edges) gr_fail_memory((pass->n_grads + n_edges) * sizeof(size_t));
    else pass->results = pass->edges + n_edges;
}

/* Keeps only the edges that lead to a target or an accumulating leaf. */
static void prune(gr_backward_pass *pass, gr_tensors targets) {
    for (int i = 0; i < targets.count; i++) {
        const gr_tensor *target = targets.at[i];
        if (!target->node->step) continue;
        step *s = &pass->steps[target->node->step - 1];
        s->is_target = true;
        pass->results[i] = s->grads + (size_t)target->output + 1;
    }
    const gr_region *checked = NULL;
    for (size_t i = pass->count; i-- > 0;) {
        step *s = &pass->steps[i];
        for (int j = 0; j < s->node->n_in; j++) {
            const gr_node *source = s->node->operands[j].node;
            if (!source || !pass->steps[source->step - 1].wanted) continue;
            pass->edges[s->edges + (size_t)j] = source->step;
            s->runs = true;
        }
        s->wanted = s->runs || s->is_target || (pass->accumulates && !s->node->op);
        /* What lies behind a dead end is unknown, and might be wanted. */
        bool is_dead_end = s->node->op && s->node->n_in == 0 && !s->is_target;
        if ((s->runs || is_dead_end) && !gr_node_check(s->node)) return;
        if (!s->runs || !s->node->region || s->node->region == checked) continue;
        checked = s->node->region;
        if (!gr_region_check(checked)) return;
    }
}

/* ---- Watching leaves ---- */

void gr_watch_leaves(gr_leaf_watcher *watcher, void *context) {
    if (watcher || next_watch.context == context) next_watch = (watch){watcher, context};
}

static step *leaf_at(const gr_backward_pass *pass, const step *s, int input) {
    size_t place = pass->edges[s->edges + (size_t)input];
    return place && !pass->steps[place - 1].node->op ? &pass->steps[place - 1] : NULL;
}

static void start_watching(gr_backward_pass *pass) {
    pass->watch = next_watch;
    next_watch = (watch){0};
    for (const step *s = pass->steps; s < pass->steps + pass->count && pass->watch.watcher; s++) {
        if (s->node->op == &gr_op_custom || s->has_hooks) pass->watch.watcher = NULL;
        for (int i = 0; i < s->node->n_in; i++)
            if (leaf_at(pass, s, i)) leaf_at(pass, s, i)->pending_edges++;
    }
}

/* Tells the watcher of each leaf whose gradient is now complete. Call it once a step has run, or is
 * known never to run. */
static void report_leaves(const gr_backward_pass *pass, const step *s) {
    size_t mark = gr_pool_begin();
    for (int i = 0; i < s->node->n_in && !gr_failed(); i++) {
        step *leaf = leaf_at(pass, s, i);
        if (leaf && --leaf->pending_edges == 0)
            pass->watch.watcher(pass->watch.context, leaf->node);
    }
    gr_pool_end(mark);
}

/* ---- Adding up ---- */

static bool is_reusable(const gr_tensor *x) {
    return gr_is_sole_owner(x) && !gr_grad_enabled() && !gr_overlaps_itself(x) && !x->n_mapped;
}

/* Takes over the reference to `grad`. The sum is in place if nothing else can see an operand. It
 * prefers the newer gradient, so that a plan can fuse the add into the kernel that made it. */
static void add_to(gr_tensor **total, gr_tensor *grad) {
    if (!*total) {
        *total = grad;
        return;
    }
    gr_tensor *kept = is_reusable(grad) ? grad : *total, *other = kept == grad ? *total : grad;
    if (is_reusable(kept) && !other->n_mapped) {
        gr_apply_into(kept, &gr_op_add, NULL, GR_TENSORS(kept, other));
        *total = kept;
    } else {
        *total = gr_retain(gr_add(other, kept));
        gr_release(kept);
    }
    gr_release(other);
}

/* Whether this is the gradient of a leaf that was made inside a vmap which has ended. Any other
 * leaf's has been summed over those samples. */
static bool is_of_ended_vmap(const gr_tensor *grad) {
    for (int i = 0; i < grad->n_mapped; i++)
        if (!gr_is_open_level(grad->mapped[i].level)) return true;
    return false;
}

/* A leaf's gradient is row-major and shares no memory. The first to arrive is adopted if it
 * fits. */
static void accumulate(gr_node *leaf, gr_tensor *grad) {
    gr_trace_leaf(leaf, GR_READS_GRAD);
    if (grad->n_mapped) {
        if (!is_of_ended_vmap(grad))
            gr_fail("inside vmap each sample has its own gradient, which `grad` fields cannot "
                    "hold; use grain.grad");
    } else if (leaf->grad &&
               (leaf->grad->dtype != grad->dtype || !gr_same_shape(leaf->grad, grad))) {
        gr_fail("a tensor changed its dtype or shape between forward and backward");
    } else if (leaf->grad) {
        gr_apply_into(leaf->grad, &gr_op_add, NULL, GR_TENSORS(leaf->grad, grad));
    } else if (gr_is_sole_owner(grad) && gr_is_contiguous(grad) && !grad->node) {
        grad->is_view = false;
        leaf->grad = gr_retain(grad);
    } else {
        gr_tensor *copy = gr_copy_in_order(grad, grad->dtype, gr_row_major_order(grad->rank));
        if (!gr_failed()) leaf->grad = gr_retain(copy);
    }
    gr_trace_leaf(leaf, GR_CHANGED_GRAD);
    gr_release(grad);
}

/* Takes over the reference to `grad`. */
static void deliver(gr_backward_pass *pass, size_t place, int output, gr_tensor *grad) {
    const step *s = &pass->steps[place - 1];
    if (gr_failed()) gr_release(grad);
    else if (pass->accumulates && !s->node->op && !s->has_hooks) accumulate(s->node, grad);
    else add_to(&pass->grads[s->grads + (size_t)output], grad);
}

/* Whether the gradient is on another device than its tensor. If so, this also sets the error. */
static bool is_misplaced(const gr_tensor *grad, const gr_tensor *x) {
    return !GR_REQUIRE(grad->device == x->device || grad->is_number,
                       "the gradient is on %s but the tensor is on %s",
                       gr_device_name(grad->device), gr_device_name(x->device));
}

/* ---- Running ---- */

static void check_request(const gr_backward_request *request) {
    if (request->targets.count == 0 && gr_current_context()->region)
        gr_fail("a recomputed block runs twice, so it cannot accumulate gradients; use grain.grad");
    for (int i = 0; i < request->outputs.count; i++) {
        const gr_tensor *y = request->outputs.at[i], *grad = request->grads.at[i];
        if (!y->requires_grad)
            gr_fail("this tensor does not depend on any that requires gradients, or was made "
                    "inside no_grad");
        else if (!grad && gr_numel(y) != 1)
            gr_fail("a tensor of shape %s needs a gradient as an argument; only one of a single "
                    "element does not",
                    gr_shape_text(y));
        else if (grad && !gr_same_shape(grad, y))
            gr_fail("the gradient has shape %s but the tensor has shape %s", gr_shape_text(grad),
                    gr_shape_text(y));
        else if (grad && is_misplaced(grad, y)) return;
        gr_check_view(y);
        gr_check_not_escaped(y, grad);
    }
    for (int i = 0; i < request->targets.count; i++)
        if (!request->targets.at[i]->requires_grad)
            gr_fail("input %lld does not require gradients", gr_shown(i));
}

gr_backward_pass *gr_backward_begin(const gr_backward_request *request) {
    check_request(request);
    if (gr_failed()) return NULL;
    gr_backward_pass *pass = calloc(1, sizeof *pass);
    if (!pass) return gr_fail_memory(sizeof *pass), NULL;
    pass->n_targets = request->targets.count;
    pass->accumulates = request->targets.count == 0;
    pass->retain_graph = request->retain_graph;
    pass->create_graph = request->create_graph;
    collect(pass, request);
    if (pass->results) prune(pass, request->targets);
    if (pass->results && pass->accumulates) start_watching(pass);

    bool was_enabled = gr_set_grad_enabled(pass->create_graph);
    for (int i = 0; i < request->outputs.count && pass->results && !gr_failed(); i++) {
        gr_tensor *y = request->outputs.at[i], *grad = request->grads.at[i];
        deliver(pass, y->node->step, y->output,
                gr_retain(grad ? gr_cast(grad, y->dtype) : gr_full_like(y, 1)));
    }
    gr_set_grad_enabled(was_enabled);
    for (size_t i = 0; i < pass->count; i++) pass->steps[i].node->step = 0;
    if (!gr_failed()) return pass;
    gr_backward_end(pass);
    return NULL;
}

/* Calls the vjp, and leaves in `grad_in` a reference to each gradient that is needed. */
static void differentiate(const gr_backward_pass *pass, const step *s, gr_tensor **grad_in) {
    gr_node *node = s->node;
    int operands = node->n_in + node->n_out;
    gr_tensor **values = gr_scratch((size_t)operands, sizeof(gr_tensor *) + sizeof(bool));
    if (!values) return;
    bool *needs = (bool *)(values + operands);
    for (int i = 0; i < operands; i++) values[i] = gr_node_operand(node, i, pass->create_graph);
    for (int i = 0; i < node->n_in; i++) needs[i] = pass->edges[s->edges + (size_t)i] != 0;
    gr_vjp v = {node->attrs, values, values + node->n_in, pass->grads + s->grads,
                grad_in,     needs,  node->n_in,          node->n_out};
    const gr_tensor *first = v.grad_out[0];
    v.may_overwrite = first && gr_is_sole_owner(first) && !gr_overlaps_itself(first) &&
                      !s->is_target && !pass->create_graph && !first->n_mapped &&
                      !v.out[0]->n_mapped;
    bool watching = gr_anomaly_begin();
    gr_device outer = gr_set_device_of_numbers(v.out[0]->device);
    if (!gr_failed() && node->op->vjp) node->op->vjp(&v);
    gr_set_device_of_numbers(outer);
    for (int i = 0; i < pass->custom_grads.count; i++) grad_in[i] = pass->custom_grads.at[i];
    for (int i = 0; i < node->n_in; i++) {
        gr_tensor *grad = needs[i] && !gr_failed() ? grad_in[i] : NULL;
        if (grad && is_misplaced(grad, v.in[i])) grad = NULL;
        if (grad && grad->n_mapped) grad = gr_sum_ended_levels(grad, v.in[i]);
        grad_in[i] =
            grad ? gr_retain(gr_cast(gr_sum_to(grad, gr_shape(v.in[i])), v.in[i]->dtype)) : NULL;
    }
    gr_anomaly_end(watching, (gr_tensors){node->n_in, grad_in},
                   (gr_tensors){node->n_out, v.grad_out});
}

static bool should_run(const gr_backward_pass *pass, const step *s) {
    bool reached = false;
    for (int i = 0; i < s->node->n_out; i++) reached |= pass->grads[s->grads + (size_t)i] != NULL;
    return s->runs && reached && gr_node_check(s->node);
}

static void run_step(gr_backward_pass *pass, const step *s) {
    gr_node *node = s->node;
    gr_tensor **grad_out = pass->grads + s->grads;
    gr_tensors grad_in = gr_list(node->n_in);
    if (!grad_in.at) return;

    /* Every other reference goes before delivery, so that a gradient can be adopted or reused. */
    size_t mark = gr_pool_begin();
    differentiate(pass, s, grad_in.at);
    gr_pool_end(mark);
    for (int i = 0; i < node->n_out && !s->is_target; i++) {
        gr_release(grad_out[i]);
        grad_out[i] = NULL;
    }
    if (!pass->retain_graph) gr_node_spend(node);
    else if (node->region) gr_region_unload(node);
    for (int i = 0; i < grad_in.count; i++)
        if (grad_in.at[i])
            deliver(pass, pass->edges[s->edges + (size_t)i], node->operands[i].output,
                    grad_in.at[i]);
    if (gr_failed()) gr_error_context("the gradient of %s", node->op->name);
}

static void advance(gr_backward_pass *pass) {
    bool was_enabled = gr_set_grad_enabled(pass->create_graph);
    gr_dtype lower = gr_set_autocast(GR_NO_DTYPE); /* gradients follow what forward saved */
    size_t mark = gr_pool_begin();
    run_step(pass, &pass->steps[pass->next++]);
    gr_pool_end(mark);
    gr_set_autocast(lower);
    gr_set_grad_enabled(was_enabled);
}

/* Whether a node has the values that it saved. If not, the pass has failed or awaits a region. */
static bool load_saved(gr_backward_pass *pass, gr_node *node) {
    if (!node->region) return true;
    pass->awaited = gr_region_load(&pass->reruns, node);
    return !pass->awaited && !gr_failed() && gr_node_check(node);
}

/* Finds the step's next hook that has a gradient. A hook may have changed the list meanwhile. */
static bool pause_at_hook(gr_backward_pass *pass, const step *s) {
    for (const gr_hook *hook = s->node->hooks; hook; hook = hook->next) {
        gr_tensor **grad = &pass->grads[s->grads + (size_t)hook->output];
        if (hook->token <= pass->hook.token || !*grad) continue;
        pass->hook = (gr_custom_attrs){hook->token, 1, 1, hook->owner};
        pass->hooked = grad;
        return true;
    }
    return false;
}

static void finish_hooks(gr_backward_pass *pass, step *s) {
    s->has_hooks = false;
    pass->hook.token = 0;
    gr_tensor *grad = pass->grads[s->grads];
    if (!pass->accumulates || s->node->op || !grad) return;
    pass->grads[s->grads] = NULL;
    bool was_enabled = gr_set_grad_enabled(false);
    size_t mark = gr_pool_begin();
    accumulate(s->node, grad);
    gr_pool_end(mark);
    gr_set_grad_enabled(was_enabled);
}

static void replace_hooked(gr_backward_pass *pass, gr_tensor *grad) {
    bool was_enabled = gr_set_grad_enabled(pass->create_graph);
    grad = gr_cast(pass->create_graph ? grad : gr_detach(grad), (*pass->hooked)->dtype);
    gr_set_grad_enabled(was_enabled);
    if (gr_failed()) return;
    gr_retain(grad);
    gr_release(*pass->hooked);
    *pass->hooked = grad;
}

const gr_custom_attrs *gr_backward_run(gr_backward_pass *pass) {
    while (pass->next < pass->count && !gr_failed()) {
        step *s = &pass->steps[pass->next];
        if (s->has_hooks && pause_at_hook(pass, s)) return &pass->hook;
        if (s->has_hooks) finish_hooks(pass, s);
        if (!should_run(pass, s)) pass->next++;
        else if (!load_saved(pass, s->node))
            return pass->awaited ? gr_region_attrs(pass->awaited) : NULL;
        else if (s->node->op == &gr_op_custom) return s->node->attrs;
        else advance(pass);
        if (pass->watch.watcher) report_leaves(pass, s);
    }
    return NULL;
}

static gr_tensor *shared(gr_tensor *grad) { return grad ? gr_pool_adopt(gr_retain(grad)) : NULL; }

gr_tensors gr_backward_custom_args(const gr_backward_pass *pass) {
    if (pass->awaited) return GR_NO_INPUTS;
    if (pass->hooked) {
        gr_tensors given = gr_list(1);
        if (given.at) given.at[0] = shared(*pass->hooked);
        return given;
    }
    const step *s = &pass->steps[pass->next];
    int inputs = ((const gr_custom_attrs *)s->node->attrs)->inputs, outputs = s->node->n_out;
    gr_tensors given = gr_list(outputs + s->node->n_in - inputs);
    for (int i = 0; i < given.count; i++) {
        if (i >= outputs)
            given.at[i] = gr_node_operand(s->node, inputs + i - outputs, pass->create_graph);
        else if (pass->grads[s->grads + (size_t)i])
            given.at[i] = shared(pass->grads[s->grads + (size_t)i]);
        else given.at[i] = gr_full_like(gr_node_operand(s->node, s->node->n_in + i, false), 0);
    }
    return given;
}

void gr_backward_resume(gr_backward_pass *pass, gr_tensors grads) {
    pass->custom_grads = grads;
    if (!gr_failed() && pass->hooked) replace_hooked(pass, grads.at[0]);
    else if (!gr_failed() && !pass->awaited) advance(pass);
    pass->hooked = NULL;
    pass->custom_grads = GR_NO_INPUTS;
    pass->awaited = NULL;
}

gr_tensors gr_backward_results(const gr_backward_pass *pass) {
    gr_tensors grads = gr_list(pass->n_targets);
    for (int i = 0; i < grads.count; i++)
        grads.at[i] = pass->results[i] ? shared(pass->grads[pass->results[i] - 1]) : NULL;
    return grads;
}

void gr_backward_end(gr_backward_pass *pass) {
    if (!pass) return;
    gr_reruns_clear(&pass->reruns);
    for (size_t i = 0; pass->grads && i < pass->n_grads; i++) gr_release(pass->grads[i]);
    for (size_t i = 0; i < pass->count; i++) gr_node_release(pass->steps[i].node);
    free(pass->steps);
    free(pass->grads);
    free(pass->edges);
    free(pass);
}

void gr_backward(gr_tensor *y, gr_tensor *grad) {
    if (gr_failed()) return;
    size_t mark = gr_pool_begin();
    gr_enter();
    gr_backward_pass *pass =
        gr_backward_begin(&(gr_backward_request){.outputs = {1, &y}, .grads = {1, &grad}});
    if (pass && gr_backward_run(pass)) gr_fail("a custom op's gradient can be taken only from Lua");
    gr_backward_end(pass);
    gr_leave("backward", "");
    gr_pool_end(mark);
}
