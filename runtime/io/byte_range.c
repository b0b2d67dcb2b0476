/* Reading a run of bytes in a file, which may be compressed and have a checksum. */
#include "runtime/io/byte_range.h"

#include <zlib.h>

#include "kernels/common/kernel.h"
#include "runtime/core/pool.h"
#include "runtime/io/zip/archive.h"

enum { BLOCK_BYTES = 1 << 15 };

typedef struct reader {
    gr_source *file;
    gr_byte_range range;
    int64_t verified; /* `crc` covers the bytes before this position */
    uint32_t crc;
    z_stream zlib;
    Bytef *block; /* of compressed bytes */
} reader;

static void verify(reader *r, const void *data, int64_t bytes) {
    const gr_zip *zip = gr_libzip();
    if (!zip) return;
    r->crc = zip->add_to_crc(r->crc, data, (size_t)bytes);
    r->verified += bytes;
    if (r->verified == r->range.size && r->crc != r->range.crc)
        gr_fail("it is damaged: its bytes do not have the checksum that the archive records");
}

static void inflate_next(reader *r, Bytef *data, int64_t bytes) {
    z_stream *z = &r->zlib;
    for (z->next_out = data; z->next_out < data + bytes && !gr_failed();) {
        if (z->avail_in == 0) {
            r->file->position = r->range.offset + (int64_t)z->total_in;
            z->avail_in = (uInt)gr_min(BLOCK_BYTES, r->range.deflated_size - (int64_t)z->total_in);
            z->next_in = r->block;
            gr_take(r->file, r->block, z->avail_in);
        }
        z->avail_out = (uInt)gr_min(data + bytes - z->next_out, 1 << 30);
        int status = inflate(z, Z_NO_FLUSH);
        if (status != Z_OK && !(status == Z_STREAM_END && z->next_out == data + bytes))
            gr_fail("it is damaged: %s", z->msg ? z->msg : "its compressed data end too soon");
    }
}

/* A compressed stream has no index, so going back means starting again. */
static void inflate_at(reader *r, int64_t position, void *data, int64_t bytes) {
    Bytef skipped[BLOCK_BYTES];
    if (position < (int64_t)r->zlib.total_out) {
        inflateReset(&r->zlib);
        r->zlib.avail_in = 0;
    }
    while ((int64_t)r->zlib.total_out < position && !gr_failed())
        inflate_next(r, skipped, gr_min(BLOCK_BYTES, position - (int64_t)r->zlib.total_out));
    inflate_next(r, data, bytes);
}

static void fetch(gr_source *part, void *data, int64_t bytes) {
    reader *r = part->handle;
    if (r->range.deflated_size) {
        inflate_at(r, part->position, data, bytes);
    } else {
        r->file->position = r->range.offset + part->position;
        gr_take(r->file, data, bytes);
    }
    if (r->range.crc && part->position == r->verified) verify(r, data, bytes);
}

bool gr_open_range(gr_source *part, gr_source *file, gr_byte_range range) {
    int64_t length = range.deflated_size ? range.deflated_size : range.size;
    if (range.offset < 0 || length < 0 || length > file->size - range.offset)
        gr_fail("it is cut short: it ends after %lld bytes", (long long)file->size);
    reader *r = gr_failed() ? NULL : gr_scratch(1, sizeof *r);
    if (!r) return false;
    *r = (reader){file, range};
    if (range.deflated_size) {
        r->block = gr_scratch(BLOCK_BYTES, 1);
        if (r->block && inflateInit2(&r->zlib, -MAX_WBITS) != Z_OK) gr_fail_memory(BLOCK_BYTES);
    }
    *part = (gr_source){0, range.size, fetch, r};
    return !gr_failed();
}

void gr_close_range(gr_source *part) {
    reader *r = part->handle;
    if (r->range.deflated_size) inflateEnd(&r->zlib);
}
