/* Reading and writing JSON, through the Jansson module. */
#include "runtime/io/json/json.h"

#include <stdlib.h>
#include <string.h>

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

/* Jansson bounds the depth of what it parses, and so of this recursion. */
void gr_json_free(gr_json *tree) {
    for (int i = 0; i < tree->count; i++) gr_json_free(&tree->items[i]);
    free(tree->items);
    free((char *)tree->key);
    free((char *)tree->text);
    *tree = (gr_json){GR_JSON_NULL};
}

char *gr_json_write(const gr_json *tree) {
    const gr_jansson *module = jansson();
    return module ? module->write(tree) : NULL;
}

const gr_json *gr_json_field(const gr_json *record, const char *key) {
    for (int i = 0; record && record->kind == GR_JSON_RECORD && i < record->count; i++)
        if (strcmp(record->items[i].key, key) == 0) return &record->items[i];
    return NULL;
}
