/* What the image codecs share. */
#include "runtime/io/image/raster.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

bool gr_prepare_raster(const gr_decoding *from, gr_raster *raster, double fewest_bytes,
                       size_t row_bytes) {
    if (raster->height <= 0 || raster->width <= 0) gr_fail("it has no pixels");
    else if (fewest_bytes > from->file_bytes)
        gr_fail("it declares %lldx%lld pixels, which is more than its %.0f bytes can hold",
                (long long)raster->height, (long long)raster->width, from->file_bytes);
    if (gr_failed() || !gr_check_pixels(raster->height, raster->width) || from->header_only)
        return false;
    raster->samples = calloc((size_t)raster->height, row_bytes);
    return GR_REQUIRE(raster->samples, "out of memory for its pixels");
}

uint8_t *gr_whole_image_file(const gr_decoding *from) {
    size_t size = (size_t)from->file_bytes;
    uint8_t *bytes = malloc(size);
    if (bytes && fread(bytes, 1, size, from->file) == size) return bytes;
    if (!bytes) gr_fail("out of memory for its %zu bytes", size);
    else gr_fail("%s", ferror(from->file) ? strerror(errno) : "it has become shorter");
    free(bytes);
    return NULL;
}

/* As in Pillow: each entry is its own index, or there are only black and white. */
bool gr_palette_is_gray(const gr_raster *raster) {
    int step = raster->colours == 2 && raster->palette[1][0] == UINT8_MAX ? UINT8_MAX : 1;
    for (int i = 0; i < 3 * raster->colours; i++)
        if (raster->palette[i / 3][i % 3] != i / 3 * step) return false;
    return true;
}

void gr_cmyk_to_rgb(gr_raster *raster, int stored, bool inverted) {
    int64_t white = gr_white(raster);
    for (int64_t i = 0; i < raster->height * raster->width; i++) {
        int64_t light[4];
        for (int c = 0; c < 4; c++) {
            int64_t value = (int64_t)gr_sample_at(raster, stored * i + c);
            light[c] = inverted ? value : white - value;
        }
        for (int c = 0; c < stored - 1; c++) {
            int64_t value = c < 3 ? (light[c] * light[3] + white / 2) / white
                                  : (int64_t)gr_sample_at(raster, stored * i + 4);
            gr_set_sample(raster, (stored - 1) * i + c, (double)value);
        }
    }
}

/* An EXIF block is a small TIFF file, in either byte order. Past its end, a number reads as 0. */
static size_t number_at(const uint8_t *block, size_t size, size_t place, size_t bytes) {
    size_t value = 0;
    for (size_t i = 0; place + bytes <= size && i < bytes; i++)
        value = value << 8 | block[place + (block[0] == 'M' ? i : bytes - 1 - i)];
    return value;
}

int gr_exif_orientation(const uint8_t *block, size_t size) {
    enum { TIFF_MARK = 42, ENTRY_BYTES = 12, ORIENTATION_TAG = 0x112, LONG_TYPE = 4 };
    static const char label[6] = "Exif\0";
    if (size > sizeof label && memcmp(block, label, sizeof label) == 0)
        block += sizeof label, size -= sizeof label;
    if (number_at(block, size, 2, 2) != TIFF_MARK) return 1;
    size_t directory = number_at(block, size, 4, 4), entries = number_at(block, size, directory, 2);
    for (size_t entry = directory + 2; entries > 0; entries--, entry += ENTRY_BYTES) {
        if (number_at(block, size, entry, 2) != ORIENTATION_TAG) continue;
        size_t bytes = number_at(block, size, entry + 2, 2) == LONG_TYPE ? 4 : 2;
        size_t value = number_at(block, size, entry + 8, bytes);
        return value >= 1 && value <= 8 ? (int)value : 1;
    }
    return 1;
}
