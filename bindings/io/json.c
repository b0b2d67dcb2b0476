/* Reading JSON, for Lua. */
#include "bindings/io/json.h"

#include "runtime/core/error.h"

int grb_json_parse(const char *text, double length, gr_json *tree) {
    *tree = gr_json_parse(text, (size_t)length);
    return gr_failed() ? -1 : 0;
}

void grb_json_free(gr_json *tree) { gr_json_free(tree); }
