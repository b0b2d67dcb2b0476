/* softmax, log_softmax, their gradients and cross entropy, in float32. */
#include "kernels/common/constants.h"
#include "kernels/cpu/labels.h"
#include "kernels/cpu/vector/fold.h"

enum {
    EXP_WORK = 8,
    FLOAT_TERMS = 64, /* how many terms a lane adds up before it moves to float64 */
    STRIP = 128       /* columns that go together, along an axis that is not the innermost */
};

/* softmax(x) = exp(x - peak) / (1 + rest). The peak's own term is kept apart, so that the logarithm
 * of a probability near 1 keeps its digits. */
typedef struct normaliser {
    float peak, rest;
} normaliser;

/* Leaves the exponentials in `out`, unless that is NULL. If `precise`, it sums `rest` to its own
 * precision rather than to that of 1. A masked row gets {0, 0}. */
GR_INLINE normaliser normalise(const float *x, int64_t width, float *out, bool precise) {
    vec peaks = vec_of(-INFINITY);
    for (int64_t i = 0; i < width; i += LANES)
        peaks = vec_running_max(peaks, vec_load_filled(x + i, width - i, -INFINITY));
    float peak = fold_lanes(GR_MAX, peaks);
    if (peak == -INFINITY) peak = 0;
    double total = 0;
    int64_t ties = 0;
    for (int64_t i = 0; i < width;) {
        vec totals = {0};
        for (int64_t end = gr_min(width, i + (int64_t)FLOAT_TERMS * LANES); i < end; i += LANES) {
            vec below = vec_load_filled(x + i, width - i, -INFINITY) - peak;
            vec exponentials = vec_exp(below);
            if (out) vec_store_upto(out + i, exponentials, width - i);
            if (precise) ties += __builtin_popcount(true_lanes(below == 0));
            totals += precise ? vec_where(below == 0, (vec){0}, exponentials) : exponentials;
        }
        total += vec_sum(totals);
    }
    total += (double)(ties - 1);
    return (normaliser){peak, total < 0 ? 0 : (float)total};
}

/* log(1 + rest), with a first-order correction for the sum's rounding. log1pf is much slower. */
GR_INLINE float log_total(normaliser n) {
    float total = 1 + n.rest;
    return logf(total) + (n.rest - (total - 1)) / total;
}

static int64_t width_of(const gr_view *x) { return x->shape[x->rank - 1]; }
static gr_range rows_of(const gr_view *x, gr_part part) {
    return gr_share(gr_count(x) / width_of(x), 1, part);
}
static float *row_of(const gr_view *x, int64_t row) { return (float *)x->data + row * width_of(x); }

static int parts_for(const gr_launch *k, const gr_view *x) {
    return gr_parts(k, EXP_WORK * gr_count(x));
}

/* ---- Along any axis of dense operands that lie alike: in memory, outer x length x inner ---- */

/* One row, or `width` neighbouring columns whose elements are `stride` apart. */
typedef struct lines {
    const float *in[2];
    float *out;
    int64_t length, width, stride;
} lines;

GR_INLINE void softmax_row(bool logarithm, lines s) {
    const float *x = s.in[0];
    normaliser n = normalise(x, s.length, logarithm ? NULL : s.out, logarithm);
    float adjust = logarithm ? log_total(n) : 1 / (1 + n.rest);
    for (int64_t i = 0; i < s.length; i += LANES) {
        vec y = vec_load_upto((logarithm ? x : s.out) + i, s.length - i);
        vec_store_upto(s.out + i, logarithm ? y - n.peak - adjust : y * adjust, s.length - i);
    }
}

/* Runs the statement for each vector `v` of a strip, row by row; `left` columns remain from it. */
#define DOWN_STRIP(first, end, ...)                                                                \
    for (int64_t row = (first); row < (end); row++)                                                \
        for (int64_t v = 0, at = row * s.stride, left = s.width; left > 0;                         \
             v++, at += LANES, left -= LANES)                                                      \
    __VA_ARGS__

