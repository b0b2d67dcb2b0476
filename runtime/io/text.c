/* Text files as UTF-8: zlib decompresses them and iconv converts them. */
#include "runtime/io/text.h"

#include <iconv.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include "kernels/kernel.h"
#include "runtime/core/pool.h"
#include "runtime/io/stream.h"

enum { LARGE_BLOCK = 1 << 22 };
enum { PIECE = 1 << 16, WITH_GZIP_HEADER = 16, UTF8_PER_BYTE = 4, LONGEST_ACCENTED_RUN = 3 };

static const gr_span NO_TEXT = {NULL, NULL};

static size_t size_of(gr_span text) { return (size_t)(text.end - text.begin); }

void gr_prefer_huge_pages(void *block, size_t bytes) {
#ifdef MADV_HUGEPAGE
    size_t before = (uintptr_t)block % (size_t)sysconf(_SC_PAGESIZE);
    if (bytes >= LARGE_BLOCK) madvise((char *)block - before, before + bytes, MADV_HUGEPAGE);
#endif
}

static gr_span new_text(size_t bytes) {
    char *begin = gr_failed() ? NULL : gr_scratch(bytes + 1, 1);
    if (!begin) return NO_TEXT;
    gr_prefer_huge_pages(begin, bytes);
    return (gr_span){begin, begin + bytes};
}

static bool has_prefix(gr_span text, const char *prefix, size_t length) {
    return size_of(text) >= length && memcmp(text.begin, prefix, length) == 0;
}
#define STARTS(text, literal) has_prefix(text, literal, sizeof(literal) - 1)

int64_t gr_count_lines(const char *begin, const char *end) {
    int64_t count = 0;
    for (const char *at = begin; (at = memchr(at, '\n', (size_t)(end - at))); at++) count++;
    for (const char *at = begin; (at = memchr(at, '\r', (size_t)(end - at))); at++)
        count += gr_line_end(at, end) == 1;
    return count;
}

static bool within(int64_t bytes, int64_t most) {
    return GR_REQUIRE(bytes <= most, "it holds more than %lld bytes; max_bytes raises that limit",
                      (long long)most);
}

/* ---- gzip ---- */

/* Returns the size of all the members together. With `out` NULL, it only counts. */
static int64_t inflate_all(gr_span packed, char *out, int64_t most) {
    Bytef piece[PIECE];
    z_stream z = {.next_in = (Bytef *)packed.begin};
    int64_t size = 0;
    int status = inflateInit2(&z, MAX_WBITS + WITH_GZIP_HEADER);
    while (status == Z_OK && gr_keep_reading()) {
        z.avail_in = (uInt)gr_min(packed.end - (char *)z.next_in, PIECE);
        z.next_out = piece;
        z.avail_out = PIECE;
        status = inflate(&z, Z_NO_FLUSH);
        if (!within(size + PIECE - z.avail_out, most)) break;
        if (out) memcpy(out + size, piece, PIECE - z.avail_out);
        size += PIECE - z.avail_out;
        if (status == Z_STREAM_END && (char *)z.next_in < packed.end) status = inflateReset(&z);
    }
    inflateEnd(&z);
    if (status != Z_STREAM_END) gr_fail("its gzip stream is damaged or cut short");
    return size;
}

/* Counting first refuses a damaged or oversized stream before any memory is taken. */
static gr_span decompress(gr_span packed, int64_t most) {
    gr_span text = new_text((size_t)inflate_all(packed, NULL, most));
    if (text.begin) inflate_all(packed, text.begin, most);
    return text;
}

/* ---- Encodings ---- */

static bool open_converter(iconv_t *converter, const char *encoding) {
    *converter = iconv_open("UTF-8", encoding);
    return GR_REQUIRE((intptr_t)*converter != -1, "iconv knows no encoding \"%s\"", encoding);
}

static gr_span decode_as(gr_span text, const char *encoding) {
    iconv_t converter;
    gr_span out = new_text(size_of(text) * UTF8_PER_BYTE);
    if (!out.begin || !open_converter(&converter, encoding)) return NO_TEXT;
    size_t left = size_of(text), room = size_of(out);
    out.end = out.begin;
    iconv(converter, &text.begin, &left, &out.end, &room);
    if (left == 0) iconv(converter, NULL, NULL, &out.end, &room);
    else
        gr_fail("line %lld is not %s text; name the file's own with the option 'encoding'",
                1 + (long long)gr_count_lines(out.begin, out.end), encoding);
    iconv_close(converter);
    return out;
}

/* By the byte-order mark, or else by the zeroes that an ASCII character has in UTF-16. */
static const char *wide_encoding(gr_span text) {
    if (STARTS(text, "\xff\xfe\0\0") || STARTS(text, "\0\0\xfe\xff")) return "UTF-32";
    if (STARTS(text, "\xff\xfe") || STARTS(text, "\xfe\xff")) return "UTF-16";
    if (size_of(text) < 2 || !text.begin[0] == !text.begin[1]) return NULL;
    return text.begin[0] ? "UTF-16LE" : "UTF-16BE";
}

