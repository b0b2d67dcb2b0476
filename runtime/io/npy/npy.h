/* One array in NumPy's format, which .npy and .npz files share. */
#pragma once

#include "runtime/io/stream.h"

/* A field of each element. An array that is not of records has one, with no name. */
typedef struct gr_npy_field {
    const char *name;
    gr_encoding encoding;
    gr_ints shape;
    int64_t offset, bytes;
} gr_npy_field;

typedef struct gr_npy_header {
    gr_ints shape;
    bool fortran_order;
    int64_t element_bytes;
    int field_count;
    gr_npy_field *fields;
    const char *foreign_type; /* the first that grain has no dtype for, or NULL */
} gr_npy_header;

/* What it points to lives in the pool. */
gr_npy_header gr_take_npy_header(gr_source *source);
/* Reads the rest of the source, and adds it to `content` as `name`, or as "name.field" for each. */
void gr_take_npy_data(gr_source *source, const gr_npy_header *header, gr_device device,
                      const char *name, gr_named_tensors *content);

enum { GR_NPY_MAX_HEADER = 384 };

/* Writes the header for the bytes of gr_encode(x), and returns its length. */
int gr_npy_header_for(const gr_tensor *x, char header[GR_NPY_MAX_HEADER]);
