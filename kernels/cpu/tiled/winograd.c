/* Convolution and its input's gradient by Winograd's method.
 *
 * A thread takes a block of tiles to the 36 points, multiplies channels by columns at each point
 * with the micro-kernel, and takes the sums back, all while the block is in its cache. */
#include <stdatomic.h>

#include "kernels/cpu/matrices.h"
#include "kernels/cpu/tiled/winograd_block.h"

enum { MOST_CHANNELS = 2048, FILTER_CHANNELS = 16, CACHED_FILTERS = 8192 };

bool gr_winograd_suits(gr_winograd *w, const gr_launch *k, const gr_view *weight, bool reversed) {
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
    /* Roughly in multiply-adds: the products, the tiles' transforms, and the filters'. */
    double channels = (double)w->channels, columns = (double)gr_panel_width(w->columns);
    double each_tile = POINTS * (channels + 6) * columns + 200 * (channels + columns);
    double cost = (double)gr_tile_count(w) * each_tile + 800 * channels * columns;
    double pixels = (double)w->batch * (double)w->out[0] * (double)w->out[1];
    return gr_max(w->channels, w->columns) <= MOST_CHANNELS &&
           1.2 * cost < pixels * TAPS * TAPS * channels * columns;
}

typedef struct job {
    gr_winograd w;
    const float *bias;
    int parts;
    int64_t tiles, columns;  /* in one item of work */
    int64_t filter_step;     /* from one point's packed filters to the next one's */
    int64_t row, part_space; /* of a block */
    atomic_bool wild;        /* it met a value that is not finite */
} job;

/* An item is a panel of columns by a few channels. */
static void transform_filters(void *context, int64_t item, int part) {
    (void)part;
    const job *work = context;
    const gr_winograd *w = &work->w;
    int64_t runs = gr_ceil_div(w->channels, FILTER_CHANNELS), first = item / runs * PANEL;
    int64_t columns = gr_min(PANEL, w->columns - first), width = gr_panel_width(columns);
    int64_t column_step = TAPS * TAPS * (w->reversed ? 1 : w->channels);
    int64_t channel_step = TAPS * TAPS * (w->reversed ? w->columns : 1), step = work->filter_step;
    const float *weight = (const float *)w->k->in[1]->data + first * column_step;
    _Alignas(vec) float taps[TAPS * TAPS * PANEL];
    const float *corner = w->reversed ? taps + (TAPS * TAPS - 1) * width : taps;
    int64_t tap_step = w->reversed ? -width : width, begin = item % runs * FILTER_CHANNELS;
    for (int64_t channel = begin; channel < gr_min(w->channels, begin + FILTER_CHANNELS);
         channel++) {
        gr_pack(taps, weight + channel * channel_step, 1, column_step, TAPS * TAPS, columns);
        float *to = (float *)w->k->workspace + first * w->channels + channel * width;
        for (int64_t c = 0; c < width; c += LANES)
            TRANSFORM(filter_to_points, TAPS, PATCH,
                      vec_load(corner + (i * TAPS + j) * tap_step + c),
                      vec_store(to + (i * PATCH + j) * step + c, value));
    }
}

/* Each point's sums take the place of the previous point's inputs, which halves the block. */
static void multiply_points(const job *j, gr_block block, int64_t tiles, gr_range columns) {
    int64_t rows[MOST_TILES], depths[MOST_CHANNELS], channels = j->w.channels;
    int64_t most = channels * SIDE <= CACHED_FILTERS ? SIDE : PANEL;
    for (int64_t i = 0; i < tiles; i++) rows[i] = i * block.row;
    for (int64_t i = 0; i < channels; i++) depths[i] = gr_block_column(i);
    gr_panel p = {
        .rows = tiles, .depth = channels, .a_rows = rows, .a_depths = depths, .c_rows = rows};
    for (int64_t point = 0; point < POINTS; point++) {
        p.a = block.at + (point + 1) * STEP;
        for (int64_t first = columns.begin; first < columns.end; first += most) {
            p.columns = gr_panel_width(gr_min(most, columns.end - first));
            p.b = (const float *)j->w.k->workspace + point * j->filter_step + first * channels;
            p.c = block.at + point * STEP + gr_block_column(first - columns.begin);
            gr_multiply_panel(&p);
        }
    }
}

static void convolve_block(void *context, int64_t item, int part) {
    job *j = context;
    const gr_winograd *w = &j->w;
    if (j->wild || gr_abandoned(w->k)) return;
    int64_t blocks = gr_ceil_div(gr_tile_count(w), j->tiles);
    int64_t tile = item % blocks * j->tiles, column = item / blocks * j->columns;
    gr_range tiles = {tile, gr_min(gr_tile_count(w), tile + j->tiles)};
    gr_range columns = {column, gr_min(w->columns, column + j->columns)};
    gr_block sums = {(float *)w->k->workspace + POINTS * j->filter_step + part * j->part_space,
                     j->row};
    gr_transform_patches(w, w->k->in[0]->data, tiles, (gr_range){0, w->channels},
                         (gr_block){sums.at + STEP, sums.row});
    multiply_points(j, sums, tiles.end - tiles.begin, columns);
    if (!gr_write_tiles(w, sums, tiles, columns, j->bias)) j->wild = true;
}

static job plan(const gr_winograd *w) {
    int64_t tiles = gr_tile_count(w), width = gr_panel_width(w->columns);
    job j = {*w, .filter_step = gr_round_up(w->channels * width, 2L * LINE) + LINE};
    j.parts = gr_product_parts(w->k, (double)tiles * POINTS * (double)j.filter_step);
    int64_t blocks = gr_ceil_div(tiles, MOST_TILES);
    int64_t groups = gr_min(gr_ceil_div(j.parts, blocks), gr_ceil_div(width, PANEL));
    if (groups == 1) blocks = gr_round_up(blocks, j.parts);
    j.tiles = gr_round_up(gr_ceil_div(tiles, blocks), 2);
    j.columns = gr_round_up(gr_ceil_div(width, groups), PANEL);
    int64_t widest = gr_panel_width(gr_max(w->channels, gr_min(j.columns, width)));
    j.row = gr_min(SIDE, widest);
    j.part_space = gr_ceil_div(widest, SIDE) * SLAB;
    return j;
}

int64_t gr_winograd_space(const gr_winograd *w) {
    job j = plan(w);
    return POINTS * j.filter_step + j.parts * j.part_space;
}

bool gr_winograd_convolve(const gr_winograd *w, const float *bias) {
    job j = plan(w);
    j.bias = bias;
    gr_parallel_items(gr_parts(w->k, 2L * POINTS * j.filter_step),
                      gr_ceil_div(w->columns, PANEL) * gr_ceil_div(w->channels, FILTER_CHANNELS),
                      transform_filters, &j);
    gr_parallel_items(j.parts,
                      gr_ceil_div(gr_tile_count(w), j.tiles) * gr_ceil_div(w->columns, j.columns),
                      convolve_block, &j);
    return !j.wild;
}
