/* What the image module offers: PNG and JPEG. */
#ifndef GRAIN_IO_IMAGE_MODULE_MODULE_H
#define GRAIN_IO_IMAGE_MODULE_MODULE_H

#include "runtime/io/image/raster.h"

/* The module's table is a list of codecs. */
enum { GR_PNG_CODEC, GR_JPEG_CODEC };

void gr_decode_png(const gr_decoding *from, gr_raster *raster);
void gr_encode_png(FILE *file, const gr_raster *raster, int quality);
void gr_decode_jpeg(const gr_decoding *from, gr_raster *raster);
void gr_encode_jpeg(FILE *file, const gr_raster *raster, int quality);

#endif
