/* Regular expressions, for the FFI. bridge.h gives the conventions. It is not public. */
#pragma once

#include "bindings/bridge.h"

/* These follow runtime/io/regex/regex.h. grb_regex_split gives the count, or -1. */
void *grb_regex_compile(const char *source);
void grb_regex_free(void *pattern);
int grb_regex_split(const void *pattern, const char *text, double first, double last,
                    uint32_t *ends);
