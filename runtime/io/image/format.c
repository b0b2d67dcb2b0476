/* Telling an image's format from its first bytes, since files from the web often have the wrong
 * extension, and loading its codec. */
#include <stdatomic.h>
#include <string.h>

#include "runtime/core/module.h"
#include "runtime/io/image/image.h"
#include "runtime/io/image/module/module.h"

#define PNG_AND_JPEG "image", "libpng and libjpeg-turbo (libpng-dev, libjpeg-dev)"
#define LIBTIFF "tiff", "libtiff 4.5 or later (libtiff-dev)"
#define MARK(text) text, sizeof(text) - 1

/* In a mark, ? stands for any byte. */
static const gr_image_format formats[] = {
    {"PNG", MARK("\x89PNG"), PNG_AND_JPEG, GR_PNG_CODEC},
    {"JPEG", MARK("\xff\xd8\xff"), PNG_AND_JPEG, GR_JPEG_CODEC},
    {"WebP", MARK("RIFF????WEBP"), "webp", "libwebp (libwebp-dev)"},
    {"GIF", MARK("GIF8?a"), "gif", "giflib (libgif-dev)"},
    {"BMP", MARK("BM?????????????\0\0\0"), "bmp", "stb_image (libstb-dev)"},
    {"TIFF", MARK("II*\0"), LIBTIFF},
    {"TIFF", MARK("MM\0*"), LIBTIFF},
    {"TIFF", MARK("II+\0"), LIBTIFF},
    {"TIFF", MARK("MM\0+"), LIBTIFF},
    {"HEIF", MARK("????ftyphe")},
    {"HEIF or AVIF", MARK("????ftypm??1")},
    {"AVIF", MARK("????ftypavi")},
    {"JPEG 2000", MARK("\0\0\0\x0cjP  ")},
    {"JPEG 2000", MARK("\xff\x4f\xff\x51")},
    {"JPEG XL", MARK("\0\0\0\x0cJXL ")},
    {"JPEG XL", MARK("\xff\x0a")},
    {"OpenEXR", MARK("\x76\x2f\x31\x01")},
    {"Photoshop", MARK("8BPS")},
};
enum { FORMATS = sizeof formats / sizeof *formats };

const gr_image_format *gr_image_format_of(const char *head, size_t size) {
    for (const gr_image_format *f = formats; f < formats + FORMATS; f++) {
        size_t same = 0;
        while (same < f->length && same < size &&
               (f->mark[same] == '?' || f->mark[same] == head[same]))
            same++;
        if (same == f->length) return f;
    }
    return NULL;
}

const gr_image_format *gr_image_format_named(const char *name) {
    const gr_image_format *f = formats;
    while (strcmp(f->name, name) != 0) f++;
    return f;
}

const gr_codec *gr_image_codec(const gr_image_format *format, bool may_load) {
    static const gr_codec *_Atomic loaded[FORMATS];
    const gr_codec *codecs = loaded[format - formats];
    if (!codecs && may_load && (codecs = gr_module(format->module, format->packages)))
        loaded[format - formats] = codecs;
    return codecs ? codecs + format->codec : NULL;
}
