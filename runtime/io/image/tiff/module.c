/* TIFF through libtiff. Samples are taken from the strips or tiles as they are, since libtiff's
 * reader of whole images rounds them to bytes. That reader serves only the colour spaces that are
 * not RGB. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tiffio.h>
#include <unistd.h>

#include "runtime/io/image/raster.h"

enum { MAX_SAMPLES = 1 << 30, SPARE_TILE_BYTES = 1 << 26 };

typedef struct reader {
    TIFF *tiff;
    bool decoding;     /* the pixels, rather than the tags */
    char problem[200]; /* libtiff's first since then */
    uint16_t bits, format, samples, photometric, planar, compression;
    bool premultiplied;
} reader;

__attribute__((format(printf, 4, 0))) static int
on_error(TIFF *tiff, void *context, const char *source, const char *format, va_list values) {
    (void)tiff, (void)source;
    reader *r = context;
    if (!*r->problem) vsnprintf(r->problem, sizeof r->problem, format, values);
    return true;
}

/* After a warning, these decoders go on with invented pixels. */
__attribute__((format(printf, 4, 0))) static int
on_warning(TIFF *tiff, void *context, const char *source, const char *format, va_list values) {
    bool invents = source && (!strcmp(source, "JPEGLib") || !strncmp(source, "Fax", 3) ||
                              !strncmp(source, "PackBits", 8));
    return invents && ((reader *)context)->decoding
               ? on_error(tiff, context, source, format, values)
               : true;
}

static bool fail_as_damaged(const reader *r) {
    gr_fail("this TIFF file is damaged or cut short (%s)",
            *r->problem ? r->problem : "its tags disagree");
    return false;
}

/* Thumbnails and masks are not pages. */
static bool find_page(reader *r, int wanted) {
    int pages = 0;
    toff_t place = 0;
    do {
        uint32_t kind = 0;
        TIFFGetField(r->tiff, TIFFTAG_SUBFILETYPE, &kind);
        if (kind & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK)) continue;
        if (++pages == (wanted ? wanted : 1)) place = TIFFCurrentDirOffset(r->tiff);
    } while (!(wanted && place) && !TIFFLastDirectory(r->tiff) &&
             (TIFFReadDirectory(r->tiff) || fail_as_damaged(r)));
    if (gr_failed()) return false;
    if (!wanted && pages > 1)
        gr_fail("it has %d pages; choose one with read_image's option 'page'", pages);
    else if (!place && wanted) gr_fail("it has no page %d, but %d in all", wanted, pages);
    else if (!place) gr_fail("it has only a thumbnail that can be read");
    if (gr_failed()) return false;
    return TIFFSetSubDirectory(r->tiff, place) || fail_as_damaged(r);
}

static void read_tags(reader *r, gr_raster *raster) {
    uint32_t width = 0, height = 0;
    uint16_t orientation = 1, extras = 0, *meanings = NULL;
    TIFFGetField(r->tiff, TIFFTAG_IMAGEWIDTH, &width);
    TIFFGetField(r->tiff, TIFFTAG_IMAGELENGTH, &height);
    TIFFGetField(r->tiff, TIFFTAG_ORIENTATION, &orientation);
    TIFFGetField(r->tiff, TIFFTAG_EXTRASAMPLES, &extras, &meanings);
    TIFFGetFieldDefaulted(r->tiff, TIFFTAG_BITSPERSAMPLE, &r->bits);
    TIFFGetFieldDefaulted(r->tiff, TIFFTAG_SAMPLEFORMAT, &r->format);
    TIFFGetFieldDefaulted(r->tiff, TIFFTAG_SAMPLESPERPIXEL, &r->samples);
    TIFFGetFieldDefaulted(r->tiff, TIFFTAG_PLANARCONFIG, &r->planar);
    TIFFGetFieldDefaulted(r->tiff, TIFFTAG_COMPRESSION, &r->compression);
    if (!TIFFGetField(r->tiff, TIFFTAG_PHOTOMETRIC, &r->photometric))
        r->photometric = PHOTOMETRIC_MINISBLACK;
    if (r->photometric == PHOTOMETRIC_YCBCR && r->compression == COMPRESSION_JPEG &&
        r->planar == PLANARCONFIG_CONTIG &&
        TIFFSetField(r->tiff, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB))
        r->photometric = PHOTOMETRIC_RGB;
    if (r->format == SAMPLEFORMAT_VOID) r->format = SAMPLEFORMAT_UINT;
    r->premultiplied = extras == 1 && meanings[0] == EXTRASAMPLE_ASSOCALPHA && r->samples > 1;
    *raster = (gr_raster){.height = height,
                          .width = width,
                          .channels = r->samples,
                          .orientation = orientation >= 1 && orientation <= 8 ? orientation : 1};
}

