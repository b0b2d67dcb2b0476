/* The image module's table, and what its two decoders share. */
#include "runtime/io/image/module.h"

#include <stdlib.h>

bool gr_prepare_raster(const gr_decoding *from, gr_raster *raster, double fewest_bytes,
                       size_t row_bytes) {
    if (fewest_bytes > from->file_bytes)
        gr_fail("it declares %lldx%lld pixels, which is more than its %.0f bytes can hold",
                (long long)raster->height, (long long)raster->width, from->file_bytes);
    if (gr_failed() || !gr_check_pixels(raster->height, raster->width) || from->header_only)
        return false;
    raster->samples = malloc((size_t)raster->height * row_bytes);
    return GR_REQUIRE(raster->samples, "out of memory for its pixels");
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

GR_FOR_MODULES const gr_codecs gr_image_module = {
    .png = {gr_decode_png, gr_encode_png},
    .jpeg = {gr_decode_jpeg, gr_encode_jpeg},
};
