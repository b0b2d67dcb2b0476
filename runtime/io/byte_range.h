/* A run of bytes in a file, such as a member of a zip archive, as a source that may seek. */
#pragma once

#include "runtime/io/stream.h"

typedef struct gr_byte_range {
    int64_t offset, size;
    int64_t deflated_size; /* the bytes that it takes in the file; 0 if it is not compressed */
    uint32_t crc;          /* its CRC-32; 0 if none was recorded */
} gr_byte_range;

/* Makes `part` a source of the range's bytes. The CRC is verified if they are all read in order.
 * False on failure. Otherwise `part` needs gr_close_range, before `file` is closed. */
bool gr_open_range(gr_source *part, gr_source *file, gr_byte_range range);
void gr_close_range(gr_source *part);
