/* What the image codecs share: pixels in the order that files have them. Each codec is in a module.
 */
#pragma once

#include <stdio.h>

#include "runtime/core/error.h"

/* Bytes, uint16_t, and the two kinds of float. */
typedef enum gr_sample {
    GR_SAMPLE_BYTE,
    GR_SAMPLE_WORD,
    GR_SAMPLE_FLOAT,
    GR_SAMPLE_DOUBLE
} gr_sample;

static inline size_t gr_sample_size(gr_sample type) { return (size_t)1 << type; }

/* Rows of pixels, each grey or red, green and blue, and then perhaps alpha; or five or more bands.
 */
typedef struct gr_raster {
    int64_t height, width;
    int channels;
    gr_sample type;
    int white;       /* the largest word; 0 stands for 65535 */
    int orientation; /* EXIF's, from 1 to 8 */
    void *samples;
    int colours;             /* if not 0, a pixel is one byte, and its channels are in... */
    uint8_t palette[256][4]; /* ...red, green, blue and alpha */
} gr_raster;

typedef struct gr_decoding {
    FILE *file;
    double file_bytes;
    bool header_only;
    bool indices; /* one channel is wanted as it is stored: not scaled, inverted or looked up */
    int page;     /* from 1; or 0 for the only one */
} gr_decoding;

/* For any thread. The caller frees what `decode` leaves in `samples`, even if it fails. */
typedef struct gr_codec {
    void (*decode)(const gr_decoding *from, gr_raster *raster);
    void (*encode)(FILE *file, const gr_raster *raster, int quality); /* may be NULL */
} gr_codec;

enum { GR_MAX_PIXELS = 1 << 28 };

static inline bool gr_check_pixels(int64_t height, int64_t width) {
    return GR_REQUIRE((double)height * (double)width <= GR_MAX_PIXELS,
                      "%lldx%lld is over the limit of %d pixels", (long long)height,
                      (long long)width, GR_MAX_PIXELS);
}

/* Checks the declared size against the limit, and against the fewest bytes that could encode it.
 * Then allocates the samples, as zeros, and returns true, if they are wanted. */
GR_FOR_MODULES bool gr_prepare_raster(const gr_decoding *from, gr_raster *raster,
                                      double fewest_bytes, size_t row_bytes);
/* The whole file, for the caller to free. NULL on failure. */
GR_FOR_MODULES uint8_t *gr_whole_image_file(const gr_decoding *from);
/* Whether the palette stands for plain grey, in a format that has no other way to store that. */
GR_FOR_MODULES bool gr_palette_is_gray(const gr_raster *raster);
/* Turns the first four of each pixel's channels, bytes or words, into three. `inverted` says that
 * they hold what each ink lets through, rather than the ink. */
GR_FOR_MODULES void gr_cmyk_to_rgb(gr_raster *raster, int stored, bool inverted);
/* The orientation in an EXIF block. 1, upright, if it has none that makes sense. */
GR_FOR_MODULES int gr_exif_orientation(const uint8_t *block, size_t size);

/* Sample `i` of a row that packs them from the highest bit down. */
static inline uint32_t gr_sample_bits(const uint8_t *row, size_t i, size_t bits) {
    uint32_t value = 0;
    for (size_t bit = i * bits; bit < (i + 1) * bits; bit++)
        value = value << 1 | (row[bit / 8] >> (7 - bit % 8) & 1);
    return value;
}

static inline double gr_sample_at(const gr_raster *raster, int64_t place) {
    switch (raster->type) {
    case GR_SAMPLE_BYTE: return ((const uint8_t *)raster->samples)[place];
    case GR_SAMPLE_WORD: return ((const uint16_t *)raster->samples)[place];
    case GR_SAMPLE_FLOAT: return ((const float *)raster->samples)[place];
    default: return ((const double *)raster->samples)[place];
    }
}

/* The value must be one that the type holds. */
static inline void gr_set_sample(const gr_raster *raster, int64_t place, double value) {
    switch (raster->type) {
    case GR_SAMPLE_BYTE: ((uint8_t *)raster->samples)[place] = (uint8_t)value; break;
    case GR_SAMPLE_WORD: ((uint16_t *)raster->samples)[place] = (uint16_t)value; break;
    case GR_SAMPLE_FLOAT: ((float *)raster->samples)[place] = (float)value; break;
    default: ((double *)raster->samples)[place] = value;
    }
}

static inline int gr_white(const gr_raster *raster) {
    if (raster->type == GR_SAMPLE_WORD) return raster->white ? raster->white : UINT16_MAX;
    return raster->type == GR_SAMPLE_BYTE ? UINT8_MAX : 1;
}
