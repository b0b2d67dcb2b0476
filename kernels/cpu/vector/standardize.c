/* Standardising the rows or the columns of a float32 matrix: layer, RMS and batch norm.
 *
 * Every sum is of distances from a nearby value, so a large mean costs no accuracy, and moves from
 * float to double after a few terms. Columns are summed in pieces that only the shape decides, so
 * the thread count changes no result. */
#include "kernels/standardize.h"
#include "kernels/cpu/vector/epilogue.h"

enum { BLOCK = 32, RUN = 64 * LANES, MOST_PIECES = 64, PASSES = 3 };

typedef double dvec __attribute__((vector_size(8 * LANES), aligned(8)));

/* Two sums for each of a vector of columns. */
typedef struct totals {
    dvec first, second;
} totals;

/* A vector of columns becomes scale g + slope (x - mean) + offset. Only a gradient has g. */
typedef struct line {
    vec mean, slope, offset, scale;
} line;

typedef struct job {
    const float *x, *g, *weight, *bias;
    float *means, *variances, *out;
    int64_t rows, width, vectors, pieces;
    bool centred;
    float eps;
    gr_epilogue epilogue;
    line *lines;    /* one for each vector of columns */
    totals *totals; /* as many for each piece */
} job;

static int64_t pieces_of(const gr_view *x) {
    int64_t worthwhile = gr_ceil_div(PASSES * gr_count(x), GR_PART_WORK);
    return gr_min(MOST_PIECES, gr_min(worthwhile, gr_ceil_div(x->shape[0], BLOCK)));
}

static gr_plan prepare(const gr_launch *k) {
    const gr_view *x = k->in[0];
    if (gr_count(x) == 0) return (gr_plan){.refusal = "the matrix is empty"};
    bool sums_columns = k->n_out == 3 || ((const gr_standardize_attrs *)k->attrs)->axis == 0;
    size_t each = sums_columns ? sizeof(line) + (size_t)pieces_of(x) * sizeof(totals) : 0;
    return (gr_plan){.workspace = (size_t)gr_ceil_div(x->shape[1], LANES) * each};
}

static const float *floats_of(const gr_view *x) { return x ? x->data : NULL; }

/* `in` starts at x, which the weight follows. */
static job job_of(const gr_launch *k, const gr_view *const *in, const gr_view *moments) {
    const gr_standardize_attrs *a = k->attrs;
    int64_t vectors = gr_ceil_div(in[0]->shape[1], LANES);
    return (job){.x = in[0]->data,
                 .weight = floats_of(in[1]),
                 .means = moments->data,
                 .variances = (float *)moments->data + moments->shape[1],
                 .out = k->out[0]->data,
                 .rows = in[0]->shape[0],
                 .width = in[0]->shape[1],
                 .vectors = vectors,
                 .pieces = pieces_of(in[0]),
                 .centred = a->centred,
                 .eps = (float)a->eps,
                 .epilogue = gr_epilogue_of(k),
                 .lines = k->workspace,
                 .totals = k->workspace ? (totals *)((line *)k->workspace + vectors) : NULL};
}

static void in_parallel(const gr_launch *k, job *j, void (*task)(void *job, gr_part part)) {
    gr_parallel(gr_parts(k, PASSES * j->rows * j->width), task, j);
}

GR_INLINE dvec widen(vec x) { return __builtin_convertvector(x, dvec); }
GR_INLINE vec narrow(dvec x) { return __builtin_convertvector(x, vec); }

GR_INLINE vec load_or(const float *from, int64_t column, int64_t left, float absent) {
    return from ? vec_load_upto(from + column, left) : vec_of(absent);
}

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