/* Sets `sums` to each column's sum of `term`. */
#define SUM_DOWN_STRIP(sums, term)                                                                 \
    do {                                                                                           \
        double wide[STRIP] = {0};                                                                  \
        for (int64_t first = 0; first < s.length; first += FLOAT_TERMS) {                          \
            memset(sums, 0, sizeof(sums));                                                         \
            DOWN_STRIP(first, gr_min(first + FLOAT_TERMS, s.length), (sums)[v] += (term));         \
            for (int64_t i = 0; i < s.width; i++) wide[i] += ((float *)(sums))[i];                 \
        }                                                                                          \
        for (int64_t i = 0; i < s.width; i++) ((float *)(sums))[i] = (float)wide[i];               \
    } while (0)

GR_INLINE vec stored(float *to, vec x, int64_t left) {
    vec_store_upto(to, x, left);
    return x;
}

/* exp(x) for x below 0. Those at 0 are counted instead. */
GR_INLINE vec exp_below_peak(vec x, ivec *ties) {
    *ties -= x == 0;
    return vec_where(x == 0, (vec){0}, vec_exp(x));
}

GR_INLINE void softmax_columns(bool logarithm, lines s) {
    const float *x = s.in[0];
    vec peaks[STRIP / LANES], totals[STRIP / LANES] = {0};
    for (int v = 0; v < STRIP / LANES; v++) peaks[v] = vec_of(-INFINITY);
    DOWN_STRIP(0, s.length, peaks[v] = vec_running_max(peaks[v], vec_load_upto(x + at, left)));
    DOWN_STRIP(0, 1, peaks[v] = vec_where(peaks[v] == -INFINITY, vec_of(0), peaks[v]));
    if (logarithm) {
        ivec ties[STRIP / LANES] = {0};
        SUM_DOWN_STRIP(totals, exp_below_peak(vec_load_upto(x + at, left) - peaks[v], &ties[v]));
        DOWN_STRIP(0, 1, {
            vec rest = totals[v] + __builtin_convertvector(ties[v] - 1, vec);
            totals[v] = vec_where(rest > 0x1p-24F, vec_log1p(rest), vec_max((vec){0}, rest));
        });
    } else {
        SUM_DOWN_STRIP(totals,
                       stored(s.out + at, vec_exp(vec_load_upto(x + at, left) - peaks[v]), left));
        DOWN_STRIP(0, 1, totals[v] = 1 / vec_where(totals[v] == 0, vec_of(1), totals[v]));
    }
    DOWN_STRIP(0, s.length, {
        vec y = vec_load_upto((logarithm ? x : s.out) + at, left);
        vec_store_upto(s.out + at, logarithm ? y - peaks[v] - totals[v] : y * totals[v], left);
    });
}

/* From (g, y): y (g - sum(g y)), or for the logarithm g - exp(y) sum(g). */
GR_INLINE vec gradient_term(bool logarithm, lines s, int64_t at, int64_t left) {
    vec g = vec_load_upto(s.in[0] + at, left);
    return logarithm ? g : g * vec_load_upto(s.in[1] + at, left);
}

/* Near 0, the split's `rest` is expm1(y). */
GR_INLINE vec log_gradient(vec g, vec y, vec sum) {
    vec_power e = vec_split_bounded_exp(y);
    return vec_where(y > GR_LOG_LIKELY, (g - sum) - e.rest * sum, g - vec_exp(y) * sum);
}

GR_INLINE void put_gradient(bool logarithm, lines s, int64_t at, int64_t left, vec sum) {
    vec g = vec_load_upto(s.in[0] + at, left), y = vec_load_upto(s.in[1] + at, left);
    vec_store_upto(s.out + at, logarithm ? log_gradient(g, y, sum) : y * (g - sum), left);
}

