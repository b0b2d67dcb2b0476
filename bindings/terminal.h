/* The terminal, for lua/grain/ffi/terminal.lua. It is not public. */
#ifndef GRAIN_TERMINAL_H
#define GRAIN_TERMINAL_H

#include "bindings/bridge.h"

#pragma GCC visibility push(default)

/* `file` is an open FILE. */
bool grb_is_terminal(void *file);

#pragma GCC visibility pop
#endif
