/* The weight's gradient by Winograd's method, from (g, x).
 *
 * This is the transpose of the convolution: patches of x and tiles of g go to the points, their
 * products are summed over the tiles, and the sums come back as filters. An item of work is a
 * square of SIDE channels and columns, over one partial sum's share of the tiles. */
#include <stdatomic.h>

#include "kernels/cpu/matrices.h"
#include "kernels/cpu/tiled/winograd_block.h"

enum { SUMS_STEP = SIDE * SIDE + LINE, PART_SPACE = POINTS * (2 * STEP + SUMS_STEP) };

typedef struct job {
    gr_winograd w;
    int parts, partials;
    int64_t squares, partial_size;
    int64_t peaks_size;    /* for each partial sum */
    atomic_bool nonfinite; /* it met a value that is not finite */
} job;

static void add_products(gr_micro_gemm p) {
    int64_t a_rows[SIDE], c_rows[SIDE], a_depths[MAX_TILES];
    for (int64_t i = 0; i < p.rows; i++) a_rows[i] = i, c_rows[i] = i * p.columns;
    for (int64_t i = 0; i < p.depth; i++) a_depths[i] = i * gr_panel_width(p.rows);
    p.a_rows = a_rows, p.c_rows = c_rows, p.a_depths = a_depths;
    for (int point = 0; point < POINTS; point++, p.a += STEP, p.b += STEP, p.c += SUMS_STEP)
        gr_micro_kernel(&p);
}

/* The largest of a vector of filters' sums at the points, by what each adds to a tap. */
GR_INLINE vec peak_of(const float *sums) {
    static const float shares[PATCH] = {1, 0.6F, 0.6F, 0.3F, 0.3F, 1};
    vec peak = {0};
    UNROLLED for (int i = 0; i < PATCH; i++) {
        vec row = {0};
        UNROLLED for (int j = 0; j < PATCH; j++) row = vec_running_max(
            row, shares[j] * vec_abs(vec_load(sums + (i * PATCH + j) * (int64_t)SUMS_STEP)));
        peak = vec_running_max(peak, shares[i] * row);
    }
    return peak;
}

/* Returns false if a value is not finite. */
static bool write_filters(const gr_winograd *w, const float *sums, gr_range channels,
                          gr_range columns, float *partial, float *peaks) {
    int64_t tap_step = w->channels * w->columns;
    ivec nonfinite = {0};
    for (int64_t channel = channels.begin; channel < channels.end; channel++) {
        for (int64_t c = columns.begin; c < columns.end; c += LANES, sums += LANES) {
            float *to = partial + channel * w->columns + c;
            TRANSFORM(points_to_filter, PATCH, TAPS,
                      vec_load(sums + (i * PATCH + j) * (int64_t)SUMS_STEP), {
                          if (is_corner(i, j, TAPS)) nonfinite |= is_nonfinite(vec_abs(value));
                          vec_store_upto(to + (i * TAPS + j) * tap_step, value, columns.end - c);
                      });
            vec_store(peaks + channel * gr_panel_width(w->columns) + c, peak_of(sums));
        }
    }
    return !true_lanes(nonfinite);
}

/* The workspace holds the partial sums, their peaks, and then each part's own space. */
static float *peaks_of(const job *j, int64_t partial) {
    return (float *)j->w.k->workspace + j->partials * j->partial_size + partial * j->peaks_size;
}

static gr_range next_side(int64_t *item, int64_t count) {
    int64_t sides = gr_ceil_div(count, SIDE), index = *item % sides;
    *item /= sides;
    return gr_piece(index, SIDE, count);
}

static void sum_square(void *context, int64_t item, int part) {
    job *j = context;
    const gr_winograd *w = &j->w;
    gr_range columns = next_side(&item, w->columns), channels = next_side(&item, w->channels);
    gr_range share = gr_share(gr_tile_count(w), 1, (gr_part){(int)item, j->partials});
    float *partials = w->k->workspace;
    float *patches = peaks_of(j, j->partials) + part * (int64_t)PART_SPACE;
    float *grads = patches + (int64_t)POINTS * STEP, *sums = grads + (int64_t)POINTS * STEP;
    gr_micro_gemm p = {channels.end - channels.begin, gr_panel_width(columns.end - columns.begin),
                       .a = patches, .b = grads, .c = sums};
    for (; share.begin < share.end && !gr_interrupted(w->k); share.begin += MAX_TILES) {
        p.depth = gr_min(MAX_TILES, share.end - share.begin);
        gr_range tiles = {share.begin, share.begin + p.depth};
        gr_transform_patches(w, w->k->in[1]->data, tiles, channels,
                             (gr_tile_block){patches, gr_panel_width(p.rows)}, NULL);
        gr_transform_tiles(w, w->k->in[0]->data, tiles, columns, grads);
        add_products(p);
        p.accumulate = true;
    }
    if (!write_filters(w, sums, channels, columns, partials + item * j->partial_size,
                       peaks_of(j, item)))
        j->nonfinite = true;
}

static job job_for(const gr_winograd *w) {
    job j = {*w, .squares = gr_ceil_div(w->channels, SIDE) * gr_ceil_div(w->columns, SIDE),
             .partial_size = gr_partial_size(w->k),
             .peaks_size = w->channels * gr_panel_width(w->columns)};
    int64_t tiles = gr_tile_count(w);
    j.parts = gr_gemm_parts(w->k, (double)tiles * 4 * (double)j.partial_size);
    j.partials = (int)gr_min(gr_ceil_div(j.parts, j.squares), gr_ceil_div(tiles, MAX_TILES));
    j.parts = (int)gr_min(j.parts, j.partials * j.squares);
    /* More partial sums than parts balance the loads, and cost little if each stays long. */
    if (j.partials > 1)
        j.partials *=
            (int)gr_max(1, gr_min(GR_ITEMS_PER_PART, tiles / j.partials / (4L * MAX_TILES)));
    /* A tap is seldom small by chance in two partial sums, which spares the audit most work. */
    else if (tiles >= 4L * MAX_TILES) j.partials = 2;
    return j;
}

int64_t gr_winograd_weight_space(const gr_winograd *w) {
    job j = job_for(w);
    return j.partials * (j.partial_size + j.peaks_size) + j.parts * (int64_t)PART_SPACE;
}

bool gr_winograd_weight_grad(const gr_winograd *w, int *partials) {
    job j = job_for(w);
    gr_parallel_items(j.parts, j.partials * j.squares, sum_square, &j);
    *partials = j.partials;
    return !j.nonfinite && !gr_interrupted(w->k) &&
           gr_audit_filters(w, j.partials, peaks_of(&j, 0));
}
