/* Taking blocks of tiles between images and the points of Winograd's method. */
#pragma once

#include "kernels/cpu/tiled/winograd.h"
#include "kernels/cpu/tiled/winograd_tile.h"

/* A block holds a matrix for each point, of up to MAX_TILES rows by SIDE channels. They are a
 * constant STEP apart, which costs a transform no register; and that is an odd number of cache
 * lines, so that they fall in different sets. More channels go in further such slabs. */
enum {
    LINE = 16,
    SIDE = 64,
    MAX_TILES = 54,
    STEP = MAX_TILES * SIDE + LINE,
    SLAB = (POINTS + 1) * STEP
};

/* The channels whose filters are transformed at a time. */
enum { RUN = PANEL < SIDE ? SIDE : SIDE / 2 };

/* In the weight, from one channel's filter to the next one's, and likewise for columns. */
static inline int64_t gr_channel_step(const gr_winograd *w) {
    return (w->reversed ? w->columns : 1) * TAPS * TAPS;
}
static inline int64_t gr_column_step(const gr_winograd *w) {
    return (w->reversed ? 1 : w->channels) * TAPS * TAPS;
}

typedef struct gr_tile_block {
    float *at;
    int64_t row; /* from one tile to the next */
} gr_tile_block;

static inline int64_t gr_block_column(int64_t channel) {
    return (int64_t)((uint64_t)channel / SIDE * SLAB + (uint64_t)channel % SIDE);
}

/* Tiles are numbered row-major through the batch. */
static inline int64_t gr_tile_count(const gr_winograd *w) {
    return w->batch * gr_ceil_div(w->out[0], TILE) * gr_ceil_div(w->out[1], TILE);
}

typedef struct gr_guard gr_guard;

/* Some channels of the patches of x that lie under a run of tiles. Given all the channels and a
 * guard, it also does the work of gr_mark_tiles. */
#define gr_transform_patches PER_ISA(gr_transform_patches)
void gr_transform_patches(const gr_winograd *w, const float *x, gr_range tiles, gr_range channels,
                          gr_tile_block to, gr_guard *guard);

/* At most SIDE columns of a run of tiles of g, as the panels that gr_pack would make. */
#define gr_transform_tiles PER_ISA(gr_transform_tiles)
void gr_transform_tiles(const gr_winograd *w, const float *g, gr_range tiles, gr_range columns,
                        float *to);

/* Back to the launch's result, with the bias and the epilogue. False if a value is not finite. */
#define gr_write_tiles PER_ISA(gr_write_tiles)
bool gr_write_tiles(const gr_winograd *w, gr_tile_block from, gr_range tiles, gr_range columns,
                    const float *bias);

/* Corrects the partial sums of a weight's gradient (winograd_audit.c). `peaks` is partials x
 * channels x padded columns: each filter's largest sum at the points. False if too many are
 * wrong. */
#define gr_audit_filters PER_ISA(gr_audit_filters)
bool gr_audit_filters(const gr_winograd *w, int partials, const float *peaks);
