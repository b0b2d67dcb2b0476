/* Finding the outputs that an outlier has spoilt, and computing them again. */
#include "kernels/cpu/tiled/winograd_guard.h"

#include <float.h>

enum { FILTER = TAPS * TAPS, RECOMPUTED_TOGETHER = 12 };

static int64_t floats_in_profiles(const gr_winograd *w) {
    return gr_ceil_div(w->channels, RUN) * PROFILE * gr_panel_width(w->columns);
}

static int64_t floats_in_strengths(const gr_winograd *w) {
    return gr_ceil_div(w->columns, PANEL) * gr_panel_width(w->channels);
}

int64_t gr_guard_space(const gr_winograd *w) {
    return floats_in_profiles(w) + floats_in_strengths(w) + gr_tile_count(w);
}

gr_guard gr_guard_at(const gr_winograd *w, const float *bias, float *space) {
    float *strengths = space + floats_in_profiles(w);
    memset(space, 0, (size_t)gr_guard_space(w) * sizeof(float));
    return (gr_guard){w, bias, space, strengths,
                      (gr_tile_marks *)(strengths + floats_in_strengths(w))};
}

/* ---- The filters ---- */

GR_INLINE void raise_to(float *peaks, vec sizes) {
    vec_store(peaks, vec_running_max(vec_load(peaks), sizes));
}

void gr_note_filters(gr_guard *g, int64_t channel, gr_range columns, const float *taps,
                     int64_t step) {
    int64_t width = gr_panel_width(g->w->columns);
    float *profile = g->profiles + channel / RUN * PROFILE * width + columns.begin;
    vec strength = {0};
    for (int64_t c = 0; c < columns.end - columns.begin; c += LANES) {
        vec filter = {0};
        _Pragma("GCC unroll 9") for (int tap = 0; tap < FILTER; tap++) {
            vec size = vec_abs(vec_load(taps + tap * step + c));
            raise_to(profile + tap * width + c, size);
            filter = vec_running_max(filter, size);
        }
        raise_to(profile + (FILTER + channel % CHANNEL_GROUPS) * width + c, filter);
        strength = vec_running_max(strength, filter);
    }
    g->strengths[columns.begin / PANEL * gr_panel_width(g->w->channels) + channel] =
        vec_max_lane(strength);
}

/* Leaves in the first row each channel's strength as a share of the greatest. */
static void join_strengths(gr_guard *g) {
    int64_t width = gr_panel_width(g->w->channels), count = floats_in_strengths(g->w);
    vec peaks = vec_of(FLT_MIN);
    for (int64_t i = 0; i < count; i += LANES) {
        raise_to(g->strengths + i % width, vec_load(g->strengths + i));
        peaks = vec_running_max(peaks, vec_load(g->strengths + i));
    }
    float peak = vec_max_lane(peaks);
    for (int64_t i = 0; i < width; i++) g->strengths[i] /= peak;
}

/* Weights that are exactly zero, as after pruning, have nothing to lose. */
bool gr_filters_are_safe(gr_guard *g) {
    int64_t width = gr_panel_width(g->w->columns), count = floats_in_profiles(g->w);
    for (int64_t c = 0; c < width; c += LANES) {
        vec most = {0}, least = vec_of(INFINITY);
        for (int64_t row = 0; row < PROFILE; row++) {
            vec peak = {0};
            for (int64_t at = row * width + c; at < count; at += PROFILE * width)
                peak = vec_running_max(peak, vec_load(g->profiles + at));
            most = vec_running_max(most, peak);
            least = vec_where(peak > 0, vec_min(peak, least), least);
        }
        if (true_lanes(most > least * OUTLIER)) return false;
    }
    join_strengths(g);
    return true;
}

/* ---- The patches ---- */

GR_INLINE bool exceeds(const gr_guard *g, square patch, int i, int j, float bar) {
    if (!has(patch, i, j)) return false;
    const float *pixel = (const float *)g->w->k->in[0]->data + offset(patch, i, j);
    EACH_VECTOR(0, g->w->channels, if (true_lanes(sizes_at(g, pixel, c, left) > bar)) return true);
    return false;
}

