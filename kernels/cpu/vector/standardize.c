/* Standardising the rows or the columns of a float32 matrix: layer, RMS and batch norm.
 *
 * Every sum is of distances from a nearby value, so a large mean costs no accuracy, and moves from
 * float to double after a few terms. Columns are summed in pieces that only the shape decides, so
 * the thread count changes no result. A row or a column whose variance proves too large or too
 * small for float32 is done again in float64. */
#include "kernels/attrs/standardize.h"
#include "kernels/cpu/standardize_f64.h"
#include "kernels/cpu/vector/epilogue.h"

enum { BLOCK = 32, RUN = 64 * LANES, MAX_PIECES = 64, PASSES = 3 };

typedef double dvec __attribute__((vector_size(8 * LANES), aligned(8)));

/* Two sums for each of a vector of columns. */
typedef struct totals {
    dvec first, second;
} totals;

/* A vector of gr_zscore. */
typedef struct scores {
    vec mean, factor, shift;
} scores;

/* A vector of columns becomes slope (x - mean) + offset; or, for a gradient, with u as its scores,
 * scale g + slope u + offset. */
typedef struct affine {
    scores of;
    vec slope, offset, scale;
} affine;

typedef struct job {
    const float *x, *g, *weight, *bias;
    float *out, *weight_grad, *bias_grad;
    double *means, *variances;
    int64_t rows, width, vectors, pieces;
    bool centred;
    double eps;
    gr_epilogue epilogue;
    affine *affines; /* one for each vector of columns */
    totals *totals;  /* as many for each piece */
} job;

static int64_t pieces_of(const gr_view *x) {
    int64_t worthwhile = gr_ceil_div(PASSES * gr_count(x), GR_PART_WORK);
    return gr_min(MAX_PIECES, gr_min(worthwhile, gr_ceil_div(x->shape[0], BLOCK)));
}

static gr_kernel_needs prepare(const gr_launch *k) {
    const gr_view *x = k->in[0];
    if (gr_count(x) == 0) return (gr_kernel_needs){.refusal = "the matrix is empty"};
    bool sums_columns = k->n_out == 3 || ((const gr_standardize_attrs *)k->attrs)->axis == 0;
    size_t each = sums_columns ? sizeof(affine) + (size_t)pieces_of(x) * sizeof(totals) : 0;
    return (gr_kernel_needs){.workspace = (size_t)gr_ceil_div(x->shape[1], LANES) * each};
}

static const float *floats_of(const gr_view *x) { return x ? x->data : NULL; }

/* `in` starts at x, which the weight follows. */
static job job_of(const gr_launch *k, const gr_view *const *in) {
    const gr_standardize_attrs *a = k->attrs;
    int64_t vectors = gr_ceil_div(in[0]->shape[1], LANES);
    return (job){.x = in[0]->data,
                 .weight = floats_of(in[1]),
                 .out = k->out[0]->data,
                 .rows = in[0]->shape[0],
                 .width = in[0]->shape[1],
                 .vectors = vectors,
                 .pieces = pieces_of(in[0]),
                 .centred = a->centred,
                 .eps = a->eps,
                 .epilogue = gr_epilogue_of(k),
                 .affines = k->workspace,
                 .totals = k->workspace ? (totals *)((affine *)k->workspace + vectors) : NULL};
}

static job measuring_job(const gr_launch *k, const gr_view *const *in, const gr_view *moments) {
    job j = job_of(k, in);
    j.means = moments->data;
    j.variances = j.means + moments->shape[1];
    return j;
}

static void in_parallel(const gr_launch *k, job *j, void (*task)(void *job, gr_part part)) {
    gr_parallel(gr_parts(k, PASSES * j->rows * j->width), task, j);
}

GR_INLINE dvec widen(vec x) { return __builtin_convertvector(x, dvec); }
GR_INLINE vec narrow(dvec x) { return __builtin_convertvector(x, vec); }