/* Adds up g and g (x - mean) times a factor. The moments are the rows' if there are factors. */
GR_INLINE void add_products(const job *j, gr_range rows, totals *sums, const float *factors) {
    EACH_VECTOR(0, j->width, {
        vec plain = {0};
        vec products = {0};
        vec means = factors ? (vec){0} : vec_load_upto(j->means + c, left);
        for (int64_t row = rows.begin; row < rows.end; row++) {
            vec g = vec_load_upto(j->g + row * j->width + c, left);
            vec x = vec_load_upto(j->x + row * j->width + c, left);
            plain += g;
            products = vec_fma(
                g, factors ? (x - j->means[row]) * factors[row - rows.begin] : x - means, products);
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

GR_INLINE void apply_lines(job j, gr_part part, bool with_g) {
    for (gr_range rows = gr_share(j.rows, BLOCK, part); rows.begin < rows.end; rows.begin++) {
        int64_t at = rows.begin * j.width;
        EACH_VECTOR(0, j.width, {
            const line *l = &j.lines[(uint64_t)c / LANES];
            vec y = vec_fma(vec_load_upto(j.x + at + c, left) - l->mean, l->slope, l->offset);
            if (with_g) y = vec_fma(vec_load_upto(j.g + at + c, left), l->scale, y);
            else y = gr_finish(j.epilogue, y, at + c, left);
            vec_store_upto(j.out + at + c, y, left);
        });
    }
}

static void distances_part(void *j, gr_part part) { each_block(j, part, add_distances); }
static void products_part(void *j, gr_part part) { each_block(j, part, add_column_products); }
static void columns_part(void *j, gr_part part) { apply_lines(*(job *)j, part, false); }
static void columns_grad_part(void *j, gr_part part) { apply_lines(*(job *)j, part, true); }

static void measure_columns(const gr_launch *k, job *j) {
    in_parallel(k, j, distances_part);
    for (int64_t c = 0, left = j->width; left > 0; c += LANES, left -= LANES) {
        totals all = over_pieces(j, c);
        dvec shift = all.first / (double)j->rows;
        vec variance = narrow(all.second / (double)j->rows - shift * shift);
        vec_store_upto(j->means + c, narrow(widen(vec_load_upto(j->x + c, left)) + shift), left);
        vec_store_upto(j->variances + c, vec_where(variance < 0, (vec){0}, variance), left);
    }
}

GR_INLINE vec column_factors(const job *j, int64_t column) {
    return 1 / vec_sqrt(vec_load_filled(j->variances + column, j->width - column, 1) + j->eps);
}

static void standardize_columns(const gr_launch *k, job *j) {
    for (int64_t c = 0, left = j->width; left > 0; c += LANES, left -= LANES)
        j->lines[c / LANES] = (line){.mean = vec_load_upto(j->means + c, left),
                                     .slope = column_factors(j, c) * load_or(j->weight, c, left, 1),
                                     .offset = load_or(j->bias, c, left, 0)};
    in_parallel(k, j, columns_part);
}

/* ---- Along axis 1 ---- */

/* The mean of the distances of a row from `origin`, or of their squares. */
GR_INLINE float mean_distance(const float *x, int64_t width, float origin, bool squared) {
    double total = 0;
    for (int64_t begin = 0; begin < width; begin += RUN) {
        vec sums = {0};
        EACH_VECTOR(begin, gr_min(begin + RUN, width), {
            vec distance = vec_load_filled(x + c, left, origin) - origin;
            sums = squared ? vec_fma(distance, distance, sums) : sums + distance;
        });
        total += vec_sum(sums);
    }
    return (float)(total / (double)width);
}

GR_INLINE float row_factor(const job *j, int64_t row) {
    return 1 / sqrtf(j->variances[row] + j->eps);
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
            j.variances[row] = mean_distance(j.x + row * j.width, j.width, j.means[row], true);
        for (int64_t row = rows.begin, at = row * j.width; row < end; row++, at += j.width) {
            float mean = j.means[row], factor = row_factor(&j, row);
            EACH_VECTOR(0, j.width, {
                vec unit = (vec_load_upto(j.x + at + c, left) - mean) * factor;
                vec y = vec_fma(unit, load_or(j.weight, c, left, 1), load_or(j.bias, c, left, 0));
                vec_store_upto(j.out + at + c, gr_finish(j.epilogue, y, at + c, left), left);
            });
        }
    }
}

/* With h = g weight and u the standardised row: (h - mean(h) - u mean(h u)) / deviation */
GR_INLINE void row_grad(job j, int64_t row, float factor) {
    const float *x = j.x + row * j.width, *g = j.g + row * j.width;
    float mean = j.means[row];
    double plain_total = 0, product_total = 0;
    for (int64_t begin = 0; begin < j.width; begin += RUN) {
        vec plain = {0}, products = {0};
        EACH_VECTOR(begin, gr_min(begin + RUN, j.width), {
            vec h = vec_load_upto(g + c, left) * load_or(j.weight, c, left, 1);
            plain += h;
            products = vec_fma(h, vec_load_upto(x + c, left) - mean, products);
        });
        plain_total += vec_sum(plain);
        product_total += vec_sum(products);
    }
    float level = j.centred ? (float)(plain_total / (double)j.width) : 0;
    float slope = (float)(product_total * factor * factor / (double)j.width);
    EACH_VECTOR(0, j.width, {
        vec h = vec_load_upto(g + c, left) * load_or(j.weight, c, left, 1);
        vec along = (vec_load_upto(x + c, left) - mean) * slope;
        vec_store_upto(j.out + row * j.width + c, (h - level - along) * factor, left);
    });
}

/* The block is still in the cache when its columns are summed. */
GR_INLINE void block_grad(const job *j, gr_range rows, totals *sums) {
    float factors[BLOCK];
    for (int64_t row = rows.begin; row < rows.end; row++)
        row_grad(*j, row, factors[row - rows.begin] = row_factor(j, row));
    add_products(j, rows, sums, factors);
}

static void rows_grad_part(void *j, gr_part part) { each_block(j, part, block_grad); }

/* ---- The kernels ---- */

static bool by_columns(const gr_launch *k) {
    return ((const gr_standardize_attrs *)k->attrs)->axis == 0;
}

static void standardize(const gr_launch *k) {
    job j = job_of(k, k->in, k->out[1]);
    j.bias = floats_of(k->in[2]);
    if (by_columns(k)) {
        measure_columns(k, &j);
        standardize_columns(k, &j);
    } else {
        in_parallel(k, &j, rows_part);
    }
}

static void standardize_with(const gr_launch *k) {
    job j = job_of(k, k->in, k->in[3]);
    j.bias = floats_of(k->in[2]);
    standardize_columns(k, &j);
}

static void standardize_grad(const gr_launch *k) {
    job j = job_of(k, k->in + 1, k->in[3]);
    j.g = k->in[0]->data;
    in_parallel(k, &j, by_columns(k) ? products_part : rows_grad_part);
    for (int64_t c = 0, left = j.width; left > 0; c += LANES, left -= LANES) {
        totals all = over_pieces(&j, c);
        vec bias_grad = narrow(all.first), weight_grad = narrow(all.second);
        if (by_columns(k)) {
            vec factors = column_factors(&j, c), scale = factors * load_or(j.weight, c, left, 1);
            vec share = -scale / (float)j.rows;
            weight_grad *= factors;
            j.lines[c / LANES] = (line){vec_load_upto(j.means + c, left),
                                        share * weight_grad * factors, share * bias_grad, scale};
        }
        vec_store_upto((float *)k->out[1]->data + c, weight_grad, left);
        vec_store_upto((float *)k->out[2]->data + c, bias_grad, left);
    }
    if (by_columns(k)) in_parallel(k, &j, columns_grad_part);
}

GR_KERNELS_WITH_ADD(standardize, standardize, prepare);
GR_KERNELS_WITH_RELU(standardize, standardize, prepare);
GR_KERNELS_WITH_ADD(standardize_with, standardize_with, prepare);
GR_KERNELS_WITH_RELU(standardize_with, standardize_with, prepare);
GR_CPU_KERNEL(standardize_grad, GR_ONLY(GR_FLOAT32), standardize_grad, prepare);
