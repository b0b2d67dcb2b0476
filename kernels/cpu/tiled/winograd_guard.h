/* Keeping an outlier's rounding errors out of the outputs whose windows do not hold it.
 *
 * Winograd's method rounds all of a tile in proportion to the largest product in its patch. So a
 * run records how large its filters are, marks each output whose window holds only far smaller
 * values than its patch does, and then computes those outputs again as plain sums. Every decision
 * is about one filter or one tile, so none depends on how the work is shared among threads. */
#pragma once

#include <stdatomic.h>

#include "kernels/cpu/tiled/winograd_geometry.h"

/* A value is an outlier if it is this many times larger than all of a set that it shares a tile
 * with. One just below that costs them about five of their 24 bits. */
#define OUTLIER 128.0F

/* A column's profile: its largest weight at each tap, and in each of a few groups of channels. */
enum { CHANNEL_GROUPS = 4, PROFILE = TAPS * TAPS + CHANNEL_GROUPS };

/* A bit for each output of a tile, row by row. */
typedef struct gr_tile_marks {
    uint16_t inexact; /* its window's values are too small for the patch */
    uint16_t zero;    /* they are all zero */
} gr_tile_marks;

struct gr_guard {
    const gr_winograd *w;
    const float *bias;
    float *profiles;  /* runs of channels x PROFILE x padded columns */
    float *strengths; /* panels x padded channels: the largest weight on each */
    gr_tile_marks *marks;
    atomic_bool any_inexact, any_zero;
};

/* The floats of workspace that a guard holds throughout a run; and a guard that lies there. */
#define gr_guard_space PER_ISA(gr_guard_space)
int64_t gr_guard_space(const gr_winograd *w);
#define gr_guard_at PER_ISA(gr_guard_at)
gr_guard gr_guard_at(const gr_winograd *w, const float *bias, float *space);

/* Takes note of one channel's filters for a panel of columns, whose taps lie `step` apart. One
 * thread notes all the channels of a run. */
#define gr_note_filters PER_ISA(gr_note_filters)
void gr_note_filters(gr_guard *g, int64_t channel, gr_range columns, const float *taps,
                     int64_t step);

/* Once all are noted. False if a column has an outlying weight: that would spoil any output at
 * which it meets a zero, so no tile is safe. */
#define gr_filters_are_safe PER_ISA(gr_filters_are_safe)
bool gr_filters_are_safe(gr_guard *g);

/* After that, for a run of tiles whose patches are at the points. */
#define gr_mark_tiles PER_ISA(gr_mark_tiles)
void gr_mark_tiles(gr_guard *g, gr_range tiles, gr_tile_block points);

/* Writes the marked outputs again, using so many floats at the start of the workspace. */
#define gr_recompute_space PER_ISA(gr_recompute_space)
int64_t gr_recompute_space(const gr_winograd *w, int parts);
#define gr_recompute_tiles PER_ISA(gr_recompute_tiles)
void gr_recompute_tiles(gr_guard *g, int parts);

/* ---- The quick test, which is inlined where a patch is still in the first-level cache ---- */

/* The full test, for a tile that fails the quick one. `rough_bar` is that one's threshold. */
#define gr_examine_tile PER_ISA(gr_examine_tile)
void gr_examine_tile(gr_guard *g, int64_t tile, float rough_bar);

/* A value's size counts in proportion to its channel's strength. */
GR_INLINE vec sizes_at(const gr_guard *g, const float *pixel, int64_t c, int64_t left) {
    return vec_abs(vec_load_upto(pixel + c, left)) * vec_load(g->strengths + c);
}

/* Every pixel of a patch goes into one of the four corner points, at least once over. */
GR_INLINE float rough_peak(const gr_guard *g, const float *points) {
    vec peaks = {0};
    for (int64_t c = 0; c < g->w->channels; c += LANES) {
        const float *first = points + gr_block_column(c), *last = first + (POINTS - 1L) * STEP;
        vec top = vec_max(vec_abs(vec_load(first)), vec_abs(vec_load(first + (PATCH - 1L) * STEP)));
        vec bottom =
            vec_max(vec_abs(vec_load(last)), vec_abs(vec_load(last - (PATCH - 1L) * STEP)));
        peaks = vec_running_max(peaks, vec_max(top, bottom) * vec_load(g->strengths + c));
    }
    return vec_max_lane(peaks);
}

/* One or two rows of a patch, such that the window of each of the first `outputs` holds one. */
typedef struct middle {
    int first, last;
} middle;

GR_INLINE middle middle_of(int64_t outputs) {
    int first = outputs == 1 ? 1 : 2;
    return (middle){first, outputs >= TILE ? 3 : first};
}

/* Each window holds one of the four pixels in the middle of the patch. So on ordinary data, a look
 * at their first channels clears the tile. */
GR_INLINE void gr_mark_tile(gr_guard *g, int64_t tile, place at, square patch,
                            const float *points) {
    const gr_winograd *w = g->w;
    float bar = rough_peak(g, points) / OUTLIER;
    middle down = middle_of(w->out[0] - at.top), across = middle_of(w->out[1] - at.left);
    if (has(patch, down.first, across.first) && has(patch, down.last, across.last)) {
        const float *x = w->k->in[0]->data;
        bool clear = true;
        UNROLLED for (int i = 0; i < 4; i++) {
            int64_t pixel =
                offset(patch, i / 2 ? down.last : down.first, i % 2 ? across.last : across.first);
            clear &= true_lanes(sizes_at(g, x + pixel, 0, w->channels) > bar) != 0;
        }
        if (clear) return;
    }
    if (bar > 0) gr_examine_tile(g, tile, bar);
}