GR_INLINE void gradient_row(bool logarithm, lines s) {
    double sum = 0;
    for (int64_t i = 0; i < s.length;) {
        vec sums = {0};
        for (int64_t end = gr_min(s.length, i + (int64_t)FLOAT_TERMS * LANES); i < end; i += LANES)
            sums += gradient_term(logarithm, s, i, s.length - i);
        sum += vec_sum(sums);
    }
    for (int64_t i = 0; i < s.length; i += LANES)
        put_gradient(logarithm, s, i, s.length - i, vec_of((float)sum));
}

GR_INLINE void gradient_columns(bool logarithm, lines s) {
    vec sums[STRIP / LANES] = {0};
    SUM_DOWN_STRIP(sums, gradient_term(logarithm, s, at, left));
    DOWN_STRIP(0, s.length, put_gradient(logarithm, s, at, left, sums[v]));
}

/* With two inputs, it is the gradient. */
GR_INLINE void along_axis(bool logarithm, const gr_launch *k, gr_part part) {
    const gr_view *y = k->out[0];
    int axis = ((const gr_axis_attrs *)k->attrs)->axis;
    int64_t length = y->shape[axis], inner = length > 1 ? y->stride[axis] : 1;
    int64_t strips = gr_ceil_div(inner, STRIP);
    gr_range tasks = gr_share(gr_count(y) / length / inner * strips, 1, part);
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        int64_t column = inner == 1 ? 0 : task % strips * STRIP;
        int64_t first = inner == 1 ? task * length : task / strips * length * inner + column;
        lines s = {{(float *)k->in[0]->data + first, (float *)k->in[k->n_in - 1]->data + first},
                   (float *)y->data + first,
                   length,
                   gr_min(STRIP, inner - column),
                   inner};
        if (k->n_in == 1 && inner == 1) softmax_row(logarithm, s);
        else if (k->n_in == 1) softmax_columns(logarithm, s);
        else if (inner == 1) gradient_row(logarithm, s);
        else gradient_columns(logarithm, s);
    }
}

static gr_kernel_needs only_alike(const gr_launch *k) {
    const gr_view *y = k->out[0];
    bool alike = y->rank > 0;
    for (int i = 0; i < k->n_in; i++)
        for (int axis = 0; axis < y->rank; axis++)
            alike &= k->in[i]->dtype == y->dtype &&
                     (y->shape[axis] == 1 || k->in[i]->stride[axis] == y->stride[axis]);
    return (gr_kernel_needs){.refusal = alike ? NULL : "the operands are not dense in one order"};
}

static void softmax_part(void *k, gr_part part) { along_axis(false, k, part); }
static void log_softmax_part(void *k, gr_part part) { along_axis(true, k, part); }

static void softmax(const gr_launch *k) {
    gr_parallel(parts_for(k, k->in[0]), softmax_part, (void *)k);
}
static void log_softmax(const gr_launch *k) {
    gr_parallel(parts_for(k, k->in[0]), log_softmax_part, (void *)k);
}

GR_CPU_KERNEL(softmax, GR_ONLY(GR_FLOAT32), softmax, only_alike);
GR_CPU_KERNEL(softmax_grad, GR_ONLY(GR_FLOAT32), softmax, only_alike);
GR_CPU_KERNEL(log_softmax, GR_ONLY(GR_FLOAT32), log_softmax, only_alike);
GR_CPU_KERNEL(log_softmax_grad, GR_ONLY(GR_FLOAT32), log_softmax, only_alike);

/* ---- (logits, labels) to (loss, normalisers) ---- */

static void normalisers_part(void *launch, gr_part part) {
    const gr_launch *k = launch;
    for (gr_range rows = rows_of(k->in[0], part); rows.begin < rows.end; rows.begin++)
        ((normaliser *)k->out[1]->data)[rows.begin] =
            normalise(row_of(k->in[0], rows.begin), width_of(k->in[0]), NULL, true);
}

