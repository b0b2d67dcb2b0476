/* Reducing the middle axis of outer x length x inner, row-major.
 *
 * Totals are float64 or int64. A long axis is cut into pieces whose number depends only on the
 * shape, and their totals combine in order, so the thread count never changes a result. */
#include "kernels/attrs/attrs.h"
#include "kernels/cpu/convert.h"
#include "kernels/cpu/vector/fold.h"

enum {
    MAX_PIECES = 64,
    FLOAT_TERMS = 32, /* how many terms a lane adds up plainly, before they join a total */
    ROW_TERMS = FLOAT_TERMS * 4 * LANES,
    FULL_WIDTH = 128 /* narrower rows are laid side by side, up to this */
};

/* One total for each column of a strip. */
typedef struct totals {
    gr_tile value;
    double error[GR_TILE]; /* Neumaier's compensation: what rounding has taken from `value` */
} totals;

typedef struct job {
    const gr_launch *k;
    gr_reducer reducer;
    bool integer;         /* the totals are int64 */
    bool floats, doubles; /* a few terms at a time may first be folded in that type */
    int64_t outer, length, inner, strips, pieces;
} job;

/* ---- Totals ---- */

static void clear(const job *j, totals *t, int64_t count) {
    static const int64_t integers[] = {[GR_PROD] = 1, [GR_MAX] = INT64_MIN, [GR_MIN] = INT64_MAX};
    double start = j->reducer == GR_PROD ? 1 : fold_identity(j->reducer);
    for (int64_t i = 0; i < count; i++) {
        if (j->integer) t->value.i64[i] = integers[j->reducer];
        else t->value.f64[i] = start;
        t->error[i] = 0;
    }
}

#define EACH(statement)                                                                            \
    for (int64_t i = 0; i < count; i++) statement

static void accumulate_integers(gr_reducer reducer, int64_t *value, const int64_t *x,
                                int64_t count) {
    if (reducer == GR_SUM) EACH(value[i] += x[i]);
    else if (reducer == GR_PROD) EACH(value[i] *= x[i]);
    else if (reducer == GR_MAX) EACH(value[i] = gr_max(value[i], x[i]));
    else EACH(value[i] = gr_min(value[i], x[i]));
}

/* Knuth's two-sum finds the rounding error without a branch. */
GR_INLINE void add_exactly(double *value, double *error, double x) {
    double sum = *value + x, taken = sum - *value;
    *error += (*value - (sum - taken)) + (x - taken);
    *value = sum;
}

/* One term, an int64 or a double, into each of the first `count` totals. */
static void accumulate(const job *j, totals *t, const void *terms, int64_t count) {
    double *value = t->value.f64;
    const double *x = terms;
    if (j->integer) accumulate_integers(j->reducer, t->value.i64, terms, count);
    else if (j->reducer == GR_SUM) EACH(add_exactly(&value[i], &t->error[i], x[i]));
    else if (j->reducer == GR_PROD) EACH(value[i] *= x[i]);
    else if (j->reducer == GR_MAX)
        EACH(value[i] = ((x[i] > value[i]) | (x[i] != x[i])) ? x[i] : value[i]);
    else EACH(value[i] = ((x[i] < value[i]) | (x[i] != x[i])) ? x[i] : value[i]);
}

static void merge(const job *j, totals *t, const void *values, const double *errors,
                  int64_t count) {
    accumulate(j, t, values, count);
    EACH(t->error[i] += errors[i]);
}

static void put_results(const job *j, int64_t place, totals *t, int64_t count) {
    const gr_view *out = j->k->out[0];
    int64_t size = gr_dtype_size(out->dtype);
    if (!j->integer && j->reducer == GR_SUM)
        EACH(t->value.f64[i] += fabs(t->error[i]) < INFINITY ? t->error[i] : 0);
    gr_store_run((char *)out->data + place * size, out->dtype, size, &t->value,
                 j->integer ? GR_INT64 : GR_FLOAT64, count);
}

/* ---- Terms ---- */

GR_INLINE void fold_as(gr_reducer reducer, float *out, const float *x, int64_t count, int64_t rows,
                       int64_t width, int64_t stride) {
    if (stride == 1) EACH(out[i] = fold_row(reducer, x + i * rows, rows));
    else EACH(fold_columns(reducer, out + i * width, x + i * rows * stride, rows, width, stride));
}