GR_INLINE vec load_or(const float *from, int64_t column, int64_t left, float absent) {
    return from ? vec_load_upto(from + column, left) : vec_of(absent);
}

GR_INLINE gr_moments moments_at(const job *j, int64_t i) {
    return (gr_moments){j->means[i], j->variances[i]};
}
GR_INLINE bool is_extreme(const job *j, int64_t i) {
    return !gr_fits_float32(j->variances[i], j->eps);
}

GR_INLINE scores in_every_lane(gr_zscore s) {
    return (scores){vec_of(s.mean), vec_of(s.factor), vec_of(s.shift)};
}
GR_INLINE vec score(scores s, vec x) { return vec_fma(x - s.mean, s.factor, s.shift); }

/* ---- Sums down the columns ---- */

typedef void block_fn(const job *j, gr_range rows, totals *sums);

GR_INLINE void each_block(const job *j, gr_part part, block_fn *add) {
    gr_range pieces = gr_share(j->pieces, 1, part);
    for (int64_t piece = pieces.begin; piece < pieces.end; piece++) {
        totals *sums = j->totals + piece * j->vectors;
        memset(sums, 0, (size_t)j->vectors * sizeof *sums);
        gr_range rows = gr_share(j->rows, BLOCK, (gr_part){(int)piece, (int)j->pieces});
        for (; rows.begin < rows.end; rows.begin += BLOCK)
            add(j, (gr_range){rows.begin, gr_min(rows.begin + BLOCK, rows.end)}, sums);
    }
}

GR_INLINE totals over_pieces(const job *j, int64_t column) {
    totals all = {0};
    for (int64_t piece = 0; piece < j->pieces; piece++) {
        all.first += j->totals[piece * j->vectors + column / LANES].first;
        all.second += j->totals[piece * j->vectors + column / LANES].second;
    }
    return all;
}

/* Adds up g, and g times the score of x. That is by the rows' moments, if those are given. */
GR_INLINE void add_products(const job *j, gr_range rows, totals *sums, const gr_zscore *of_rows) {
    EACH_VECTOR(0, j->width, {
        vec plain = {0};
        vec products = {0};
        for (int64_t row = rows.begin; row < rows.end; row++) {
            vec g = vec_load_upto(j->g + row * j->width + c, left);
            vec x = vec_load_upto(j->x + row * j->width + c, left);
            scores s = of_rows ? in_every_lane(of_rows[row - rows.begin])
                               : j->affines[(uint64_t)c / LANES].of;
            plain += g;
            products = vec_fma(g, score(s, x), products);
        }
        sums[c / LANES].first += widen(plain);
        sums[c / LANES].second += widen(products);
    });
}

/* ---- Along axis 0 ---- */

/* Adds up the distances from the matrix's first row, and their squares. In float they are taken
 * from the block's first row, which is nearer. */
GR_INLINE void add_distances(const job *j, gr_range rows, totals *sums) {
    double count = (double)(rows.end - rows.begin);
    EACH_VECTOR(0, j->width, {
        vec origin = vec_load_upto(j->x + rows.begin * j->width + c, left);
        vec distances = {0};
        vec squares = {0};
        for (int64_t row = rows.begin + 1; row < rows.end; row++) {
            vec distance = vec_load_upto(j->x + row * j->width + c, left) - origin;
            distances += distance;
            squares = vec_fma(distance, distance, squares);
        }
        dvec shift = widen(origin) - widen(vec_load_upto(j->x + c, left));
        dvec shifted = widen(distances) + count * shift;
        sums[c / LANES].first += shifted;
        sums[c / LANES].second += widen(squares) + shift * (shifted + widen(distances));
    });
}

GR_INLINE void add_column_products(const job *j, gr_range rows, totals *sums) {
    add_products(j, rows, sums, NULL);
}

