/* Reading the data of datasets and attributes: whole, by regions, by rows, or as strings. */
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/io/hdf5/module/hdf5_file.h"

enum { MAX_STRINGS = 1 << 26, LUA_VALUE_BYTES = 64 };
enum { CHUNKS_AT_ONCE = 512, MAX_UNSTORED_CHUNKS = 1 << 20 };

/* The memory that one byte of its data ends up taking. A string or a plain number becomes a Lua
 * value, and may have a list to itself on each axis. */
static double weight_of(const h5_object *o) {
    if (o->is.kind != GR_H5_TEXT && strcmp(o->is.tag, "plain") != 0) return 1;
    return 1 + (double)(LUA_VALUE_BYTES * o->is.shape.count) / (double)o->element_bytes;
}

bool h5_can_supply(gr_h5_object *object, double count) {
    h5_object *o = h5_of(object);
    double bytes = count * (double)o->element_bytes;
    if (!h5_is_intact(o->file)) return false;
    if (bytes <= o->backed_bytes) return true;
    /* Whole datasets add up. A part is gone once its reader lets go, as a stream does. */
    double unbacked = o->file->unbacked_bytes + (bytes - o->backed_bytes) * weight_of(o);
    if (count == (double)h5_count(object->shape)) o->file->unbacked_bytes = unbacked;
    return GR_REQUIRE(unbacked <= GR_MAX_UNBACKED_BYTES,
                      "it declares %.0f bytes of data, which is far more than the file stores",
                      bytes);
}

/* ---- Through HDF5 ---- */

/* A chunk that a filter could not shrink is stored without it, so only reading shows the need. */
static void blame_missing_filter(h5_object *o) {
    hid_t creation = H5Dget_create_plist(o->id);
    for (int i = 0; i < H5Pget_nfilters(creation); i++) {
        char name[48] = "";
        unsigned flags;
        H5Z_filter_t filter =
            H5Pget_filter2(creation, (unsigned)i, &flags, NULL, NULL, sizeof name, name, NULL);
        name[strcspn(name, ";")] = '\0';
        if (filter >= 0 && H5Zfilter_avail(filter) <= 0)
            h5_refuse(o, "it needs the filter %s (%d), which grain lacks; save it with gzip",
                      *name ? name : "number", filter);
    }
    h5_release(creation);
    if (o->is.kind != GR_H5_UNSUPPORTED) return;
    gr_clear_error();
    gr_fail("%s", o->is.problem);
}

/* Where an element begins in contiguous data: the first of a region, or its last. */
static int64_t byte_of(const h5_object *o, const gr_region *region, bool last) {
    int64_t index = 0;
    for (int axis = 0; axis < region->start.count; axis++)
        index = index * o->is.shape.at[axis] + region->start.at[axis] +
                (last ? (region->count.at[axis] - 1) * region->step.at[axis] : 0);
    return index * (o->bytes / h5_count(o->is.shape));
}

static int64_t chunks_along(const h5_object *o, const gr_region *box, int axis) {
    int64_t first = box->start.at[axis], count = box->count.at[axis], size = o->chunk.at[axis];
    return gr_min(count, (first + (count - 1) * box->step.at[axis]) / size - first / size + 1);
}

/* A dataset that stores none is filled in one go. */
static double chunks_in(const h5_object *o, const gr_region *box) {
    double chunks = o->most_chunks > 0;
    for (int axis = 0; axis < o->chunk.count; axis++) chunks *= (double)chunks_along(o, box, axis);
    return chunks;
}

/* The positions before a border between two chunks that lies near the middle of an axis. */
static int64_t count_in_first_half(const h5_object *o, const gr_region *box, int axis) {
    int64_t first = box->start.at[axis], step = gr_max(box->step.at[axis], 1);
    int64_t span = (box->count.at[axis] - 1) * step, size = o->chunk.at[axis];
    int64_t border = gr_min((first + span / 2) / size + 1, (first + span) / size) * size;
    return gr_ceil_div(border - first, step);
}

/* One read of a region, whose space in memory is `memory`. */
typedef struct reading {
    h5_object *object;
    hid_t memory, transfer;
    void *data;
} reading;

/* Reads `box` of the file into the same box at `corner` in memory. HDF5 takes 4 KB for each chunk
 * that one call touches, so a box of many is halved, between two chunks. */
