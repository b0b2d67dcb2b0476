/* Image files: picking the codec, and turning its rows of pixels into upright planes. */
#include "runtime/io/image.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/core/module.h"
#include "runtime/io/replace.h"
#include "runtime/ops/ops.h"

const gr_codecs *gr_image_codecs(void) {
    return gr_module("image", "libpng and libjpeg-turbo (libpng-dev, libjpeg-dev)");
}

/* Goes by the content, since files from the web often have the wrong extension. */
static const gr_codec *codec_for(const gr_codecs *codecs, FILE *file) {
    static const struct {
        int place;
        const char *mark, *name;
    } others[] = {{0, "GIF8", "GIF"},     {8, "WEBP", "WebP"},         {0, "BM", "BMP"},
                  {0, "II*", "TIFF"},     {4, "ftyp", "HEIF or AVIF"}, {0, "MM", "TIFF"},
                  {0, "<", "HTML or SVG"}};
    char head[12] = "";
    if (!GR_REQUIRE(fread(head, 1, sizeof head, file) > 0 && fseek(file, 0, SEEK_SET) == 0, "%s",
                    feof(file) ? "it is empty" : strerror(errno)))
        return NULL;
    if (memcmp(head, "\x89PNG", 4) == 0) return &codecs->png;
    if (memcmp(head, "\xff\xd8\xff", 3) == 0) return &codecs->jpeg;
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        if (memcmp(head + others[i].place, others[i].mark, strlen(others[i].mark)) == 0)
            gr_fail("it holds %s, but grain reads only PNG and JPEG", others[i].name);
    return gr_fail("it is not a PNG or JPEG file"), NULL;
}

static void decode(const gr_codecs *codecs, const char *path, gr_image_reading how,
                   gr_raster *raster) {
    struct stat status;
    if (!GR_REQUIRE(stat(path, &status) == 0, "%s", strerror(errno)) ||
        !GR_REQUIRE(S_ISREG(status.st_mode), "it is not a regular file"))
        return;
    FILE *file = fopen(path, "rbe");
    if (!GR_REQUIRE(file, "%s", strerror(errno))) return;
    const gr_codec *codec = codec_for(codecs, file);
    gr_decoding from = {file, (double)status.st_size, how.header_only, how.keep_depth};
    if (codec) codec->decode(&from, raster);
    fclose(file);
}

/* Where the upright image's first sample lies in a raster, and the steps down and across it. */
typedef struct walk {
    int64_t start, down, across;
} walk;

static bool is_on_its_side(const gr_raster *raster) { return raster->orientation > 4; }

static walk upright_walk(const gr_raster *raster) {
    static const bool from_right[9] = {[2] = true, [3] = true, [7] = true, [8] = true};
    static const bool from_bottom[9] = {[3] = true, [4] = true, [6] = true, [7] = true};
    int64_t pixel = raster->channels, row = raster->width * pixel, start = 0;
    if (from_right[raster->orientation]) start += (raster->width - 1) * pixel, pixel = -pixel;
    if (from_bottom[raster->orientation]) start += (raster->height - 1) * row, row = -row;
    return is_on_its_side(raster) ? (walk){start, pixel, row} : (walk){start, row, pixel};
}

enum { LUMINANCE = -1, OPAQUE = -2 };

/* Which of a pixel's `stored` channels gives channel `c` of `wanted`. Even counts end in alpha. */
static int source_of(int64_t c, int64_t wanted, int stored) {
    if (wanted % 2 == 0 && c == wanted - 1) return stored % 2 ? OPAQUE : stored - 1;
    return stored < 3 ? 0 : wanted < 3 ? LUMINANCE : (int)c;
}

static inline uint32_t sample_at(const void *samples, int64_t place, bool deep) {
    return deep ? ((const uint16_t *)samples)[place] : ((const uint8_t *)samples)[place];
}

/* Luminance has the weights of ITU-R BT.601, in sixteen bits. */
static inline uint32_t channel_at(const void *samples, int64_t pixel, int source, bool deep) {
    if (source >= 0) return sample_at(samples, pixel + source, deep);
    if (source == OPAQUE) return deep ? 0xffff : 0xff;
    return (19595 * sample_at(samples, pixel, deep) + 38470 * sample_at(samples, pixel + 1, deep) +
            7471 * sample_at(samples, pixel + 2, deep) + 0x8000) >>
           16;
}

/* The usual case, in a loop with no choices. */
static void copy_bytes(uint8_t *to, const uint8_t *from, int64_t step, int64_t count) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < count; i++) to[i] = from[i * step];
}

static void fill_planes(gr_image image, gr_raster raster) {
    walk w = upright_walk(&raster);
    uint8_t *bytes = image.data;
    for (int64_t y = 0; y < image.height; y++) {
        for (int64_t c = 0; c < image.channels; c++) {
            int source = source_of(c, image.channels, raster.channels);
            int64_t pixel = w.start + y * w.down, first = (c * image.height + y) * image.width;
            if (source >= 0 && !raster.deep) {
                copy_bytes(bytes + first, (uint8_t *)raster.samples + pixel + source, w.across,
                           image.width);
                continue;
            }
            for (int64_t i = first; i < first + image.width; i++, pixel += w.across) {
                uint32_t value = channel_at(raster.samples, pixel, source, raster.deep);
                if (raster.deep) ((uint32_t *)image.data)[i] = value;
                else bytes[i] = (uint8_t)value;
            }
        }
    }
}

gr_image gr_read_image(const gr_codecs *codecs, const char *path, gr_image_reading how) {
    gr_raster raster = {0};
    if (!gr_failed()) decode(codecs, path, how, &raster);
    if (!how.upright) raster.orientation = 1;
    gr_image image = {how.channels ? how.channels : raster.channels,
                      is_on_its_side(&raster) ? raster.width : raster.height,
                      is_on_its_side(&raster) ? raster.height : raster.width,
                      raster.deep ? GR_INT32 : GR_UINT8};
    if (!gr_failed() && raster.samples) {
        size_t bytes =
            (size_t)(image.channels * image.height * image.width * gr_dtype_size(image.dtype));
        if ((image.data = malloc(bytes))) fill_planes(image, raster);
        else gr_fail_memory(bytes);
    }
    free(raster.samples);
    return image;
}

gr_tensor *gr_image_tensor(const gr_image *image) {
    if (gr_failed()) return gr_poison();
    return gr_from_data(image->data, GR_INTS(image->channels, image->height, image->width),
                        image->dtype);
}

static void encode(const gr_codec *codec, const char *path, gr_tensor *x, int quality) {
    gr_raster raster = {gr_size(x, 1), gr_size(x, 2), (int)gr_size(x, 0)};
    if (!gr_check_pixels(raster.height, raster.width)) return;
    raster.samples = gr_scratch((size_t)gr_numel(x), 1);
    gr_read(gr_permute(x, GR_INTS(1, 2, 0)), raster.samples, GR_UINT8);
    if (gr_failed()) return;
    FILE *file = fopen(path, "wbe");
    if (!GR_REQUIRE(file, "%s", strerror(errno))) return;
    codec->encode(file, &raster, quality);
    if (fclose(file) != 0) gr_fail("%s", strerror(errno));
}

void gr_write_image(gr_tensor *x, const char *path, int quality) {
    const gr_codecs *codecs = gr_image_codecs();
    gr_replacement file;
    if (!codecs || !gr_replace_begin(&file, path)) return;
    encode(quality ? &codecs->jpeg : &codecs->png, file.draft, x, quality);
    gr_replace_end(&file);
}
