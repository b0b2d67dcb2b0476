/* Random kernels. Outputs are row-major; element i depends only on the seed, the draw and i. */
#include "kernels/common/philox.h"

#include "kernels/cpu/convert.h"
#include "kernels/cpu/vector/vec_philox.h"

#define TAU 6.283185307179586

/* Turns random words into `count` values: one word for each float32, two for each wider value. */
typedef void shape_fn(const gr_launch *k, const uint32_t *words, gr_tile *values, int64_t count);

static void uniform(const gr_launch *k, const uint32_t *words, gr_tile *values, int64_t count) {
    int bits = k->dtype == GR_FLOAT16 ? 11 : k->dtype == GR_BFLOAT16 ? 8 : 24;
    if (k->dtype == GR_FLOAT64)
        for (int64_t i = 0; i < count; i++) values->f64[i] = gr_unit_double(words + 2 * i);
    else
        for (int64_t i = 0; i < count; i++) values->f32[i] = gr_unit_float(words[i], bits);
}

/* Box and Muller's transform makes a pair from each pair. */
static void normal_doubles(const uint32_t *words, double *values, int64_t count) {
    for (int64_t i = 0; i < count; i += 2) {
        double radius = sqrt(-2 * log(1 - gr_unit_double(words + 2 * i))),
               angle = TAU * gr_unit_double(words + 2 * i + 2);
        values[i] = radius * cos(angle);
        values[i + 1] = radius * sin(angle);
    }
}

static void normal_floats(const uint32_t *words, float *values, int64_t count) {
    float first[GR_TILE / 2], second[GR_TILE / 2];
    int64_t pairs = gr_ceil_div(count, 2);
    for (int64_t i = 0; i < pairs; i++) {
        first[i] = gr_unit_float(words[2 * i], 24);
        second[i] = gr_unit_float(words[2 * i + 1], 24);
    }
    for (int64_t i = 0; i < pairs; i += LANES) {
        vec radius = vec_sqrt(-2 * vec_log(1 - vec_load_upto(first + i, pairs - i)));
        vec angle = (float)TAU * vec_load_upto(second + i, pairs - i);
        vec_store(first + i, radius * vec_cos(angle));
        vec_store(second + i, radius * vec_sin(angle));
    }
    for (int64_t i = 0; i < pairs; i++) {
        values[2 * i] = first[i];
        values[2 * i + 1] = second[i];
    }
}

static void normal(const gr_launch *k, const uint32_t *words, gr_tile *values, int64_t count) {
    if (k->dtype == GR_FLOAT64) normal_doubles(words, values->f64, count);
    else normal_floats(words, values->f32, count);
}

static void integers(const gr_launch *k, const uint32_t *words, gr_tile *values, int64_t count) {
    const gr_random_attrs *a = k->attrs;
    for (int64_t i = 0; i < count; i++)
        values->i64[i] =
            a->low + (int64_t)gr_random_below((uint64_t)(a->high - a->low), words + 2 * i);
}

static void mask(const gr_launch *k, const uint32_t *words, gr_tile *values, int64_t count) {
    double p = ((const gr_random_attrs *)k->attrs)->p, kept = p < 1 ? 1 / (1 - p) : 0;
    uint32_t threshold = (uint32_t)(p * UINT32_MAX);
    if (k->dtype == GR_FLOAT64)
        for (int64_t i = 0; i < count; i++) values->f64[i] = words[2 * i] < threshold ? 0 : kept;
    else
        for (int64_t i = 0; i < count; i++) values->f32[i] = words[i] < threshold ? 0 : (float)kept;
}

typedef struct distribution {
    shape_fn *shape;
} distribution;

/* Four words for each of `count` blocks of this draw, or of a few more. */
static void fill_words(const gr_launch *k, uint32_t *words, int64_t first, int64_t count) {
    const uint64_t *generator = k->in[0]->data;
    wide_words block;
    for (int i = 0; i < LANES / 2; i++) block[i] = (uint64_t)(first + i);
    for (int64_t done = 0; done < count; done += LANES / 2, block += LANES / 2) {
        vec_random_block bits = vec_philox(generator, block);
        wide_words low = vec_join_words(bits.word[0], bits.word[1]);
        wide_words high = vec_join_words(bits.word[2], bits.word[3]);
        for (int i = 0; i < LANES / 2; i++)
            memcpy(words + 4 * (done + i), (uint64_t[]){low[i], high[i]}, 4 * sizeof *words);
    }
}

static void draw_part(void *launch, gr_part part) {
    const gr_launch *k = launch;
    gr_dtype compute = gr_compute_dtype(k->dtype);
    int64_t size = gr_dtype_size(k->dtype), per_block = compute == GR_FLOAT32 ? 4 : 2;
    gr_range share = gr_share(gr_count(k->out[0]), GR_TILE, part);
    for (int64_t first = share.begin; first < share.end; first += GR_TILE) {
        int64_t count = gr_min(GR_TILE, share.end - first);
        uint32_t words[2 * GR_TILE];
        gr_tile values;
        fill_words(k, words, first / per_block, gr_ceil_div(count, per_block));
        ((const distribution *)k->kernel->data)->shape(k, words, &values, count);
        gr_store_run((char *)k->out[0]->data + first * size, k->dtype, size, &values, compute,
                     count);
    }
}

static void finish_draw(const gr_launch *k) { ((uint64_t *)k->out[1]->data)[1]++; }

static void draw(const gr_launch *k) {
    gr_parallel(gr_parts(k, 8 * gr_count(k->out[0])), draw_part, (void *)k);
    finish_draw(k);
}

GR_CPU_KERNEL(random_uniform, GR_FLOATS, draw, .data = &(const distribution){uniform});
GR_CPU_KERNEL(random_normal, GR_FLOATS, draw, .data = &(const distribution){normal});
GR_CPU_KERNEL(random_integers, GR_ONLY(GR_INT64), draw, .data = &(const distribution){integers});
GR_CPU_KERNEL(dropout_mask, GR_FLOATS, draw, .data = &(const distribution){mask});

/* Fisher and Yates's shuffle, inside out. */
static void permutation(const gr_launch *k) {
    int64_t *out = k->out[0]->data, count = k->out[0]->shape[0];
    uint32_t words[4 * GR_TILE];
    for (int64_t i = 0; i < count; i++) {
        if (i % GR_TILE == 0) fill_words(k, words, i, gr_min(GR_TILE, count - i));
        int64_t other = (int64_t)gr_random_below((uint64_t)i + 1, words + 4 * (i % GR_TILE));
        out[i] = other == i ? i : out[other];
        out[other] = i;
    }
    finish_draw(k);
}

GR_CPU_KERNEL(random_permutation, GR_ONLY(GR_INT64), permutation);
