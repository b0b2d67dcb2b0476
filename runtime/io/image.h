/* Images: reading, writing and resizing them, and decoding many on other threads. */
#ifndef GRAIN_IMAGE_H
#define GRAIN_IMAGE_H

#include "runtime/io/image/module.h"

/* Channels x height x width in malloc'ed memory, since a tensor belongs to one thread. */
typedef struct gr_image {
    int64_t channels, height, width;
    gr_dtype dtype; /* GR_UINT8, or GR_INT32 for samples of 16 bits */
    void *data;
} gr_image;

/* ---- Files (image.c) ---- */

typedef struct gr_image_reading {
    int channels; /* 1 to 4, or 0 for the file's own */
    bool upright, keep_depth, header_only;
} gr_image_reading;

/* Loads the module. NULL on failure. */
const gr_codecs *gr_image_codecs(void);
/* Any thread may call this. On failure the image has no data. */
gr_image gr_read_image(const gr_codecs *codecs, const char *path, gr_image_reading how);
gr_tensor *gr_image_tensor(const gr_image *image);
/* `x` is uint8, channels x height x width. A quality of 0 asks for PNG, and any other for JPEG. */
void gr_write_image(gr_tensor *x, const char *path, int quality);

/* ---- Resizing (image_frame.c) ---- */

/* A resize and then a crop of the centre. Sizes are height and width; zeros leave a step out. */
typedef struct gr_framing {
    int64_t size[2]; /* with a width of 0, the first is that of the shorter side */
    int64_t crop[2];
    bool bicubic;
} gr_framing;

/* Replaces an image of bytes. Any thread may call this. */
void gr_frame_image(gr_image *image, const gr_framing *framing);
/* The same for the last two axes of a tensor of uint8 or floats. */
gr_tensor *gr_frame_tensor(gr_tensor *x, const gr_framing *framing);

/* ---- Decoding ahead (image_batch.c) ---- */

typedef struct gr_image_batch gr_image_batch;

/* Starts to read and frame the files on up to `workers` new threads. NULL on failure. */
gr_image_batch *gr_image_batch_start(const char *const *paths, int count, int channels,
                                     const gr_framing *framing, int workers);
/* Helps with what is left, and returns the images, or fails as the first bad file did. */
gr_tensors gr_image_batch_finish(gr_image_batch *batch);
/* Waits only for the files that are being read. */
void gr_image_batch_free(gr_image_batch *batch);

#endif
