/* Whole files as plain bytes, for Lua. */
#include "bindings/io/bytes.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bindings/tensor/handles.h"
#include "runtime/core/tracing.h"
#include "runtime/io/net/download.h"
#include "runtime/io/stream.h"

void grb_make_folders(const char *path) { gr_make_folders(path); }

int grb_read_bytes(grb_state *state, const char *path) {
    size_t mark = grb_begin(state);
    gr_source source;
    gr_tensor *x = gr_poison();
    if (gr_untraced("use files") && gr_open_source(&source, path)) {
        x = gr_take_tensor(&source, GR_INTS(source.size), (gr_encoding){GR_UINT8}, GR_CPU);
        gr_close_source(&source);
    }
    return grb_end(state, mark, GR_TENSORS(x));
}

int grb_write_bytes(grb_state *state, const char *path, const char *bytes, double length) {
    size_t mark = grb_begin(state);
    gr_sink sink;
    if (gr_open_sink(&sink, path, length)) {
        gr_put(&sink, bytes, (int64_t)length);
        gr_close_sink(&sink);
    }
    return grb_end(state, mark, GRB_NOTHING);
}

int grb_memory_file(const char *bytes, double length) {
    if (!gr_untraced("use files")) return -1;
    int file = memfd_create("grain", MFD_CLOEXEC);
    if (!GR_REQUIRE(file >= 0, "cannot make a file in memory: %s", strerror(errno))) return -1;
    for (size_t at = 0; at < (size_t)length && !gr_failed();) {
        ssize_t written = write(file, bytes + at, (size_t)length - at);
        if (written >= 0) at += (size_t)written;
        else if (errno != EINTR) gr_fail("cannot make a file in memory: %s", strerror(errno));
    }
    if (gr_failed()) close(file);
    return gr_failed() ? -1 : file;
}

void grb_close_file(int descriptor) { close(descriptor); }
