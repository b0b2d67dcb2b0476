/* The tokenizer module, for Lua. */
#include "bindings/io/tokenizer.h"

#include "runtime/core/module.h"

const gr_tokenizer_api *grb_tokenizer_module(void) {
    return gr_module("tokenizer", "PCRE2 and utf8proc (libpcre2-dev and libutf8proc-dev)");
}
