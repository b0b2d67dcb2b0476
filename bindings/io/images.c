/* Images, for Lua. */
#include "bindings/io/images.h"

#include <stdlib.h>

#include "bindings/tensor/handles.h"
#include "runtime/core/tracing.h"
#include "runtime/io/image/image.h"

static gr_image read_image(const char *path, gr_image_reading how) {
    gr_untraced("use files");
    gr_image image = gr_read_image(path, how);
    gr_error_context("%s", path);
    return image;
}

int grb_read_image(grb_state *state, const char *path, int channels, bool upright, int page) {
    size_t mark = grb_begin(state);
    gr_image image = read_image(path, (gr_image_reading){channels, upright, page});
    gr_tensor *x = gr_image_tensor(&image);
    free(image.data);
    return grb_end(state, mark, GR_TENSORS(x));
}

int grb_describe_image(const char *path, double *sizes) {
    gr_image image = read_image(path, (gr_image_reading){.upright = true, .header_only = true});
    sizes[0] = (double)image.channels;
    sizes[1] = (double)image.height;
    sizes[2] = (double)image.width;
    sizes[3] = 8.0 * (double)gr_dtype_size(image.dtype);
    return gr_failed() ? -1 : 0;
}

bool grb_is_readable_image(const char *head, double size) {
    const gr_image_format *format = gr_image_format_of(head, (size_t)size);
    return format && format->module;
}

const char *grb_image_format(const char *path, bool *readable) {
    const gr_image_format *format = gr_image_file_format(path);
    *readable = format && format->module;
    return format ? format->name : NULL;
}

int grb_write_image(grb_state *state, double id, const char *path, int quality, bool atomically) {
    size_t mark = grb_begin(state);
    if (gr_untraced("use files")) gr_write_image(grb_tensor(state, id), path, quality, atomically);
    gr_error_context("%s", path);
    return grb_end(state, mark, GRB_NOTHING);
}

static gr_resize_crop resize_of(const grb_resize_crop *f) {
    return (gr_resize_crop){{(int64_t)f->size[0], (int64_t)f->size[1]},
                            {(int64_t)f->crop[0], (int64_t)f->crop[1]},
                            f->bicubic};
}

int grb_resize_image(grb_state *state, double id, const grb_resize_crop *resize) {
    size_t mark = grb_begin(state);
    gr_resize_crop f = resize_of(resize);
    gr_tensor *y = gr_resize_tensor(grb_tensor(state, id), &f);
    return grb_end(state, mark, GR_TENSORS(y));
}

gr_image_batch *grb_start_images(const char **paths, int count, int channels,
                                 const grb_resize_crop *resize, int workers) {
    gr_resize_crop f = resize_of(resize);
    gr_untraced("use files");
    return gr_image_batch_start(paths, count, channels, &f, workers);
}

int grb_finish_images(grb_state *state, gr_image_batch *batch) {
    size_t mark = grb_begin(state);
    return grb_end(state, mark,
                   gr_untraced("use files") ? gr_image_batch_finish(batch) : GRB_NOTHING);
}

void grb_free_images(gr_image_batch *batch) { gr_image_batch_free(batch); }