/* Folds the columns of `count` matrices that follow each other, all in float32. */
static void fold(const job *j, float *out, const float *x, int64_t count, int64_t rows,
                 int64_t width, int64_t stride) {
    if (j->reducer == GR_SUM) fold_as(GR_SUM, out, x, count, rows, width, stride);
    else if (j->reducer == GR_MAX) fold_as(GR_MAX, out, x, count, rows, width, stride);
    else fold_as(GR_MIN, out, x, count, rows, width, stride);
}

enum { SOME = 2 * LANES }; /* four vectors of doubles */

GR_INLINE double sum_row_of_doubles(const double *x, int64_t count) {
    typedef double doubles __attribute__((vector_size(sizeof(vec)), aligned(sizeof(double))));
    enum { WIDTH = SOME / 4 };
    doubles sums[4] = {0};
    int64_t at = 0;
    for (; at + SOME <= count; at += SOME)
        for (int v = 0; v < 4; v++) sums[v] += ((const doubles *)(x + at))[v];
    for (; at + WIDTH <= count; at += WIDTH) sums[0] += *(const doubles *)(x + at);
    doubles lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    double sum = 0;
    for (; at < count; at++) sum += x[at];
    for (int i = 0; i < WIDTH; i++) sum += lanes[i];
    return sum;
}

/* As `fold` for one matrix. */
static void sum_doubles(double *out, const double *x, int64_t rows, int64_t count, int64_t stride) {
    if (stride == 1) {
        *out = sum_row_of_doubles(x, rows);
        return;
    }
    for (int64_t column = 0; column + SOME <= count; column += SOME) {
        double sums[SOME] = {0};
        for (int64_t row = 0; row < rows; row++)
#pragma omp simd
            for (int64_t i = 0; i < SOME; i++) sums[i] += x[row * stride + column + i];
        memcpy(out + column, sums, sizeof sums);
    }
    for (int64_t column = count / SOME * SOME; column < count; column++) {
        double sum = 0;
        for (int64_t row = 0; row < rows; row++) sum += x[row * stride + column];
        out[column] = sum;
    }
}

static int64_t most_terms(const job *j, int64_t stride) {
    return !j->floats && !j->doubles ? 1 : stride == 1 ? ROW_TERMS : FLOAT_TERMS;
}

static void accumulate_rows(const job *j, totals *t, int64_t first, int64_t rows, int64_t width,
                            int64_t stride) {
    const gr_view *x = j->k->in[0];
    int64_t size = gr_dtype_size(x->dtype), most = most_terms(j, stride);
    gr_dtype wide = j->integer ? GR_INT64 : GR_FLOAT64;
    gr_tile folded, widened;
    for (int64_t row = 0; row < rows; row += most) {
        const void *terms = (const char *)x->data + (first + row * stride) * size;
        if (j->floats) fold(j, folded.f32, terms, 1, gr_min(most, rows - row), width, stride);
        if (j->doubles) sum_doubles(folded.f64, terms, gr_min(most, rows - row), width, stride);
        if (most > 1) terms = &folded;
        if (x->dtype != wide) gr_load_run(&widened, wide, terms, x->dtype, size, width);
        accumulate(j, t, x->dtype == wide ? terms : &widened, width);
    }
}

/* Narrow rows would leave lanes idle, so several count as one, and are merged at the end. */
static void accumulate_block(const job *j, totals *t, int64_t first, int64_t rows, int64_t width) {
    bool narrow = width == j->inner && !(width == 1 && most_terms(j, 1) > 1);
    int64_t side_by_side = narrow ? gr_max(1, gr_min(rows, FULL_WIDTH / width)) : 1;
    int64_t rest = rows % side_by_side;
    clear(j, t, side_by_side * width);
    accumulate_rows(j, t, first, rows / side_by_side, side_by_side * width,
                    side_by_side * j->inner);
    if (rest)
        accumulate_rows(j, t, first + (rows - rest) * width, 1, rest * width, side_by_side * width);
    for (int64_t half; (half = side_by_side / 2) > 0;) {
        side_by_side -= half;
        merge(j, t, t->value.f64 + side_by_side * width, t->error + side_by_side * width,
              half * width);
    }
}

/* ---- Tasks: each is one piece of one strip of up to GR_TILE columns ---- */

/* The workspace holds a piece's values, and then its errors. */
static double *kept_piece(const job *j, int64_t outer, int64_t piece, int64_t column) {
    return (double *)j->k->workspace + 2 * (outer * j->pieces + piece) * j->inner + column;
}

