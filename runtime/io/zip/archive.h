/* Zip archives. libzip, in a module loaded at first use, reads and writes them. */
#pragma once

#include "runtime/io/stream.h"

/* A member to write: a head and then a body, so that neither needs copying. */
typedef struct gr_zip_member {
    const char *name, *comment; /* the comment may be NULL */
    const void *head, *body;
    int64_t head_bytes, body_bytes;
} gr_zip_member;

typedef void gr_zip_visitor(void *job, const char *name, const char *comment, gr_source *member);

/* What the module offers. A member's checksum is verified as its last byte is read. `write` stores
 * one or more members without compression. */
typedef struct gr_zip {
    void (*read)(const char *path, int64_t file_bytes, gr_zip_visitor *visit, void *job);
    void (*write)(const char *path, const gr_zip_member *members, int count);
} gr_zip;
