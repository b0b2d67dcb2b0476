/* The values of a .t7 file. Each starts with a tag. Tables, objects and functions are numbered in
 * order, and a number met before stands for the same value, which is how cycles are written.
 *
 * A table says how many values follow, so a count of those still to come replaces recursion. */
#include "runtime/io/t7/t7.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/pool.h"
#include "runtime/core/tensor.h"
#include "runtime/io/t7/scan.h"

enum tag { NIL, NUMBER, STRING, TABLE, OBJECT, BOOLEAN, OLD_FUNCTION, LEGACY_FUNCTION, FUNCTION };

enum { MAX_TOKENS = 1 << 26 };
/* A tensor with a stride of 0 has more elements than its storage. */
#define MAX_EXPANDED_ELEMENTS 0x1p31

/* What a number stands for: a token, or a storage that only tensors have used so far. */
typedef struct object {
    int token;
    gr_tensor *storage;
} object;

/* Its arrays are from malloc. */
typedef struct parser {
    gr_t7_scanner scan;
    gr_t7 result;
    object *objects;
    size_t object_count, object_room, token_room, tensor_room;
    int64_t values_to_come;
} parser;

static void emit(parser *p, gr_t7_kind kind, double number, const char *text) {
    size_t count = (size_t)p->result.token_count;
    if (!gr_failed() && GR_REQUIRE(count < MAX_TOKENS, "it has over %d values", MAX_TOKENS) &&
        gr_reserve(&p->result.tokens, &p->token_room, count + 1, sizeof(gr_t7_token)))
        p->result.tokens[p->result.token_count++] = (gr_t7_token){kind, number, text};
}

static void emit_tensor(parser *p, gr_tensor *x) {
    gr_tensors *list = &p->result.tensors;
    emit(p, GR_T7_TENSOR, list->count, NULL);
    if (!gr_failed() &&
        gr_reserve(&list->at, &p->tensor_room, (size_t)list->count + 1, sizeof(gr_tensor *)))
        list->at[list->count++] = x;
}

/* Reads a number. Returns its object if it was met before; otherwise gives it to the next token. */
static const object *earlier_object(parser *p) {
    int64_t number = gr_t7_int(&p->scan), count = (int64_t)p->object_count;
    if (gr_failed() ||
        !GR_REQUIRE(number >= 1 && number <= count + 1, "it refers to object %lld of %lld",
                    (long long)number, (long long)count))
        return NULL;
    if (number <= count) return &p->objects[number - 1];
    if (gr_reserve(&p->objects, &p->object_room, p->object_count + 1, sizeof(object)))
        p->objects[p->object_count++] = (object){p->result.token_count};
    return NULL;
}

/* The oldest files have no version before the name. */
static const char *parse_class(parser *p) {
    int64_t length;
    const char *text = gr_t7_string(&p->scan, &length);
    if (strncmp(text, "V ", 2) == 0) text = gr_t7_string(&p->scan, &length);
    if ((int64_t)strlen(text) != length) gr_fail("the name of a class holds a zero byte");
    return text;
}

/* The dtype of a class "torch.[Cuda]<type><kind>", or GR_NO_DTYPE. */
static gr_dtype dtype_of(const char *class, const char *kind) {
    static const char *const TYPES[GR_DTYPE_COUNT] = {
        [GR_UINT8] = "Byte",    [GR_INT8] = "Char",     [GR_INT16] = "Short",
        [GR_INT32] = "Int",     [GR_INT64] = "Long",    [GR_FLOAT16] = "Half",
        [GR_FLOAT32] = "Float", [GR_FLOAT64] = "Double"};
    if (strncmp(class, "torch.", strlen("torch.")) != 0) return GR_NO_DTYPE;
    const char *rest = class + strlen("torch.");
    if (strncmp(rest, "Cuda", strlen("Cuda")) == 0 && strcmp(rest += strlen("Cuda"), kind) == 0)
        return GR_FLOAT32;
    for (gr_dtype dtype = 0; dtype < GR_DTYPE_COUNT; dtype++)
        if (TYPES[dtype] && strncmp(rest, TYPES[dtype], strlen(TYPES[dtype])) == 0 &&
            strcmp(rest + strlen(TYPES[dtype]), kind) == 0)
            return dtype;
    return GR_NO_DTYPE;
}

