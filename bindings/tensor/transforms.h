/* What vmap, the other function transforms and independent generators need of the runtime. */
#pragma once

#include "bindings/bridge.h"

/* Starts a vmap over `size` samples, and returns its level, or -1. */
double grb_open_level(grb_state *state, double size, bool samples_draw_alike);
void grb_close_level(grb_state *state);
/* These take the first axis of a tensor into the innermost vmap, and bring it back. */
int grb_map(grb_state *state, double id);
int grb_unmap(grb_state *state, double id);

/* 1 if a gradient of the outputs could reach any leaf but the known ones, and otherwise 0. */
int grb_reaches_other_leaves(grb_state *state, const double *outputs, int n_outputs,
                             const double *known, int n_known);

/* Has every draw use this tensor of a seed and a count; or with 0, the device's own stream. */
int grb_choose_generator(grb_state *state, double id);
