/* Taking blocks of tiles between images and the points of Winograd's method. */
#include "kernels/cpu/tiled/winograd_block.h"

/* The transform of one vector stays a function of its own. Inside the loop over the channels, the
 * compiler would work out all its 72 addresses in advance, and keep them on the stack. */
#define APART static __attribute__((noinline))

/* ---- Walking over the tiles ---- */

typedef struct place {
    int64_t image, top, left;
} place;

static place place_of(const gr_winograd *w, int64_t tile) {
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

/* Asks for the pixels that the next row of tiles will add, from row and column `first` of its
 * square. Memory then works while the products do, which matters once images outgrow the caches. */
GR_INLINE void look_ahead(const float *x, square s, int first, int64_t c) {
    if (c % LINE != 0 || !x) return;
    x += offset(s, first, first) + c + TILE * s.down;
    UNROLLED for (int i = 0; i < TILE; i++) UNROLLED for (int j = 0; j < TILE; j++)
        __builtin_prefetch(x + i * s.down + j * s.across, 0, 2);
}

/* ---- To the points ---- */

GR_INLINE void to_points(axis_fn *along, int side, const float *x, square s, int64_t left,
                         float *to) {
    TRANSFORM(along, side, PATCH,
              has(s, i, j) ? vec_load_upto(x + offset(s, i, j), left) : (vec){0},
              vec_store(to + (i * PATCH + j) * (int64_t)STEP, value));
}

APART void whole_patch(const float *x, const square *s, float *to) {
    to_points(patch_to_points, PATCH, x, *s, LANES, to);
}
APART void ragged_patch(const float *x, const square *s, int64_t left, float *to) {
    to_points(patch_to_points, PATCH, x, *s, left, to);
}
APART void whole_tile(const float *x, const square *s, float *to) {
    to_points(tile_to_points, TILE, x, *s, LANES, to);
}
APART void ragged_tile(const float *x, const square *s, int64_t left, float *to) {
    to_points(tile_to_points, TILE, x, *s, left, to);
}

void gr_transform_patches(const gr_winograd *w, const float *x, gr_range tiles, gr_range channels,
                          gr_tile_block to) {
    place at = place_of(w, tiles.begin);
    for (; tiles.begin < tiles.end; tiles.begin++, advance(w, &at), to.at += to.row) {
        place corner = {at.image, at.top - w->before[0], at.left - w->before[1]};
        square s = square_at(corner, PATCH, w->in, w->channels);
        for (int64_t c = channels.begin; c < channels.end; c += LANES) {
            float *points = to.at + gr_block_column(c - channels.begin);
            look_ahead(x, s, PATCH - TILE, c);
            if (c + LANES <= channels.end) whole_patch(x + c, &s, points);
            else ragged_patch(x + c, &s, channels.end - c, points);
        }
    }
}

void gr_transform_tiles(const gr_winograd *w, const float *g, gr_range tiles, gr_range columns,
                        float *to) {
    place at = place_of(w, tiles.begin);
    int64_t depth = tiles.end - tiles.begin, width = gr_panel_width(columns.end - columns.begin);
    for (int64_t row = 0; row < depth; row++, advance(w, &at)) {
        square s = square_at(at, TILE, w->out, w->columns);
        for (int64_t c = columns.begin; c < columns.end; c += LANES) {
            int64_t column = c - columns.begin, panel = column & -PANEL;
            float *points =
                to + panel * depth + row * gr_min(PANEL, width - panel) + column - panel;
            look_ahead(g, s, 0, c);
            if (c + LANES <= columns.end) whole_tile(g + c, &s, points);
            else ragged_tile(g + c, &s, columns.end - c, points);
        }
    }
}

/* ---- And back ---- */

typedef struct result {
    float *y;
    const float *bias;
    gr_epilogue epilogue;
} result;

/* Returns the sizes of the corners. */
GR_INLINE vec from_points(const float *from, result r, square s, int64_t c, int64_t left) {
    vec corners = {0}, bias = r.bias ? vec_load_upto(r.bias + c, left) : vec_of(-0.0F);
    TRANSFORM(points_to_tile, PATCH, TILE, vec_load(from + (i * PATCH + j) * (int64_t)STEP), {
        int64_t to = offset(s, i, j) + c;
        if (is_corner(i, j, TILE)) corners += vec_abs(value);
        if (has(s, i, j))
            vec_store_upto(r.y + to, gr_finish_unflushed(r.epilogue, value + bias, to, left), left);
    });
    return corners;
}

APART vec whole_result(const float *from, const result *r, const square *s, int64_t c) {
    return from_points(from, *r, *s, c, LANES);
}
APART vec ragged_result(const float *from, const result *r, const square *s, int64_t c,
                        int64_t left) {
    return from_points(from, *r, *s, c, left);
}

bool gr_write_tiles(const gr_winograd *w, gr_tile_block from, gr_range tiles, gr_range columns,
                    const float *bias) {
    result r = {w->k->out[0]->data, bias, gr_epilogue_of(w->k)};
    vec corners = {0};
    place at = place_of(w, tiles.begin);
    for (; tiles.begin < tiles.end; tiles.begin++, advance(w, &at), from.at += from.row) {
        square s = square_at(at, TILE, w->out, w->columns);
        for (int64_t c = columns.begin; c < columns.end; c += LANES) {
            const float *points = from.at + gr_block_column(c - columns.begin);
            look_ahead(r.y, s, 0, c);
            look_ahead(r.epilogue.addend, s, 0, c);
            look_ahead(r.epilogue.gate, s, 0, c);
            corners += c + LANES <= columns.end ? whole_result(points, &r, &s, c)
                                                : ragged_result(points, &r, &s, c, columns.end - c);
        }
    }
    return is_tame(corners);
}
