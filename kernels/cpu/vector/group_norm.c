/* Group norm, with channels first or last. kernels/attrs/group_norm.h describes the operands. */
#include "kernels/attrs/group_norm.h"

#include "kernels/cpu/standardize_f64.h"
#include "kernels/cpu/vector/vec.h"

enum {
    LEAST_WIDTH = 64,
    MAX_WIDTH = 1024,
    FLOAT_TERMS = 32 /* how many terms a lane adds up before it moves to float64 */
};

/* Some neighbouring groups of one sample: `width` channels, from `channel`. */
typedef struct strip {
    int64_t positions, channels, size, width;
    int64_t first, channel, sample, moment; /* where it starts in each kind of operand */
} strip;

static bool has_channels_last(const gr_view *x) { return x->stride[1] != 1; }

static int64_t groups_in_strip(const gr_view *x) {
    return has_channels_last(x) ? gr_ceil_div(LEAST_WIDTH, x->shape[3]) : 1;
}

static int64_t strips_in_sample(const gr_view *x) {
    return gr_ceil_div(x->shape[2], groups_in_strip(x));
}

static strip strip_at(const gr_view *x, int64_t item) {
    int64_t group = item % strips_in_sample(x) * groups_in_strip(x), groups = x->shape[2];
    strip s = {x->shape[1], groups * x->shape[3], x->shape[3],
               .sample = item / strips_in_sample(x)};
    s.width = gr_min(groups_in_strip(x), groups - group) * s.size;
    s.channel = group * s.size;
    s.first =
        s.sample * s.positions * s.channels + s.channel * (has_channels_last(x) ? 1 : s.positions);
    s.moment = s.sample * groups + group;
    return s;
}

/* The macros loop over a strip `s` in the order that the constant `last` says. Their statements see
 * `left` elements of an image through HERE, and those elements' channels through ITS. */
#define HERE(image) vec_load_upto((image) + at, left)
#define ITS(array) (last ? vec_load_upto((array) + channel, left) : vec_of((array)[channel]))

#define SET_EACH(image, value)                                                                     \
    for (int64_t row = 0, count = last ? s.width : s.positions;                                    \
         row < (last ? s.positions : s.width); row++)                                              \
    EACH_VECTOR(0, count, {                                                                        \
        int64_t at = row * (last ? s.channels : s.positions) + c, channel = last ? c : row;        \
        vec_store_upto((image) + at, value, left);                                                 \
    })

/* Adds each channel's sum of `term` to `sums`. */
#define SUM_EACH(sums, term)                                                                       \
    if (last) SUM_DOWN(sums, term)                                                                 \
    else SUM_ALONG(sums, term)

#define SUM_DOWN(sums, term)                                                                       \
    for (int64_t row = 0; row < s.positions; row += FLOAT_TERMS) {                                 \
        int64_t end = gr_min(row + FLOAT_TERMS, s.positions) * s.channels;                         \
        EACH_VECTOR(0, s.width, {                                                                  \
            __attribute__((unused)) int64_t channel = c;                                           \
            vec sum = {0};                                                                         \
            for (int64_t at = row * s.channels + c; at < end; at += s.channels) sum += (term);     \
            for (int64_t i = 0; i < left; i++) (sums)[c + i] += sum[i];                            \
        });                                                                                        \
    }

#define SUM_ALONG(sums, term)                                                                      \
    for (int64_t channel = 0; channel < s.width; channel++)                                        \
        for (int64_t first = 0, most = (int64_t)FLOAT_TERMS * LANES; first < s.positions;          \
             first += most) {                                                                      \
            vec sum = {0};                                                                         \
            EACH_VECTOR(first, gr_min(first + most, s.positions), {                                \
                int64_t at = channel * s.positions + c;                                            \
                sum += vec_where(vec_lanes_below(left), term, vec_of(0));                          \
            });                                                                                    \
            (sums)[channel] += vec_sum(sum);                                                       \
        }

/* Replaces each channel's sum by the mean over its whole group. */
static void average_groups(strip s, double *sums) {
    for (int64_t first = 0; first < s.width; first += s.size) {
        double total = 0;
        for (int64_t i = 0; i < s.size; i++) total += sums[first + i];
        for (int64_t i = 0; i < s.size; i++)
            sums[first + i] = total / (double)(s.size * s.positions);
    }
}

/* The strip's group that starts at its channel `i`. `image` is x's place among the inputs. */
static gr_norm_group group_at(const gr_launch *k, strip s, int64_t i, int image) {
    bool last = has_channels_last(k->in[0]);
    int64_t first = s.first + i * (last ? 1 : s.positions);
    return (gr_norm_group){s.positions,
                           last ? s.channels : 1,
                           s.size,
                           last ? 1 : s.positions,
                           .x = (float *)k->in[image]->data + first,
                           .g = image ? (float *)k->in[0]->data + first : NULL,
                           .weight = (float *)k->in[image + 1]->data + s.channel + i,
                           .bias = image ? NULL : (float *)k->in[2]->data + s.channel + i,
                           .out = (float *)k->out[0]->data + first,
                           .centred = true,
                           .eps = ((const gr_groups_attrs *)k->attrs)->eps};
}

