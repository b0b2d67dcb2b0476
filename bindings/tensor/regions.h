/* The regions of `grain.recompute`, as runtime/autograd/recompute.h describes them. */
#pragma once

#include "bindings/bridge.h"

typedef struct gr_region gr_region;

/* NULL on failure. */
gr_region *grb_region_begin(grb_state *state, const double *inputs, int count);
double grb_region_token(const gr_region *region);
int grb_region_reopen(grb_state *state, gr_region *region);
int grb_region_end(grb_state *state, gr_region *region, bool is_complete);
