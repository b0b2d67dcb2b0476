/* The first frame of a GIF, through giflib. */
#include <gif_lib.h>
#include <string.h>

#include "runtime/io/image/raster.h"

/* A code has at least 12 bits once it can stand for 4096 pixels. */
enum { LZW_BEST_RATIO = 2731 };

static int read_bytes(GifFileType *gif, GifByteType *to, int count) {
    return (int)fread(to, 1, (size_t)count, gif->UserData);
}

static bool read_extension(GifFileType *gif, int *transparent) {
    int code;
    GifByteType *block; /* its length, and then its bytes */
    GraphicsControlBlock control;
    if (!DGifGetExtension(gif, &code, &block)) return false;
    if (code == GRAPHICS_EXT_FUNC_CODE && block &&
        DGifExtensionToGCB(block[0], block + 1, &control))
        *transparent = control.TransparentColor;
    while (block)
        if (!DGifGetExtensionNext(gif, &block)) return false;
    return true;
}

static bool find_frame(GifFileType *gif, int *transparent) {
    for (GifRecordType record; DGifGetRecordType(gif, &record);) {
        if (record == IMAGE_DESC_RECORD_TYPE) return DGifGetImageDesc(gif);
        if (record != EXTENSION_RECORD_TYPE || !read_extension(gif, transparent)) return false;
    }
    return false;
}

/* A frame may reach beyond the declared screen, which then grows. */
static void describe(const GifFileType *gif, const ColorMapObject *colours, int transparent,
                     gr_raster *raster) {
    int bottom = gif->Image.Top + gif->Image.Height, right = gif->Image.Left + gif->Image.Width;
    *raster = (gr_raster){.height = bottom > gif->SHeight ? bottom : gif->SHeight,
                          .width = right > gif->SWidth ? right : gif->SWidth,
                          .orientation = 1,
                          .colours = colours->ColorCount};
    for (int i = 0; i < colours->ColorCount; i++) {
        GifColorType c = colours->Colors[i];
        memcpy(raster->palette[i], (uint8_t[]){c.Red, c.Green, c.Blue, i == transparent ? 0 : 255},
               4);
    }
    raster->channels = transparent >= 0 ? 4 : gr_palette_is_gray(raster) ? 1 : 3;
    if (transparent >= raster->colours) raster->colours = transparent + 1;
}

static bool read_rows(GifFileType *gif, const gr_raster *raster) {
    static const struct {
        int first, step;
    } passes[] = {
        {0, 8}, {4, 8}, {2, 4}, {1, 2}, {0, 1}}; /* four if interlaced, or else the last */
    const GifImageDesc *frame = &gif->Image;
    uint8_t *corner = (uint8_t *)raster->samples + frame->Top * raster->width + frame->Left;
    for (int pass = frame->Interlace ? 0 : 4; pass < (frame->Interlace ? 4 : 5); pass++)
        for (int y = passes[pass].first; y < frame->Height; y += passes[pass].step)
            if (!DGifGetLine(gif, corner + y * raster->width, frame->Width)) return false;
    return true;
}

/* False if giflib has failed. */
static bool read_file(GifFileType *gif, const gr_decoding *from, gr_raster *raster) {
    int transparent = NO_TRANSPARENT_COLOR;
    if (!find_frame(gif, &transparent)) return false;
    const ColorMapObject *colours = gif->Image.ColorMap ? gif->Image.ColorMap : gif->SColorMap;
    if (!colours || gif->Image.Width <= 0 || gif->Image.Height <= 0) return false;
    describe(gif, colours, transparent, raster);
    double fewest_bytes = (double)gif->Image.Width * gif->Image.Height / LZW_BEST_RATIO;
    if (!gr_prepare_raster(from, raster, fewest_bytes, (size_t)raster->width)) return true;
    if (transparent > 0)
        memset(raster->samples, transparent, (size_t)(raster->height * raster->width));
    return read_rows(gif, raster);
}

static void decode(const gr_decoding *from, gr_raster *raster) {
    int error = 0;
    GifFileType *gif = DGifOpen(from->file, read_bytes, &error);
    if (!gif || !read_file(gif, from, raster)) {
        const char *reason = GifErrorString(gif ? gif->Error : error);
        if (feof(from->file)) gr_fail("this GIF file is cut short");
        else
            gr_fail("this GIF file is damaged (%s)",
                    reason ? reason : "it has no image or no palette");
    }
    if (gif) DGifCloseFile(gif, &error);
}

GR_FOR_MODULES const gr_codec gr_gif_module[] = {{.decode = decode}};
