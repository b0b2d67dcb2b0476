/* Convolution and its input's gradient by Winograd's method, which winograd.h explains.
 *
 * A thread transforms a block of tiles, runs the 36 GEMMs on the micro-kernel, and transforms the
 * sums back, all while the block is in its cache. */
#include <stdatomic.h>

#include "kernels/cpu/matrices.h"
#include "kernels/cpu/tiled/winograd_guard.h"

enum { MAX_CHANNELS = 2048, CACHED_FILTERS = 8192, MANY_FILTERS = 8192 };

enum { TOGETHER = 8 }; /* the channels whose filters are transposed together */

static bool has_few_tiles(const gr_winograd *w) {
    return gr_tile_count(w) <= MAX_TILES && w->channels * w->columns >= MANY_FILTERS;
}

bool gr_winograd_applies(gr_winograd *w, const gr_launch *k, const gr_view *weight, bool reversed) {
    const gr_conv_attrs *a = k->attrs;
    const gr_window *window = &a->window;
    if (window->rank != 2 || a->groups != 1) return false;
    *w = (gr_winograd){k, k->in[0]->shape[0], weight->shape[!reversed], weight->shape[reversed],
                       .reversed = reversed};
    for (int i = 0; i < 2; i++) {
        if (window->size[i] != TAPS || window->stride[i] != 1 || window->dilation[i] != 1)
            return false;
        w->in[i] = reversed ? window->out[i] : window->in[i];
        w->out[i] = reversed ? window->in[i] : window->out[i];
        w->before[i] = reversed ? TAPS - 1 - window->before[i] : window->before[i];
        if (w->in[i] == 0) return false;
    }
    /* Roughly in multiply-adds: the GEMMs, the tiles' transforms, and the filters'. */
    double channels = (double)w->channels, columns = (double)gr_panel_width(w->columns);
    double each_tile = POINTS * (channels + 6) * columns + 200 * (channels + columns);
    double cost =
        (double)gr_tile_count(w) * each_tile + (has_few_tiles(w) ? 150 : 800) * channels * columns;
    double pixels = (double)w->batch * (double)w->out[0] * (double)w->out[1];
    return gr_max(w->channels, w->columns) <= MAX_CHANNELS &&
           1.2 * cost < pixels * TAPS * TAPS * channels * columns;
}

typedef struct job {
    gr_winograd w;
    gr_guard guard;
    int parts;
    bool few_tiles;
    int64_t tiles, columns;           /* in one item of work */
    int64_t filter_step;              /* from one point's packed filters to the next one's */
    int64_t row;                      /* of a block */
    int64_t shared_space, part_space; /* in floats */
    atomic_bool nonfinite;            /* it met a value that is not finite */
} job;

static float *space_of(const job *j, int part) {
    return (float *)j->w.k->workspace + j->shared_space + part * j->part_space;
}

/* Takes the filters of some channels and a panel's columns to the points, as rows of that panel. */
static void transform_filters(job *all, gr_range channels, gr_range columns, float *to) {
    const gr_winograd *w = &all->w;
    int64_t count = columns.end - columns.begin, width = gr_panel_width(count),
            step = all->filter_step;
    /* Forward, a column's filters are one run, and several can be transposed together. */
    int64_t together = w->reversed ? 1 : TOGETHER, tap_step = w->reversed ? -width : width;
    const float *weight = (const float *)w->k->in[1]->data + columns.begin * gr_column_step(w);
    _Alignas(vec) float taps[PANEL * TOGETHER * TAPS * TAPS];
    while (channels.begin < channels.end) {
        int64_t some = gr_min(together, channels.end - channels.begin);
        gr_pack(taps, weight + channels.begin * gr_channel_step(w), 1, gr_column_step(w),
                some * TAPS * TAPS, count);
        const float *corner = w->reversed ? taps + (TAPS * TAPS - 1) * width : taps;
        for (; some > 0; some--, corner += width * TAPS * TAPS) {
            gr_note_filters(&all->guard, channels.begin++, columns, corner, tap_step);
            for (int64_t c = 0; c < width; c += LANES, to += LANES)
                TRANSFORM(filter_to_points, TAPS, PATCH,
                          vec_load(corner + (i * TAPS + j) * tap_step + c),
                          vec_store(to + (i * PATCH + j) * step, value));
        }
    }
}

