/* Reading and writing JSON, through the Jansson module. */
#include "runtime/io/json/json.h"

#include "runtime/core/error.h"
#include "runtime/core/module.h"

static const gr_jansson *jansson(void) {
    return gr_failed() ? NULL : gr_module("json", "Jansson (libjansson-dev)");
}

gr_json gr_json_parse(const char *text, size_t length) {
    gr_json tree = {GR_JSON_NULL};
    const gr_jansson *module = jansson();
    if (module) module->parse(text, length, &tree);
    if (gr_failed()) gr_json_free(&tree);
    return tree;
}

char *gr_json_write(const gr_json *tree) {
    const gr_jansson *module = jansson();
    return module ? module->write(tree) : NULL;
}
