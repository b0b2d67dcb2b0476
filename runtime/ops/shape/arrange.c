/* NumPy's ways to stack, broadcast and turn tensors, and to make grids of them. */
#include "runtime/ops/composite.h"

#define OF_LIST GR_INPUT(tensors, TENSORS, .spread = true)

static gr_tensors inputs_of(const gr_call *c) { return (gr_tensors){c->n_in, c->in}; }

static bool check_count(const gr_call *c) {
    return GR_REQUIRE(c->n_in > 0, "the list of tensors is empty") &&
           GR_REQUIRE(c->n_in <= GR_MAX_RESULTS, "%d tensors are too many; the most is %d", c->n_in,
                      GR_MAX_RESULTS);
}

/* A vector becomes a row, and a matrix gains a last axis. */
static gr_tensor *at_least(gr_tensor *x, int rank) {
    while (x->rank < rank && !gr_failed()) x = gr_unsqueeze(x, x->rank < 2 ? 0 : 2);
    return x;
}

static void atleast_1d_decompose(gr_call *c) { gr_return(c, at_least(c->in[0], 1)); }
static void atleast_2d_decompose(gr_call *c) { gr_return(c, at_least(c->in[0], 2)); }

GR_COMPOSITE(atleast_1d, "A scalar as a vector, and any other tensor as it is.",
             GR_PARAMS(GR_INPUT(x, TENSOR)));
GR_COMPOSITE(atleast_2d, "A scalar or a vector as one row, and any other tensor as it is.",
             GR_PARAMS(GR_INPUT(x, TENSOR)));

static void join(gr_call *c, int least_rank, int axis) {
    for (int i = 0; i < c->n_in; i++) c->in[i] = at_least(c->in[i], least_rank);
    gr_return(c, gr_cat(inputs_of(c), axis));
}

static void hstack_decompose(gr_call *c) { join(c, 1, c->n_in > 0 && c->in[0]->rank > 1); }
static void vstack_decompose(gr_call *c) { join(c, 2, 0); }
static void dstack_decompose(gr_call *c) { join(c, 3, 2); }

static void column_stack_decompose(gr_call *c) {
    for (int i = 0; i < c->n_in; i++)
        if (c->in[i]->rank < 2) c->in[i] = gr_reshape(c->in[i], GR_INTS(gr_numel(c->in[i]), 1));
    join(c, 2, 1);
}

GR_COMPOSITE(hstack, "Joins tensors along the second axis, or vectors end to end.",
             GR_PARAMS(OF_LIST));
GR_COMPOSITE(vstack, "Joins tensors along the first axis, with each vector as a row.",
             GR_PARAMS(OF_LIST));
GR_COMPOSITE(dstack, "Joins tensors along the third axis, with each vector as a row.",
             GR_PARAMS(OF_LIST));
GR_COMPOSITE(column_stack, "Joins tensors along the second axis, with each vector as a column.",
             GR_PARAMS(OF_LIST));

static void block_diag_decompose(gr_call *c) {
    int64_t width = 0, before = 0;
    for (int i = 0; i < c->n_in; width += gr_size(c->in[i++], -1))
        if (!GR_REQUIRE(c->in[i]->rank <= 2, "tensor %lld has shape %s, which is not a matrix",
                        gr_shown(i), gr_shape_text(c->in[i])))
            return;
    for (int i = 0; i < c->n_in; i++) {
        int64_t columns = gr_size(c->in[i], -1);
        c->in[i] = gr_pad_axis(at_least(c->in[i], 2), 1, before, width - before - columns, 0);
        before += columns;
    }
    join(c, 2, 0);
}

GR_COMPOSITE(block_diag, "A matrix with these along its diagonal, and zeros elsewhere.",
             GR_PARAMS(OF_LIST));

static void return_broadcast(gr_call *c) {
    if (!check_count(c) || !gr_broadcast_inputs(c, c->n_in)) return;
    for (int i = 0; i < c->n_in; i++) gr_return(c, c->in[i]);
}

GR_OP(broadcast_tensors, .doc = "Views of the tensors, all expanded to one shape.",
      GR_PARAMS(OF_LIST), .decompose = return_broadcast);

/* Lays each input along an axis of its own. With `swapped`, the first two change places. */
static bool spread_over_axes(gr_call *c, bool swapped) {
    if (!check_count(c)) return false;
    for (int i = 0; i < c->n_in && !gr_failed(); i++) {
        if (!GR_REQUIRE(c->in[i]->rank <= 1, "tensor %lld has shape %s, which is not a vector",
                        gr_shown(i), gr_shape_text(c->in[i])))
            return false;
        gr_ints shape = GR_INTS(gr_numel(c->in[i]));
        for (int axis = (swapped && i < 2 ? 1 - i : i) + 1; axis < c->n_in; axis++)
            gr_ints_push(&shape, 1);
        c->in[i] = gr_reshape(c->in[i], shape);
    }
    return !gr_failed();
}

static void meshgrid_decompose(gr_call *c) {
    if (spread_over_axes(c, *(const int *)c->attrs == 1)) return_broadcast(c);
}

GR_COMPOSITE(meshgrid, "For each vector, a view of its coordinate at every point of their grid.",
             GR_PARAMS_OF(int, OF_LIST,
                          GR_INPUT(indexing, CHOICE, .optional = true, .by_name_only = true,
                                   GR_CHOICES("ij", "xy"))));

static void cartesian_prod_decompose(gr_call *c) {
    if (spread_over_axes(c, false) && gr_broadcast_inputs(c, c->n_in))
        gr_return(c, c->n_in == 1 ? c->in[0] : gr_rows(gr_stack(inputs_of(c), -1)));
}

GR_COMPOSITE(cartesian_prod, "A row for each way to take one element from each vector.",
             GR_PARAMS(OF_LIST));

typedef struct turn_attrs {
    int64_t k;
    gr_ints axes;
} turn_attrs;

static void rot90_decompose(gr_call *c) {
    const turn_attrs *a = c->attrs;
    gr_tensor *x = c->in[0];
    gr_ints axes = a->axes.count ? a->axes : GR_INTS(0, 1);
    unsigned distinct;
    if (!GR_REQUIRE(axes.count == 2, "'axes' must be two, not %d", axes.count) ||
        !gr_check_axes(axes, x->rank, &distinct))
        return;
    int64_t turns = (a->k % 4 + 4) % 4;
    if (turns) x = gr_flip(x, turns == 2 ? axes : GR_INTS(axes.at[turns == 1]));
    gr_return_copy(c, turns % 2 ? gr_transpose(x, (int)axes.at[0], (int)axes.at[1]) : x);
}

GR_COMPOSITE(rot90, "k quarter turns from one axis towards another, by default the first two.",
             GR_PARAMS_OF(turn_attrs, GR_INPUT(x, TENSOR),
                          GR_ATTR(turn_attrs, k, INT, .optional = true, .fallback = 1),
                          GR_ATTR(turn_attrs, axes, AXES, .optional = true)));