static void reduce_part(void *context, gr_part part) {
    const job *j = context;
    gr_range tasks = gr_share(j->outer * j->pieces * j->strips, 1, part);
    totals t;
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        int64_t column = task % j->strips * GR_TILE, width = gr_min(GR_TILE, j->inner - column);
        int64_t piece = task / j->strips % j->pieces, outer = task / j->strips / j->pieces;
        gr_range rows = gr_share(j->length, 1, (gr_part){(int)piece, (int)j->pieces});
        accumulate_block(j, &t, (outer * j->length + rows.begin) * j->inner + column,
                         rows.end - rows.begin, width);
        if (j->pieces == 1) {
            put_results(j, outer * j->inner + column, &t, width);
        } else {
            double *kept = kept_piece(j, outer, piece, column);
            memcpy(kept, &t.value, (size_t)width * sizeof(double));
            memcpy(kept + j->inner, t.error, (size_t)width * sizeof(double));
        }
    }
}

static void join_pieces(void *context, gr_part part) {
    const job *j = context;
    totals t;
    for (gr_range tasks = gr_share(j->outer * j->strips, 1, part); tasks.begin < tasks.end;
         tasks.begin++) {
        int64_t column = tasks.begin % j->strips * GR_TILE, outer = tasks.begin / j->strips;
        int64_t width = gr_min(GR_TILE, j->inner - column);
        clear(j, &t, width);
        for (int64_t piece = 0; piece < j->pieces; piece++) {
            const double *kept = kept_piece(j, outer, piece, column);
            merge(j, &t, kept, kept + j->inner, width);
        }
        put_results(j, outer * j->inner + column, &t, width);
    }
}

/* A short axis of floats needs no totals. */
static void short_part(void *context, gr_part part) {
    const job *j = context;
    const float *x = j->k->in[0]->data;
    float *out = j->k->out[0]->data;
    gr_range share = gr_share(j->outer, 1, part);
    fold(j, out + share.begin * j->inner, x + share.begin * j->length * j->inner,
         share.end - share.begin, j->length, j->inner, j->inner);
}

static void short_rows_of_doubles(void *context, gr_part part) {
    const job *j = context;
    const double *x = j->k->in[0]->data;
    double *out = j->k->out[0]->data;
    for (gr_range rows = gr_share(j->outer, 1, part); rows.begin < rows.end; rows.begin++)
        out[rows.begin] = sum_row_of_doubles(x + rows.begin * j->length, j->length);
}

static job job_for(const gr_launch *k) {
    const gr_view *x = k->in[0];
    const gr_middle_attrs *a = k->attrs;
    job j = {k,
             a->kernel.reducer,
             .integer = k->dtype == GR_INT64,
             .outer = x->shape[0],
             .length = x->shape[1],
             .inner = x->shape[2]};
    j.floats = k->dtype == GR_FLOAT32 && x->dtype == GR_FLOAT32 && j.reducer != GR_PROD;
    j.doubles = x->dtype == GR_FLOAT64 && j.reducer == GR_SUM && !a->precise;
    j.strips = gr_ceil_div(j.inner, GR_TILE);
    int64_t worthwhile = j.length * gr_min(j.inner, 2L * FULL_WIDTH) / (2L * GR_PART_WORK);
    j.pieces = gr_max(1, gr_min(worthwhile, MAX_PIECES / (j.outer * j.strips)));
    return j;
}

static gr_kernel_needs prepare(const gr_launch *k) {
    job j = job_for(k);
    int64_t kept = j.pieces > 1 ? 2 * j.outer * j.pieces * j.inner : 0;
    return (gr_kernel_needs){.workspace = (size_t)kept * sizeof(double)};
}

static void reduce_middle(const gr_launch *k) {
    job j = job_for(k);
    int parts = (int)gr_min(gr_parts(k, gr_count(k->in[0])), j.outer * j.pieces * j.strips);
    bool is_short =
        j.floats && j.length <= most_terms(&j, j.inner) && (j.strips == 1 || j.outer >= MAX_PIECES);
    if (j.doubles && j.inner == 1 && j.length <= ROW_TERMS && k->out[0]->dtype == GR_FLOAT64)
        gr_parallel(parts, short_rows_of_doubles, &j);
    else gr_parallel(parts, is_short ? short_part : reduce_part, &j);
    if (j.pieces > 1) gr_parallel(1, join_pieces, &j);
}

GR_CPU_KERNEL(reduce_middle, GR_WIDE_FLOATS | GR_ONLY(GR_INT64), reduce_middle, prepare);
