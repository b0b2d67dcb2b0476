/* Whole files as plain bytes, for the FFI. bridge.h gives the conventions. It is not public. */
#pragma once

#include "bindings/bridge.h"

/* Creates the folders that `path` lies in. */
void grb_make_folders(const char *path);
int grb_read_bytes(grb_state *state, const char *path);
/* Replaces a file atomically. */
int grb_write_bytes(grb_state *state, const char *path, const char *bytes, double length);

/* Makes a file in memory with this content. Returns its descriptor, for grb_close_file. */
int grb_memory_file(const char *bytes, double length);
void grb_close_file(int descriptor);
