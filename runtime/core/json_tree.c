/* Building, searching and freeing a JSON tree. */
#include "runtime/core/json_tree.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/core/error.h"

static char *copy_text(const char *text) {
    char *copy = text ? strdup(text) : NULL;
    if (text && !copy) gr_fail_memory(strlen(text));
    return copy;
}

gr_json gr_json_copy(gr_json value) {
    gr_json copy = {value.kind, .text = copy_text(value.text), .number = value.number};
    for (int i = 0; i < value.count; i++) gr_json_add(&copy, value.items[i].key, value.items[i]);
    return copy;
}

gr_json *gr_json_add(gr_json *parent, const char *key, gr_json value) {
    static _Thread_local gr_json discarded; /* takes the additions that follow a failure */
    if (!gr_failed() && (parent->count & (parent->count - 1)) == 0) { /* full at powers of two */
        size_t bytes = (parent->count ? 2 * (size_t)parent->count : 1) * sizeof value;
        gr_json *larger = realloc(parent->items, bytes);
        if (larger) parent->items = larger;
        else gr_fail_memory(bytes);
    }
    if (gr_failed() || !parent->items) return &discarded;
    gr_json *item = &parent->items[parent->count];
    *item = gr_json_copy(value);
    item->key = copy_text(key);
    /* The tree may still be searched, so it never holds an item without its key or text. */
    if (gr_failed()) return gr_json_free(item), &discarded;
    parent->count++;
    return item;
}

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
