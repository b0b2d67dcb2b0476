/* Searching and freeing a JSON tree. */
#include "runtime/core/json_tree.h"

#include <stdlib.h>
#include <string.h>

/* Jansson bounds the depth of what it parses, and so of this recursion. */
void gr_json_free(gr_json *tree) {
    for (int i = 0; i < tree->count; i++) gr_json_free(&tree->items[i]);
    free(tree->items);
    free((char *)tree->key);
    free((char *)tree->text);
    *tree = (gr_json){GR_JSON_NULL};
}

const gr_json *gr_json_field(const gr_json *record, const char *key) {
    for (int i = 0; record && record->kind == GR_JSON_RECORD && i < record->count; i++)
        if (strcmp(record->items[i].key, key) == 0) return &record->items[i];
    return NULL;
}