GR_INLINE void apply_affines(job j, gr_part part, bool with_g) {
    for (gr_range rows = gr_share(j.rows, BLOCK, part); rows.begin < rows.end; rows.begin++) {
        int64_t at = rows.begin * j.width;
        EACH_VECTOR(0, j.width, {
            const affine *l = &j.affines[(uint64_t)c / LANES];
            vec x = vec_load_upto(j.x + at + c, left);
            vec y = vec_fma(with_g ? score(l->of, x) : x - l->of.mean, l->slope, l->offset);
            if (with_g) y = vec_fma(vec_load_upto(j.g + at + c, left), l->scale, y);
            else y = gr_apply_epilogue(j.epilogue, y, at + c, left);
            vec_store_upto(j.out + at + c, y, left);
        });
    }
}

static void distances_part(void *j, gr_part part) { each_block(j, part, add_distances); }
static void products_part(void *j, gr_part part) { each_block(j, part, add_column_products); }
static void columns_part(void *j, gr_part part) { apply_affines(*(job *)j, part, false); }
static void columns_grad_part(void *j, gr_part part) { apply_affines(*(job *)j, part, true); }

static void measure_columns(const gr_launch *k, job *j) {
    in_parallel(k, j, distances_part);
    for (int64_t c = 0, left = j->width; left > 0; c += LANES, left -= LANES) {
        totals all = over_pieces(j, c);
        dvec shift = all.first / (double)j->rows,
             variance = all.second / (double)j->rows - shift * shift;
        for (int64_t i = 0; i < gr_min(left, LANES); i++) {
            j->means[c + i] = j->x[c + i] + shift[i];
            j->variances[c + i] = variance[i] < 0 ? 0 : variance[i];
        }
    }
}

/* Fills in the lines' scores. False if a column is extreme. */
static bool score_columns(const job *j) {
    bool ordinary = true;
    j->affines[j->vectors - 1].of = (scores){0};
    for (int64_t c = 0; c < j->width; c++) {
        gr_zscore s = gr_zscore_of(moments_at(j, c), j->eps);
        scores *to = &j->affines[c / LANES].of;
        to->mean[c % LANES] = s.mean, to->factor[c % LANES] = s.factor,
                     to->shift[c % LANES] = s.shift;
        ordinary &= !is_extreme(j, c);
    }
    return ordinary;
}

static void standardize_columns(const gr_launch *k, job *j) {
    for (int64_t c = 0, left = j->width; left > 0; c += LANES, left -= LANES) {
        affine *l = &j->affines[c / LANES];
        vec weight = load_or(j->weight, c, left, 1);
        l->slope = l->of.factor * weight;
        l->offset = load_or(j->bias, c, left, 0) +
                    vec_where(vec_abs(weight) < INFINITY, l->of.shift * weight, (vec){0});
    }
    in_parallel(k, j, columns_part);
}

/* Writes the extreme columns again, forward or backward. */
static void extreme_columns_part(void *context, gr_part part) {
    const job *j = context;
    gr_range columns = gr_share(j->width, LANES, part);
    for (int64_t c = columns.begin; c < columns.end; c++) {
        if (!is_extreme(j, c)) continue;
        gr_norm_group p = {j->rows,
                           j->width,
                           1,
                           0,
                           j->x + c,
                           j->g ? j->g + c : NULL,
                           j->weight ? j->weight + c : NULL,
                           j->bias ? j->bias + c : NULL,
                           j->out + c,
                           true,
                           j->eps};
        if (j->g) {
            gr_standardize_grad_f64(&p, moments_at(j, c), j->weight_grad + c, j->bias_grad + c);
            continue;
        }
        gr_moments m = gr_moments_f64(&p);
        j->means[c] = m.mean, j->variances[c] = m.variance;
        gr_standardize_f64(&p, m);
        for (int64_t row = 0; row < j->rows; row++)
            gr_finish_stored(j->epilogue, j->out, NULL, row * j->width + c, 1);
    }
}

/* ---- Along axis 1 ---- */

