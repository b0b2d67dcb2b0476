/* Other tools' files of tensors. Each format has one function to read it and one to write it.
 *
 * What a reader gives lives in the pool, and means nothing after a failure. A writer replaces
 * `path` whole or not at all. */
#pragma once

#include <string.h>

#include "grain.h"

/* What a file says besides its tensors: safetensors' metadata, or an archive's comment on each
 * array, under that array's name. */
typedef struct gr_note {
    const char *key, *text;
    struct gr_note *next;
} gr_note;

/* Puts copies of both texts, in the pool, at the front of a list. */
void gr_add_note(gr_note **list, const char *key, const char *text);

typedef struct gr_read_request {
    gr_device device; /* GR_CPU, or GR_META for the shapes and dtypes alone */
    const char *only; /* the one name to read, or NULL for all */
    gr_note **notes;  /* the list to add the file's notes to */
} gr_read_request;

static inline bool gr_wants(gr_read_request request, const char *name) {
    return !request.only || strcmp(request.only, name) == 0;
}

/* On GR_META, this and gr_read_npz list a tensor that grain has no dtype for as NULL. */
gr_named_tensors gr_read_safetensors(const char *path, gr_read_request request);
void gr_write_safetensors(const char *path, gr_named_tensors content, const gr_note *notes);

/* One tensor, named ""; or, from an array of records, one for each field. */
gr_named_tensors gr_read_npy(const char *path, gr_read_request request);
/* Writes the first tensor. The format has no place for notes. */
void gr_write_npy(const char *path, gr_named_tensors content, const gr_note *notes);

gr_named_tensors gr_read_npz(const char *path, gr_read_request request);
/* The notes come in the order of their arrays. */
void gr_write_npz(const char *path, gr_named_tensors content, const gr_note *notes);