/* Signed and 32-bit integers have no usual white, so they become floats of the same value. */
static bool choose_type(const reader *r, gr_raster *raster) {
    int bits = r->bits;
    if (r->format == SAMPLEFORMAT_UINT && bits >= 1 && bits <= 16) {
        raster->type = bits <= 8 ? GR_SAMPLE_BYTE : GR_SAMPLE_WORD;
        raster->white = (1 << bits) - 1;
        return true;
    }
    bool is_float = r->format == SAMPLEFORMAT_IEEEFP;
    raster->type = bits > (is_float ? 32 : 16) ? GR_SAMPLE_DOUBLE : GR_SAMPLE_FLOAT;
    return GR_REQUIRE(r->format <= SAMPLEFORMAT_IEEEFP &&
                          (bits == 16 || bits == 32 || bits == (is_float ? 64 : 8)),
                      "TIFF with samples of %d bits in format %d is not read", bits, r->format);
}

/* Colours have 16 bits, but some old programs wrote 8. */
static void read_palette(const reader *r, gr_raster *raster) {
    uint16_t *ramps[3];
    if (!GR_REQUIRE(raster->type == GR_SAMPLE_BYTE && r->samples == 1 &&
                        TIFFGetField(r->tiff, TIFFTAG_COLORMAP, &ramps[0], &ramps[1], &ramps[2]),
                    "a TIFF palette is read only for one sample of up to 8 bits"))
        return;
    int shift = 0;
    raster->colours = 1 << r->bits, raster->channels = 3;
    for (int i = 0; i < 3 * raster->colours; i++)
        shift = ramps[i % 3][i / 3] > UINT8_MAX ? 8 : shift;
    for (int i = 0; i < 3 * raster->colours; i++)
        raster->palette[i / 3][i % 3] = (uint8_t)(ramps[i % 3][i / 3] >> shift);
}

