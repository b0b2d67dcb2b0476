/* The implicit GEMM: packing its weights, and splitting its pixels or columns among threads. */
#include "kernels/cpu/tiled/implicit_gemm.h"

#include "kernels/cpu/matrices.h"
#include "kernels/cpu/tiled/micro_kernel.h"

enum {
    RUN_DEPTH = 1024,
    PIXELS = 96,     /* rows of A that pass over all the weights together */
    FEW_PIXELS = 384 /* for these, it is the pixels that pass over each panel of weights */
};

static int64_t packed_group_size(const gr_implicit_gemm *s) {
    return gr_grid_count(&s->taps) * s->channels * gr_panel_width(s->columns);
}

/* ---- A panel at a time ---- */

/* One group's columns from `first`, and their weights for the run that starts at `channel`. */
typedef struct strip {
    int64_t group, first, columns;
    float *packed;
    int64_t channel;
} strip;

static int64_t strips_of(const gr_implicit_gemm *s) {
    return s->groups * gr_ceil_div(s->columns, PANEL);
}

static strip strip_at(const gr_implicit_gemm *s, int64_t index) {
    int64_t panels = gr_ceil_div(s->columns, PANEL), group = index / panels,
            first = index % panels * PANEL;
    return (strip){group, first, gr_min(PANEL, s->columns - first),
                   s->packed + group * packed_group_size(s) +
                       first * gr_grid_count(&s->taps) * s->channels};
}

static const float *weights_of(const gr_implicit_gemm *s, strip at) {
    return (const float *)s->k->in[1]->data + at.group * s->group_step + at.first * s->column_step +
           at.channel * s->channel_step;
}

static void gather_weights(const gr_implicit_gemm *s, strip at) {
    int64_t taps = gr_grid_count(&s->taps), width = gr_panel_width(at.columns);
    for (int64_t channel = 0; channel < s->run; channel++) {
        for (int64_t tap = 0; tap < taps; tap++) {
            const float *from = weights_of(s, at) + channel * s->channel_step + s->places[tap];
            float *to = at.packed + (tap * s->run + channel) * width;
            for (int64_t j = 0; j < at.columns; j++) to[j] = from[j * s->column_step];
            for (int64_t j = at.columns; j < width; j++) to[j] = 0;
        }
    }
}

/* Where each column's weights are one run, vectors transpose them a piece at a time. */
static void transpose_weights(const gr_implicit_gemm *s, strip at) {
    enum { PIECE = 64 };
    _Alignas(vec) float piece[PIECE * PANEL];
    int64_t taps = s->channel_step, width = gr_panel_width(at.columns), channel = 0, tap = 0;
    for (int64_t first = 0; first < taps * s->run; first += PIECE) {
        int64_t count = gr_min(PIECE, taps * s->run - first);
        gr_pack(piece, weights_of(s, at) + first, 1, s->column_step, count, at.columns);
        for (int64_t i = 0; i < count; i++) {
            float *to = at.packed + (tap * s->run + channel) * width;
            for (int64_t j = 0; j < width; j += LANES)
                vec_store(to + j, vec_load(piece + i * width + j));
            if (++tap == taps) tap = 0, channel++;
        }
    }
}

static void pack_strip(const gr_implicit_gemm *s, strip at) {
    (s->forward ? transpose_weights : gather_weights)(s, at);
}

/* Some result pixels' places. */
typedef struct pixels {
    int64_t count, from[PIXELS], to[PIXELS];
} pixels;

static void find_pixels(const gr_implicit_gemm *s, int64_t first, pixels *some) {
    some->count = gr_interrupted(s->k) ? 0 : gr_min(s->pixels, gr_grid_count(&s->to) - first);
    gr_grid_offsets(&s->from, first, some->count, some->from);
    gr_grid_offsets(&s->to, first, some->count, some->to);
}

static void multiply_strip(const gr_implicit_gemm *s, strip at, const pixels *some,
                           gr_prefetch *next) {
    int64_t column = at.group * s->columns + at.first;
    gr_micro_gemm p = {some->count,
                       at.columns,
                       gr_grid_count(&s->taps) * s->run,
                       .a = s->source + at.group * s->channels + at.channel,
                       .a_rows = some->from,
                       .a_depths = s->depths,
                       .b = at.packed,
                       .c = (float *)s->k->out[0]->data + column,
                       .c_rows = some->to,
                       .accumulate = at.channel > 0,
                       .prefetch = next};
    if (at.channel + s->run == s->channels) {
        p.bias = s->bias ? s->bias + column : NULL;
        gr_set_epilogue(&p, s->k);
    }
    gr_micro_kernel(&p);
}

/* ---- Depthwise ---- */

static void pack_depthwise(const gr_implicit_gemm *s) {
    const float *weight = s->k->in[1]->data;
    for (int64_t tap = 0; tap < gr_grid_count(&s->taps); tap++)
        for (int64_t c = 0; c < s->groups; c++)
            s->packed[tap * s->groups + c] = weight[c * s->group_step + s->places[tap]];
}

