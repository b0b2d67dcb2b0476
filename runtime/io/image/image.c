/* Image files: picking the codec, and turning its rows of pixels into upright planes. */
#include "runtime/io/image/image.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/io/atomic_write.h"
#include "runtime/ops/ops.h"

#define READABLE "PNG, JPEG, WebP, GIF, BMP or TIFF"

/* NULL on failure. It is checked first, since opening a pipe would wait. */
static FILE *open_image(const char *path, double *bytes) {
    struct stat status;
    if (!GR_REQUIRE(stat(path, &status) == 0, "%s", strerror(errno)) ||
        !GR_REQUIRE(S_ISREG(status.st_mode), "it is not a regular file"))
        return NULL;
    *bytes = (double)status.st_size;
    FILE *file = fopen(path, "rbe");
    if (!file) gr_fail("%s", strerror(errno));
    return file;
}

/* NULL on failure. */
static const gr_image_format *format_of(FILE *file) {
    char head[GR_IMAGE_HEAD_BYTES];
    size_t size = fread(head, 1, sizeof head, file);
    if (!GR_REQUIRE(size > 0 && fseek(file, 0, SEEK_SET) == 0, "%s",
                    feof(file) ? "it is empty" : strerror(errno)))
        return NULL;
    const gr_image_format *format = gr_image_format_of(head, size);
    if (!format)
        gr_fail("%s " READABLE " file",
                *head == '<' ? "it holds HTML or SVG, and is not a" : "it is not a");
    return format;
}

const gr_image_format *gr_image_file_format(const char *path) {
    double bytes;
    FILE *file = open_image(path, &bytes);
    const gr_image_format *format = file ? format_of(file) : NULL;
    if (file) fclose(file);
    gr_clear_error();
    return format;
}

static void decode(const char *path, gr_image_reading how, gr_raster *raster) {
    gr_decoding from = {
        .header_only = how.header_only, .indices = how.channels == GR_INDICES, .page = how.page};
    if (!(from.file = open_image(path, &from.file_bytes))) return;
    const gr_image_format *format = format_of(from.file);
    if (format &&
        GR_REQUIRE(format->module, "it holds %s, and is not a " READABLE " file", format->name) &&
        GR_REQUIRE(how.page <= 1 || strcmp(format->name, "TIFF") == 0,
                   "it holds %s, and only TIFF has pages", format->name)) {
        const gr_codec *codec = gr_image_codec(format, !how.on_worker);
        if (codec) codec->decode(&from, raster);
    }
    fclose(from.file);
}

static void look_up_colours(gr_raster *raster) {
    size_t pixels = (size_t)(raster->height * raster->width), channels = (size_t)raster->channels;
    uint8_t *indices = raster->samples, *colours = malloc(pixels * channels);
    if (!colours) gr_fail_memory(pixels * channels);
    for (size_t i = 0; colours && i < pixels; i++) {
        if (!GR_REQUIRE(indices[i] < raster->colours,
                        "it is damaged: a pixel has colour %d, in a palette of %d", indices[i],
                        raster->colours))
            break;
        for (size_t c = 0; c < channels; c++)
            colours[i * channels + c] = raster->palette[indices[i]][c];
    }
    free(indices);
    raster->samples = colours;
}

/* Where the upright image's first sample lies in a raster, and the steps down and across it. */
typedef struct strides {
    int64_t start, down, across;
} strides;

static bool is_on_its_side(const gr_raster *raster) { return raster->orientation > 4; }

static strides upright_strides(const gr_raster *raster) {
    static const bool from_right[9] = {[2] = true, [3] = true, [7] = true, [8] = true};
    static const bool from_bottom[9] = {[3] = true, [4] = true, [6] = true, [7] = true};
    int64_t pixel = raster->channels, row = raster->width * pixel, start = 0;
    if (from_right[raster->orientation]) start += (raster->width - 1) * pixel, pixel = -pixel;
    if (from_bottom[raster->orientation]) start += (raster->height - 1) * row, row = -row;
    return is_on_its_side(raster) ? (strides){start, pixel, row} : (strides){start, row, pixel};
}

enum { LUMINANCE = -1, OPAQUE = -2 };

/* Which of a pixel's `stored` channels gives channel `c` of `wanted`. Even counts end in alpha. */
static int source_of(int64_t c, int64_t wanted, int stored) {
    if (wanted == stored) return (int)c;
    if (wanted % 2 == 0 && c == wanted - 1) return stored % 2 ? OPAQUE : stored - 1;
    return stored < 3 ? 0 : wanted < 3 ? LUMINANCE : (int)c;
}