static double half_float(int bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                  : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                 : ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

/* libtiff has put whole bytes in this machine's order. */
static double stored_sample(const reader *r, const void *row, size_t i) {
    bool is_float = r->format == SAMPLEFORMAT_IEEEFP, is_signed = r->format == SAMPLEFORMAT_INT;
    switch (r->bits) {
    case 8: return is_signed ? ((const int8_t *)row)[i] : ((const uint8_t *)row)[i];
    case 16:
        if (is_float) return half_float(((const uint16_t *)row)[i]);
        return is_signed ? ((const int16_t *)row)[i] : ((const uint16_t *)row)[i];
    case 32:
        if (is_float) return ((const float *)row)[i];
        return is_signed ? (double)((const int32_t *)row)[i] : (double)((const uint32_t *)row)[i];
    case 64: return ((const double *)row)[i];
    default: return gr_sample_bits(row, i, r->bits);
    }
}

/* A strip or a tile. It has all of a pixel's samples, or one. */
typedef struct block {
    uint32_t height, width, top, left;
    int samples, first_sample;
    tmsize_t row_bytes, size;
    uint8_t *bytes;
} block;

static bool read_block(const reader *r, const block *b, const gr_raster *raster) {
    int64_t rows = raster->height - b->top < b->height ? raster->height - b->top : b->height;
    int64_t columns = raster->width - b->left < b->width ? raster->width - b->left : b->width;
    uint16_t plane = (uint16_t)b->first_sample;
    tmsize_t got = TIFFIsTiled(r->tiff)
                       ? TIFFReadTile(r->tiff, b->bytes, b->left, b->top, 0, plane)
                       : TIFFReadEncodedStrip(r->tiff, TIFFComputeStrip(r->tiff, b->top, plane),
                                              b->bytes, b->size);
    if (got < rows * b->row_bytes || *r->problem) return fail_as_damaged(r);
    size_t size = gr_sample_size(raster->type);
    for (int64_t y = 0; y < rows; y++) {
        const uint8_t *row = b->bytes + y * b->row_bytes;
        int64_t first = ((b->top + y) * raster->width + b->left) * r->samples + b->first_sample;
        if (b->samples == r->samples && r->bits == 8 * size)
            memcpy((char *)raster->samples + (size_t)first * size, row,
                   (size_t)(columns * b->samples) * size);
        else
            for (int64_t i = 0; i < columns * b->samples; i++)
                gr_set_sample(raster, first + i * (r->samples / b->samples),
                              stored_sample(r, row, (size_t)i));
    }
    return true;
}

/* A tile may reach beyond the image, and is decoded whole. So a small image could ask for any
 * amount of memory. Rounding both sides up to a power of two stays within this. */
static bool check_tile(const reader *r, const gr_raster *raster) {
    double bytes = (double)TIFFTileSize64(r->tiff);
    double image = (double)raster->height * (double)raster->width * r->samples * r->bits / 8;
    return GR_REQUIRE(bytes <= SPARE_TILE_BYTES + 4 * image,
                      "its tiles of %.0f bytes are far larger than its %lldx%lld pixels", bytes,
                      (long long)raster->height, (long long)raster->width);
}

static bool read_blocks(const reader *r, const gr_raster *raster) {
    bool tiled = TIFFIsTiled(r->tiff);
    block b = {.width = (uint32_t)raster->width,
               .samples = r->planar == PLANARCONFIG_CONTIG ? r->samples : 1,
               .row_bytes = tiled ? TIFFTileRowSize(r->tiff) : TIFFScanlineSize(r->tiff),
               .size = tiled ? TIFFTileSize(r->tiff) : TIFFStripSize(r->tiff)};
    if (tiled) TIFFGetField(r->tiff, TIFFTAG_TILEWIDTH, &b.width);
    TIFFGetFieldDefaulted(r->tiff, tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, &b.height);
    if (!b.width || !b.height || b.size <= 0 || (double)b.size > 8.0 * MAX_SAMPLES ||
        (double)b.row_bytes * 8 < (double)b.width * b.samples * r->bits)
        return fail_as_damaged(r);
    bool ok = GR_REQUIRE(b.bytes = calloc(1, (size_t)b.size), "out of memory for its pixels");
    for (; ok && b.first_sample < r->samples; b.first_sample += b.samples)
        for (int64_t top = 0; ok && top < raster->height; top += b.height)
            for (int64_t left = 0; ok && left < raster->width; left += b.width) {
                b.top = (uint32_t)top, b.left = (uint32_t)left;
                ok = read_block(r, &b, raster);
            }
    free(b.bytes);
    return ok;
}

/* Stretches samples of a few bits to a byte, makes 0 black, and undoes premultiplied alpha. */
static void normalise(const reader *r, const gr_raster *raster) {
    bool is_whole = raster->type <= GR_SAMPLE_WORD,
         inverts = is_whole && r->photometric == PHOTOMETRIC_MINISWHITE;
    double white = gr_white(raster), stretch = is_whole ? white / raster->white : 1;
    if (stretch == 1 && !inverts && !r->premultiplied) return;
    for (int64_t first = 0; first < raster->height * raster->width * r->samples;
         first += r->samples) {
        double alpha =
            r->premultiplied ? gr_sample_at(raster, first + r->samples - 1) * stretch : white;
        for (int c = 0; c < r->samples; c++) {
            double value = gr_sample_at(raster, first + c) * stretch;
            if (c < r->samples - 1 && alpha > 0) value *= white / alpha;
            if (is_whole) value = fmin(round(value), white);
            gr_set_sample(raster, first + c, inverts && c == 0 ? white - value : value);
        }
    }
}

static void read_converted(reader *r, const gr_decoding *from, gr_raster *raster) {
    char reason[1024];
    raster->channels = 3;
    if (!GR_REQUIRE(r->bits == 8 && TIFFRGBAImageOK(r->tiff, reason),
                    "TIFF in colour space %d with %d bits is not read", r->photometric, r->bits) ||
        !gr_prepare_raster(from, raster, 0, (size_t)raster->width * sizeof(uint32_t)))
        return;
    /* Asked for the file's own orientation, it leaves the rows as they are. */
    if (!TIFFReadRGBAImageOriented(r->tiff, (uint32_t)raster->width, (uint32_t)raster->height,
                                   raster->samples, raster->orientation, true) ||
        *r->problem)
        fail_as_damaged(r);
    for (int64_t i = 0; !gr_failed() && i < raster->height * raster->width; i++) {
        uint32_t pixel = ((uint32_t *)raster->samples)[i];
        for (int c = 0; c < 3; c++)
            ((uint8_t *)raster->samples)[3 * i + c] = (uint8_t)(pixel >> 8 * c);
    }
}

static void read_file(reader *r, const gr_decoding *from, gr_raster *raster) {
    read_tags(r, raster);
    *r->problem = '\0', r->decoding = true;
    if (!GR_REQUIRE(TIFFIsCODECConfigured(r->compression), "this libtiff lacks compression %d",
                    r->compression))
        return;
    if (TIFFIsTiled(r->tiff) && !check_tile(r, raster)) return;
    bool has_inks = r->photometric == PHOTOMETRIC_SEPARATED;
    if (r->photometric > PHOTOMETRIC_SEPARATED) return read_converted(r, from, raster);
    if (!choose_type(r, raster)) return;
    if (r->photometric == PHOTOMETRIC_PALETTE && !from->indices) read_palette(r, raster);
    if (has_inks && (r->samples < 4 || r->samples > 5 || raster->type > GR_SAMPLE_WORD))
        gr_fail("TIFF of inks is read only as CMYK of up to 16 bits");
    raster->channels -= has_inks;
    double count = (double)raster->height * (double)raster->width * r->samples;
    double fewest_bytes = r->compression == COMPRESSION_NONE ? count * r->bits / 8 : 0;
    size_t row_bytes = (size_t)raster->width * r->samples * gr_sample_size(raster->type);
    if (!GR_REQUIRE(count <= MAX_SAMPLES, "it is over the limit of %d samples", MAX_SAMPLES) ||
        !gr_prepare_raster(from, raster, fewest_bytes, row_bytes) || !read_blocks(r, raster))
        return;
    if (!from->indices && !raster->colours) normalise(r, raster);
    if (has_inks) gr_cmyk_to_rgb(raster, r->samples, false);
}

static void decode(const gr_decoding *from, gr_raster *raster) {
    reader r = {0};
    TIFFOpenOptions *options = TIFFOpenOptionsAlloc();
    if (!GR_REQUIRE(options, "out of memory for libtiff")) return;
    TIFFOpenOptionsSetErrorHandlerExtR(options, on_error, &r);
    TIFFOpenOptionsSetWarningHandlerExtR(options, on_warning, &r);
    lseek(fileno(from->file), 0, SEEK_SET);
    r.tiff = TIFFFdOpenExt(fileno(from->file), "TIFF", "rm", options); /* "m" is for no mapping */
    TIFFOpenOptionsFree(options);
    if (!r.tiff) fail_as_damaged(&r);
    else if (find_page(&r, from->page)) read_file(&r, from, raster);
    if (r.tiff) TIFFCleanup(r.tiff); /* which leaves the file open */
}

GR_FOR_MODULES const gr_codec gr_tiff_module[] = {{.decode = decode}};
