/* The tokenizer module, for the FFI. bridge.h gives the conventions. It is not public. */
#ifndef GRAIN_BINDINGS_TOKENIZER_H
#define GRAIN_BINDINGS_TOKENIZER_H

#include "runtime/text/tokenizer.h"

#pragma GCC visibility push(default)

/* Loads the module. NULL on failure. */
const gr_tokenizer_api *grb_tokenizer_module(void);

#pragma GCC visibility pop
#endif
