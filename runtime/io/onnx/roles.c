/* Which of an ONNX graph's values are trained, which are static, and which are folded at once. */
#include "runtime/graph/document.h"
#include "runtime/io/onnx/operators.h"

/* A constant of up to this many elements is folded through any operator, and is never a buffer. */
enum { SMALL = 256 };

static bool is_shape(const gr_onnx_node *node) {
    return node->op && node->op->traits & GR_ONNX_OF_SHAPE;
}

/* The input of a body that stands for input i of its node, or NULL. */
static gr_onnx_node *capture_of(const gr_onnx_node *node, int i) {
    for (int j = 0; j < 2 && i >= node->n_own; j++) {
        const gr_onnx_graph *body = node->bodies[j];
        int place = body ? body->declared + i - body->first_capture : -1;
        if (body && i >= body->first_capture && place < body->inputs.count)
            return &body->nodes.at[body->inputs.at[place]];
    }
    return NULL;
}

static bool reads(const gr_onnx_node *node, int i) {
    const gr_onnx_node *inner = capture_of(node, i);
    return inner ? inner->is_read : i < 16 && node->op->fixed >> i & 1;
}

/* An initializer such as Resize's scales, or batch norm's statistics, is no parameter. It may reach
 * that place through operators that use only other initializers and shapes. */
static void find_fixed(gr_onnx_graph *g, bool is_body) {
    bool *needs_data = gr_scratch((size_t)g->nodes.count + 1, sizeof *needs_data);
    if (!needs_data) return;
    for (int i = 0; i < g->declared; i++) needs_data[g->inputs.at[i]] = !is_body;
    for (int i = 0; i < g->nodes.count; i++)
        for (int j = 0; j < g->nodes.at[i].n_in && !is_shape(&g->nodes.at[i]); j++)
            needs_data[i] |=
                g->nodes.at[i].in[j].node >= 0 && needs_data[g->nodes.at[i].in[j].node];
    for (int i = g->nodes.count - 1; i >= 0; i--) {
        gr_onnx_node *node = &g->nodes.at[i];
        for (int j = 0; j < 2; j++)
            if (node->bodies[j]) find_fixed(node->bodies[j], true);
        if (node->is_read && node->role == GR_ONNX_PARAMETER) node->role = GR_ONNX_CONSTANT;
        bool passes_on = node->is_read && !needs_data[i] && !is_shape(node) && !is_body;
        for (int j = 0; j < node->n_in; j++)
            if (node->in[j].node >= 0)
                gr_onnx_source(g, node->in[j])->is_read |= passes_on || reads(node, j);
    }
}

/* An error is left for the run, which may never come to this node. */
static void fold(gr_onnx_graph *g, gr_onnx_node *node, bool is_body) {
    size_t mark = gr_pool_begin();
    gr_tensors in = gr_list(node->n_in);
    int64_t elements = 0;
    bool folds = node->n_out == 1 && !(node->op->traits & (GR_ONNX_GROWS | GR_ONNX_HAS_BODIES));
    for (int i = 0; i < in.count && folds; i++) {
        const gr_onnx_node *source = gr_onnx_source(g, node->in[i]);
        folds = !source || source->role == GR_ONNX_CONSTANT;
        if (source && folds) elements += gr_numel(in.at[i] = source->value);
    }
    bool is_weight = GR_AMONG(node->op->name, "DequantizeLinear");
    if (folds && !gr_failed() &&
        (elements <= SMALL || is_weight ||
         GR_AMONG(node->op->name, "Identity", "Cast", "Transpose", "Reshape"))) {
        gr_tensors out = gr_onnx_apply(g, node, in, GR_CPU);
        bool trains = out.count && is_weight && !is_body && !node->is_read && out.at[0]->rank > 0;
        if (out.count)
            gr_onnx_set_value(node, out.at[0], trains ? GR_ONNX_PARAMETER : GR_ONNX_CONSTANT);
        else if (!gr_failed_for_memory()) gr_clear_error();
    }
    gr_pool_end(mark);
}