/* Reads the elements of the object numbered last. */
static gr_tensor *parse_storage(parser *p, gr_dtype dtype) {
    gr_tensor *storage = gr_t7_storage(&p->scan, dtype);
    if (!gr_failed()) p->objects[p->object_count - 1].storage = storage;
    return storage;
}

/* NULL if a tensor has none. */
static const gr_tensor *parse_storage_of_tensor(parser *p, gr_dtype dtype) {
    int64_t tag = gr_t7_int(&p->scan);
    if (tag == NIL) return NULL;
    const gr_tensor *storage = NULL;
    if (tag == OBJECT) {
        const object *earlier = earlier_object(p);
        if (earlier) storage = earlier->storage;
        else if (dtype_of(parse_class(p), "Storage") == dtype) storage = parse_storage(p, dtype);
    }
    if (!storage || storage->dtype != dtype) gr_fail("a tensor has no storage of its own type");
    return storage;
}

/* A rank, sizes, strides, an offset from 1, and a storage. Rank 0 is Torch7's empty tensor. */
static gr_tensor *parse_tensor(parser *p, gr_dtype dtype) {
    int64_t rank = gr_t7_int(&p->scan), strides[GR_MAX_RANK];
    if (rank < 0 || rank > GR_MAX_RANK)
        return gr_fail("a tensor has %lld axes, and the limit is %d", (long long)rank, GR_MAX_RANK);
    gr_ints shape = {(int)gr_max(rank, 1), {0}};
    for (int i = 0; i < rank; i++) shape.at[i] = gr_t7_long(&p->scan);
    for (int i = 0; i < rank; i++) strides[i] = gr_t7_long(&p->scan);
    int64_t first = gr_t7_long(&p->scan);
    const gr_tensor *storage = parse_storage_of_tensor(p, dtype);
    gr_tensor *x = gr_describe(shape, dtype, storage ? storage->device : p->scan.device);
    if (gr_failed() || gr_numel(x) == 0) return gr_allocate(x), x;

    double last = (double)first, held = storage ? (double)gr_numel(storage) : 0;
    bool runs_forwards = first >= 1;
    for (int i = 0; i < rank; i++) {
        if (shape.at[i] > 1) x->stride[i] = strides[i];
        runs_forwards = runs_forwards && x->stride[i] >= 0;
        last += (double)(shape.at[i] - 1) * (double)x->stride[i];
    }
    if (!storage || !runs_forwards || last > held)
        return gr_fail("a tensor of shape %s reaches outside its storage of %.0f elements",
                       gr_ints_text(shape), held);
    if ((double)gr_numel(x) > held && (double)gr_numel(x) > MAX_EXPANDED_ELEMENTS)
        return gr_fail("a tensor expands %.0f elements to shape %s, and the limit is 2^31 elements",
                       held, gr_ints_text(shape));
    gr_set_storage(x, storage->storage, first - 1);
    return x;
}

static void parse_table(parser *p, const char *class) {
    int64_t count = gr_t7_int(&p->scan), left = gr_bytes_left(&p->scan.source);
    if (count < 0 || count > left / 4)
        gr_fail("it is cut short: a table declares %lld entries, but only %lld bytes are left",
                (long long)count, (long long)left);
    p->values_to_come += 2 * count;
    emit(p, GR_T7_TABLE, (double)count, class);
}

/* Other than tensors and storages, an object is its class and then a new table of its fields. */
static void parse_object(parser *p) {
    const char *class = parse_class(p);
    gr_dtype of_tensor = dtype_of(class, "Tensor"), of_storage = dtype_of(class, "Storage");
    if (of_tensor != GR_NO_DTYPE) emit_tensor(p, parse_tensor(p, of_tensor));
    else if (of_storage != GR_NO_DTYPE) emit_tensor(p, parse_storage(p, of_storage));
    else if (strncmp(class, "tds.", strlen("tds.")) != 0 && gr_t7_int(&p->scan) == TABLE &&
             !earlier_object(p))
        parse_table(p, class);
    else gr_fail("grain cannot read the class %.100s, which has a format of its own", class);
}