/* The mean of the distances of a row from `origin`, or of their squares. */
GR_INLINE double mean_distance(const float *x, int64_t width, float origin, bool squared) {
    double total = 0;
    for (int64_t begin = 0; begin < width; begin += RUN) {
        vec sums = {0};
        EACH_VECTOR(begin, gr_min(begin + RUN, width), {
            vec distance = vec_load_filled(x + c, left, origin) - origin;
            sums = squared ? vec_fma(distance, distance, sums) : sums + distance;
        });
        total += vec_sum(sums);
    }
    return total / (double)width;
}

static gr_norm_group row_at(const job *j, int64_t row) {
    int64_t at = row * j->width;
    return (gr_norm_group){1,         0,       j->width,    1,          j->x + at, NULL,
                           j->weight, j->bias, j->out + at, j->centred, j->eps};
}

static __attribute__((noinline)) void extreme_row(const job *j, int64_t row) {
    gr_norm_group p = row_at(j, row);
    gr_moments m = gr_moments_f64(&p);
    j->means[row] = m.mean, j->variances[row] = m.variance;
    gr_standardize_f64(&p, m);
    gr_finish_stored(j->epilogue, j->out, NULL, row * j->width, j->width);
}

/* Each step is a loop over a few rows, so that the long waits of several rows overlap. */
static void rows_part(void *context, gr_part part) {
    enum { FEW = 4 };
    const job j = *(job *)context;
    for (gr_range rows = gr_share(j.rows, 1, part); rows.begin < rows.end; rows.begin += FEW) {
        int64_t end = gr_min(rows.begin + FEW, rows.end);
        for (int64_t row = rows.begin; row < end; row++) {
            const float *x = j.x + row * j.width;
            j.means[row] = j.centred ? x[0] + mean_distance(x, j.width, x[0], false) : 0;
        }
        for (int64_t row = rows.begin; row < end; row++)
            j.variances[row] =
                gr_variance_around(j.means[row], mean_distance(j.x + row * j.width, j.width,
                                                               (float)j.means[row], true));
        for (int64_t row = rows.begin, at = row * j.width; row < end; row++, at += j.width) {
            if (is_extreme(&j, row)) {
                extreme_row(context, row);
                continue;
            }
            scores s = in_every_lane(gr_zscore_of(moments_at(&j, row), j.eps));
            EACH_VECTOR(0, j.width, {
                vec unit = score(s, vec_load_upto(j.x + at + c, left));
                vec y = vec_fma(unit, load_or(j.weight, c, left, 1), load_or(j.bias, c, left, 0));
                vec_store_upto(j.out + at + c, gr_apply_epilogue(j.epilogue, y, at + c, left),
                               left);
            });
        }
    }
}

/* With h = g weight and u the standardised row: (h - mean(h) - u mean(h u)) / deviation */
GR_INLINE void row_grad(job j, int64_t row, scores s) {
    const float *x = j.x + row * j.width, *g = j.g + row * j.width;
    double plain_total = 0, product_total = 0;
    for (int64_t begin = 0; begin < j.width; begin += RUN) {
        vec plain = {0}, products = {0};
        EACH_VECTOR(begin, gr_min(begin + RUN, j.width), {
            vec h = vec_load_upto(g + c, left) * load_or(j.weight, c, left, 1);
            plain += h;
            products = vec_fma(h, score(s, vec_load_upto(x + c, left)), products);
        });
        plain_total += vec_sum(plain);
        product_total += vec_sum(products);
    }
    float level = j.centred ? (float)(plain_total / (double)j.width) : 0;
    float slope = (float)(product_total / (double)j.width);
    EACH_VECTOR(0, j.width, {
        vec h = vec_load_upto(g + c, left) * load_or(j.weight, c, left, 1);
        vec along = score(s, vec_load_upto(x + c, left)) * slope;
        vec_store_upto(j.out + row * j.width + c, (h - level - along) * s.factor, left);
    });
}

