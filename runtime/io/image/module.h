/* What the image module offers: PNG and JPEG, to and from pixels as those files order them. */
#ifndef GRAIN_IMAGE_MODULE_H
#define GRAIN_IMAGE_MODULE_H

#include <stdio.h>

#include "runtime/core/error.h"

/* Rows of pixels, each grey or red, green and blue, and then perhaps alpha. */
typedef struct gr_raster {
    int64_t height, width;
    int channels;
    bool deep;       /* the samples are uint16_t rather than bytes */
    int orientation; /* EXIF's, from 1 to 8 */
    void *samples;
} gr_raster;

typedef struct gr_decoding {
    FILE *file;
    double file_bytes;
    bool header_only, keep_depth;
} gr_decoding;

/* For any thread. The caller frees what `decode` leaves in `samples`, even if it fails. */
typedef struct gr_codec {
    void (*decode)(const gr_decoding *from, gr_raster *raster);
    void (*encode)(FILE *file, const gr_raster *raster, int quality);
} gr_codec;

typedef struct gr_codecs {
    gr_codec png, jpeg;
} gr_codecs;

enum { GR_MOST_PIXELS = 1 << 28 };

static inline bool gr_check_pixels(int64_t height, int64_t width) {
    return GR_REQUIRE((double)height * (double)width <= GR_MOST_PIXELS,
                      "%lldx%lld is over the limit of %d pixels", (long long)height,
                      (long long)width, GR_MOST_PIXELS);
}

/* ---- Within the module ---- */

void gr_decode_png(const gr_decoding *from, gr_raster *raster);
void gr_encode_png(FILE *file, const gr_raster *raster, int quality);
void gr_decode_jpeg(const gr_decoding *from, gr_raster *raster);
void gr_encode_jpeg(FILE *file, const gr_raster *raster, int quality);

/* Checks the declared size against the limit, and against the fewest bytes that could encode it.
 * Then allocates the samples, and returns true, if they are wanted. */
bool gr_prepare_raster(const gr_decoding *from, gr_raster *raster, double fewest_bytes,
                       size_t row_bytes);
/* The orientation in an EXIF block. 1, upright, if it has none that makes sense. */
int gr_exif_orientation(const uint8_t *block, size_t size);

#endif
