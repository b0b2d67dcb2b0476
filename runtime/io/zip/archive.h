/* Zip archives. libzip, in a module loaded at first use, reads and writes them. */
#pragma once

#include "runtime/io/byte_range.h"

/* A member to write: a head and then a body, so that neither needs copying. */
typedef struct gr_zip_member {
    const char *name, *comment; /* the comment may be NULL */
    const void *head, *body;
    int64_t head_bytes, body_bytes;
} gr_zip_member;

typedef void gr_zip_visitor(void *job, const char *name, const char *comment, gr_source *member);
typedef void gr_zip_locator(void *job, int total, const char *name, gr_byte_range range);

/* What the module offers. A member's checksum is verified as its last byte is read. `write` stores
 * one or more members without compression. */
typedef struct gr_zip {
    void (*read)(const char *path, int64_t file_bytes, gr_zip_visitor *visit, void *job);
    void (*locate)(const char *path, int64_t file_bytes, gr_zip_locator *found, void *job);
    void (*write)(const char *path, const gr_zip_member *members, int count);
    uint32_t (*add_to_crc)(uint32_t crc, const void *data, size_t bytes);
} gr_zip;

/* NULL on failure. */
const gr_zip *gr_libzip(void);

typedef struct gr_zip_directory {
    int count;
    const char **names;
    gr_byte_range *ranges;
} gr_zip_directory;

/* Where each member lies in the file, so that it can be read without libzip. All is in the pool. */
gr_zip_directory gr_zip_locate(const char *path);