static void assign(gr_onnx_graph *g, bool is_body);

/* Returns whether all that the bodies give is static. */
static bool assign_bodies(const gr_onnx_graph *g, const gr_onnx_node *node) {
    for (int i = node->n_own; i < node->n_in; i++) {
        const gr_onnx_node *outer = gr_onnx_source(g, node->in[i]);
        gr_onnx_node *inner = capture_of(node, i);
        if (outer->role == GR_ONNX_CONSTANT)
            gr_onnx_set_value(inner, outer->value, GR_ONNX_CONSTANT);
        else if (gr_onnx_is_static(outer)) inner->role = GR_ONNX_STATIC_INPUT;
    }
    bool is_static = true;
    for (int i = 0; i < 2 && node->bodies[i]; i++) {
        gr_onnx_graph *body = node->bodies[i];
        /* A Loop's body takes the count of iterations, and the condition, which is true. */
        if (GR_AMONG(node->op->name, "Loop"))
            for (int j = 0; j < 2; j++)
                body->nodes.at[body->inputs.at[j]].role = GR_ONNX_STATIC_INPUT;
        assign(body, true);
        for (int j = 0; j < body->outputs.count; j++)
            is_static &= gr_onnx_is_static(gr_onnx_source(body, body->outputs.at[j]));
    }
    return is_static;
}

static void assign(gr_onnx_graph *g, bool is_body) {
    for (int i = 0; i < g->nodes.count && !gr_failed(); i++) {
        gr_onnx_node *node = &g->nodes.at[i];
        if (!node->op) continue;
        bool is_static = !(node->op->traits & GR_ONNX_RANDOM);
        /* CastLike takes only the dtype of its second input. */
        for (int j = 0; j < (GR_AMONG(node->op->name, "CastLike") ? 1 : node->n_own); j++)
            is_static &= node->in[j].node < 0 || gr_onnx_is_static(gr_onnx_source(g, node->in[j]));
        if (node->bodies[0]) is_static &= assign_bodies(g, node) && GR_AMONG(node->op->name, "If");
        node->role = is_static || is_shape(node) ? GR_ONNX_STATIC : GR_ONNX_DYNAMIC;
        if (node->role == GR_ONNX_STATIC && !node->bodies[0]) fold(g, node, is_body);
    }
}

void gr_onnx_assign_roles(gr_onnx_graph *g) {
    find_fixed(g, false);
    assign(g, false);
    /* The caller may write to an output, and expects it on the model's device. */
    for (int i = 0; i < g->outputs.count && !gr_failed(); i++) {
        gr_reference *output = &g->outputs.at[i];
        if (gr_onnx_source(g, *output)->role == GR_ONNX_DYNAMIC) continue;
        gr_onnx_node *copy = gr_onnx_add_node(g, gr_onnx_source(g, *output)->name, GR_ONNX_DYNAMIC);
        if (!copy) return;
        gr_onnx_rewrite(copy, ".Copy", output, 1);
        *output = (gr_reference){g->nodes.count - 1};
    }
}

void gr_onnx_make_buffers(gr_onnx_graph *g) {
    bool *must_stay = gr_scratch((size_t)g->nodes.count + 1, sizeof *must_stay);
    if (!must_stay) return;
    gr_onnx_count_uses(g);
    for (int i = g->nodes.count - 1; i >= 0; i--) {
        gr_onnx_node *node = &g->nodes.at[i];
        for (int j = 0; node->uses && j < node->n_in; j++)
            if (node->in[j].node >= 0)
                must_stay[node->in[j].node] |= node->role == GR_ONNX_STATIC || node->bodies[0];
        if (node->role == GR_ONNX_CONSTANT && !must_stay[i] && gr_numel(node->value) > SMALL)
            node->role = GR_ONNX_BUFFER;
    }
}
