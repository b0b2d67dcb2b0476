/* Channels-last images as the convolution kernels address them: offsets, and zero padding. */
#pragma once

#include "kernels/cpu/vector/vec.h"

/* Evenly spaced points in a buffer, numbered row-major: pixels of a batch, or taps of a window. */
typedef struct gr_grid {
    int rank;
    int64_t start, size[GR_MAX_SPATIAL + 1], step[GR_MAX_SPATIAL + 1];
} gr_grid;

static inline void gr_grid_add_axis(gr_grid *grid, int64_t size, int64_t step) {
    grid->size[grid->rank] = size;
    grid->step[grid->rank++] = step;
}

static inline int64_t gr_grid_count(const gr_grid *grid) {
    return gr_product_of(grid->size, grid->rank);
}

/* The offsets of `count` points, from point number `first`. */
#define gr_grid_offsets PER_ISA(gr_grid_offsets)
void gr_grid_offsets(const gr_grid *grid, int64_t first, int64_t count, int64_t *offsets);

/* A batch of images inside a border of zeros, so that no window needs a bounds check. */
typedef struct gr_padded {
    const gr_view *source;
    int rank;
    int64_t size[GR_MAX_SPATIAL], before[GR_MAX_SPATIAL]; /* a negative `before` crops */
    int64_t step[GR_MAX_SPATIAL], image_step;             /* in floats */
    double floats; /* the workspace that it needs: 0 if the source is used in place */
    float *data;
} gr_padded;

/* Lays out a padded copy of at least these sizes. */
#define gr_padded_to PER_ISA(gr_padded_to)
gr_padded gr_padded_to(const gr_view *source, const int64_t *size, const int64_t *before);
/* The padded input that the windows of a convolution cover. */
#define gr_padded_for PER_ISA(gr_padded_for)
gr_padded gr_padded_for(const gr_view *source, const gr_window *w);
/* Points `data` at the source, or at a copy that it makes in `space`. */
#define gr_fill_padded PER_ISA(gr_fill_padded)
void gr_fill_padded(gr_padded *padded, const gr_launch *k, float *space);

/* Whether each of several groups reads one channel and writes one. A vector then spans groups. */
static inline bool gr_is_depthwise(int64_t groups, int64_t channels, int64_t columns) {
    return groups > 1 && channels == 1 && columns == 1;
}

/* Asks for a workspace of this many floats, or refuses the launch if that is absurdly large. */
static inline gr_kernel_needs gr_needs_floats(double floats) {
    return floats < 0x1p40 ? (gr_kernel_needs){.workspace = (size_t)floats * sizeof(float)}
                           : (gr_kernel_needs){.refusal = "the padded input is too large"};
}