/* Looks at every pixel. The tile has `rows` x `columns` outputs inside the image. */
static gr_tile_marks marks_of(const gr_guard *g, square patch, int rows, int columns) {
    vec sizes[POINTS], peaks = {0};
    for (int i = 0; i < PATCH; i++)
        for (int j = 0; j < PATCH; j++) {
            vec size = {0};
            if (has(patch, i, j)) {
                const float *pixel = (const float *)g->w->k->in[0]->data + offset(patch, i, j);
                EACH_VECTOR(0, g->w->channels,
                            size = vec_running_max(size, sizes_at(g, pixel, c, left)));
            }
            sizes[i * PATCH + j] = size;
            peaks = vec_running_max(peaks, size);
        }
    float bar = vec_max_lane(peaks) / OUTLIER;
    uint64_t large = 0, filled = 0;
    for (int i = 0; i < POINTS; i++) {
        large |= (uint64_t)(true_lanes(sizes[i] > bar) != 0) << i;
        filled |= (uint64_t)(true_lanes(sizes[i] > 0) != 0) << i;
    }
    gr_tile_marks marks = {0};
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < columns; j++) {
            uint64_t window = (uint64_t)(7U | 7U << PATCH | 7U << 2 * PATCH) << (i * PATCH + j);
            marks.zero |= !(filled & window) << (i * TILE + j);
            marks.inexact |= (filled & window && !(large & window)) << (i * TILE + j);
        }
    return marks;
}

void gr_examine_tile(gr_guard *g, int64_t tile, float rough_bar) {
    const gr_winograd *w = g->w;
    place at = place_of(w, tile);
    square patch = patch_at(w, at);
    int rows = (int)gr_min(TILE, w->out[0] - at.top),
        columns = (int)gr_min(TILE, w->out[1] - at.left);
    middle down = middle_of(rows), across = middle_of(columns);
    if (exceeds(g, patch, down.first, across.first, rough_bar) &&
        exceeds(g, patch, down.first, across.last, rough_bar) &&
        exceeds(g, patch, down.last, across.first, rough_bar) &&
        exceeds(g, patch, down.last, across.last, rough_bar))
        return;
    gr_tile_marks marks = g->marks[tile] = marks_of(g, patch, rows, columns);
    if (marks.inexact && !g->any_inexact) g->any_inexact = true;
    if (marks.zero && !g->any_zero) g->any_zero = true;
}

void gr_mark_tiles(gr_guard *g, gr_range tiles, gr_tile_block points) {
    place at = place_of(g->w, tiles.begin);
    for (; tiles.begin < tiles.end; tiles.begin++, advance(g->w, &at), points.at += points.row)
        gr_mark_tile(g, tiles.begin, at, patch_at(g->w, at), points.at);
}

/* ---- Recomputing. The workspace holds the packed weights, the offsets of a window's values in
 * their order, and each part's copies of a few windows. ---- */

static int64_t depth_of(const gr_winograd *w) { return FILTER * w->channels; }
static int64_t floats_in_weights(const gr_winograd *w) {
    return depth_of(w) * gr_panel_width(w->columns);
}

int64_t gr_recompute_space(const gr_winograd *w, int parts) {
    return floats_in_weights(w) + (2 + parts * RECOMPUTED_TOGETHER) * depth_of(w);
}

static int64_t *depths_of(const gr_winograd *w) {
    return (int64_t *)((float *)w->k->workspace + floats_in_weights(w));
}

