/* Reading the fields of a message, through the protobuf-c module. */
#include "runtime/io/onnx/protobuf.h"

#include "runtime/core/error.h"
#include "runtime/core/module.h"

static const gr_protobuf *_Atomic module;

const gr_protobuf *gr_load_protobuf(void) {
    const gr_protobuf *found =
        gr_failed() ? NULL
                    : gr_module("onnx", "protobuf-c (libprotobuf-c-dev and protobuf-c-compiler)");
    if (found) module = found;
    return found;
}

gr_field gr_field_of(const gr_message *message, const char *name) {
    return message ? module->field(message, name) : (gr_field){0};
}

int64_t gr_field_integer(const gr_message *message, const char *name) {
    gr_field field = gr_field_of(message, name);
    return field.count ? *(const int64_t *)field.values : 0;
}

const char *gr_field_text(const gr_message *message, const char *name, size_t index) {
    gr_field field = gr_field_of(message, name);
    return index < field.count ? ((const char *const *)field.values)[index] : "";
}

const gr_message *gr_field_message(const gr_message *message, const char *name, size_t index) {
    gr_field field = gr_field_of(message, name);
    return index < field.count ? ((const gr_message *const *)field.values)[index] : NULL;
}