static __attribute__((noinline)) void extreme_block_grad(const job *j, gr_range rows,
                                                         totals *sums) {
    for (int64_t row = rows.begin; row < rows.end; row++) {
        gr_norm_group p = row_at(j, row);
        p.g = j->g + row * j->width;
        gr_standardize_grad_f64(&p, moments_at(j, row), NULL, NULL);
        double factor = 1 / sqrt(j->variances[row] + j->eps);
        for (int64_t c = 0; c < j->width; c++) {
            sums[c / LANES].first[c % LANES] += p.g[c];
            sums[c / LANES].second[c % LANES] += p.g[c] * (p.x[c] - j->means[row]) * factor;
        }
    }
}

/* The block is still in the cache when its columns are summed. */
GR_INLINE void block_grad(const job *j, gr_range rows, totals *sums) {
    gr_zscore of_rows[BLOCK];
    for (int64_t row = rows.begin; row < rows.end; row++) {
        if (is_extreme(j, row)) return extreme_block_grad(j, rows, sums);
        of_rows[row - rows.begin] = gr_zscore_of(moments_at(j, row), j->eps);
    }
    for (int64_t row = rows.begin; row < rows.end; row++)
        row_grad(*j, row, in_every_lane(of_rows[row - rows.begin]));
    add_products(j, rows, sums, of_rows);
}

static void rows_grad_part(void *j, gr_part part) { each_block(j, part, block_grad); }

/* ---- The kernels ---- */

static bool by_columns(const gr_launch *k) {
    return ((const gr_standardize_attrs *)k->attrs)->axis == 0;
}

static void standardize(const gr_launch *k) {
    job j = measuring_job(k, k->in, k->out[1]);
    j.bias = floats_of(k->in[2]);
    if (by_columns(k)) {
        measure_columns(k, &j);
        bool ordinary = score_columns(&j);
        standardize_columns(k, &j);
        if (!ordinary) in_parallel(k, &j, extreme_columns_part);
    } else {
        in_parallel(k, &j, rows_part);
    }
}

static void standardize_with(const gr_launch *k) {
    job j = job_of(k, k->in);
    j.bias = floats_of(k->in[2]);
    const float *means = k->in[3]->data, *variances = means + j.width;
    for (int64_t c = 0, left = j.width; left > 0; c += LANES, left -= LANES)
        j.affines[c / LANES].of =
            (scores){vec_load_upto(means + c, left),
                     1 / vec_sqrt(vec_load_filled(variances + c, left, 1) + (float)j.eps)};
    standardize_columns(k, &j);
}

static void standardize_grad(const gr_launch *k) {
    job j = measuring_job(k, k->in + 1, k->in[3]);
    j.g = k->in[0]->data;
    j.weight_grad = k->out[1]->data;
    j.bias_grad = k->out[2]->data;
    bool ordinary = !by_columns(k) || score_columns(&j);
    in_parallel(k, &j, by_columns(k) ? products_part : rows_grad_part);
    for (int64_t c = 0, left = j.width; left > 0; c += LANES, left -= LANES) {
        totals all = over_pieces(&j, c);
        vec_store_upto(j.weight_grad + c, narrow(all.second), left);
        vec_store_upto(j.bias_grad + c, narrow(all.first), left);
        if (!by_columns(k)) continue;
        affine *l = &j.affines[c / LANES];
        l->scale = l->of.factor * load_or(j.weight, c, left, 1);
        l->slope = -l->scale * narrow(all.second / (double)j.rows);
        l->offset = -l->scale * narrow(all.first / (double)j.rows);
    }
    if (by_columns(k)) in_parallel(k, &j, columns_grad_part);
    if (!ordinary) in_parallel(k, &j, extreme_columns_part);
}

GR_KERNELS_WITH_ADD(standardize, standardize, prepare);
GR_KERNELS_WITH_RELU(standardize, standardize, prepare);
GR_KERNELS_WITH_ADD(standardize_with, standardize_with, prepare);
GR_KERNELS_WITH_RELU(standardize_with, standardize_with, prepare);
GR_CPU_KERNEL(standardize_grad, GR_ONLY(GR_FLOAT32), standardize_grad, prepare);
