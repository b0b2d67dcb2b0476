/* The zip module: an archive's members as sources, through libzip. */
#include <errno.h>
#include <string.h>
#include <zip.h>

#include "runtime/io/crc32.h"
#include "runtime/io/zip/archive.h"

enum { READ_BYTES = 1 << 20, MOST_MEMBERS = 1 << 20 };

static void report(zip_error_t *error) {
    int code = zip_error_code_zip(error);
    if (code == ZIP_ER_NOZIP) gr_fail("it is cut short, or not a zip archive");
    else if (code == ZIP_ER_INCONS)
        gr_fail("its directory disagrees with its members: it is damaged, or was padded or zipped "
                "through a pipe");
    else gr_fail("%s", zip_error_strerror(error));
    zip_error_fini(error);
}

static zip_t *open_archive(const char *path, int flags) {
    int code = 0;
    zip_t *archive = zip_open(path, flags, &code);
    if (archive) return archive;
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    report(&error);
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

/* libzip does not say where a member's bytes lie, but reading the first leaves `stream` after it.
 */
static gr_byte_range range_of(zip_t *archive, FILE *stream, const zip_stat_t *member) {
    bool is_deflated = member->comp_method == ZIP_CM_DEFLATE;
    gr_byte_range range = {0, (int64_t)member->size, is_deflated ? (int64_t)member->comp_size : 0,
                           member->crc};
    if (member->size == 0 || !GR_REQUIRE(is_deflated || member->comp_method == ZIP_CM_STORE,
                                         "it is compressed by a method other than deflate"))
        return range;
    zip_file_t *file = zip_fopen_index(archive, member->index, ZIP_FL_COMPRESSED);
    if (!GR_REQUIRE(file, "%s", zip_strerror(archive))) return range;
    if (GR_REQUIRE(zip_fread(file, &(char){0}, 1) == 1, "it is cut short"))
        range.offset = ftello(stream) - 1;
    zip_fclose(file);
    return range;
}

/* ZIP_CHECKCONS is not asked for, since PyTorch leaves the sizes out of its members' own headers.
 */
static void locate(const char *path, int64_t file_bytes, gr_zip_locator *found, void *job) {
    FILE *stream = fopen(path, "rbe");
    if (!GR_REQUIRE(stream, "%s", strerror(errno))) return;
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *source = zip_source_filep_create(stream, 0, -1, &error); /* which closes it */
    zip_t *archive = source ? zip_open_from_source(source, ZIP_RDONLY, &error) : NULL;
    if (!archive) {
        report(&error);
        if (source) zip_source_free(source);
        else fclose(stream);
        return;
    }
    uint64_t unclaimed = (uint64_t)file_bytes;
    int64_t count = zip_get_num_entries(archive, 0);
    if (count > MOST_MEMBERS) gr_fail("it has over %d members", MOST_MEMBERS);
    for (int i = 0; i < count && !gr_failed(); i++) {
        zip_stat_t member;
        if (!GR_REQUIRE(zip_stat_index(archive, (uint64_t)i, 0, &member) == 0, "%s",
                        zip_strerror(archive)))
            break;
        if (is_plausible(&member, &unclaimed))
            found(job, (int)count, member.name, range_of(archive, stream, &member));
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

static uint32_t add_to_crc(uint32_t crc, const void *data, size_t bytes) {
    return CRC32(crc, data, bytes);
}

GR_FOR_MODULES const gr_zip gr_zip_module = {read_archive, locate, write_archive, add_to_crc};