static bool is_ascii(char byte) { return (unsigned char)byte < 0x80; }

/* Any bytes are valid Latin-1, so this looks at their spacing: Western words have a few accents,
 * where those of other scripts are all outside ASCII. Returns the first such word, or the end. */
static const char *other_script(gr_span text) {
    for (int run = 0; text.begin < text.end; text.begin++) {
        run = is_ascii(*text.begin) ? 0 : run + 1;
        if (run > LONGEST_ACCENTED_RUN) break;
    }
    return text.begin;
}

static gr_span skip_ascii(gr_span text) {
    for (uint64_t word; size_of(text) >= sizeof word; text.begin += sizeof word) {
        memcpy(&word, text.begin, sizeof word);
        if (word & 0x8080808080808080) break;
    }
    while (text.begin < text.end && is_ascii(*text.begin)) text.begin++;
    return text;
}

/* The first byte that is not UTF-8, or the end. iconv is slow, so it is spared the ASCII. */
static const char *first_invalid(gr_span text) {
    iconv_t converter;
    if (text.begin == text.end || !open_converter(&converter, "UTF-8")) return text.end;
    for (; text.begin < text.end; text = skip_ascii(text)) {
        char copy[256], *out = copy, *run = text.begin;
        size_t left = 0, room = sizeof copy;
        while (left < room && left < size_of(text) && !is_ascii(run[left])) left++;
        iconv(converter, &text.begin, &left, &out, &room);
        if (text.begin == run) break;
    }
    iconv_close(converter);
    return text.begin;
}

static gr_span decode_narrow(gr_span text) {
    gr_span rest = skip_ascii(text);
    const char *invalid = first_invalid(rest);
    if (invalid == text.end) return text;
    if (invalid == rest.begin && other_script(rest) == text.end)
        return decode_as(text, "WINDOWS-1252"); /* Latin-1, as spreadsheets write it */
    gr_fail(
        "line %lld is not UTF-8, and the file does not look like Latin-1; name its encoding, as "
        "in encoding = \"WINDOWS-1251\"",
        1 + (long long)gr_count_lines(text.begin, invalid));
    return NO_TEXT;
}

/* What a file is that people mistake for text, and what to do about it; or NULL. */
static const char *other_format(gr_span text) {
    if (STARTS(text, "PK\3\4") || STARTS(text, "\xd0\xcf\x11\xe0"))
        return "a workbook or a zip archive, not text; save it as CSV, or unpack it";
    if (STARTS(text, "BZh91AY") || STARTS(text, "\3757zXZ") || STARTS(text, "\x28\xb5\x2f\xfd"))
        return "compressed with bzip2, xz or zstd, of which none is read; unpack it, or use gzip";
    if (STARTS(text, "PAR1\x15")) return "Parquet, not text; save it as CSV";
    if (STARTS(text, "version https://git-lfs"))
        return "only Git LFS's pointer to the file; run git lfs pull";
    while (text.begin < text.end && gr_line_end(text.begin, text.end)) text.begin++;
    if (STARTS(text, "<!DOCTYPE") || STARTS(text, "<!doctype") || STARTS(text, "<html"))
        return "a web page; download the raw file that the page shows";
    return NULL;
}

static gr_span decode(gr_span text, const char *encoding) {
    const char *other = other_format(text);
    if (other) return gr_fail("it is %s", other), NO_TEXT;
    if (!encoding) encoding = wide_encoding(text);
    text = encoding ? decode_as(text, encoding) : decode_narrow(text);
    if (gr_failed() || !text.begin) return NO_TEXT;
    if (STARTS(text, "\xef\xbb\xbf")) text.begin += 3;
    const char *zero = memchr(text.begin, 0, size_of(text));
    if (zero)
        gr_fail("line %lld holds a zero byte, so the file is damaged or is not text",
                1 + (long long)gr_count_lines(text.begin, zero));
    return text;
}

gr_span gr_read_text(const char *path, const char *encoding, int64_t most_bytes) {
    gr_source source;
    if (!gr_open_source(&source, path)) return NO_TEXT;
    gr_span text = within(source.size, most_bytes) ? new_text((size_t)source.size) : NO_TEXT;
    bool taken = text.begin && gr_take(&source, text.begin, source.size);
    gr_close_source(&source);
    if (!taken) return NO_TEXT;
    if (STARTS(text, "\x1f\x8b")) text = decompress(text, most_bytes);
    if (!gr_failed()) text = decode(text, encoding);
    return gr_failed() ? NO_TEXT : text;
}
