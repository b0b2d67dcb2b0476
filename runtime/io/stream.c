/* Bytes in and out, and tensors as bytes. */
#include "runtime/io/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernels/cpu/parallel.h"
#include "runtime/core/pool.h"
#include "runtime/core/tensor.h"
#include "runtime/io/exchange.h"
#include "runtime/ops/ops.h"

enum { BUFFER_BYTES = 1 << 14, THREAD_BYTES = 1 << 18, PIECE_BYTES = 1 << 21, ENDED_EARLY = -1 };

static const bool HOST_IS_BIG_ENDIAN = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;

char *gr_scratch_text(const char *text, size_t length) {
    char *copy = gr_scratch(length + 1, 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

gr_named_tensors gr_named_list(int count) {
    const char **names = gr_scratch((size_t)count, sizeof *names);
    gr_tensors tensors = gr_list(count);
    return (gr_named_tensors){gr_failed() ? 0 : count, names, tensors.at};
}

void gr_add_named(gr_named_tensors *list, const char *name, gr_tensor *x) {
    int count = list->count;
    const char *copy = gr_failed() ? NULL : gr_scratch_text(name, strlen(name));
    bool is_full = (count & (count - 1)) == 0; /* its capacity is a power of two */
    gr_named_tensors grown = copy && is_full ? gr_named_list(count ? 2 * count : 1) : *list;
    if (gr_failed()) return;
    for (int i = 0; is_full && i < count; i++) {
        grown.names[i] = list->names[i];
        grown.tensors[i] = list->tensors[i];
    }
    grown.names[count] = copy;
    grown.tensors[count] = x;
    *list = (gr_named_tensors){count + 1, grown.names, grown.tensors};
}

void gr_add_note(gr_note **list, const char *key, const char *text) {
    gr_note *note = gr_failed() ? NULL : gr_scratch(1, sizeof *note);
    if (!note) return;
    *note =
        (gr_note){gr_scratch_text(key, strlen(key)), gr_scratch_text(text, strlen(text)), *list};
    if (!gr_failed()) *list = note;
}

/* ---- Files as sources ---- */

/* A file is read rather than mapped: a mapped one that shrank would end the process. */
typedef struct file {
    int descriptor;
    int64_t begin, end; /* the part of it that `buffer` holds */
    char buffer[BUFFER_BYTES];
} file;

typedef struct reading {
    int descriptor;
    char *data;
    int64_t offset, bytes;
    atomic_int error;
} reading;

static void read_share(void *job, gr_part part) {
    reading *r = job;
    gr_range share = gr_share(r->bytes, BUFFER_BYTES, part);
    for (int64_t at = share.begin; at < share.end && !r->error;) {
        ssize_t got = pread(r->descriptor, r->data + at, (size_t)(share.end - at), r->offset + at);
        if (got > 0) at += got;
        else if (got == 0 || errno != EINTR) r->error = got == 0 ? ENDED_EARLY : errno;
    }
}

/* From the page cache, the cost is faulting in fresh pages and copying, which threads can share. */
static bool read_range(const file *f, void *data, int64_t offset, int64_t bytes) {
    reading r = {f->descriptor, data, offset, bytes, 0};
    gr_parallel((int)gr_max(1, gr_min(gr_threads(), bytes / THREAD_BYTES)), read_share, &r);
    return GR_REQUIRE(!r.error, "%s",
                      r.error == ENDED_EARLY ? "it shrank while being read" : strerror(r.error));
}

static void fetch_from_file(gr_source *source, void *data, int64_t bytes) {
    file *f = source->handle;
    if (bytes > BUFFER_BYTES) {
        read_range(f, data, source->position, bytes);
        return;
    }
    if (source->position < f->begin || source->position + bytes > f->end) {
        f->begin = source->position;
        f->end = gr_min(f->begin + BUFFER_BYTES, source->size);
        if (!read_range(f, f->buffer, f->begin, f->end - f->begin)) return;
    }
    memcpy(data, f->buffer + (source->position - f->begin), (size_t)bytes);
}

bool gr_open_source(gr_source *source, const char *path) {
    file *f = gr_failed() ? NULL : gr_scratch(1, sizeof *f);
    if (!f) return false;
    struct stat status;
    f->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not block */
    if (!GR_REQUIRE(f->descriptor >= 0, "%s", strerror(errno))) return false;
    if (GR_REQUIRE(fstat(f->descriptor, &status) == 0 && S_ISREG(status.st_mode),
                   "it is not a regular file"))
        *source = (gr_source){0, status.st_size, fetch_from_file, f};
    else close(f->descriptor);
    return !gr_failed();
}

void gr_close_source(gr_source *source) { close(((file *)source->handle)->descriptor); }

/* ---- Reading ---- */

static bool has_bytes(const gr_source *source, int64_t bytes) {
    return !gr_failed() &&
           GR_REQUIRE(bytes >= 0 && bytes <= gr_bytes_left(source),
                      "it is cut short: it ends after %lld bytes", (long long)source->size);
}

bool gr_take(gr_source *source, void *data, int64_t bytes) {
    if (!has_bytes(source, bytes)) return false;
    if (bytes > 0) source->fetch(source, data, bytes);
    source->position += bytes;
    return !gr_failed();
}

uint64_t gr_take_number(gr_source *source, int bytes) {
    uint8_t digits[8];
    uint64_t number = 0;
    if (!gr_take(source, digits, bytes)) return 0;
    while (bytes > 0) number = number << 8 | digits[--bytes];
    return number;
}

char *gr_take_text(gr_source *source, int64_t bytes) {
    char *text = has_bytes(source, bytes) ? gr_scratch((size_t)bytes + 1, 1) : NULL;
    return text && gr_take(source, text, bytes) ? text : NULL;
}

int64_t gr_encoded_size(gr_encoding encoding) {
    return encoding.unsigned_size ? encoding.unsigned_size : gr_dtype_size(encoding.dtype);
}

double gr_encoded_bytes(gr_ints shape, gr_encoding encoding) {
    double bytes = (double)gr_encoded_size(encoding);
    for (int i = 0; i < shape.count; i++) bytes *= (double)shape.at[i];
    return bytes;
}

static void swap_bytes(void *data, int64_t count, int64_t size) {
    uint16_t *twos = data;
    uint32_t *fours = data;
    uint64_t *eights = data;
    for (int64_t i = 0; size == 2 && i < count; i++) twos[i] = __builtin_bswap16(twos[i]);
    for (int64_t i = 0; size == 4 && i < count; i++) fours[i] = __builtin_bswap32(fours[i]);
    for (int64_t i = 0; size == 8 && i < count; i++) eights[i] = __builtin_bswap64(eights[i]);
}

/* In place, so from the last element to the first. */
static void widen_unsigned(void *data, int64_t count, int size) {
    for (int64_t i = count - 1; i >= 0; i--) {
        if (size == 2) ((int32_t *)data)[i] = ((uint16_t *)data)[i];
        else if (size == 4) ((int64_t *)data)[i] = ((uint32_t *)data)[i];
        else if (!GR_REQUIRE(((int64_t *)data)[i] >= 0, "its uint64 value %llu is beyond int64",
                             (unsigned long long)((uint64_t *)data)[i]))
            return;
    }
}

void gr_take_elements(gr_source *source, gr_tensor *x, gr_encoding encoding) {
    uint8_t *bytes = x->data;
    int64_t count = gr_numel(x);
    if (!gr_take(source, bytes, count * gr_encoded_size(encoding))) return;
    if (encoding.big_endian != HOST_IS_BIG_ENDIAN)
        swap_bytes(bytes, count, gr_encoded_size(encoding));
    if (encoding.unsigned_size) widen_unsigned(bytes, count, encoding.unsigned_size);
    for (int64_t i = 0; encoding.dtype == GR_BOOL && i < count; i++) bytes[i] = bytes[i] != 0;
}

gr_tensor *gr_take_tensor(gr_source *source, gr_ints shape, gr_encoding encoding,
                          gr_device device) {
    double bytes = gr_encoded_bytes(shape, encoding);
    if (bytes > (double)gr_bytes_left(source))
        return gr_fail("it is cut short: shape %s needs %.0f bytes, but only %lld are left",
                       gr_ints_text(shape), bytes, (long long)gr_bytes_left(source));
    gr_tensor *x = gr_empty(shape, encoding.dtype, device);
    if (gr_failed()) return x;
    if (device == GR_META) source->position += (int64_t)bytes;
    else gr_take_elements(source, x, encoding);
    return gr_failed() ? gr_poison() : x;
}

/* ---- Writing ---- */

static void check_write(bool done) {
    if (!done) gr_fail("cannot write: %s", strerror(errno));
}

double gr_content_bytes(gr_named_tensors content) {
    double bytes = 0;
    for (int i = 0; i < content.count && !gr_failed(); i++)
        bytes += gr_encoded_bytes(gr_shape(content.tensors[i]),
                                  (gr_encoding){content.tensors[i]->dtype});
    return bytes;
}

bool gr_open_sink(gr_sink *sink, const char *path, double least_bytes) {
    if (!gr_replace_begin(&sink->replacement, path) ||
        !gr_replace_check_space(&sink->replacement, least_bytes))
        return false;
    sink->file = fopen(sink->replacement.draft, "wbe");
    check_write(sink->file);
    if (!sink->file) gr_replace_end(&sink->replacement);
    return sink->file;
}

void gr_close_sink(gr_sink *sink) {
    check_write(fclose(sink->file) == 0);
    gr_replace_end(&sink->replacement);
}

void gr_put(gr_sink *sink, const void *data, int64_t bytes) {
    if (!gr_failed() && bytes > 0) check_write(fwrite(data, (size_t)bytes, 1, sink->file) == 1);
}

gr_tensor *gr_encode(gr_tensor *x) {
    x = gr_contiguous(gr_to_device(gr_detach(x), GR_CPU));
    if (!HOST_IS_BIG_ENDIAN) return x;
    x = gr_clone(x);
    if (!gr_failed()) swap_bytes(x->data, gr_numel(x), gr_dtype_size(x->dtype));
    return x;
}

void gr_put_tensor(gr_sink *sink, gr_tensor *x) {
    size_t mark = gr_pool_begin();
    int64_t bytes = gr_numel(x) * gr_dtype_size(x->dtype);
    if (gr_failed() || bytes <= PIECE_BYTES || (x->device == GR_CPU && gr_is_contiguous(x))) {
        gr_put(sink, gr_encode(x)->data, bytes);
    } else if (x->shape[0] == 1) {
        gr_put_tensor(sink, gr_select(gr_detach(x), 0, 0));
    } else {
        int64_t half = x->shape[0] / 2;
        gr_put_tensor(sink, gr_narrow(gr_detach(x), 0, 0, half));
        gr_put_tensor(sink, gr_narrow(gr_detach(x), 0, half, x->shape[0] - half));
    }
    gr_pool_end(mark);
}
