/* BMP. stb_image reads those with colours in their pixels. It gives no palette's indices and knows
 * no run lengths, so the rows of an image with a palette are read here. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/io/image/raster.h"

#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_ASSERT(condition) ((void)0)
#include <stb_image.h>

enum { FILE_HEADER = 14, OS2_HEADER = 12, LARGEST_HEADER = 255, LARGEST_PALETTE = 256 * 4 };
enum { PLAIN, RUNS_OF_8, RUNS_OF_4, MASKED }; /* the kinds of compression */

typedef struct bitmap {
    const uint8_t *bytes;        /* until the rows are read, only the headers and the palette */
    size_t size, header, pixels; /* the size of the second header, and the place of the rows */
    size_t bits, compression, row_bytes;
    bool top_down;
} bitmap;

/* Past the end, a number reads as 0. */
static size_t number_at(const bitmap *b, size_t place, size_t bytes) {
    size_t value = 0;
    for (size_t i = bytes; place + bytes <= b->size && i > 0; i--)
        value = value << 8 | b->bytes[place + i - 1];
    return value;
}

static void read_palette(const bitmap *b, gr_raster *raster) {
    size_t first = FILE_HEADER + b->header, entry = b->header == OS2_HEADER ? 3 : 4;
    size_t most = (size_t)1 << b->bits, room = (b->pixels - first) / entry;
    raster->colours = (int)(room < most ? room : most);
    for (size_t i = 0; i < (size_t)raster->colours; i++)
        for (size_t c = 0; c < 3; c++) raster->palette[i][c] = b->bytes[first + i * entry + 2 - c];
    raster->channels = gr_palette_is_gray(raster) ? 1 : 3;
    if (!raster->colours) gr_fail("this BMP file is damaged (it has no palette)");
}

static bool describe(bitmap *b, gr_raster *raster) {
    enum { ALPHA_MASK = 66, HEADER_WITH_ALPHA = 56 };
    b->pixels = number_at(b, 10, 4), b->header = number_at(b, FILE_HEADER, 4);
    size_t side = b->header == OS2_HEADER ? 2 : 4;
    int64_t width = (int32_t)number_at(b, 18, side),
            height = (int32_t)number_at(b, 18 + side, side);
    b->bits = number_at(b, 20 + 2 * side, 2), b->top_down = height < 0;
    b->compression = b->header == OS2_HEADER ? PLAIN : number_at(b, 30, 4);
    b->row_bytes = ((size_t)llabs(width) * b->bits + 31) / 32 * 4;
    bool has_alpha =
        b->compression == MASKED && b->header >= HEADER_WITH_ALPHA && number_at(b, ALPHA_MASK, 4);
    *raster = (gr_raster){
        .height = llabs(height), .width = width, .channels = 3 + has_alpha, .orientation = 1};
    bool is_known = b->bits <= 8 ? b->bits && 8 % b->bits == 0 && b->compression < MASKED
                                 : b->compression == PLAIN || b->compression == MASKED;
    if (b->pixels > b->size) gr_fail("this BMP file is cut short");
    else if (width <= 0 || b->header > LARGEST_HEADER || b->pixels < FILE_HEADER + b->header)
        gr_fail("this BMP file is damaged");
    else if (!is_known)
        gr_fail("BMP of %zu bits with compression %zu is not read", b->bits, b->compression);
    else if (b->bits <= 8) read_palette(b, raster);
    return !gr_failed();
}

static uint8_t *row_of(const bitmap *b, const gr_raster *raster, int64_t stored) {
    return (uint8_t *)raster->samples +
           (b->top_down ? stored : raster->height - 1 - stored) * raster->width;
}

static void read_indices(const bitmap *b, const gr_raster *raster) {
    for (int64_t y = 0; y < raster->height; y++) {
        const uint8_t *row = b->bytes + b->pixels + (size_t)y * b->row_bytes;
        uint8_t *to = row_of(b, raster, y);
        if (b->bits == 8) memcpy(to, row, (size_t)raster->width);
        else
            for (size_t x = 0; x < (size_t)raster->width; x++)
                to[x] = (uint8_t)gr_sample_bits(row, x, b->bits);
    }
}

