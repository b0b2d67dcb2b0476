/* Reading through gzip, and out of tar archives. */
#include "runtime/io/gzip_tar.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "runtime/core/pool.h"
#include "runtime/core/tensor.h"

enum { READ_BYTES = 1 << 24 };

static void check_stream(gzFile file) {
    int status;
    gzerror(file, &status);
    if (status == Z_ERRNO) gr_fail("%s", strerror(errno));
    else if (status != Z_OK) gr_fail("its gzip stream is damaged or cut short");
}

static void fetch_from_gzip(gr_source *source, void *data, int64_t bytes) {
    for (int64_t done = 0, got; done < bytes && !gr_failed(); done += got) {
        got =
            gzread(source->handle, (char *)data + done, (unsigned)gr_min(bytes - done, READ_BYTES));
        check_stream(source->handle); /* every time, since the next call may clear the error */
        if (got <= 0) gr_fail("it is cut short");
    }
}

bool gr_open_gzip(gr_source *source, const char *path) {
    struct stat status;
    if (gr_failed() || !GR_REQUIRE(stat(path, &status) == 0, "%s", strerror(errno)) ||
        !GR_REQUIRE(S_ISREG(status.st_mode), "it is not a regular file"))
        return false;
    gzFile file = gzopen(path, "rbe");
    if (!GR_REQUIRE(file, "%s", strerror(errno))) return false;
    int64_t most = status.st_size * (gzdirect(file) ? 1 : GR_DEFLATE_BEST_RATIO);
    *source = (gr_source){0, most, fetch_from_gzip, file};
    return true;
}

bool gr_gzip_has_ended(gr_source *source) {
    gzFile file = source->handle;
    bool ended = gzgetc(file) == -1;
    check_stream(file);
    return ended;
}

void gr_close_gzip(gr_source *source) { gzclose(source->handle); }

/* ---- tar: each file is a header of one block, then its bytes, padded to whole blocks ---- */

enum { BLOCK = 512 };

typedef struct tar_header {
    char name[100], owner[24], size[12], time_and_checksum[20], type, link[100], mark[5], rest[250];
} tar_header;
_Static_assert(sizeof(tar_header) == BLOCK, "a header is one block");

static gr_tensor *take_bytes(gr_source *source, int64_t bytes) {
    return gr_take_tensor(source, GR_INTS(bytes), (gr_encoding){GR_UINT8}, GR_CPU);
}

static void pass_over(gr_source *source, int64_t bytes) {
    char block[BLOCK];
    while (bytes > 0 && gr_take(source, block, gr_min(bytes, BLOCK))) bytes -= BLOCK;
}

/* Returns false after the last file. */
static bool take_member(gr_source *source, const char *const *names, gr_tensors found) {
    tar_header header;
    if (!gr_take(source, &header, BLOCK) || !header.name[0] ||
        !GR_REQUIRE(memcmp(header.mark, "ustar", 5) == 0, "it is damaged, or not a tar archive"))
        return false;
    header.owner[0] = header.time_and_checksum[0] = '\0'; /* a full field has no end of its own */
    int64_t size = gr_max(strtoll(header.size, NULL, 8), 0),
            end = source->position + gr_round_up(size, BLOCK);
    const char *slash = strrchr(header.name, '/'), *name = slash ? slash + 1 : header.name;
    for (int i = 0; i < found.count; i++)
        if ((header.type == '0' || !header.type) && strcmp(name, names[i]) == 0)
            found.at[i] = take_bytes(source, size);
    pass_over(source, end - source->position);
    return true;
}

static void read_archive(const char *path, const char *const *names, gr_tensors found) {
    gr_source source;
    if (!gr_open_gzip(&source, path)) return;
    while (take_member(&source, names, found)) continue;
    while (!gr_failed() && !gr_gzip_has_ended(&source)) continue;
    for (int i = 0; i < found.count; i++)
        if (!found.at[i]) gr_fail("it has no %s", names[i]);
    gr_close_gzip(&source);
}

static gr_tensor *read_loose(const char *folder, const char *name) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    gr_source source;
    gr_tensor *bytes = gr_poison();
    if (gr_open_source(&source, path)) {
        bytes = take_bytes(&source, source.size);
        gr_close_source(&source);
    }
    gr_error_context("%s", name);
    return bytes;
}

gr_tensors gr_read_members(const char *path, const char *const *names, int count) {
    gr_tensors found = gr_list(count);
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISDIR(status.st_mode)) read_archive(path, names, found);
    else
        for (int i = 0; i < found.count && !gr_failed(); i++)
            found.at[i] = read_loose(path, names[i]);
    gr_error_context("%s", path);
    return found;
}
