/* Other tools' files of tensors. Each format has one function to read it and one to write it.
 *
 * What a reader gives lives in the pool, and means nothing after a failure. A writer replaces
 * `path` whole or not at all. */
#ifndef GRAIN_EXCHANGE_H
#define GRAIN_EXCHANGE_H

#include <string.h>

#include "grain.h"

typedef struct gr_request {
    gr_device device; /* GR_CPU, or GR_META for the shapes and dtypes alone */
    const char *only; /* the one name to read, or NULL for all */
} gr_request;

static inline bool gr_wants(gr_request request, const char *name) {
    return !request.only || strcmp(request.only, name) == 0;
}

gr_named_tensors gr_read_safetensors(const char *path, gr_request request);
void gr_write_safetensors(const char *path, gr_named_tensors content);

/* One tensor, named ""; or, from an array of records, one for each field. */
gr_named_tensors gr_read_npy(const char *path, gr_request request);
/* Writes the first tensor. */
void gr_write_npy(const char *path, gr_named_tensors content);

/* On GR_META, an array that grain has no dtype for is listed as NULL. */
gr_named_tensors gr_read_npz(const char *path, gr_request request);
void gr_write_npz(const char *path, gr_named_tensors content);

#endif