static void read_box(const reading *r, gr_region box, gr_ints corner) {
    h5_object *o = r->object;
    double chunks = chunks_in(o, &box);
    if (gr_failed()) return;
    if (chunks > CHUNKS_AT_ONCE) {
        int axis = 0;
        while (chunks_along(o, &box, axis) == 1) axis++;
        gr_region rest = box;
        box.count.at[axis] = count_in_first_half(o, &box, axis);
        read_box(r, box, corner);
        rest.start.at[axis] += box.count.at[axis] * box.step.at[axis];
        rest.count.at[axis] -= box.count.at[axis];
        corner.at[axis] += box.count.at[axis];
        read_box(r, rest, corner);
        return;
    }
    h5_expect_work((double)(h5_count(box.count) * o->element_bytes) +
                   fmin(chunks, o->most_chunks) * o->chunk_bytes);
    h5_select_box(o->space, o->space_rank, &box);
    box.start = corner;
    for (int axis = 0; axis < o->space_rank; axis++) box.step.at[axis] = 1;
    h5_select_box(r->memory, o->space_rank, &box);
    if (!gr_failed() &&
        h5_check(H5Dread(o->id, o->type, r->memory, o->space, r->transfer, r->data)) < 0)
        blame_missing_filter(o);
}

static gr_region whole(const h5_object *o) {
    int rank = o->is.shape.count;
    gr_region region = {{rank, {0}}, o->is.shape, {rank, {0}}};
    for (int axis = 0; axis < rank; axis++) region.step.at[axis] = 1;
    return region;
}

static void read_converted(h5_object *o, const gr_region *region, hid_t transfer, void *data) {
    gr_region box = region ? *region : whole(o);
    if (o->is_attribute) {
        h5_expect_work((double)h5_count(box.count) * GR_WORK_PER_TEXT);
        h5_check(H5Aread(o->id, o->type, data));
        return;
    }
    for (int axis = o->space_rank; axis < box.count.count; axis++)
        if (box.count.at[axis] != o->is.shape.at[axis])
            gr_fail("a slice cannot cut the arrays that are its elements");
    if (chunks_in(o, &box) > o->most_chunks + MAX_UNSTORED_CHUNKS)
        gr_fail("it declares %.0f chunks, which is far more than the file stores",
                chunks_in(o, &box));
    if (!region) h5_verify_range(o, 0, o->bytes);
    else h5_verify_range(o, byte_of(o, region, false), byte_of(o, region, true) + 1);
    if (gr_failed()) return;
    reading r = {o, h5_select(o, &box), transfer, data};
    read_box(&r, box, (gr_ints){o->space_rank, {0}});
    h5_release(r.memory);
}

/* ---- Numbers ---- */

static void settle(h5_object *o, void *data, int64_t count) {
    uint8_t *bytes = data;
    const uint64_t *wide = data;
    if (gr_failed()) return;
    for (int64_t i = 0; o->is.dtype == GR_BOOL && i < count; i++) bytes[i] = bytes[i] != 0;
    for (int64_t i = 0; o->is_uint64 && i < count; i++) {
        if (wide[i] <= INT64_MAX) continue;
        h5_refuse(o, "its uint64 value %llu is beyond int64", (unsigned long long)wide[i]);
        gr_fail("%s", o->is.problem);
        return;
    }
}

void h5_read(gr_h5_object *object, const gr_region *region, void *data) {
    h5_object *o = h5_of(object);
    int64_t count = h5_count(region ? region->count : object->shape);
    if (!h5_is_intact(o->file) || count == 0) return;
    if (o->is_direct && !region) h5_read_blocks(o, data);
    else read_converted(o, region, H5P_DEFAULT, data);
    if (object->kind == GR_H5_NUMBERS) settle(o, data, count);
}

void h5_verify(gr_h5_object *object) {
    h5_object *o = h5_of(object);
    if (h5_is_intact(o->file)) h5_verify_range(o, 0, o->bytes);
}

/* ---- Rows ---- */

/* Rows that follow each other both in the file and in the result. */
typedef struct run {
    int64_t row, place, count;
} run;

static int by_row(const void *a, const void *b) {
    int64_t first = ((const run *)a)->row, second = ((const run *)b)->row;
    return (first > second) - (first < second);
}

