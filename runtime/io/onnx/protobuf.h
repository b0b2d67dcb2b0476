/* ONNX's messages, which protobuf-c reads and writes in a module that loads at first use.
 * module/onnx.proto names their fields. */
#pragma once

#include "runtime/core/json_tree.h"

typedef struct gr_message gr_message;

typedef struct gr_bytes {
    size_t size;
    const void *data;
} gr_bytes;

/* An array of int64_t, int32_t, float, double, char *, gr_bytes or gr_message *, as the field is
 * declared. One that is not repeated has one value or none. */
typedef struct gr_field {
    size_t count;
    const void *values;
} gr_field;

typedef struct gr_protobuf {
    /* Parses a Model, or else a Graph, into the pool. It takes at most `*budget` bytes, and
     * subtracts what it took. NULL on failure. */
    const gr_message *(*parse)(gr_bytes bytes, bool is_model, size_t *budget);
    gr_field (*field)(const gr_message *message, const char *name);
    /* Encodes a Model that is given as JSON, in which a field of bytes is the index of a blob. */
    void (*write)(const gr_json *model, const gr_bytes *blobs,
                  void (*put)(void *context, gr_bytes piece), void *context);
} gr_protobuf;

/* NULL on failure. The rest need this to have succeeded, and take a NULL message as an empty one.
 */
const gr_protobuf *gr_load_protobuf(void);

gr_field gr_field_of(const gr_message *message, const char *name);
static inline size_t gr_field_count(const gr_message *message, const char *name) {
    return gr_field_of(message, name).count;
}
/* Where there is no such value, these give 0, "" and NULL. */
int64_t gr_field_integer(const gr_message *message, const char *name);
const char *gr_field_text(const gr_message *message, const char *name, size_t index);
const gr_message *gr_field_message(const gr_message *message, const char *name, size_t index);

#define GR_EACH_MESSAGE(item, message, name)                                                       \
    for (size_t item##_index = 0; !gr_failed() && item##_index < gr_field_count(message, name);    \
         item##_index++)                                                                           \
        for (const gr_message *item = gr_field_message(message, name, item##_index); item;         \
             item = NULL)
