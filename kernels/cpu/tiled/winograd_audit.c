/* Checking a weight's gradient from Winograd's method, and recomputing what an outlier spoilt.
 *
 * All nine taps of a filter round in proportion to its largest sum at the points. Where an outlier
 * meets a zero or the padding at some tap, that tap is far smaller than the sum, and has lost its
 * digits. A tap may also be small because its terms cancel by chance, and then a plain sum would do
 * no better. To tell the two apart, each small tap is summed plainly until its terms prove large
 * enough, which on ordinary data takes a few pixels. A sum that runs to the end replaces the tap.
 */
#include <stdatomic.h>

#include "kernels/cpu/tiled/winograd_block.h"

/* A tap is small if the sum at the points is this many times larger. */
#define SMALL_RATIO 128.0F

typedef struct audit {
    const gr_winograd *w;
    int partials;
    const float *peaks;
    atomic_bool too_many;
} audit;

/* One part's search. */
typedef struct search {
    int64_t image;  /* the last to have large terms; a few samples often outweigh the rest */
    int64_t budget; /* of terms, beyond which the plain way is the cheaper */
} search;

/* False as soon as the terms' size reaches `bar`. */
static bool sum_small_terms(const gr_winograd *w, search *s, int64_t channel, int64_t column,
                            int tap, double bar, float *result) {
    int64_t down = tap / TAPS - w->before[0], across = tap % TAPS - w->before[1];
    gr_range rows = {gr_max(0, -down), gr_min(w->out[0], w->in[0] - down)};
    gr_range places = {gr_max(0, -across), gr_min(w->out[1], w->in[1] - across)};
    const float *g = (const float *)w->k->in[0]->data + column;
    const float *x = (const float *)w->k->in[1]->data + channel;
    double sum = 0, squares = 0;
    for (int64_t n = 0; n < w->batch; n++, s->image = (s->image + 1) % w->batch)
        for (int64_t row = rows.begin; row < rows.end; row++) {
            int64_t from = (s->image * w->in[0] + row + down) * w->in[1] + across;
            int64_t to = (s->image * w->out[0] + row) * w->out[1];
            for (int64_t i = places.begin; i < places.end; i++) {
                double term = (double)g[(to + i) * w->columns] * x[(from + i) * w->channels];
                sum += term;
                squares += term * term;
            }
            s->budget -= w->out[1];
            if (squares >= bar * bar || fabs(sum) >= bar) return false;
        }
    *result = (float)sum;
    return true;
}

/* One channel's filters for a vector of columns. */
static void audit_filters(const audit *a, search *s, int64_t channel, int64_t c) {
    const gr_winograd *w = a->w;
    int64_t width = gr_panel_width(w->columns), left = w->columns - c, step = gr_partial_size(w->k);
    vec bar = {0};
    for (int partial = 0; partial < a->partials; partial++)
        bar = vec_running_max(bar,
                              vec_load(a->peaks + (partial * w->channels + channel) * width + c));
    bar /= SMALL_RATIO;
    for (int tap = 0; tap < TAPS * TAPS; tap++) {
        float *sums = (float *)w->k->workspace + (tap * w->channels + channel) * w->columns + c;
        unsigned small = true_lanes(vec_lanes_below(left));
        for (int partial = 0; partial < a->partials && small; partial++)
            small &= true_lanes(vec_abs(vec_load_upto(sums + partial * step, left)) < bar);
        for (; small && s->budget > 0; small &= small - 1) {
            int lane = __builtin_ctz(small);
            if (!sum_small_terms(w, s, channel, c + lane, tap, bar[lane], sums + lane)) continue;
            for (int partial = 1; partial < a->partials; partial++) sums[partial * step + lane] = 0;
        }
    }
}

static void audit_part(void *context, gr_part part) {
    audit *a = context;
    const gr_winograd *w = a->w;
    gr_range channels = gr_share(w->channels, 1, part);
    /* A term here costs about as much as 16 filters' worth of a pixel does in the plain kernel. */
    int64_t filters = (channels.end - channels.begin) * w->columns;
    search s = {0, w->batch * w->out[0] * w->out[1] * (1 + filters / 16)};
    for (; channels.begin < channels.end; channels.begin++)
        for (int64_t c = 0; c < w->columns; c += LANES) audit_filters(a, &s, channels.begin, c);
    if (s.budget <= 0) a->too_many = true;
}

bool gr_audit_filters(const gr_winograd *w, int partials, const float *peaks) {
    audit a = {w, partials, peaks};
    gr_parallel(gr_parts(w->k, 4 * gr_partial_size(w->k)), audit_part, &a);
    return !a.too_many;
}
