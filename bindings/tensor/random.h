/* The random streams, for the FFI. bridge.h gives the conventions. It is not public. */
#ifndef GRAIN_BINDINGS_RANDOM_H
#define GRAIN_BINDINGS_RANDOM_H

#include "bindings/bridge.h"

#pragma GCC visibility push(default)

int grb_random_streams(grb_state *state);
int grb_set_random_streams(grb_state *state, double id);

#pragma GCC visibility pop
#endif
