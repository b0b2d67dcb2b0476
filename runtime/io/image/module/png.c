/* PNG through libpng, which leaves a failed call by longjmp. */
#include <errno.h>
#include <png.h>
#include <string.h>

#include "runtime/io/image/module/module.h"

enum { DEFLATE_BEST_RATIO = 1032 };

static void on_error(png_structp png, const char *message) {
    FILE *file = png_get_error_ptr(png);
    if (ferror(file)) gr_fail("%s", strerror(errno));
    else if (feof(file)) gr_fail("this PNG file is cut short");
    else gr_fail("this PNG file is damaged (%s)", message);
    png_longjmp(png, 1);
}

/* Warnings concern what is stored beside the pixels. */
static void on_warning(png_structp png, const char *message) { (void)png, (void)message; }

static void read_header(png_structp png, png_infop info) {
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    /* Texts and colour profiles are skipped, so nothing but the pixels is ever inflated. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    /* Otherwise a damaged transparency or orientation would be dropped in silence. */
    png_set_crc_action(png, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
    png_read_info(png, info);
}

static void describe(png_structp png, png_infop info, bool indices, gr_raster *raster) {
    int type = png_get_color_type(png, info);
    bool alpha = (type & PNG_COLOR_MASK_ALPHA) || png_get_valid(png, info, PNG_INFO_tRNS);
    bool as_stored = indices && png_get_channels(png, info) == 1;
    png_uint_32 exif_size = 0;
    png_bytep exif = NULL;
    png_get_eXIf_1(png, info, &exif_size, &exif);
    *raster =
        (gr_raster){.height = png_get_image_height(png, info),
                    .width = png_get_image_width(png, info),
                    .channels = as_stored ? 1 : (type & PNG_COLOR_MASK_COLOR ? 3 : 1) + alpha,
                    .type = png_get_bit_depth(png, info) == 16 ? GR_SAMPLE_WORD : GR_SAMPLE_BYTE,
                    .orientation = gr_exif_orientation(exif, exif_size)};
}

static void read_file(png_structp png, png_infop info, const gr_decoding *from, gr_raster *raster) {
    png_init_io(png, from->file);
    read_header(png, info);
    describe(png, info, from->indices, raster);
    double stored_bytes = (double)png_get_rowbytes(png, info) * (double)raster->height;
    size_t row_bytes =
        (size_t)raster->width * (size_t)raster->channels * gr_sample_size(raster->type);
    if (!gr_prepare_raster(from, raster, stored_bytes / DEFLATE_BEST_RATIO, row_bytes)) return;

    if (from->indices && raster->channels == 1) png_set_packing(png);
    else png_set_expand(png); /* palettes, samples under 8 bits, and a transparent colour */
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) png_set_swap(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (png_get_rowbytes(png, info) != row_bytes) png_error(png, "its rows have the wrong length");
    for (; passes > 0; passes--)
        for (size_t y = 0; y < (size_t)raster->height; y++)
            png_read_row(png, (png_bytep)raster->samples + y * row_bytes, NULL);
    png_read_end(png, NULL);
}

void gr_decode_png(const gr_decoding *from, gr_raster *raster) {
    png_structp png =
        png_create_read_struct(PNG_LIBPNG_VER_STRING, from->file, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    if (!info) gr_fail("libpng cannot start");
    else if (!setjmp(png_jmpbuf(png))) read_file(png, info, from, raster);
    png_destroy_read_struct(&png, &info, NULL);
}

static void write_file(png_structp png, png_infop info, FILE *file, const gr_raster *raster) {
    int type = (raster->channels > 2 ? PNG_COLOR_MASK_COLOR : 0) |
               (raster->channels % 2 ? 0 : PNG_COLOR_MASK_ALPHA);
    int64_t size = (int64_t)gr_sample_size(raster->type);
    png_init_io(png, file);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_IHDR(png, info, (png_uint_32)raster->width, (png_uint_32)raster->height, 8 * (int)size,
                 type, PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, info);
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) png_set_swap(png);
    for (int64_t y = 0; y < raster->height; y++)
        png_write_row(png,
                      (png_bytep)raster->samples + y * raster->width * raster->channels * size);
    png_write_end(png, NULL);
}

void gr_encode_png(FILE *file, const gr_raster *raster, int quality) {
    (void)quality;
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, file, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    if (!info) gr_fail("libpng cannot start");
    else if (!setjmp(png_jmpbuf(png))) write_file(png, info, file, raster);
    png_destroy_write_struct(&png, &info);
}
