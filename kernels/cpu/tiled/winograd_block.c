/* Taking blocks of tiles between images and the points of Winograd's method. */
#include "kernels/cpu/tiled/winograd_block.h"

#include "kernels/cpu/tiled/winograd_guard.h"

/* The transform of one vector stays a function of its own. Inside the loop over the channels, the
 * compiler would work out all its 72 addresses in advance, and keep them on the stack. */
#define NOINLINE static __attribute__((noinline))

/* Prefetches the pixels that the next row of tiles will add, from row and column `first` of its
 * square. The loads then overlap the GEMMs, which matters once images outgrow the caches. */
GR_INLINE void prefetch_next_row(const float *x, square s, int first, int64_t c) {
    if (c % LINE != 0 || !x) return;
    x += offset(s, first, first) + c + TILE * s.down;
    UNROLLED for (int i = 0; i < TILE; i++) UNROLLED for (int j = 0; j < TILE; j++)
        __builtin_prefetch(x + i * s.down + j * s.across, 0, 2);
}

/* Most squares lie wholly inside their image. Saying so with constants spares a test for each
 * pixel. */
GR_INLINE bool is_inner(const square *s, int side) {
    return (s->rows & s->columns) == (1U << side) - 1;
}
GR_INLINE square as_inner(const square *s) {
    return (square){s->corner, s->down, s->across, ~0U, ~0U};
}

GR_INLINE void to_points(axis_fn *along, int side, const float *x, square s, int64_t left,
                         float *to) {
    TRANSFORM(along, side, PATCH,
              has(s, i, j) ? vec_load_upto(x + offset(s, i, j), left) : (vec){0},
              vec_store(to + (i * PATCH + j) * (int64_t)STEP, value));
}

NOINLINE void whole_patch(const float *x, const square *s, float *to) {
    if (is_inner(s, PATCH)) to_points(patch_to_points, PATCH, x, as_inner(s), LANES, to);
    else to_points(patch_to_points, PATCH, x, *s, LANES, to);
}
NOINLINE void ragged_patch(const float *x, const square *s, int64_t left, float *to) {
    to_points(patch_to_points, PATCH, x, *s, left, to);
}
NOINLINE void whole_tile(const float *x, const square *s, float *to) {
    to_points(tile_to_points, TILE, x, *s, LANES, to);
}
NOINLINE void ragged_tile(const float *x, const square *s, int64_t left, float *to) {
    to_points(tile_to_points, TILE, x, *s, left, to);
}

void gr_transform_patches(const gr_winograd *w, const float *x, gr_range tiles, gr_range channels,
                          gr_tile_block to, gr_guard *guard) {
    place at = place_of(w, tiles.begin);
    for (; tiles.begin < tiles.end; tiles.begin++, advance(w, &at), to.at += to.row) {
        square s = patch_at(w, at);
        for (int64_t c = channels.begin; c < channels.end; c += LANES) {
            float *points = to.at + gr_block_column(c - channels.begin);
            prefetch_next_row(x, s, PATCH - TILE, c);
            if (c + LANES <= channels.end) whole_patch(x + c, &s, points);
            else ragged_patch(x + c, &s, channels.end - c, points);
        }
        if (guard) gr_mark_tile(guard, tiles.begin, at, s, to.at);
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
            prefetch_next_row(g, s, 0, c);
            if (c + LANES <= columns.end) whole_tile(g + c, &s, points);
            else ragged_tile(g + c, &s, columns.end - c, points);
        }
    }
}

typedef struct result {
    float *y;
    const float *bias;
    gr_epilogue epilogue;
} result;

enum { NONFINITE = 1, TINY = 2 };

/* Says whether it met a value that is not finite, and whether it added a tiny one. */
GR_INLINE int from_points(const float *from, result r, square s, int64_t c, int64_t left) {
    vec corners = {0}, bias = r.bias ? vec_load_upto(r.bias + c, left) : vec_of(-0.0F);
    unsigned tiny = 0;
    TRANSFORM(points_to_tile, PATCH, TILE, vec_load(from + (i * PATCH + j) * (int64_t)STEP), {
        int64_t to = offset(s, i, j) + c;
        if (is_corner(i, j, TILE)) corners += vec_abs(value);
        if (!has(s, i, j)) continue;
        if (r.epilogue.addend) tiny |= true_lanes(gr_tiny_lanes(r.epilogue.addend + to, left));
        vec_store_upto(r.y + to, gr_apply_epilogue(r.epilogue, value + bias, to, left), left);
    });
    return (true_lanes(is_nonfinite(corners)) ? NONFINITE : 0) | (tiny ? TINY : 0);
}

NOINLINE int whole_result(const float *from, const result *r, const square *s, int64_t c) {
    if (!is_inner(s, TILE)) return from_points(from, *r, *s, c, LANES);
    const float *addend = r->epilogue.addend, *relu_out = r->epilogue.relu_out;
    if (addend && relu_out && !r->epilogue.relu)
        return from_points(from, (result){r->y, r->bias, {addend, relu_out}}, as_inner(s), c,
                           LANES);
    if (addend || relu_out || r->epilogue.relu) return from_points(from, *r, as_inner(s), c, LANES);
    return from_points(from, (result){r->y, r->bias}, as_inner(s), c, LANES);
}
NOINLINE int ragged_result(const float *from, const result *r, const square *s, int64_t c,
                           int64_t left) {
    return from_points(from, *r, *s, c, left);
}

NOINLINE void rewrite_unflushed(const float *from, const result *r, const square *s, int64_t c,
                                int64_t left) {
    ragged_result(from, &(result){r->y, r->bias}, s, c, left);
    for (int i = 0; i < TILE; i++)
        for (int j = 0; j < TILE; j++)
            if (has(*s, i, j))
                gr_finish_stored(r->epilogue, r->y, NULL, offset(*s, i, j) + c,
                                 gr_min(left, LANES));
}

bool gr_write_tiles(const gr_winograd *w, gr_tile_block from, gr_range tiles, gr_range columns,
                    const float *bias) {
    result r = {w->k->out[0]->data, bias, gr_epilogue_of(w->k)};
    bool nonfinite = false;
    place at = place_of(w, tiles.begin);
    for (; tiles.begin < tiles.end; tiles.begin++, advance(w, &at), from.at += from.row) {
        square s = square_at(at, TILE, w->out, w->columns);
        for (int64_t c = columns.begin; c < columns.end; c += LANES) {
            const float *points = from.at + gr_block_column(c - columns.begin);
            prefetch_next_row(r.y, s, 0, c);
            prefetch_next_row(r.epilogue.addend, s, 0, c);
            prefetch_next_row(r.epilogue.relu_out, s, 0, c);
            int met = c + LANES <= columns.end ? whole_result(points, &r, &s, c)
                                               : ragged_result(points, &r, &s, c, columns.end - c);
            if (met & TINY) rewrite_unflushed(points, &r, &s, c, columns.end - c);
            nonfinite |= met & NONFINITE;
        }
    }
    return !nonfinite;
}
