/* ONNX's messages, by protobuf-c's descriptions of their fields. All memory is the pool's. */
#include <onnx.pb-c.h>
#include <string.h>

#include "runtime/core/pool.h"
#include "runtime/io/onnx/protobuf.h"

_Static_assert(sizeof(gr_bytes) == sizeof(ProtobufCBinaryData) &&
                   offsetof(gr_bytes, data) == offsetof(ProtobufCBinaryData, data),
               "the two are read as each other");

/* ---- Reading ---- */

/* Two bytes of a file can stand for a message of two hundred, so the parser has a budget. */
static void *allocate(void *budget, size_t bytes) {
    enum { OVERHEAD = 48 };
    size_t *left = budget;
    if (!GR_REQUIRE(bytes + OVERHEAD <= *left, "its messages take too much memory for its size"))
        return NULL;
    *left -= bytes + OVERHEAD;
    return gr_scratch(bytes + 1, 1);
}

static void leave_to_pool(void *budget, void *block) { (void)budget, (void)block; }

static const gr_message *parse(gr_bytes bytes, bool is_model, size_t *budget) {
    ProtobufCAllocator allocator = {allocate, leave_to_pool, NULL};
    allocator.allocator_data = budget;
    const ProtobufCMessageDescriptor *type =
        is_model ? &grain__onnx__model__descriptor : &grain__onnx__graph__descriptor;
    const void *message =
        gr_failed() ? NULL : protobuf_c_message_unpack(type, &allocator, bytes.size, bytes.data);
    if (!message) gr_fail("it is not an ONNX file, or is damaged or cut short");
    return message;
}

static bool is_pointer(const ProtobufCFieldDescriptor *f) {
    return f->type == PROTOBUF_C_TYPE_STRING || f->type == PROTOBUF_C_TYPE_MESSAGE;
}

static gr_field field(const gr_message *message, const char *name) {
    const ProtobufCFieldDescriptor *f = protobuf_c_message_descriptor_get_field_by_name(
        ((const ProtobufCMessage *)message)->descriptor, name);
    const char *place = (const char *)message + f->offset,
               *quantifier = (const char *)message + f->quantifier_offset;
    if (f->label == PROTOBUF_C_LABEL_REPEATED)
        return (gr_field){*(const size_t *)quantifier, *(void *const *)place};
    return (gr_field){is_pointer(f) ? *(void *const *)place != NULL
                                    : *(const protobuf_c_boolean *)quantifier != 0,
                      place};
}

/* ---- Writing ---- */

static ProtobufCMessage *build(const ProtobufCMessageDescriptor *type, const gr_json *record,
                               const gr_bytes *blobs);

/* `values` is an array of the field's type. */
static void set(const ProtobufCFieldDescriptor *f, void *values, int i, const gr_json *value,
                const gr_bytes *blobs) {
    switch (f->type) {
    case PROTOBUF_C_TYPE_INT64: ((int64_t *)values)[i] = (int64_t)value->number; break;
    case PROTOBUF_C_TYPE_FLOAT: ((float *)values)[i] = (float)value->number; break;
    case PROTOBUF_C_TYPE_STRING: ((const char **)values)[i] = value->text; break;
    case PROTOBUF_C_TYPE_BYTES: ((gr_bytes *)values)[i] = blobs[(size_t)value->number]; break;
    case PROTOBUF_C_TYPE_MESSAGE:
        ((ProtobufCMessage **)values)[i] = build(f->descriptor, value, blobs);
        break;
    default: gr_fail("the field '%s' cannot be written", f->name);
    }
}

static ProtobufCMessage *build(const ProtobufCMessageDescriptor *type, const gr_json *record,
                               const gr_bytes *blobs) {
    char *message = gr_scratch(1, type->sizeof_message);
    if (!message) return NULL;
    protobuf_c_message_init(type, message);
    for (int i = 0; i < record->count && !gr_failed(); i++) {
        const gr_json *value = &record->items[i];
        const ProtobufCFieldDescriptor *f =
            protobuf_c_message_descriptor_get_field_by_name(type, value->key);
        if (!GR_REQUIRE(f, "%s has no field '%s'", type->short_name, value->key)) break;
        if (f->label != PROTOBUF_C_LABEL_REPEATED) {
            set(f, message + f->offset, 0, value, blobs);
            if (!is_pointer(f)) *(protobuf_c_boolean *)(message + f->quantifier_offset) = true;
            continue;
        }
        void *values = *(void **)(message + f->offset) =
            gr_scratch((size_t)value->count + 1, sizeof(gr_bytes));
        *(size_t *)(message + f->quantifier_offset) = (size_t)value->count;
        for (int j = 0; values && j < value->count; j++) set(f, values, j, &value->items[j], blobs);
    }
    return (ProtobufCMessage *)message;
}

typedef struct output {
    ProtobufCBuffer buffer;
    void (*put)(void *context, gr_bytes piece);
    void *context;
} output;

static void append(ProtobufCBuffer *buffer, size_t size, const uint8_t *data) {
    const output *to = (const output *)buffer;
    to->put(to->context, (gr_bytes){size, data});
}

static void write_model(const gr_json *model, const gr_bytes *blobs,
                        void (*put)(void *context, gr_bytes piece), void *context) {
    const ProtobufCMessage *message = build(&grain__onnx__model__descriptor, model, blobs);
    if (!gr_failed())
        protobuf_c_message_pack_to_buffer(message, &(output){{append}, put, context}.buffer);
}

GR_FOR_MODULES const gr_protobuf gr_onnx_module = {parse, field, write_model};
