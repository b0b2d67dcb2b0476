/* Sums of squares along the middle axis of outer x length x inner, row-major, for norms and
 * variances. They are taken in float64, which holds the square of any float32.
 *
 * A centred sum is of the distances from the line's first value, and is corrected afterwards. That
 * cancels at most a factor of the length, for which float64 has digits to spare. */
#include "kernels/attrs/attrs.h"
#include "kernels/cpu/vector/vec.h"

enum { STRIP = 256, ABREAST = 2 * LANES };

typedef struct sums {
    double origin[STRIP], distances[STRIP], squares[STRIP];
} sums;

GR_INLINE void add_row(sums *s, const float *x, int64_t count, bool centred) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        double distance = centred ? x[i] - s->origin[i] : x[i];
        if (centred) s->distances[i] += distance;
        s->squares[i] += distance * distance;
    }
}

GR_INLINE double corrected(double squares, double distances, int64_t length) {
    double result = squares - distances * distances / (double)length;
    return result < 0 ? 0 : result;
}

/* A line that is one run counts as a few columns, which are added up at the end. */
GR_INLINE double sum_run(const float *x, int64_t length, bool centred) {
    double origin = centred ? x[0] : 0, distances = 0, squares = 0;
    int64_t i = 0;
    if (length >= ABREAST) {
        sums s;
        for (int lane = 0; lane < ABREAST; lane++)
            s.origin[lane] = origin, s.distances[lane] = s.squares[lane] = 0;
        for (; i + ABREAST <= length; i += ABREAST) add_row(&s, x + i, ABREAST, centred);
#pragma omp simd reduction(+ : distances, squares)
        for (int lane = 0; lane < ABREAST; lane++) {
            distances += s.distances[lane];
            squares += s.squares[lane];
        }
    }
    for (; i < length; i++) {
        distances += x[i] - origin;
        squares += (x[i] - origin) * (x[i] - origin);
    }
    return centred ? corrected(squares, distances, length) : squares;
}

GR_INLINE void sum_strip(double *out, const float *x, int64_t length, int64_t inner, int64_t width,
                         bool centred) {
    sums s;
    for (int64_t i = 0; i < width; i++) s.origin[i] = x[i], s.distances[i] = s.squares[i] = 0;
    for (int64_t row = 0; row < length; row++) add_row(&s, x + row * inner, width, centred);
    for (int64_t i = 0; i < width; i++) out[i] = corrected(s.squares[i], s.distances[i], length);
}

GR_INLINE void sum_share(const gr_launch *k, gr_part part, bool centred) {
    const int64_t *shape = k->in[0]->shape;
    int64_t length = shape[1], inner = shape[2], strips = gr_ceil_div(inner, STRIP);
    const float *x = k->in[0]->data;
    double *out = k->out[0]->data;
    gr_range tasks = gr_share(shape[0] * strips, 1, part);
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        if (inner == 1) {
            out[task] = sum_run(x + task * length, length, centred);
            continue;
        }
        int64_t outer = task / strips, column = task % strips * STRIP;
        sum_strip(out + outer * inner + column, x + outer * length * inner + column, length, inner,
                  gr_min(STRIP, inner - column), centred);
    }
}

static void plain_part(void *k, gr_part part) { sum_share(k, part, false); }
static void centred_part(void *k, gr_part part) { sum_share(k, part, true); }

static void squares_middle(const gr_launch *k) {
    bool centred = ((const gr_squares_attrs *)k->attrs)->centred;
    gr_parallel(gr_parts(k, gr_count(k->in[0])), centred ? centred_part : plain_part, (void *)k);
}

GR_CPU_KERNEL(squares_middle, GR_ONLY(GR_FLOAT32), squares_middle);
