/* What the parts of the module share. module.h describes the functions that it offers. */
#pragma once

#include <hdf5.h>
#include <sys/stat.h>

#include "runtime/io/atomic_write.h"
#include "runtime/io/hdf5/module/module.h"

#define GR_FORMAT_ATTRIBUTE "grain_format"
#define GR_TAG_ATTRIBUTE "grain_type"
#define GR_CHECKSUM_ATTRIBUTE "grain_crc32"

enum {
    GR_FORMAT_VERSION = 1,
    GR_BLOCK_BYTES = 1 << 20, /* that one checksum covers */
    GR_WORK_PER_TEXT = 256,   /* the bytes of data that take as long as a string's bookkeeping */
    /* Parts of a dataset that were never written read as its fill value, and take no room. */
    GR_MAX_UNBACKED_BYTES = 256 << 20
};

typedef struct h5_file h5_file;

typedef struct h5_object {
    gr_h5_object is;
    h5_file *file;
    struct h5_object *next, *previous; /* in a ring with the root */
    hid_t id;
    bool is_attribute;

    hid_t type, space;     /* of the elements in memory, and of the array in the file */
    int space_rank;        /* the axes after these lie inside an element, of HDF5's array class */
    int64_t element_bytes; /* in memory, of one number or string */
    bool is_uint64;
    H5T_str_t padding;
    bool is_variable_text;
    double backed_bytes; /* the most, in memory, that its bytes in the file can stand for */

    int64_t offset, bytes; /* of contiguous data in the file; otherwise both are 0 */
    bool is_direct;        /* whether those bytes need no conversion */
    uint32_t *checksums;
    bool *verified;
    int64_t written;

    gr_ints chunk;                   /* its shape, with no axes unless the data is in chunks */
    double chunk_bytes, most_chunks; /* of one, decoded; and how many the file can be storing */

    struct h5_object *remote; /* its address there, while the worker has it open */
    char *path;               /* the names that lead to it, each ended by a zero */
    int64_t path_bytes;
    gr_h5_opening how;
    bool is_remote; /* whether only a worker may open it: see worker.h */
} h5_object;

struct h5_file {
    h5_object root;
    h5_file *next;
    hid_t id;
    int descriptor; /* HDF5's own if the root is open here; -1 for a file in memory */
    int worker;     /* the socket to one, or -1 */
    char *image;
    int64_t size;
    double image_end;      /* of a new file in memory, once it is complete */
    struct stat status;    /* when it was opened */
    double unbacked_bytes; /* read so far beyond what the file stores */
    bool is_new, has_draft, is_shut, owns_descriptor;
    gr_replacement replacement;

    char *text;
    double *ends;
    size_t text_capacity, ends_capacity;
    int64_t text_count;
};

static inline h5_object *h5_of(gr_h5_object *object) { return (h5_object *)object; }

static inline int64_t h5_count(gr_ints shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape.count; axis++) count *= shape.at[axis];
    return count;
}

/* An address as a file holds it: 8 bytes, little-endian. */
static inline uint64_t h5_address(const uint8_t *bytes) {
    uint64_t address = 0;
    for (int i = 7; i >= 0; i--) address = address << 8 | bytes[i];
    return address;
}

/* ---- watchdog.c ---- */

extern bool h5_is_worker;
/* Allows a worker the time and memory to handle this much data. */
void h5_expect_work(double bytes);

/* ---- module.c ---- */

/* Fails with HDF5's own reason if `status` is negative. Returns `status`. */
hid_t h5_check(hid_t status);
/* Closes an identifier of any kind, unless there is none. */
void h5_release(hid_t id);
/* Zeroed memory to free; NULL after failing. */
void *h5_allocate(int64_t count, size_t size);

/* ---- file.c ---- */

gr_h5_object *h5_open_file(const char *path, const char *image, int64_t size);
/* A file that HDF5 has not opened. NULL on failure. */
h5_file *h5_open_bytes(const char *path, const char *image, int64_t size);
gr_h5_object *h5_create_file(const char *path, double least_bytes);
gr_h5_texts h5_commit(gr_h5_object *root);
void h5_close(gr_h5_object *object);
/* In the child of a fork: lets go of the files that the parent is writing, and leaves them to it.
 */