GR_INLINE void filter_pixels(const gr_implicit_gemm *s, const int64_t *from, const int64_t *to,
                             int count) {
    gr_epilogue epilogue = gr_epilogue_of(s->k);
    int64_t taps = gr_grid_count(&s->taps);
    float *y = s->k->out[0]->data;
    EACH_VECTOR(0, s->groups, {
        vec sums[8] = {0};
        for (int64_t tap = 0; tap < taps; tap++) {
            vec weight = vec_load_upto(s->packed + tap * s->groups + c, left);
            const float *x = s->source + s->depths[tap] + c;
            UNROLLED for (int i = 0; i < count; i++) sums[i] =
                vec_fma(vec_load_upto(x + from[i], left), weight, sums[i]);
        }
        vec bias = s->bias ? vec_load_upto(s->bias + c, left) : (vec){0};
        UNROLLED for (int i = 0; i < count; i++)
            gr_store_finished(epilogue, y, sums[i] + bias, to[i] + c, left);
    });
}

static void filter_depthwise(const gr_implicit_gemm *s, const pixels *some) {
    int64_t i = 0;
    for (; i + 8 <= some->count; i += 8) filter_pixels(s, some->from + i, some->to + i, 8);
    for (; i < some->count; i++) filter_pixels(s, some->from + i, some->to + i, 1);
}

/* ---- Splitting the work among threads ---- */

static void pack_item(void *s, int64_t item, int part) {
    (void)part;
    pack_strip(s, strip_at(s, item));
}

static void pixels_item(void *context, int64_t item, int part) {
    (void)part;
    const gr_implicit_gemm *s = context;
    pixels some;
    find_pixels(s, item * s->pixels, &some);
    if (gr_is_depthwise(s->groups, s->channels, s->columns)) return filter_depthwise(s, &some);
    for (int64_t i = 0, count = strips_of(s); i < count; i++)
        multiply_strip(s, strip_at(s, i), &some, NULL);
}

/* With few pixels, reading the weights from memory takes nearly as long as multiplying them. So
 * those that will be packed next are fetched meanwhile: the strip's next run, or the next strip. */
static gr_prefetch weights_after(const gr_implicit_gemm *s, strip at, int64_t item) {
    at.channel += s->run;
    if (!s->forward || (at.channel == s->channels && item + 1 == strips_of(s)))
        return (gr_prefetch){0};
    if (at.channel == s->channels) at = strip_at(s, item + 1);
    int64_t tiles = gr_max(gr_grid_count(&s->to) / TILE_ROWS, 1), bytes = sizeof(float);
    return (gr_prefetch){.run = (const char *)weights_of(s, at),
                         .runs = at.columns,
                         .length = s->run * s->channel_step * bytes,
                         .stride = s->column_step * bytes,
                         .lines = gr_ceil_div(PANEL * PREFETCH_STEPS * bytes / CACHE_LINE, tiles)};
}

/* Each part packs a run of channels at a time, into a place of its own that stays in its cache. */
static void strip_item(void *context, int64_t item, int part) {
    const gr_implicit_gemm *s = context;
    strip at = strip_at(s, item);
    at.packed = strip_at(s, part).packed; /* there are more whole strips than parts */
    pixels some[FEW_PIXELS / PIXELS];
    int64_t blocks = gr_ceil_div(gr_grid_count(&s->to), PIXELS);
    for (int64_t i = 0; i < blocks; i++) find_pixels(s, i * PIXELS, &some[i]);
    for (; at.channel < s->channels; at.channel += s->run) {
        pack_strip(s, at);
        gr_prefetch next = weights_after(s, at, item);
        for (int64_t i = 0; i < blocks; i++) multiply_strip(s, at, &some[i], &next);
    }
}

void gr_run_implicit_gemm(gr_implicit_gemm *s) {
    int64_t taps = gr_grid_count(&s->taps), count = gr_grid_count(&s->to);
    int64_t weights = s->groups * packed_group_size(s);
    int parts = gr_gemm_parts(s->k, (double)(count + 16) * (double)weights);
    bool by_strips = count <= FEW_PIXELS && s->columns / PANEL >= 2L * parts;
    s->run = s->channels;
    while (by_strips && !s->in_one_run && s->run % 32 == 0 && taps * s->run > RUN_DEPTH)
        s->run /= 2;
    gr_grid depths = s->taps;
    gr_grid_add_axis(&depths, s->run, 1);
    gr_grid_offsets(&depths, 0, taps * s->run, s->depths);
    gr_grid_offsets(&s->weight_taps, 0, taps, s->places);
    if (by_strips) {
        s->pixels = PIXELS;
        return gr_parallel_items(parts, strips_of(s), strip_item, s);
    }
    if (gr_is_depthwise(s->groups, s->channels, s->columns)) pack_depthwise(s);
    else gr_parallel_items(gr_parts(s->k, 4 * weights), strips_of(s), pack_item, s);
    s->pixels = gr_min(PIXELS, gr_ceil_div(count, parts));
    gr_parallel_items(parts, gr_ceil_div(count, s->pixels), pixels_item, s);
}