/* ---- With many tiles: the filters go to the points first, and an item is a block of tiles ---- */

static void prepare_filters(void *context, int64_t item, int part) {
    (void)part;
    job *j = context;
    const gr_winograd *w = &j->w;
    int64_t runs = gr_ceil_div(w->channels, RUN);
    gr_range channels = gr_piece(item % runs, RUN, w->channels),
             columns = gr_piece(item / runs, PANEL, w->columns);
    int64_t at =
        columns.begin * w->channels + channels.begin * gr_panel_width(columns.end - columns.begin);
    transform_filters(j, channels, columns, (float *)w->k->workspace + at);
}

/* Each point's sums take the place of the previous point's inputs, which halves the block. */
static void multiply_points(const job *j, gr_tile_block block, int64_t tiles, gr_range columns) {
    int64_t rows[MAX_TILES], depths[MAX_CHANNELS], channels = j->w.channels;
    int64_t most = channels * SIDE <= CACHED_FILTERS ? SIDE : PANEL;
    for (int64_t i = 0; i < tiles; i++) rows[i] = i * block.row;
    for (int64_t i = 0; i < channels; i++) depths[i] = gr_block_column(i);
    gr_micro_gemm p = {
        .rows = tiles, .depth = channels, .a_rows = rows, .a_depths = depths, .c_rows = rows};
    for (int64_t point = 0; point < POINTS; point++) {
        p.a = block.at + (point + 1) * STEP;
        for (int64_t first = columns.begin; first < columns.end; first += most) {
            p.columns = gr_panel_width(gr_min(most, columns.end - first));
            p.b = (const float *)j->w.k->workspace + point * j->filter_step + first * channels;
            p.c = block.at + point * STEP + gr_block_column(first - columns.begin);
            gr_micro_kernel(&p);
        }
    }
}

static void convolve_block(void *context, int64_t item, int part) {
    job *j = context;
    const gr_winograd *w = &j->w;
    if (j->nonfinite || gr_interrupted(w->k)) return;
    int64_t blocks = gr_ceil_div(gr_tile_count(w), j->tiles);
    gr_range tiles = gr_piece(item % blocks, j->tiles, gr_tile_count(w));
    gr_range columns = gr_piece(item / blocks, j->columns, w->columns);
    gr_tile_block sums = {space_of(j, part), j->row};
    gr_transform_patches(w, w->k->in[0]->data, tiles, (gr_range){0, w->channels},
                         (gr_tile_block){sums.at + STEP, sums.row},
                         columns.begin == 0 ? &j->guard : NULL);
    multiply_points(j, sums, tiles.end - tiles.begin, columns);
    if (!gr_write_tiles(w, sums, tiles, columns, j->guard.bias)) j->nonfinite = true;
}

static void lay_out_blocks(job *j) {
    const gr_winograd *w = &j->w;
    int64_t tiles = gr_tile_count(w), width = gr_panel_width(w->columns),
            blocks = gr_ceil_div(tiles, MAX_TILES);
    int64_t groups = gr_min(gr_ceil_div(j->parts, blocks), gr_ceil_div(width, PANEL));
    if (groups == 1) blocks = gr_round_up(blocks, j->parts);
    j->tiles = gr_round_up(gr_ceil_div(tiles, blocks), 2);
    j->columns = gr_round_up(gr_ceil_div(width, groups), PANEL);
    int64_t widest = gr_panel_width(gr_max(w->channels, gr_min(j->columns, width)));
    j->row = gr_min(SIDE, widest);
    j->filter_step = gr_round_up(w->channels * width, 2L * LINE) + LINE;
    j->shared_space = POINTS * j->filter_step;
    j->part_space = gr_ceil_div(widest, SIDE) * SLAB;
}

/* ---- With few tiles: they all go to the points first, and an item is a panel of columns, whose
 * filters are used as they are transformed and never leave the cache ---- */