/* Each pair of bytes is a count and what to repeat; or a zero, and then a command or a count of
 * literal pixels. Runs may reach into a row's padding. */
static void read_runs(const bitmap *b, const gr_raster *raster) {
    enum { END_OF_ROW, END_OF_IMAGE, MOVE };
    int64_t x = 0, y = 0;
    for (size_t at = b->pixels; y < raster->height && at + 2 <= b->size;) {
        const uint8_t *pair = b->bytes + at;
        size_t repeats = pair[0], literals = repeats || pair[1] <= MOVE ? 0 : pair[1];
        at += 2 + (!repeats && pair[1] == MOVE ? 2 : (literals * b->bits + 15) / 16 * 2);
        if (at > b->size) break;
        for (size_t i = 0; i < repeats + literals && x < raster->width; i++)
            row_of(b, raster, y)[x++] =
                (uint8_t)(repeats ? gr_sample_bits(pair + 1, b->bits == 4 ? i % 2 : 0, b->bits)
                                  : gr_sample_bits(pair + 2, i, b->bits));
        if (repeats || literals) continue;
        if (pair[1] == MOVE) x += pair[2], y += pair[3];
        else x = 0, y = pair[1] == END_OF_ROW ? y + 1 : raster->height;
    }
    if (y < raster->height - (x >= raster->width)) gr_fail("this BMP file is cut short");
}

/* stb_image refuses a gap before the rows, or skips it twice, so it is shown a file with none. */
static void read_colours(const bitmap *b, uint8_t *bytes, const gr_raster *raster) {
    enum { INFO_HEADER = 40, MASKS = 12 };
    size_t headers = FILE_HEADER + b->header +
                     (b->header == INFO_HEADER && b->compression == MASKED ? MASKS : 0);
    if (!GR_REQUIRE(headers <= b->pixels && b->size <= INT_MAX, "this BMP file is damaged")) return;
    memmove(bytes + headers, bytes + b->pixels, b->size - b->pixels);
    memcpy(bytes + 10, (uint8_t[]){(uint8_t)headers, 0, 0, 0}, 4);
    int width, height, channels;
    uint8_t *pixels =
        stbi_load_from_memory(bytes, (int)b->size, &width, &height, &channels, raster->channels);
    if (pixels && width == raster->width && height == raster->height)
        memcpy(raster->samples, pixels,
               (size_t)(raster->height * raster->width * raster->channels));
    else
        gr_fail("this BMP file is damaged (%s)",
                pixels ? "its size is unclear" : stbi_failure_reason());
    stbi_image_free(pixels);
}

static bool has_runs(const bitmap *b) {
    return b->compression == RUNS_OF_8 || b->compression == RUNS_OF_4;
}

static void read_rows(const gr_decoding *from, bitmap b, const gr_raster *raster) {
    uint8_t *bytes = gr_whole_image_file(from);
    if (!bytes) return;
    b.bytes = bytes;
    if (has_runs(&b)) read_runs(&b, raster);
    else if (raster->colours) read_indices(&b, raster);
    else read_colours(&b, bytes, raster);
    free(bytes);
}

/* The size is checked before the whole file is read. */
static void decode(const gr_decoding *from, gr_raster *raster) {
    uint8_t head[FILE_HEADER + LARGEST_HEADER + LARGEST_PALETTE] = {0};
    bitmap b = {head, (size_t)from->file_bytes};
    bool has_head =
        fread(head, 1, sizeof head, from->file) > 0 && fseek(from->file, 0, SEEK_SET) == 0;
    if (!GR_REQUIRE(has_head, "this BMP file cannot be read") || !describe(&b, raster)) return;
    /* Some programs leave out the last row's padding. */
    double end = (double)b.pixels + (double)b.row_bytes * (double)(raster->height - 1) +
                 (double)raster->width * (double)b.bits / 8;
    size_t row_bytes = (size_t)(raster->width * (raster->colours ? 1 : raster->channels));
    if (!has_runs(&b) && end > from->file_bytes) gr_fail("this BMP file is cut short");
    else if (gr_prepare_raster(from, raster, 0, row_bytes)) read_rows(from, b, raster);
}

GR_FOR_MODULES const gr_codec gr_bmp_module[] = {{.decode = decode}};
