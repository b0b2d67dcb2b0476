/* JSON text, which Jansson reads and writes in a module that loads at first use.
 *
 * JSON has no NaN or infinity, so those numbers are written {"$number": "nan"}, "inf" or "-inf". */
#pragma once

#include "runtime/core/json_tree.h"

/* What the module offers. `parse` allocates with malloc, and may leave a part built on failure. */
typedef struct gr_jansson {
    void (*parse)(const char *text, size_t length, gr_json *tree);
    char *(*write)(const gr_json *tree);
} gr_jansson;

/* A tree for gr_json_free; a null value on failure. */
gr_json gr_json_parse(const char *text, size_t length);
/* Text for `free`, with each record's keys sorted; NULL on failure. */
char *gr_json_write(const gr_json *tree);
