/* A tensor that is still in its file, and the reading of it into one that exists already. */
#pragma once

#include "runtime/io/safetensors/float8.h"
#include "runtime/io/stream.h"

/* A strided view of the elements that a source holds. */
typedef struct gr_stored_tensor {
    gr_encoding encoding;
    const gr_float8 *float8; /* or NULL */
    gr_ints shape, strides;
    int64_t first; /* the position of its first element */
} gr_stored_tensor;

/* Sets `encoding` and `float8` from safetensors' name for a type. False if grain cannot read it. */
bool gr_set_stored_type(gr_stored_tensor *stored, const char *name);
/* safetensors' name for a dtype. */
const char *gr_stored_type_name(gr_dtype dtype);

/* The view that `stored` describes, of a vector that has all the source's elements. */
gr_tensor *gr_view_stored(const gr_tensor *elements, const gr_stored_tensor *stored);
/* Fills a tensor of the same shape, and of any dtype, strides and device. It reads straight into
 * the target if that is laid out as the file is, and otherwise through a buffer of 1 MB. */
void gr_read_stored(gr_source *source, const gr_stored_tensor *stored, gr_tensor *target);
