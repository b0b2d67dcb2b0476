/* What downloads call through the FFI. bridge.h gives the conventions. It is not public. */
#ifndef GRAIN_DOWNLOADS_H
#define GRAIN_DOWNLOADS_H

#include "bindings/bridge.h"

#pragma GCC visibility push(default)

int grb_download(grb_state *state, const char *url, const char *path, const char *sha256);

#pragma GCC visibility pop
#endif
