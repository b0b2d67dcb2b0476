/* Reading JSON and cutting text, through the FFI. bridge.h gives the conventions. It is not public.
 */
#ifndef GRAIN_TEXTS_H
#define GRAIN_TEXTS_H

#include "bindings/bridge.h"
#include "runtime/io/json.h"

#pragma GCC visibility push(default)

int grb_json_parse(const char *text, double length, gr_json *tree);
void grb_json_free(gr_json *tree);

/* These follow runtime/io/regex.h. grb_regex_split gives the count, or -1. */
void *grb_regex_compile(const char *source);
void grb_regex_free(void *pattern);
int grb_regex_split(const void *pattern, const char *text, double first, double last,
                    uint32_t *ends);

#pragma GCC visibility pop
#endif