static void prepare_patches(void *context, int64_t slab, int part) {
    (void)part;
    const gr_winograd *w = context;
    gr_transform_patches(w, w->k->in[0]->data, (gr_range){0, gr_tile_count(w)},
                         gr_piece(slab, SIDE, w->channels),
                         (gr_tile_block){(float *)w->k->workspace + slab * SLAB, SIDE}, NULL);
}

static void convolve_panel(void *context, int64_t panel, int part) {
    job *j = context;
    const gr_winograd *w = &j->w;
    gr_range columns = gr_piece(panel, PANEL, w->columns);
    gr_tile_block sums = {space_of(j, part), PANEL};
    float *filters = sums.at + SLAB;
    int64_t a_rows[MAX_TILES], c_rows[MAX_TILES], depths[RUN];
    for (int64_t i = 0; i < j->tiles; i++) a_rows[i] = i * SIDE, c_rows[i] = i * sums.row;
    for (int64_t i = 0; i < RUN; i++) depths[i] = i;
    gr_micro_gemm p = {j->tiles, gr_panel_width(columns.end - columns.begin), .a_rows = a_rows,
                       .a_depths = depths, .c_rows = c_rows};
    for (int64_t first = 0; first < w->channels; first += RUN, p.accumulate = true) {
        p.depth = gr_min(RUN, w->channels - first);
        transform_filters(j, (gr_range){first, first + p.depth}, columns, filters);
        for (int64_t point = 0; point < POINTS; point++) {
            p.a = (const float *)w->k->workspace + gr_block_column(first) + point * STEP;
            p.b = filters + point * j->filter_step;
            p.c = sums.at + point * STEP;
            gr_micro_kernel(&p);
        }
    }
    if (!gr_write_tiles(w, sums, (gr_range){0, j->tiles}, columns, j->guard.bias))
        j->nonfinite = true;
}

static void lay_out_panels(job *j) {
    j->tiles = gr_tile_count(&j->w);
    j->filter_step = RUN * PANEL + LINE;
    j->shared_space = gr_ceil_div(j->w.channels, SIDE) * SLAB;
    j->part_space = SLAB + POINTS * j->filter_step;
}

/* ---- Either way ---- */

static job job_for(const gr_winograd *w) {
    job j = {*w, .few_tiles = has_few_tiles(w)};
    j.parts = gr_gemm_parts(w->k, (double)(gr_tile_count(w) + 8) * POINTS *
                                      (double)(w->channels * w->columns));
    (j.few_tiles ? lay_out_panels : lay_out_blocks)(&j);
    return j;
}

/* Recomputing reuses the workspace of the transforms. The guard's own comes after it. */
static int64_t floats_before_guard(const job *j) {
    return gr_round_up(
        gr_max(j->shared_space + j->parts * j->part_space, gr_recompute_space(&j->w, j->parts)),
        LINE);
}

int64_t gr_winograd_space(const gr_winograd *w) {
    job j = job_for(w);
    return floats_before_guard(&j) + gr_guard_space(w);
}

bool gr_winograd_convolve(const gr_winograd *w, const float *bias) {
    job j = job_for(w);
    j.guard = gr_guard_at(w, bias, (float *)w->k->workspace + floats_before_guard(&j));
    int64_t panels = gr_ceil_div(w->columns, PANEL);
    if (j.few_tiles) {
        gr_parallel_items(j.parts, gr_ceil_div(w->channels, SIDE), prepare_patches, &j.w);
        gr_parallel_items(j.parts, panels, convolve_panel, &j);
        if (!gr_filters_are_safe(&j.guard)) return false;
        gr_mark_tiles(&j.guard, (gr_range){0, j.tiles}, (gr_tile_block){w->k->workspace, SIDE});
    } else {
        int64_t blocks = gr_ceil_div(gr_tile_count(w), j.tiles);
        gr_parallel_items(gr_parts(w->k, 2 * j.shared_space),
                          panels * gr_ceil_div(w->channels, RUN), prepare_filters, &j);
        if (!gr_filters_are_safe(&j.guard)) return false;
        gr_parallel_items(j.parts, blocks * gr_ceil_div(w->columns, j.columns), convolve_block, &j);
    }
    if (!j.nonfinite) gr_recompute_tiles(&j.guard, j.parts);
    return !j.nonfinite;
}
