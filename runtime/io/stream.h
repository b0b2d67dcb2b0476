/* Bytes in and out, and tensors as bytes: what the readers and writers of other tools' files share.
 *
 * As with ops, a failure is left pending, and every later call does nothing. */
#pragma once

#include <stdio.h>

#include "runtime/core/error.h"
#include "runtime/io/atomic_write.h"

/* A copy in the pool, ended by a zero; NULL on failure. */
char *gr_scratch_text(const char *text, size_t length);
/* A list of `count` empty names and tensors in the pool; of none on failure. */
gr_named_tensors gr_named_list(int count);
/* Adds `x` and a copy of its name to a list in the pool, which starts as zeroes. */
void gr_add_named(gr_named_tensors *list, const char *name, gr_tensor *x);

/* ---- Reading ---- */

/* The most that deflate shrinks data by, which bounds the size that a file may declare. */
enum { GR_DEFLATE_BEST_RATIO = 1032 };

/* Bytes of known length, read from first to last. */
typedef struct gr_source {
    int64_t position, size;
    void (*fetch)(struct gr_source *source, void *data, int64_t bytes);
    void *handle;
} gr_source;

/* False on failure. Otherwise the source needs gr_close_source. */
bool gr_open_source(gr_source *source, const char *path);
void gr_close_source(gr_source *source);

static inline int64_t gr_bytes_left(const gr_source *source) {
    return source->size - source->position;
}

/* This and the rest fail, taking no memory, if the source is too short. */
bool gr_take(gr_source *source, void *data, int64_t bytes);
/* An unsigned little-endian number of up to 8 bytes; 0 on failure. */
uint64_t gr_take_number(gr_source *source, int bytes);
/* The bytes and then a zero, in the pool; NULL on failure. */
char *gr_take_text(gr_source *source, int64_t bytes);

/* How a file stores one element. */
typedef struct gr_encoding {
    gr_dtype dtype;    /* of the tensor that it is read into */
    int unsigned_size; /* in bytes, for the unsigned types that widen to that dtype; otherwise 0 */
    bool big_endian;
} gr_encoding;

int64_t gr_encoded_size(gr_encoding encoding);
/* As a double, since a file's shape may overflow anything else. */
double gr_encoded_bytes(gr_ints shape, gr_encoding encoding);
/* Reads elements into a dense CPU tensor of the encoding's dtype, in the order of its memory. */
void gr_take_elements(gr_source *source, gr_tensor *x, gr_encoding encoding);
/* Reads row-major elements straight into a new tensor.
 * `device` is GR_CPU, or GR_META to pass over them and give only the shape and dtype. */
gr_tensor *gr_take_tensor(gr_source *source, gr_ints shape, gr_encoding encoding, gr_device device);

/* ---- Writing ---- */

/* A file that replaces another when it is closed, unless something has failed. */
typedef struct gr_sink {
    FILE *file;
    gr_replacement replacement;
} gr_sink;

/* The bytes of all the tensors' elements, whatever memory they share. */
double gr_content_bytes(gr_named_tensors content);
/* False on failure, as when `least_bytes` cannot fit. Otherwise the sink needs gr_close_sink. */
bool gr_open_sink(gr_sink *sink, const char *path, double least_bytes);
void gr_close_sink(gr_sink *sink);

void gr_put(gr_sink *sink, const void *data, int64_t bytes);
/* Whatever must be rearranged or brought from a GPU goes a piece at a time. */
void gr_put_tensor(gr_sink *sink, gr_tensor *x);
/* A CPU tensor whose memory is the elements of `x`, row-major and little-endian. */
gr_tensor *gr_encode(gr_tensor *x);
