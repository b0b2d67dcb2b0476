/* The regions of `grain.recompute`, for Lua. */
#include "bindings/tensor/regions.h"

#include "bindings/tensor/handles.h"
#include "runtime/autograd/recompute.h"

gr_region *grb_region_begin(grb_state *state, const double *inputs, int count) {
    size_t mark = grb_begin(state);
    gr_region *region = gr_region_begin(grb_tensors(state, inputs, count));
    grb_end(state, mark, GRB_NOTHING);
    return region;
}

double grb_region_token(const gr_region *region) { return (double)gr_region_attrs(region)->token; }

int grb_region_reopen(grb_state *state, gr_region *region) {
    size_t mark = grb_begin(state);
    return grb_end(state, mark, gr_region_reopen(region));
}

int grb_region_end(grb_state *state, gr_region *region, bool is_complete) {
    size_t mark = grb_begin(state);
    gr_region_end(region, is_complete);
    return grb_end(state, mark, GRB_NOTHING);
}
