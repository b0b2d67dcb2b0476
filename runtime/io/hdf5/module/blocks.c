/* Contiguous data as blocks of bytes, each with a CRC-32.
 *
 * HDF5's own checksum needs chunks, which cost a copy, and runs at a fraction of a read's speed.
 * Here threads share the blocks, and each piece is summed while it is still in the cache. */
#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "runtime/io/crc32.h"
#include "runtime/io/hdf5/module/hdf5_file.h"

/* The negative ones are problems beside errno's. */
enum { PIECE_BYTES = 1 << 17, CUT_SHORT = -1, MISMATCH = -2 };

void h5_add_to_checksums(h5_object *o, const char *data, int64_t bytes) {
    for (int64_t piece; bytes > 0; data += piece, bytes -= piece, o->written += piece) {
        uint32_t *sum = &o->checksums[o->written / GR_BLOCK_BYTES];
        piece = gr_min(bytes, GR_BLOCK_BYTES - o->written % GR_BLOCK_BYTES);
        *sum = CRC32(*sum, data, (size_t)piece);
    }
}

/* Returns 0, or the problem. */
static int fetch(const h5_file *file, int64_t begin, int64_t bytes, char *data) {
    if (file->image) return memcpy(data, file->image + begin, (size_t)bytes), 0;
    for (int64_t done = 0; done < bytes;) {
        ssize_t got = pread(file->descriptor, data + done, (size_t)(bytes - done), begin + done);
        if (got > 0) done += got;
        else if (got == 0 || errno != EINTR) return got == 0 ? CUT_SHORT : errno;
    }
    return 0;
}

bool h5_peek(const h5_file *file, uint64_t at, void *data, int64_t bytes) {
    return bytes <= file->size && at <= (uint64_t)(file->size - bytes) &&
           fetch(file, (int64_t)at, bytes, data) == 0;
}

bool h5_has_checksummed_header(const h5_file *file, uint64_t address) {
    char signature[4];
    return h5_peek(file, address, signature, sizeof signature) &&
           memcmp(signature, "OHDR", sizeof signature) == 0;
}

static void report(int problem) {
    if (problem == MISMATCH) gr_fail("its data does not match its checksum: the file is damaged");
    else if (problem == CUT_SHORT) gr_fail("the file is cut short");
    else if (problem) gr_fail("%s", strerror(problem));
}

typedef struct pass {
    h5_object *object;
    int64_t first_block;
    char *data; /* NULL to check without keeping */
    atomic_int problem;
} pass;

static void pass_over_block(void *job, int64_t item, int part) {
    (void)part;
    pass *p = job;
    h5_object *o = p->object;
    int64_t block = p->first_block + item, end = gr_min((block + 1) * GR_BLOCK_BYTES, o->bytes);
    if (p->problem || (!p->data && o->verified[block])) return;
    char spare[PIECE_BYTES];
    uint32_t sum = 0;
    int problem = 0;
    for (int64_t at = block * GR_BLOCK_BYTES; at < end && !problem; at += PIECE_BYTES) {
        char *piece = p->data ? p->data + at : spare;
        int64_t bytes = gr_min(PIECE_BYTES, end - at);
        problem = fetch(o->file, o->offset + at, bytes, piece);
        if (!problem && o->is.checksummed) sum = CRC32(sum, piece, (size_t)bytes);
    }
    if (!problem && sum != o->checksums[block]) problem = MISMATCH;
    if (problem) p->problem = problem;
    o->verified[block] = !problem;
}

void h5_verify_range(h5_object *o, int64_t begin, int64_t end) {
    if (!o->is.checksummed || gr_failed()) return;
    h5_expect_work((double)(end - begin));
    pass p = {o, begin / GR_BLOCK_BYTES};
    int64_t stop = gr_ceil_div(end, GR_BLOCK_BYTES);
    while (p.first_block < stop && o->verified[p.first_block]) p.first_block++;
    if (p.first_block < stop) gr_h5_in_parallel(stop - p.first_block, pass_over_block, &p);
    report(p.problem);
}

void h5_read_blocks(h5_object *o, void *data) {
    h5_expect_work((double)o->bytes);
    pass p = {o, 0, data};
    gr_h5_in_parallel(h5_blocks(o), pass_over_block, &p);
    report(p.problem);
}

void h5_read_range(h5_object *o, int64_t begin, int64_t end, void *data) {
    h5_verify_range(o, begin, end);
    if (!gr_failed()) report(fetch(o->file, o->offset + begin, end - begin, data));
}