/* The mean is that of the distances from the group's first element, so its size costs no digits. */
GR_INLINE void forward(const gr_launch *k, strip s, bool last) {
    const gr_norm_group all = group_at(k, s, 0, 0);
    const float *x = all.x;
    gr_moments *moments = (gr_moments *)k->out[1]->data + s.moment;
    float means[MAX_WIDTH], scales[MAX_WIDTH], shifts[MAX_WIDTH];
    gr_zscore score = {0};
    double sums[MAX_WIDTH] = {0};
    for (int64_t i = 0; i < s.width; i++) means[i] = x[(i - i % s.size) * (last ? 1 : s.positions)];
    SUM_EACH(sums, HERE(x) - ITS(means));
    average_groups(s, sums);
    for (int64_t i = 0; i < s.width; i += s.size) moments[i / s.size].mean = means[i] + sums[i];
    for (int64_t i = 0; i < s.width; i++) means[i] = (float)(means[i] + sums[i]), sums[i] = 0;
    SUM_EACH(sums, (HERE(x) - ITS(means)) * (HERE(x) - ITS(means)));
    average_groups(s, sums);
    for (int64_t i = 0; i < s.width; i++) {
        if (i % s.size == 0) {
            gr_moments *m = &moments[i / s.size];
            m->variance = gr_variance_around(m->mean, sums[i]);
            score = gr_zscore_of(*m, all.eps);
        }
        scales[i] = score.factor * all.weight[i];
        shifts[i] = all.bias[i] + (isfinite(all.weight[i]) ? score.shift * all.weight[i] : 0);
    }
    SET_EACH(all.out, (HERE(x) - ITS(means)) * ITS(scales) + ITS(shifts));
    for (int64_t i = 0; i < s.width; i += s.size, moments++) {
        if (gr_fits_float32(moments->variance, all.eps)) continue;
        gr_norm_group group = group_at(k, s, i, 0);
        gr_standardize_f64(&group, *moments = gr_moments_f64(&group));
    }
}

/* With h = g weight and u the standardised x: (h - mean(h) - u mean(h u)) / deviation */
GR_INLINE void backward(const gr_launch *k, strip s, bool last) {
    const gr_norm_group all = group_at(k, s, 0, 1);
    const float *g = all.g, *x = all.x;
    const gr_moments *moments = (gr_moments *)k->in[3]->data + s.moment;
    float *weight_grad = (float *)k->out[1]->data + s.sample * s.channels + s.channel;
    float *bias_grad = (float *)k->out[2]->data + s.sample * s.channels + s.channel;
    float means[MAX_WIDTH], scales[MAX_WIDTH], slopes[MAX_WIDTH], shifts[MAX_WIDTH];
    double plain[MAX_WIDTH] = {0}, along[MAX_WIDTH] = {0};
    gr_zscore scores[MAX_WIDTH];
    for (int64_t i = 0; i < s.width; i++) {
        scores[i] = i % s.size ? scores[i - 1] : gr_zscore_of(moments[i / s.size], all.eps);
        means[i] = scores[i].mean;
    }
    SUM_EACH(plain, HERE(g));
    SUM_EACH(along, HERE(g) * (HERE(x) - ITS(means)));
    for (int64_t i = 0; i < s.width; i++) {
        along[i] = along[i] * scores[i].factor + plain[i] * scores[i].shift;
        weight_grad[i] = (float)along[i];
        bias_grad[i] = (float)plain[i];
        along[i] *= all.weight[i];
        plain[i] *= all.weight[i];
    }
    average_groups(s, plain);
    average_groups(s, along);
    for (int64_t i = 0; i < s.width; i++) {
        float factor = scores[i].factor;
        scales[i] = factor * all.weight[i];
        slopes[i] = (float)(along[i] * factor * factor);
        shifts[i] = (float)((plain[i] + along[i] * scores[i].shift) * factor);
    }
    SET_EACH(all.out, HERE(g) * ITS(scales) - (HERE(x) - ITS(means)) * ITS(slopes) - ITS(shifts));
    for (int64_t i = 0; i < s.width; i += s.size, moments++) {
        if (gr_fits_float32(moments->variance, all.eps)) continue;
        gr_norm_group group = group_at(k, s, i, 1);
        gr_standardize_grad_f64(&group, *moments, weight_grad + i, bias_grad + i);
    }
}

static void do_strip(void *launch, int64_t item, __attribute__((unused)) int part) {
    const gr_launch *k = launch;
    strip s = strip_at(k->in[0], item);
    bool is_forward = k->n_out == 2, last = has_channels_last(k->in[0]);
    if (is_forward && last) forward(k, s, true);
    else if (is_forward) forward(k, s, false);
    else if (last) backward(k, s, true);
    else backward(k, s, false);
}

static void each_strip(const gr_launch *k) {
    const gr_view *x = k->in[0];
    gr_parallel_items(gr_parts(k, 3 * gr_count(x)), x->shape[0] * strips_in_sample(x), do_strip,
                      (void *)k);
}

static gr_kernel_needs only_narrow(const gr_launch *k) {
    return (gr_kernel_needs){.refusal =
                                 k->in[0]->shape[3] > MAX_WIDTH ? "a group is too wide" : NULL};
}

GR_CPU_KERNEL(standardize_groups, GR_ONLY(GR_FLOAT32), each_strip, only_narrow);
GR_CPU_KERNEL(standardize_groups_grad, GR_ONLY(GR_FLOAT32), each_strip, only_narrow);
