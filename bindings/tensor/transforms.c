/* Function transforms and independent generators, for Lua. */
#include "bindings/tensor/transforms.h"

#include "bindings/tensor/handles.h"
#include "runtime/autograd/leaves.h"
#include "runtime/core/generator.h"
#include "runtime/ops/ops.h"

double grb_open_level(grb_state *state, double size, bool samples_draw_alike) {
    size_t mark = grb_begin(state);
    int64_t level = 0;
    if (GR_REQUIRE(!grb_context(state)->recorder, "an exported model cannot use it"))
        level = gr_open_level((int64_t)size, samples_draw_alike);
    grb_end(state, mark, GRB_NOTHING);
    return level ? (double)level : -1;
}

void grb_close_level(grb_state *state) {
    size_t mark = grb_begin(state);
    gr_close_level();
    grb_end(state, mark, GRB_NOTHING);
}

static gr_mapped_axis innermost(grb_state *state) {
    const gr_context *c = grb_context(state);
    if (!GR_REQUIRE(c->n_levels > 0, "no vmap is running")) return (gr_mapped_axis){0};
    return (gr_mapped_axis){c->levels[c->n_levels - 1].number, c->levels[c->n_levels - 1].size};
}

int grb_map(grb_state *state, double id) {
    size_t mark = grb_begin_with_mapped(state);
    gr_tensor *x = gr_map_first_axis(grb_tensor(state, id), innermost(state).level);
    return grb_end(state, mark, GR_TENSORS(x));
}

/* A result that is the same for every sample is copied for each, as a loop would. */
int grb_unmap(grb_state *state, double id) {
    size_t mark = grb_begin_with_mapped(state);
    gr_mapped_axis axis = innermost(state);
    gr_tensor *x = grb_tensor(state, id), *y = gr_unmap(x, axis);
    if (!gr_find_mapped(x, axis.level)) y = gr_clone(y);
    return grb_end(state, mark, GR_TENSORS(y));
}

int grb_reaches_other_leaves(grb_state *state, const double *outputs, int n_outputs,
                             const double *known, int n_known) {
    size_t mark = grb_begin_with_mapped(state);
    bool reaches = gr_reaches_other_leaves(grb_tensors(state, outputs, n_outputs),
                                           grb_tensors(state, known, n_known));
    return grb_end(state, mark, GRB_NOTHING) < 0 ? -1 : reaches;
}

int grb_choose_generator(grb_state *state, double id) {
    size_t mark = grb_begin(state);
    gr_choose_generator(grb_optional(state, id));
    return grb_end(state, mark, GRB_NOTHING);
}
