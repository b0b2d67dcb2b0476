/* JPEG through libjpeg-turbo, which leaves a failed call by longjmp. */
#include "runtime/io/image/module/module.h"

#include <errno.h>
#include <jpeglib.h>
#include <setjmp.h>
#include <string.h>

#include <jerror.h> /* after jpeglib.h, whose settings number its messages */

/* Each scan of a progressive file costs a pass over the image, however short the scan is. */
enum { MAX_SCANS = 500, EXIF_MARKER = JPEG_APP0 + 1 };

typedef struct handler {
    struct jpeg_error_mgr library;
    jmp_buf escape;
    bool ran_out; /* libjpeg has met the end of the file, and supplied an end marker */
} handler;

static void on_error(j_common_ptr jpeg) {
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    switch (((handler *)jpeg->err)->ran_out ? JWRN_JPEG_EOF : jpeg->err->msg_code) {
    case JERR_FILE_WRITE: gr_fail("%s", strerror(errno)); break;
    case JWRN_JPEG_EOF: gr_fail("this JPEG file is cut short"); break;
    case JERR_BAD_PRECISION:
    case JERR_SOF_UNSUPPORTED: gr_fail("only lossy JPEG of 8 bits is read (%s)", message); break;
    default: gr_fail(jpeg->is_decompressor ? "this JPEG file is damaged (%s)" : "%s", message);
    }
    longjmp(((handler *)jpeg->err)->escape, 1);
}

/* After most warnings libjpeg goes on with invented pixels. These few are harmless and common. */
static void on_message(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    if (code == JWRN_JPEG_EOF) ((handler *)jpeg->err)->ran_out = true;
    else if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR &&
             code != JWRN_NOT_SEQUENTIAL && code != JWRN_ADOBE_XFORM)
        on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg) {
    if (((j_decompress_ptr)jpeg)->input_scan_number <= MAX_SCANS) return;
    gr_fail("it is over the limit of %d scans", MAX_SCANS);
    on_error(jpeg);
}

static struct jpeg_error_mgr *start_handler(handler *h) {
    jpeg_std_error(&h->library);
    h->ran_out = false;
    h->library.error_exit = on_error;
    h->library.emit_message = on_message;
    return &h->library;
}

static int orientation_of(j_decompress_ptr jpeg) {
    static const char label[6] = "Exif\0";
    for (jpeg_saved_marker_ptr m = jpeg->marker_list; m; m = m->next)
        if (m->data_length > sizeof label && memcmp(m->data, label, sizeof label) == 0)
            return gr_exif_orientation(m->data, m->data_length);
    return 1;
}

/* Huffman's codes spend at least a bit on each block. Arithmetic ones have no such floor. */
static double fewest_bytes(j_decompress_ptr jpeg) {
    double blocks = 0;
    for (int i = 0; i < jpeg->num_components; i++)
        blocks += (double)jpeg->comp_info[i].width_in_blocks * jpeg->comp_info[i].height_in_blocks;
    return jpeg->arith_code ? 0 : blocks / 8;
}

/* Whether the scans so far have given every coefficient all its bits. libjpeg warns if a scan of
 * Huffman's codes runs out of data, but arithmetic ones never do. */
static bool has_all_scans(j_decompress_ptr jpeg) {
    for (int i = 0; i < jpeg->num_components; i++) {
        if (jpeg->arith_code || !jpeg->comp_info[i].quant_table) return false;
        for (int k = 0; jpeg->progressive_mode && k < DCTSIZE2; k++)
            if (jpeg->coef_bits[i][k] != 0) return false;
    }
    return true;
}

static void read_file(j_decompress_ptr jpeg, const gr_decoding *from, gr_raster *raster) {
    jpeg_stdio_src(jpeg, from->file);
    jpeg_save_markers(jpeg, EXIF_MARKER, 0xffff);
    jpeg_read_header(jpeg, TRUE);
    if (!GR_REQUIRE(jpeg->out_color_space != JCS_UNKNOWN,
                    "its %d channels are not grey, RGB or CMYK", jpeg->num_components))
        return;
    *raster = (gr_raster){.height = jpeg->image_height,
                          .width = jpeg->image_width,
                          .channels = jpeg->num_components == 1 ? 1 : 3,
                          .orientation = orientation_of(jpeg)};
    size_t row_bytes = (size_t)jpeg->image_width * (size_t)jpeg->num_components;
    if (!gr_prepare_raster(from, raster, fewest_bytes(jpeg), row_bytes)) return;

    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = (JSAMPROW)raster->samples + jpeg->output_scanline * row_bytes;
        jpeg_read_scanlines(jpeg, &row, 1);
    }
    if (jpeg->out_color_space == JCS_CMYK) gr_cmyk_to_rgb(raster, 4, jpeg->saw_Adobe_marker);
    bool is_whole = has_all_scans(jpeg);
    jpeg_finish_decompress(jpeg);
    if (((handler *)jpeg->err)->ran_out && !is_whole) gr_fail("this JPEG file is cut short");
}

void gr_decode_jpeg(const gr_decoding *from, gr_raster *raster) {
    handler h;
    struct jpeg_progress_mgr progress = {.progress_monitor = on_progress};
    struct jpeg_decompress_struct jpeg = {.err = start_handler(&h)};
    if (!setjmp(h.escape)) {
        jpeg_create_decompress(&jpeg);
        jpeg.progress = &progress;
        read_file(&jpeg, from, raster);
    }
    jpeg_destroy_decompress(&jpeg);
}

static void write_file(j_compress_ptr jpeg, FILE *file, const gr_raster *raster, int quality) {
    jpeg_create_compress(jpeg);
    jpeg_stdio_dest(jpeg, file);
    jpeg->image_height = (JDIMENSION)raster->height;
    jpeg->image_width = (JDIMENSION)raster->width;
    jpeg->input_components = raster->channels;
    jpeg->in_color_space = raster->channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(jpeg);
    jpeg_set_quality(jpeg, quality, TRUE);
    jpeg_start_compress(jpeg, TRUE);
    for (int64_t y = 0; y < raster->height; y++) {
        JSAMPROW row = (JSAMPROW)raster->samples + y * raster->width * raster->channels;
        jpeg_write_scanlines(jpeg, &row, 1);
    }
    jpeg_finish_compress(jpeg);
}

void gr_encode_jpeg(FILE *file, const gr_raster *raster, int quality) {
    if (!GR_REQUIRE(raster->channels % 2, "JPEG cannot hold an alpha channel, but PNG can")) return;
    handler h;
    struct jpeg_compress_struct jpeg = {.err = start_handler(&h)};
    if (!setjmp(h.escape)) write_file(&jpeg, file, raster, quality);
    jpeg_destroy_compress(&jpeg);
}
