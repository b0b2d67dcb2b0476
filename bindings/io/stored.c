/* Parts of files, and tensors that are still in them, for Lua. */
#include "bindings/io/stored.h"

#include <string.h>
#include <sys/stat.h>

#include "bindings/tensor/handles.h"
#include "runtime/core/tracing.h"
#include "runtime/io/stored_tensor.h"
#include "runtime/io/zip/archive.h"

bool grb_stamp_of(const char *path, grb_stamp *stamp) {
    struct stat about;
    if (stat(path, &about) != 0) return false;
    *stamp = (grb_stamp){(double)about.st_size, (double)about.st_ino, (double)about.st_mtim.tv_sec,
                         (double)about.st_mtim.tv_nsec};
    return true;
}

static bool has_stamp(const char *path, const grb_stamp *stamp) {
    grb_stamp now;
    return GR_REQUIRE(grb_stamp_of(path, &now) && now.size == stamp->size &&
                          now.inode == stamp->inode && now.seconds == stamp->seconds &&
                          now.nanoseconds == stamp->nanoseconds,
                      "the file has changed since it was opened");
}

/* A range, and the file that it is read from. */
typedef struct opened {
    gr_source file, part;
} opened;

static bool open_part(opened *o, const char *path, const grb_stamp *stamp,
                      const grb_byte_range *e) {
    if (!gr_untraced("use files") || !gr_open_source(&o->file, path)) return false;
    gr_byte_range range = {(int64_t)e->offset, (int64_t)e->size, (int64_t)e->deflated_size,
                           (uint32_t)e->crc};
    if (has_stamp(path, stamp) && gr_open_range(&o->part, &o->file, range)) return true;
    gr_close_source(&o->file);
    return false;
}

static void close_part(opened *o) {
    gr_close_range(&o->part);
    gr_close_source(&o->file);
}

int grb_read_range(const char *path, const grb_stamp *stamp, const grb_byte_range *range,
                   char *bytes) {
    size_t mark = gr_pool_begin();
    opened o;
    if (open_part(&o, path, stamp, range)) {
        gr_take(&o.part, bytes, o.part.size);
        close_part(&o);
    }
    gr_pool_end(mark);
    return gr_failed() ? -1 : 0;
}

static gr_stored_tensor stored_tensor(const grb_stored *given) {
    gr_stored_tensor stored = {.first = (int64_t)given->first};
    if (!gr_set_stored_type(&stored, given->type))
        gr_fail("grain has no dtype for %s", given->type);
    stored.encoding.big_endian = given->big_endian;
    stored.shape.count = stored.strides.count = given->rank;
    for (int i = 0; i < given->rank; i++) {
        stored.shape.at[i] = (int64_t)given->shape[i];
        stored.strides.at[i] = (int64_t)given->strides[i];
    }
    return stored;
}

int grb_read_stored(grb_state *state, const char *path, const grb_stamp *stamp,
                    const grb_byte_range *range, const grb_stored *stored, double target) {
    size_t mark = grb_begin(state);
    gr_stored_tensor tensor = stored_tensor(stored);
    gr_tensor *x = grb_tensor(state, target);
    opened o;
    if (open_part(&o, path, stamp, range)) {
        gr_read_stored(&o.part, &tensor, x);
        close_part(&o);
    }
    return grb_end(state, mark, GRB_NOTHING);
}

int grb_new_target(grb_state *state, double like) {
    size_t mark = grb_begin(state);
    const gr_tensor *model = grb_tensor(state, like);
    gr_tensor *x = gr_empty(gr_shape(model), model->dtype, model->device);
    if (!gr_failed()) grb_expect_to_keep(state, x->storage->bytes);
    return grb_end(state, mark, GR_TENSORS(x));
}

int grb_view_stored(grb_state *state, double elements, const grb_stored *stored) {
    size_t mark = grb_begin(state);
    gr_stored_tensor tensor = stored_tensor(stored);
    gr_tensor *x = gr_view_stored(grb_tensor(state, elements), &tensor);
    return grb_end(state, mark, GR_TENSORS(x));
}

int grb_zip_members(grb_state *state, const char *path, const char **names,
                    const grb_byte_range **ranges, int *count) {
    size_t mark = grb_begin(state);
    gr_zip_directory directory = gr_zip_locate(path);
    int64_t bytes = 0;
    for (int i = 0; i < directory.count; i++) bytes += (int64_t)strlen(directory.names[i]) + 1;
    gr_tensor *texts = gr_empty(GR_INTS(bytes), GR_UINT8, GR_CPU);
    gr_tensor *rows = gr_empty(GR_INTS(directory.count, 4), GR_FLOAT64, GR_CPU);
    char *next = texts->data;
    for (int i = 0; i < directory.count && !gr_failed(); i++) {
        gr_byte_range e = directory.ranges[i];
        next = stpcpy(next, directory.names[i]) + 1;
        ((grb_byte_range *)rows->data)[i] =
            (grb_byte_range){(double)e.offset, (double)e.size, (double)e.deflated_size, e.crc};
    }
    *names = texts->data;
    *ranges = rows->data;
    *count = directory.count;
    return grb_end(state, mark, GR_TENSORS(texts, rows));
}