static void pack_panel(void *context, int64_t panel, int part) {
    (void)part;
    const gr_winograd *w = context;
    gr_range columns = gr_piece(panel, PANEL, w->columns);
    int64_t count = columns.end - columns.begin, together = w->reversed ? 1 : w->channels;
    const float *weight = (const float *)w->k->in[1]->data + columns.begin * gr_column_step(w);
    float *to = (float *)w->k->workspace + columns.begin * depth_of(w);
    for (int64_t c = 0; c < w->channels; c += together)
        gr_pack(to + c * FILTER * gr_panel_width(count), weight + c * gr_channel_step(w), 1,
                gr_column_step(w), together * FILTER, count);
}

static void copy_window(const gr_winograd *w, square patch, int i, int j, float *to) {
    const float *x = w->k->in[0]->data;
    size_t bytes = (size_t)w->channels * sizeof(float);
    for (int tap = 0; tap < FILTER; tap++, to += w->channels) {
        int row = i + tap / TAPS, column = j + tap % TAPS;
        if (has(patch, row, column)) memcpy(to, x + offset(patch, row, column), bytes);
        else memset(to, 0, bytes);
    }
}

static void write_zero_window(const gr_guard *g, gr_epilogue epilogue, int64_t at) {
    float *y = g->w->k->out[0]->data;
    EACH_VECTOR(0, g->w->columns, {
        vec sum = g->bias ? 0 + vec_load_upto(g->bias + c, left) : (vec){0};
        gr_store_finished(epilogue, y, sum, at + c, left);
    });
}

static void recompute_block(void *context, int64_t item, int part) {
    const gr_guard *g = context;
    const gr_winograd *w = g->w;
    float *windows = (float *)w->k->workspace + gr_recompute_space(w, part);
    int64_t a_rows[RECOMPUTED_TOGETHER], c_rows[RECOMPUTED_TOGETHER];
    for (int i = 0; i < RECOMPUTED_TOGETHER; i++) a_rows[i] = i * depth_of(w);
    gr_micro_gemm p = {0,
                       w->columns,
                       depth_of(w),
                       windows,
                       a_rows,
                       depths_of(w),
                       w->k->workspace,
                       w->k->out[0]->data,
                       c_rows,
                       g->bias,
                       .epilogue = gr_epilogue_of(w->k)};
    gr_range tiles = gr_piece(item, MAX_TILES, gr_tile_count(w));
    for (; tiles.begin < tiles.end && !gr_interrupted(w->k); tiles.begin++) {
        gr_tile_marks marks = g->marks[tiles.begin];
        if (!marks.inexact && !marks.zero) continue;
        place at = place_of(w, tiles.begin);
        square patch = patch_at(w, at), tile = square_at(at, TILE, w->out, w->columns);
        for (unsigned bits = marks.zero; bits; bits &= bits - 1)
            write_zero_window(g, p.epilogue,
                              offset(tile, __builtin_ctz(bits) / TILE, __builtin_ctz(bits) % TILE));
        for (unsigned bits = marks.inexact; bits; bits &= bits - 1) {
            int i = __builtin_ctz(bits) / TILE, j = __builtin_ctz(bits) % TILE;
            copy_window(w, patch, i, j, windows + a_rows[p.rows]);
            c_rows[p.rows++] = offset(tile, i, j);
            if (p.rows < RECOMPUTED_TOGETHER) continue;
            gr_micro_kernel(&p);
            p.rows = 0;
        }
    }
    if (p.rows > 0) gr_micro_kernel(&p);
}

void gr_recompute_tiles(gr_guard *g, int parts) {
    const gr_winograd *w = g->w;
    if (g->any_inexact) {
        gr_parallel_items(gr_parts(w->k, floats_in_weights(w)), gr_ceil_div(w->columns, PANEL),
                          pack_panel, (void *)w);
        int64_t *depths = depths_of(w);
        for (int64_t c = 0; c < w->channels; c++)
            for (int tap = 0; tap < FILTER; tap++)
                *depths++ = (w->reversed ? FILTER - 1 - tap : tap) * w->channels + c;
    }
    if (g->any_inexact || g->any_zero)
        gr_parallel_items(parts, gr_ceil_div(gr_tile_count(w), MAX_TILES), recompute_block, g);
}
