/* JSON as a tree of plain values. Jansson, in a module loaded at first use, reads and writes it.
 *
 * JSON has no NaN or infinity, so those numbers are written {"$number": "nan"}, "inf" or "-inf". */
#ifndef GRAIN_JSON_H
#define GRAIN_JSON_H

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

/* What the module offers. `parse` allocates with malloc, and may leave a part built on failure. */
typedef struct gr_jansson {
    void (*parse)(const char *text, size_t length, gr_json *tree);
    char *(*write)(const gr_json *tree);
} gr_jansson;

/* A tree for gr_json_free; a null value on failure. */
gr_json gr_json_parse(const char *text, size_t length);
void gr_json_free(gr_json *tree);
/* Text for `free`, with each record's keys sorted; NULL on failure. */
char *gr_json_write(const gr_json *tree);
/* NULL unless `record` is one and has that key. */
const gr_json *gr_json_field(const gr_json *record, const char *key);

#endif
