/* Images: reading, writing and resizing them, and decoding many on other threads. */
#pragma once

#include "runtime/io/image/raster.h"

/* Channels x height x width in malloc'ed memory, since a tensor belongs to one thread. */
typedef struct gr_image {
    int64_t channels, height, width;
    gr_dtype dtype; /* GR_UINT8, or a float for samples of more bits */
    void *data;
} gr_image;

/* ---- Formats (format.c) ---- */

typedef struct gr_image_format {
    const char *name, *mark;
    size_t length;                 /* of the mark that its files start with */
    const char *module, *packages; /* NULL if grain does not read it */
    int codec;                     /* in the module's table */
} gr_image_format;

enum { GR_IMAGE_HEAD_BYTES = 18 };

/* NULL if a file that starts so is no image that grain has heard of. */
const gr_image_format *gr_image_format_of(const char *head, size_t size);
/* The name must be a format's. */
const gr_image_format *gr_image_format_named(const char *name);
/* NULL on failure; or, unless it `may_load` the module, if that has not been done. */
const gr_codec *gr_image_codec(const gr_image_format *format, bool may_load);

/* ---- Files (image.c) ---- */

enum { GR_INDICES = -1 };

typedef struct gr_image_reading {
    int channels; /* 1 to 4; 0 for the file's own; or GR_INDICES for its one channel as stored */
    bool upright;
    int page;
    bool header_only;
    bool on_worker; /* which loads no module, since the process may fork meanwhile */
} gr_image_reading;

/* Any thread may call this. The image has no data on failure, or if a worker lacks its codec. */
gr_image gr_read_image(const char *path, gr_image_reading how);
/* The format of a file's content. NULL, without failing, if it is no image or cannot be opened. */
const gr_image_format *gr_image_file_format(const char *path);
gr_tensor *gr_image_tensor(const gr_image *image);
/* `x` is channels x height x width: uint8, or int32 for a PNG of 16 bits. A quality of 0 asks for
 * PNG, and any other for JPEG. */
void gr_write_image(gr_tensor *x, const char *path, int quality, bool atomically);

/* ---- Resizing (resize.c) ---- */

/* A resize and then a crop of the centre. Sizes are height and width; zeros leave a step out. */
typedef struct gr_resize_crop {
    int64_t size[2]; /* with a width of 0, the first is that of the shorter side */
    int64_t crop[2];
    bool bicubic;
} gr_resize_crop;

/* Replaces an image, which becomes float32 unless it has bytes. Any thread may call this. */
void gr_resize_image(gr_image *image, const gr_resize_crop *resize);
/* The same for the last two axes of a tensor of uint8 or floats. */
gr_tensor *gr_resize_tensor(gr_tensor *x, const gr_resize_crop *resize);

/* ---- Decoding ahead (batch.c) ---- */

typedef struct gr_image_batch gr_image_batch;

/* Starts to read and resize the files on up to `workers` new threads. NULL on failure. */
gr_image_batch *gr_image_batch_start(const char *const *paths, int count, int channels,
                                     const gr_resize_crop *resize, int workers);
/* Helps with what is left, and returns the images, or fails as the first bad file did. */
gr_tensors gr_image_batch_finish(gr_image_batch *batch);
/* Waits only for the files that are being read. */
void gr_image_batch_free(gr_image_batch *batch);
