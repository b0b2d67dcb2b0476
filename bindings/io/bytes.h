/* Whole files as plain bytes, for the FFI. bridge.h gives the conventions. It is not public. */
#pragma once

#include "bindings/bridge.h"

int grb_read_bytes(grb_state *state, const char *path);
/* Replaces a file atomically, and first makes its folders if asked. */
int grb_write_bytes(grb_state *state, const char *path, const char *bytes, double length,
                    bool make_folders);