static void softmax_loss(const gr_launch *k) {
    const gr_label_attrs *a = k->attrs;
    const int64_t *labels = k->in[1]->data;
    int64_t counted = gr_count_labels(k, k->in[1]);
    if (counted < 0) return;
    gr_parallel(parts_for(k, k->in[0]), normalisers_part, (void *)k);
    float *out = k->out[0]->data;
    double sum = 0;
    for (int64_t row = 0; row < k->in[1]->shape[0]; row++) {
        normaliser n = ((const normaliser *)k->out[1]->data)[row];
        float loss = labels[row] == a->ignore_index
                         ? 0
                         : n.peak - row_of(k->in[0], row)[labels[row]] + log_total(n);
        if (a->reduction == GR_REDUCE_NONE) out[row] = loss;
        sum += loss;
    }
    if (a->reduction != GR_REDUCE_NONE)
        *out = (float)(a->reduction == GR_REDUCE_MEAN ? sum / (double)gr_max(counted, 1) : sum);
}

GR_CPU_KERNEL(softmax_loss, GR_ONLY(GR_FLOAT32), softmax_loss);

/* ---- (g, logits, labels, normalisers) to the gradient of the logits ---- */

typedef struct grad_job {
    const gr_launch *k;
    int64_t counted;
} grad_job;

static void grad_part(void *context, gr_part part) {
    const grad_job *j = context;
    const gr_launch *k = j->k;
    const gr_label_attrs *a = k->attrs;
    const float *g = k->in[0]->data;
    int64_t width = a->classes;
    float share = a->reduction == GR_REDUCE_MEAN ? 1 / (float)gr_max(j->counted, 1) : 1;
    for (gr_range rows = rows_of(k->in[1], part); rows.begin < rows.end; rows.begin++) {
        int64_t row = rows.begin, label = ((const int64_t *)k->in[2]->data)[row];
        const float *x = row_of(k->in[1], row);
        float *out = row_of(k->out[0], row),
              weight = share * g[a->reduction == GR_REDUCE_NONE ? row : 0];
        if (label == a->ignore_index) {
            memset(out, 0, (size_t)width * sizeof(float));
            continue;
        }
        normaliser n = ((const normaliser *)k->in[3]->data)[row];
        for (int64_t i = 0; i < width; i += LANES)
            vec_store_upto(out + i,
                           vec_exp(vec_load_upto(x + i, width - i) - n.peak) *
                               (weight / (1 + n.rest)),
                           width - i);
        out[label] = x[label] == n.peak ? -weight * (n.rest / (1 + n.rest)) : out[label] - weight;
    }
}

static void softmax_loss_grad(const gr_launch *k) {
    grad_job j = {k, gr_count_labels(k, k->in[2])};
    if (j.counted >= 0) gr_parallel(parts_for(k, k->in[1]), grad_part, &j);
}

GR_CPU_KERNEL(softmax_loss_grad, GR_ONLY(GR_FLOAT32), softmax_loss_grad);

/* ---- (logits, labels) to each row's loss, and its gradient in place of the logits ---- */

static void errors_part(void *launch, gr_part part) {
    const gr_launch *k = launch;
    const gr_label_attrs *a = k->attrs;
    int64_t width = a->classes;
    for (gr_range rows = rows_of(k->in[0], part); rows.begin < rows.end; rows.begin++) {
        int64_t label = ((const int64_t *)k->in[1]->data)[rows.begin];
        float *x = row_of(k->out[1], rows.begin), *loss = (float *)k->out[0]->data + rows.begin;
        if (label == a->ignore_index) {
            memset(x, 0, (size_t)width * sizeof(float));
            *loss = 0;
            continue;
        }
        float chosen = x[label];
        normaliser n = normalise(x, width, x, true);
        float share = 1 / (1 + n.rest);
        EACH_VECTOR(0, width, vec_store_upto(x + c, vec_load_upto(x + c, left) * share, left));
        x[label] = chosen == n.peak ? -n.rest * share : x[label] - 1;
        *loss = n.peak - chosen + log_total(n);
    }
}

static void softmax_errors(const gr_launch *k) {
    if (gr_count_labels(k, k->in[1]) >= 0)
        gr_parallel(parts_for(k, k->in[0]), errors_part, (void *)k);
}

GR_CPU_KERNEL(softmax_errors, GR_ONLY(GR_FLOAT32), softmax_errors);
