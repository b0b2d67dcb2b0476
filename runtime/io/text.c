/* Text files as UTF-8: zlib decompresses them and iconv converts them. */
#include "runtime/io/text.h"

#include <iconv.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include "kernels/common/kernel.h"
#include "runtime/core/pool.h"
#include "runtime/io/stream.h"

enum { LARGE_BLOCK = 1 << 22 };
enum { PIECE = 1 << 16, WITH_GZIP_HEADER = 16, UTF8_PER_BYTE = 4 };

static const char UTF8_MARK[] = "\xef\xbb\xbf";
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

int64_t gr_count_lines(const char *begin, const char *end) {
    int64_t count = 0;
    for (const char *at = begin; (at = memchr(at, '\n', (size_t)(end - at))); at++) count++;
    for (const char *at = begin; (at = memchr(at, '\r', (size_t)(end - at))); at++)
        count += gr_line_end(at, end) == 1;
    return count;
}

static bool within(int64_t bytes, int64_t most, bool has_options) {
    return GR_REQUIRE(bytes <= most, "it holds more than %lld bytes%s", (long long)most,
                      has_options ? "; max_bytes raises that limit" : ", which is the limit");
}

/* Returns the size of all the members together. With `out` NULL, it only counts. */
static int64_t inflate_all(gr_span packed, char *out, int64_t most, bool has_options) {
    Bytef piece[PIECE];
    z_stream z = {.next_in = (Bytef *)packed.begin};
    int64_t size = 0;
    int status = inflateInit2(&z, MAX_WBITS + WITH_GZIP_HEADER);
    while (status == Z_OK && gr_keep_reading()) {
        z.avail_in = (uInt)gr_min(packed.end - (char *)z.next_in, PIECE);
        z.next_out = piece;
        z.avail_out = PIECE;
        status = inflate(&z, Z_NO_FLUSH);
        if (!within(size + PIECE - z.avail_out, most, has_options)) break;
        if (out) memcpy(out + size, piece, PIECE - z.avail_out);
        size += PIECE - z.avail_out;
        if (status == Z_STREAM_END && (char *)z.next_in < packed.end) status = inflateReset(&z);
    }
    inflateEnd(&z);
    if (status != Z_STREAM_END) gr_fail("its gzip stream is damaged or cut short");
    return size;
}

/* Counting first refuses a damaged or oversized stream before any memory is taken. */
static gr_span decompress(gr_span packed, int64_t most, bool has_options) {
    gr_span text = new_text((size_t)inflate_all(packed, NULL, most, has_options));
    if (text.begin) inflate_all(packed, text.begin, most, has_options);
    return text;
}

/* A byte-order mark overrules the option, as it does in a browser. */
static const char *declared_encoding(gr_span text, const char *option) {
    if (GR_STARTS(text, "\xff\xfe\0\0") || GR_STARTS(text, "\0\0\xfe\xff")) return "UTF-32";
    if (GR_STARTS(text, "\xff\xfe") || GR_STARTS(text, "\xfe\xff")) return "UTF-16";
    return option && !GR_STARTS(text, UTF8_MARK) ? option : "UTF-8";
}

#define NAME_IT(as) "name its encoding with the option 'encoding', as in encoding = \"" as "\""
#define CONVERT_IT "convert it to UTF-8"

static gr_span decode(gr_span bytes, const char *encoding, bool has_options) {
    gr_span text = new_text(size_of(bytes) * (strcmp(encoding, "UTF-8") == 0 ? 1 : UTF8_PER_BYTE));
    if (!text.begin) return NO_TEXT;
    iconv_t converter = iconv_open("UTF-8", encoding);
    if (!GR_REQUIRE((intptr_t)converter != -1, "iconv knows no encoding \"%s\"", encoding))
        return NO_TEXT;
    size_t left = size_of(bytes), room = size_of(text);
    text.end = text.begin;
    iconv(converter, &bytes.begin, &left, &text.end, &room);
    iconv(converter, NULL, NULL, &text.end, &room); /* gives up a letter that awaited an accent */
    iconv_close(converter);
    const char *zero = memchr(text.begin, 0, size_of(text));
    if (zero)
        gr_fail("line %lld holds a zero byte, so the file is damaged or is not %s text; %s",
                1 + (long long)gr_count_lines(text.begin, zero), encoding,
                has_options ? NAME_IT("UTF-16LE") : CONVERT_IT);
    if (left > 0)
        gr_fail("line %lld is not %s text (byte 0x%02X); %s",
                1 + (long long)gr_count_lines(text.begin, text.end), encoding,
                (unsigned char)*bytes.begin, has_options ? NAME_IT("WINDOWS-1252") : CONVERT_IT);
    if (GR_STARTS(text, UTF8_MARK)) text.begin += strlen(UTF8_MARK);
    return text;
}

/* Whether every byte is from 1 to 127. Such text is UTF-8 as it is, and most tables are. */
static bool is_ascii(gr_span text) {
    unsigned char all = 0;
    for (const char *at = text.begin; at < text.end; at++) all |= (unsigned char)(*at | (*at - 1));
    return all < 0x80;
}

gr_span gr_decode_text(gr_span bytes, const char *encoding, bool has_options) {
    gr_span text = !encoding && is_ascii(bytes)
                       ? bytes
                       : decode(bytes, declared_encoding(bytes, encoding), has_options);
    return gr_failed() ? NO_TEXT : text;
}

gr_span gr_read_unzipped(const char *path, int64_t most_bytes, bool has_options) {
    gr_source source;
    if (!gr_open_source(&source, path)) return NO_TEXT;
    gr_span text =
        within(source.size, most_bytes, has_options) ? new_text((size_t)source.size) : NO_TEXT;
    bool taken = text.begin && gr_take(&source, text.begin, source.size);
    gr_close_source(&source);
    if (!taken) return NO_TEXT;
    if (GR_STARTS(text, "\x1f\x8b")) text = decompress(text, most_bytes, has_options);
    return gr_failed() ? NO_TEXT : text;
}
