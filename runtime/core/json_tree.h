/* A JSON value as a tree of plain values. runtime/io/json parses and writes the text. */
#pragma once

#include "grain.h"

typedef enum gr_json_kind {
    GR_JSON_NULL,
    GR_JSON_BOOL,
    GR_JSON_NUMBER,
    GR_JSON_TEXT,
    GR_JSON_LIST,
    GR_JSON_RECORD
} gr_json_kind;

typedef struct gr_json {
    gr_json_kind kind;
    int count;       /* of `items` */
    const char *key; /* of a record's item */
    const char *text;
    double number; /* GR_JSON_BOOL too */
    struct gr_json *items;
} gr_json;

/* Adds a deep copy of `value` to a list, or under `key` to a record, that only this function has
 * filled. Returns the copy, which stays where it is until the next addition to `parent`. */
gr_json *gr_json_add(gr_json *parent, const char *key, gr_json value);
gr_json gr_json_copy(gr_json value);
void gr_json_free(gr_json *tree);
/* NULL unless `record` is one and has that key. */
const gr_json *gr_json_field(const gr_json *record, const char *key);