/* Sorted, so that the rows of one chunk are read while it is in the cache. */
static int64_t find_runs(const int64_t *rows, int64_t count, run *runs) {
    int64_t found = 0;
    for (int64_t i = 0; i < count; i++) {
        if (i > 0 && rows[i] == rows[i - 1] + 1) runs[found - 1].count++;
        else runs[found++] = (run){rows[i], i, 1};
    }
    qsort(runs, (size_t)found, sizeof *runs, by_row);
    return found;
}

static void read_run(h5_object *o, run r, int64_t row_bytes, char *data) {
    if (o->is_direct) {
        h5_read_range(o, r.row * row_bytes, (r.row + r.count) * row_bytes, data);
        return;
    }
    gr_region region = whole(o);
    region.start.at[0] = r.row;
    region.count.at[0] = r.count;
    read_converted(o, &region, H5P_DEFAULT, data);
}

void h5_read_rows(gr_h5_object *object, const int64_t *rows, int64_t count, void *data) {
    h5_object *o = h5_of(object);
    if (!h5_is_intact(o->file) || h5_count(object->shape) == 0) return;
    run *runs = h5_allocate(count, sizeof *runs);
    int64_t found = runs ? find_runs(rows, count, runs) : 0;
    int64_t elements = h5_count(object->shape) / object->shape.at[0];
    int64_t row_bytes = elements * o->element_bytes, stored = o->bytes / object->shape.at[0];
    for (const run *r = runs; r < runs + found && !gr_failed(); r++) {
        if (data) read_run(o, *r, row_bytes, (char *)data + r->place * row_bytes);
        else if (stored > 0)
            posix_fadvise(o->file->descriptor, o->offset + r->row * stored, r->count * stored,
                          POSIX_FADV_WILLNEED);
    }
    free(runs);
    if (data) settle(o, data, count * elements);
}

/* ---- Strings ---- */

static size_t length_of(const char *text, size_t width, H5T_str_t padding) {
    if (padding == H5T_STR_NULLTERM) return strnlen(text, width);
    while (width > 0 && text[width - 1] == (padding == H5T_STR_SPACEPAD ? ' ' : '\0')) width--;
    return width;
}

/* Many elements may refer to one long string, so their total is held to what the file can store. */
static void *allocate_within(size_t bytes, void *allowance) {
    h5_expect_work((double)bytes + GR_WORK_PER_TEXT);
    return (*(double *)allowance -= (double)bytes) >= 0 ? malloc(bytes) : NULL;
}

static void read_variable_texts(h5_object *o, char **texts, int64_t count) {
    double allowance = (double)o->file->size + (double)count + GR_MAX_UNBACKED_BYTES;
    hid_t transfer = h5_check(H5Pcreate(H5P_DATASET_XFER));
    H5Pset_vlen_mem_manager(transfer, allocate_within, &allowance, NULL, NULL);
    read_converted(o, NULL, transfer, texts);
    h5_release(transfer);
    /* After a failure, the pointers may be anything. */
    for (int64_t i = 0, valid = gr_failed() ? 0 : count; i < valid; i++) {
        h5_add_text(o->file, texts[i] ? texts[i] : "", texts[i] ? strlen(texts[i]) : 0);
        free(texts[i]);
    }
}

/* The strings of an array, and the lists within it that hold them. */
static int64_t count_items(gr_ints shape) {
    int64_t items = 0;
    for (; shape.count > 0; shape.count--) items += h5_count(shape);
    return items;
}

gr_h5_texts h5_read_texts(gr_h5_object *object) {
    h5_object *o = h5_of(object);
    int64_t count = h5_count(object->shape), width = o->element_bytes;
    bool is_text = object->kind == GR_H5_TEXT;
    o->file->text_count = 0;
    if (is_text && count > 0 && count_items(object->shape) > MAX_STRINGS)
        gr_fail("it has more than %d strings and lists of them", MAX_STRINGS);
    char *data = h5_can_supply(object, (double)count) ? h5_allocate(count, (size_t)width) : NULL;
    if (data && o->is_variable_text && count > 0) {
        read_variable_texts(o, (char **)data, count);
    } else if (data) {
        h5_read(object, NULL, data);
        if (!is_text) h5_add_text(o->file, data, (size_t)(count * width));
        for (int64_t i = 0; is_text && i < count && !gr_failed(); i++)
            h5_add_text(o->file, data + i * width,
                        length_of(data + i * width, (size_t)width, o->padding));
    }
    free(data);
    return h5_texts(o->file);
}
