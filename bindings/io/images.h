/* What images call through the FFI. bridge.h gives the conventions. */
#pragma once

#include "bindings/bridge.h"

/* Gives uint8, or floats for more bits. The options are those of gr_image_reading. */
int grb_read_image(grb_state *state, const char *path, int channels, bool upright, int page);
/* Reads only the header, for the three sizes and then the bits of that dtype. */
int grb_describe_image(const char *path, double *sizes);
/* Whether a file that starts with these bytes is in a format that grain reads. */
bool grb_is_readable_image(const char *head, double size);
/* The name of the format of a file's content, or NULL if that is no image. */
const char *grb_image_format(const char *path, bool *readable);
/* A quality of 0 asks for PNG. */
int grb_write_image(grb_state *state, double id, const char *path, int quality, bool atomically);

/* A gr_resize_crop. */
typedef struct grb_resize_crop {
    double size[2], crop[2];
    bool bicubic;
} grb_resize_crop;

int grb_resize_image(grb_state *state, double id, const grb_resize_crop *resize);

typedef struct gr_image_batch gr_image_batch;

/* NULL on failure. */
gr_image_batch *grb_start_images(const char **paths, int count, int channels,
                                 const grb_resize_crop *resize, int workers);
int grb_finish_images(grb_state *state, gr_image_batch *batch);
void grb_free_images(gr_image_batch *batch);
