/* WebP through libwebp. Its decoder of animations takes a still image as one frame. */
#include <stdlib.h>
#include <string.h>
#include <webp/demux.h>

#include "runtime/io/image/raster.h"

static int orientation_of(const WebPDemuxer *parts) {
    WebPChunkIterator exif;
    if (!WebPDemuxGetChunk(parts, "EXIF", 1, &exif)) return 1;
    int orientation = gr_exif_orientation(exif.chunk.bytes, exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
    return orientation;
}

static bool describe(const WebPData *file, gr_raster *raster) {
    WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
    WebPBitstreamFeatures features = {0};
    WebPDemuxer *parts = WebPDemuxPartial(file, &state);
    VP8StatusCode status = WebPGetFeatures(file->bytes, file->size, &features);
    if (state == WEBP_DEMUX_DONE && status == VP8_STATUS_OK)
        *raster = (gr_raster){.height = WebPDemuxGetI(parts, WEBP_FF_CANVAS_HEIGHT),
                              .width = WebPDemuxGetI(parts, WEBP_FF_CANVAS_WIDTH),
                              .channels = features.has_alpha ? 4 : 3,
                              .orientation = orientation_of(parts)};
    else if (status == VP8_STATUS_NOT_ENOUGH_DATA ||
             (state != WEBP_DEMUX_PARSE_ERROR && state != WEBP_DEMUX_DONE))
        gr_fail("this WebP file is cut short");
    else gr_fail("this WebP file is damaged");
    WebPDemuxDelete(parts);
    return !gr_failed();
}

static void read_first_frame(const WebPData *file, gr_raster *raster) {
    WebPAnimDecoder *decoder = WebPAnimDecoderNew(file, NULL);
    uint8_t *rgba, *to = raster->samples;
    int time;
    if (decoder && WebPAnimDecoderGetNext(decoder, &rgba, &time))
        for (int64_t i = 0; i < raster->height * raster->width; i++, to += raster->channels) {
            memcpy(to, rgba + 4 * i, 3);
            if (raster->channels == 4) to[3] = rgba[4 * i + 3];
        }
    else gr_fail("this WebP file is damaged, or too large for the memory");
    WebPAnimDecoderDelete(decoder);
}

static void decode(const gr_decoding *from, gr_raster *raster) {
    uint8_t *bytes = gr_whole_image_file(from);
    WebPData file = {bytes, (size_t)from->file_bytes};
    if (bytes && describe(&file, raster) &&
        gr_prepare_raster(from, raster, 0, (size_t)(raster->width * raster->channels)))
        read_first_frame(&file, raster);
    free(bytes);
}

GR_FOR_MODULES const gr_codec gr_webp_module[] = {{.decode = decode}};