static void skip_function(parser *p) {
    int64_t length;
    gr_t7_string(&p->scan, &length);
    p->values_to_come++;
    emit(p, GR_T7_FUNCTION, 0, NULL);
}

static void parse_numbered(parser *p, int64_t tag) {
    const object *earlier = earlier_object(p);
    if (earlier && earlier->storage) emit_tensor(p, earlier->storage);
    else if (earlier) emit(p, GR_T7_REPEAT, earlier->token, NULL);
    else if (tag == TABLE) parse_table(p, NULL);
    else if (tag == OBJECT) parse_object(p);
    else skip_function(p);
}

static void parse_value(parser *p) {
    int64_t tag = gr_t7_int(&p->scan), length;
    switch (tag) {
    case NIL: emit(p, GR_T7_NIL, 0, NULL); break;
    case NUMBER: emit(p, GR_T7_NUMBER, gr_t7_double(&p->scan), NULL); break;
    case BOOLEAN: emit(p, GR_T7_BOOLEAN, gr_t7_int(&p->scan) == 1, NULL); break;
    case STRING: {
        const char *text = gr_t7_string(&p->scan, &length);
        emit(p, GR_T7_STRING, (double)length, text);
        break;
    }
    case OLD_FUNCTION: skip_function(p); break;
    case TABLE:
    case OBJECT:
    case LEGACY_FUNCTION:
    case FUNCTION: parse_numbered(p, tag); break;
    default: gr_fail("it has a value of unknown type %lld", (long long)tag);
    }
}

static void *moved_to_scratch(void *array, int count, size_t size) {
    void *copy = gr_failed() ? NULL : gr_scratch((size_t)count, size);
    if (copy && count > 0) memcpy(copy, array, (size_t)count * size);
    free(array);
    return copy;
}

static gr_t7 parse_file(gr_t7_scanner scan) {
    parser p = {scan, .values_to_come = 1};
    for (; p.values_to_come > 0 && !gr_failed(); p.values_to_come--) parse_value(&p);
    gr_t7_finish(&p.scan);
    gr_error_context("near byte %lld", (long long)p.scan.source.position);
    free(p.objects);
    gr_t7 t7 = p.result;
    t7.tokens = moved_to_scratch(t7.tokens, t7.token_count, sizeof *t7.tokens);
    t7.tensors.at = moved_to_scratch(t7.tensors.at, t7.tensors.count, sizeof(gr_tensor *));
    return gr_failed() ? (gr_t7){0} : t7;
}

/* Nothing in a file says that it is from Windows or a 32-bit machine, but that it parses only with
 * short longs. If it does not, the first failure is the one to report. */
static gr_t7 parse_with_short_longs(gr_t7_scanner scan) {
    char first_failure[512];
    snprintf(first_failure, sizeof first_failure, "%s", gr_error());
    gr_clear_error();
    scan.long_bytes = 4;
    gr_t7 t7 = parse_file(scan);
    if (gr_failed()) gr_clear_error(), gr_fail("%s", first_failure);
    return t7;
}

gr_t7 gr_read_t7(const char *path, gr_device device) {
    gr_t7_scanner scan = {.long_bytes = 8, .device = device};
    if (!gr_open_source(&scan.source, path)) return (gr_t7){0};
    scan.is_ascii = isdigit((int)gr_take_number(&scan.source, 1));
    scan.source.position = 0;
    size_t mark = gr_pool_begin();
    gr_t7 t7 = parse_file(scan);
    if (gr_failed() && !scan.is_ascii && !gr_failed_for_memory()) {
        gr_pool_end(mark);
        t7 = parse_with_short_longs(scan);
    }
    gr_close_source(&scan.source);
    return t7;
}