/* Luminance has the weights of ITU-R BT.601, in sixteen bits. It is whole if the samples are. */
static inline double channel_at(const gr_raster *raster, int64_t pixel, int source) {
    if (source >= 0) return gr_sample_at(raster, pixel + source);
    if (source == OPAQUE) return gr_white(raster);
    double luminance =
        (19595 * gr_sample_at(raster, pixel) + 38470 * gr_sample_at(raster, pixel + 1) +
         7471 * gr_sample_at(raster, pixel + 2)) /
        65536;
    return raster->type <= GR_SAMPLE_WORD ? (int)(luminance + 0.5) : luminance;
}

/* The usual case, in a loop with no choices. */
static void copy_bytes(uint8_t *to, const uint8_t *from, int64_t step, int64_t count) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < count; i++) to[i] = from[i * step];
}

/* Floats are divided by `white`. */
static void fill_planes(gr_image image, const gr_raster *raster, double white) {
    strides w = upright_strides(raster);
    uint8_t *bytes = image.data;
    for (int64_t y = 0; y < image.height; y++) {
        for (int64_t c = 0; c < image.channels; c++) {
            int source = source_of(c, image.channels, raster->channels);
            int64_t pixel = w.start + y * w.down, first = (c * image.height + y) * image.width;
            if (source >= 0 && image.dtype == GR_UINT8) {
                copy_bytes(bytes + first, (uint8_t *)raster->samples + pixel + source, w.across,
                           image.width);
                continue;
            }
            for (int64_t i = first; i < first + image.width; i++, pixel += w.across) {
                double value = channel_at(raster, pixel, source);
                if (image.dtype == GR_UINT8) bytes[i] = (uint8_t)value;
                else if (image.dtype == GR_FLOAT32)
                    ((float *)image.data)[i] = (float)(value / white);
                else ((double *)image.data)[i] = value;
            }
        }
    }
}

/* Leaves a raster whose channels can give those that are wanted, or fails. */
static void settle_channels(gr_raster *raster, int wanted) {
    if (wanted == GR_INDICES && raster->colours) raster->channels = 1;
    else if (wanted == GR_INDICES && raster->channels > 1)
        gr_fail("it has %d channels, but mode \"index\" needs a palette or plain grey",
                raster->channels);
    else if (wanted > 0 && raster->channels > 4)
        gr_fail("it has %d channels, which only mode \"unchanged\" reads", raster->channels);
    else if (raster->colours && raster->samples) look_up_colours(raster);
}

gr_image gr_read_image(const char *path, gr_image_reading how) {
    static const gr_dtype dtypes[] = {GR_UINT8, GR_FLOAT32, GR_FLOAT32, GR_FLOAT64};
    gr_raster raster = {0};
    if (!gr_failed()) decode(path, how, &raster);
    if (!gr_failed()) settle_channels(&raster, how.channels);
    if (!how.upright) raster.orientation = 1;
    gr_image image = {how.channels > 0 ? how.channels : raster.channels,
                      is_on_its_side(&raster) ? raster.width : raster.height,
                      is_on_its_side(&raster) ? raster.height : raster.width, dtypes[raster.type]};
    if (!gr_failed() && raster.samples) {
        size_t bytes =
            (size_t)(image.channels * image.height * image.width * gr_dtype_size(image.dtype));
        if ((image.data = malloc(bytes)))
            fill_planes(image, &raster, how.channels == GR_INDICES ? 1 : gr_white(&raster));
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
    bool deep = x->dtype == GR_INT32 && !quality;
    raster.type = deep ? GR_SAMPLE_WORD : GR_SAMPLE_BYTE;
    raster.samples = gr_scratch((size_t)gr_numel(x), deep ? sizeof(int32_t) : 1);
    gr_read(gr_permute(x, GR_INTS(1, 2, 0)), raster.samples, deep ? GR_INT32 : GR_UINT8);
    if (gr_failed()) return;
    for (int64_t i = 0; deep && i < gr_numel(x); i++) {
        uint16_t word = (uint16_t)((int32_t *)raster.samples)[i];
        memcpy((char *)raster.samples + 2 * i, &word, sizeof word);
    }
    FILE *file = fopen(path, "wbe");
    if (!GR_REQUIRE(file, "%s", strerror(errno))) return;
    codec->encode(file, &raster, quality);
    if (fclose(file) != 0) gr_fail("%s", strerror(errno));
}

void gr_write_image(gr_tensor *x, const char *path, int quality, bool atomically) {
    const gr_codec *codec = gr_image_codec(gr_image_format_named(quality ? "JPEG" : "PNG"), true);
    if (codec && !atomically) encode(codec, path, x, quality);
    gr_replacement file;
    if (!codec || !atomically || !gr_replace_begin(&file, path)) return;
    encode(codec, file.draft, x, quality);
    gr_replace_end(&file);
}
