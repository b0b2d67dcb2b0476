/* What the image module offers: PNG and JPEG. */
#pragma once

#include "runtime/io/image/raster.h"

/* The module's table is a list of codecs. */
enum { GR_PNG_CODEC, GR_JPEG_CODEC };

void gr_decode_png(const gr_decoding *from, gr_raster *raster);
void gr_encode_png(FILE *file, const gr_raster *raster, int quality);
void gr_decode_jpeg(const gr_decoding *from, gr_raster *raster);
void gr_encode_jpeg(FILE *file, const gr_raster *raster, int quality);
