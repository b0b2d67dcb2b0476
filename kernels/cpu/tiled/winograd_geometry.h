/* Where the tiles of a batch of images lie, and the pixels of a tile or a patch. */
#pragma once

#include "kernels/cpu/tiled/winograd_block.h"

typedef struct place {
    int64_t image, top, left;
} place;

static inline place place_of(const gr_winograd *w, int64_t tile) {
    int64_t down = gr_ceil_div(w->out[0], TILE), across = gr_ceil_div(w->out[1], TILE);
    return (place){tile / across / down, tile / across % down * TILE, tile % across * TILE};
}

GR_INLINE void advance(const gr_winograd *w, place *at) {
    if ((at->left += TILE) < w->out[1]) return;
    at->left = 0;
    if ((at->top += TILE) >= w->out[0]) *at = (place){at->image + 1, 0, 0};
}

/* A square of pixels, which may reach over the edges of its image. */
typedef struct square {
    int64_t corner, down, across; /* in floats */
    unsigned rows, columns;       /* a bit for each that lies inside */
} square;

GR_INLINE unsigned inside(int64_t first, int side, int64_t size) {
    int64_t begin = gr_min(side, gr_max(0, -first)),
            end = gr_max(begin, gr_min(side, size - first));
    return (1U << end) - (1U << begin);
}

GR_INLINE square square_at(place at, int side, const int64_t *size, int64_t channels) {
    return (square){((at.image * size[0] + at.top) * size[1] + at.left) * channels,
                    size[1] * channels, channels, inside(at.top, side, size[0]),
                    inside(at.left, side, size[1])};
}

GR_INLINE bool has(square s, int i, int j) { return (s.rows >> i & 1) && (s.columns >> j & 1); }
GR_INLINE int64_t offset(square s, int i, int j) { return s.corner + i * s.down + j * s.across; }

/* The input's pixels that a tile reads. */
GR_INLINE square patch_at(const gr_winograd *w, place tile) {
    place corner = {tile.image, tile.top - w->before[0], tile.left - w->before[1]};
    return square_at(corner, PATCH, w->in, w->channels);
}
