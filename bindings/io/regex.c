/* Regular expressions, for Lua. */
#include "bindings/io/regex.h"

#include "runtime/core/error.h"
#include "runtime/core/module.h"
#include "runtime/io/regex/regex.h"

/* Set before any pattern exists. */
static const gr_regex *_Atomic regex;

void *grb_regex_compile(const char *source) {
    const gr_regex *module = gr_module("regex", "PCRE2 (libpcre2-dev)");
    if (!module) return NULL;
    regex = module;
    return module->compile(source);
}

void grb_regex_free(void *pattern) { regex->free(pattern); }

int grb_regex_split(const void *pattern, const char *text, double first, double last,
                    uint32_t *ends) {
    size_t count = regex->split(pattern, text, (size_t)first, (size_t)last, ends);
    return gr_failed() ? -1 : (int)count;
}