void h5_disown_drafts(void);
/* There too: leaves the workers to the parent. */
void h5_disown_workers(void);
/* Has the file's worker end. The next request starts another. */
void h5_dismiss_worker(h5_file *file);
/* An object that owns `id`, which may be negative. NULL if an error is pending. */
h5_object *h5_adopt(h5_file *file, hid_t id);
/* The object or, after closing it if an error is pending, NULL. */
gr_h5_object *h5_unless_failed(h5_object *o);
/* Fails if an error is pending, or the file has been written to since it was opened. */
bool h5_is_intact(const h5_file *file);
/* Adds to the file's texts, which begin again when its `text_count` is set to 0. */
void h5_add_text(h5_file *file, const char *text, size_t length);
bool h5_reserve_texts(h5_file *file, size_t count, size_t bytes);
gr_h5_texts h5_texts(const h5_file *file);

/* ---- types.c ---- */

/* A new type for the elements of a dtype. */
hid_t h5_type(gr_dtype dtype, H5T_order_t order);
/* A new type for UTF-8 strings, padded with zeros. */
hid_t h5_text_type(int64_t width);
/* Sets an object's kind, dtype and type, and adds any axes inside its elements to its shape. */
void h5_interpret(h5_object *o, hid_t stored);
void h5_refuse(h5_object *o, const char *format, ...) GR_PRINTF(2);

/* ---- objects.c ---- */

gr_h5_texts h5_names(gr_h5_object *object, bool of_attributes);
/* Outside a worker, it stops short of anything without a checksum, and sets `is_remote`. */
gr_h5_object *h5_open(gr_h5_object *parent, const char *name, gr_h5_opening how);
/* Reads the root's format version, refusing a newer one, and its tag and address. */
void h5_describe_root(h5_object *root);
/* Selects a region, or all for NULL, in the object's space. Returns a new space for it in memory.
 */
hid_t h5_select(h5_object *o, const gr_region *region);
/* Selects the first `rank` axes of a region in any space. */
void h5_select_box(hid_t space, int rank, const gr_region *box);

/* ---- blocks.c ---- */

static inline int64_t h5_blocks(const h5_object *o) {
    return gr_ceil_div(o->bytes, GR_BLOCK_BYTES);
}
/* Copies bytes from anywhere in the file. False, and no error, if it has none there. */
bool h5_peek(const h5_file *file, uint64_t at, void *data, int64_t bytes);
/* Whether the object at this address has the newer kind of header, which HDF5 checks. */
bool h5_has_checksummed_header(const h5_file *file, uint64_t address);
/* Adds the next bytes of a new dataset to its checksums. */
void h5_add_to_checksums(h5_object *o, const char *data, int64_t bytes);
/* Checks the blocks that hold these bytes of the object's data, each once. */
void h5_verify_range(h5_object *o, int64_t begin, int64_t end);
/* Copies all the contiguous data, and checks it as it goes. */
void h5_read_blocks(h5_object *o, void *data);
/* Copies a part of it. */
void h5_read_range(h5_object *o, int64_t begin, int64_t end, void *data);

/* ---- read.c ---- */

bool h5_can_supply(gr_h5_object *object, double count);
void h5_read(gr_h5_object *object, const gr_region *region, void *data);
void h5_read_rows(gr_h5_object *object, const int64_t *rows, int64_t count, void *data);
gr_h5_texts h5_read_texts(gr_h5_object *object);
void h5_verify(gr_h5_object *object);

/* ---- write.c ---- */

gr_h5_object *h5_add_group(gr_h5_object *parent, const char *name);
gr_h5_object *h5_add_dataset(gr_h5_object *parent, const char *name, gr_ints shape, gr_dtype dtype,
                             int64_t width);
void h5_write(gr_h5_object *dataset, const gr_region *region, const void *data);
void h5_add_link(gr_h5_object *parent, const char *name, const char *existing_path);
void h5_set_tag(gr_h5_object *object, const char *tag);
void h5_write_version(h5_object *root);
/* New creation properties of a class, without the times that would make equal files differ. */
hid_t h5_without_times(hid_t class);
