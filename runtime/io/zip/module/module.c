/* The zip module: an archive's members as sources, through libzip. */
#include <string.h>
#include <zip.h>

#include "runtime/io/zip/archive.h"

enum { READ_BYTES = 1 << 20 };

static zip_t *open_archive(const char *path, int flags) {
    int code = 0;
    zip_t *archive = zip_open(path, flags, &code);
    if (archive) return archive;
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    if (code == ZIP_ER_NOZIP) gr_fail("it is cut short, or not a zip archive");
    else if (code == ZIP_ER_INCONS)
        gr_fail("its directory disagrees with its members: it is damaged, or was padded or zipped "
                "through a pipe");
    else gr_fail("%s", zip_error_strerror(&error));
    zip_error_fini(&error);
    return NULL;
}

/* In pieces, so that the checksum finds the bytes still in the cache. */
static void fetch(gr_source *source, void *data, int64_t bytes) {
    zip_file_t *file = source->handle;
    int64_t done = 0, got = 0;
    do {
        int64_t piece = bytes - done < READ_BYTES ? bytes - done : READ_BYTES;
        got = zip_fread(file, (char *)data + done, (zip_uint64_t)piece);
    } while (got > 0 && (done += got) < bytes);
    /* libzip compares checksums only when it meets the end. */
    if (got > 0 && bytes == gr_bytes_left(source)) done += got = zip_fread(file, &(char){0}, 1);
    if (got < 0 || done != bytes)
        gr_fail("it is damaged: %s", got < 0 ? zip_file_strerror(file) : "its length is wrong");
}

/* `unclaimed` is what the earlier members have left of the file, as no two may share bytes. */
static bool is_plausible(const zip_stat_t *member, uint64_t *unclaimed) {
    uint64_t ratio = member->comp_method == ZIP_CM_STORE ? 1 : GR_DEFLATE_BEST_RATIO;
    bool fits = member->comp_size <= *unclaimed && member->size <= member->comp_size * ratio;
    *unclaimed -= member->comp_size;
    return GR_REQUIRE(fits, "it declares %llu bytes, which is more than the archive can hold",
                      (unsigned long long)member->size);
}

static void read_archive(const char *path, int64_t file_bytes, gr_zip_visitor *visit, void *job) {
    /* No checksum covers a name, but the directory and the member each have it. */
    zip_t *archive = open_archive(path, ZIP_RDONLY | ZIP_CHECKCONS);
    if (!archive) return;
    uint64_t unclaimed = (uint64_t)file_bytes, count = (uint64_t)zip_get_num_entries(archive, 0);
    for (uint64_t i = 0; i < count && !gr_failed(); i++) {
        zip_stat_t member;
        if (!GR_REQUIRE(zip_stat_index(archive, i, 0, &member) == 0, "%s", zip_strerror(archive)))
            break;
        zip_file_t *file =
            is_plausible(&member, &unclaimed) ? zip_fopen_index(archive, i, 0) : NULL;
        if (GR_REQUIRE(file, "%s", zip_strerror(archive))) {
            const char *comment = zip_file_get_comment(archive, i, NULL, ZIP_FL_ENC_RAW);
            visit(job, member.name, comment ? comment : "",
                  &(gr_source){0, (int64_t)member.size, fetch, file});
            zip_fclose(file);
        }
        gr_error_context("%s", member.name);
    }
    zip_discard(archive);
}

static bool add_member(zip_t *archive, const gr_zip_member *member) {
    zip_buffer_fragment_t parts[] = {{(void *)member->head, (zip_uint64_t)member->head_bytes},
                                     {(void *)member->body, (zip_uint64_t)member->body_bytes}};
    zip_source_t *source =
        zip_source_buffer_fragment(archive, parts, member->body_bytes ? 2 : 1, 0);
    int64_t index = source ? zip_file_add(archive, member->name, source, ZIP_FL_ENC_UTF_8) : -1;
    if (index < 0) zip_source_free(source);
    uint16_t length = member->comment ? (uint16_t)strlen(member->comment) : 0;
    return index >= 0 && zip_set_file_compression(archive, (uint64_t)index, ZIP_CM_STORE, 0) == 0 &&
           zip_file_set_comment(archive, (uint64_t)index, member->comment, length, 0) == 0;
}

static void write_archive(const char *path, const gr_zip_member *members, int count) {
    zip_t *archive = open_archive(path, ZIP_CREATE | ZIP_TRUNCATE);
    if (!archive) return;
    int added = 0;
    while (added < count && add_member(archive, &members[added])) added++;
    if (added == count && zip_close(archive) == 0) return;
    gr_fail("cannot write%s%s: %s", added < count ? " " : "",
            added < count ? members[added].name : "", zip_strerror(archive));
    zip_discard(archive);
}

GR_FOR_MODULES const gr_zip gr_zip_module = {read_archive, write_archive};
