/* Reading JSON, for the FFI. bridge.h gives the conventions. It is not public. */
#ifndef GRAIN_BINDINGS_IO_JSON_H
#define GRAIN_BINDINGS_IO_JSON_H

#include "bindings/bridge.h"
#include "runtime/io/json/json.h"

int grb_json_parse(const char *text, double length, gr_json *tree);
void grb_json_free(gr_json *tree);

#endif
