/* Random kernels. Element i depends on the seed, the draw and i alone, exactly as on the CPU. The
 * generator is read and advanced on the device, so a replayed graph draws afresh. */
#include "kernels/common/philox.h"
#include "kernels/cuda/sort.cuh"

namespace {

enum distribution { UNIFORM, NORMAL, MASK };

struct recipe {
    distribution kind;
    gr_dtype dtype;
    int bits;           /* of a narrow uniform value */
    uint32_t threshold; /* below which a word drops its element */
    double kept;
};

/* A block of Philox makes 16 bytes of values: four floats, or two doubles. */
template <class T> struct alignas(16) packet {
    static constexpr int SIZE = 16 / sizeof(T), WORDS = 4 / SIZE;
    T at[SIZE];
};

template <class T> __device__ T unit(const uint32_t *words, int bits) {
    return sizeof(T) == 8 ? (T)gr_unit_double(words) : (T)gr_unit_float(*words, bits);
}

template <class T> __device__ packet<T> shaped(const recipe &r, const gr_random_block &block) {
    packet<T> p;
    for (int i = 0; i < p.SIZE; i++) {
        const uint32_t *words = block.word + i * p.WORDS;
        p.at[i] = r.kind != MASK ? unit<T>(words, r.bits) : *words < r.threshold ? 0 : (T)r.kept;
    }
    /* Box and Muller's transform makes a pair from each pair. */
    for (int i = 0; r.kind == NORMAL && i < p.SIZE; i += 2) {
        T radius = sqrt(-2 * log(1 - p.at[i])), angle = (T)6.283185307179586 * p.at[i + 1];
        p.at[i] = radius * cos(angle);
        p.at[i + 1] = radius * sin(angle);
    }
    return p;
}

template <class T>
__global__ void draw_floats(recipe r, const uint64_t *generator, void *out, int64_t count) {
    constexpr int SIZE = packet<T>::SIZE;
    bool vectorized = !gr_is_half(r.dtype) && (uintptr_t)out % 16 == 0;
    GR_GRID_LOOP(block, gr_ceil_div(count, SIZE)) {
        packet<T> p = shaped<T>(r, gr_philox(generator[0], generator[1], block));
        if (vectorized && (block + 1) * SIZE <= count) ((packet<T> *)out)[block] = p;
        else
            for (int i = 0; i < SIZE; i++)
                if (block * SIZE + i < count) gr_store(out, r.dtype, block * SIZE + i, p.at[i]);
    }
}

__global__ void draw_integers(const uint64_t *generator, int64_t *out, int64_t count, uint64_t low,
                              uint64_t range) {
    GR_GRID_LOOP(pair, gr_ceil_div(count, 2)) {
        gr_random_block block = gr_philox(generator[0], generator[1], pair);
        for (int i = 0; i < 2; i++)
            if (2 * pair + i < count)
                out[2 * pair + i] = (int64_t)(low + gr_random_below(range, block.word + 2 * i));
    }
}

/* ---- The CPU's shuffle, without its order of steps ----
 *
 * Step i puts i at a place up to i, and moves what was there to place i. So a place holds the last
 * step that chose it; or, if none did, what its own step found at the place that it chose. */

__device__ int64_t chosen_by(const uint64_t *generator, int64_t step) {
    return (int64_t)gr_random_below(step + 1, gr_philox(generator[0], generator[1], step).word);
}

__global__ void list_choices(const uint64_t *generator, gr_sort_item *choices, int64_t count) {
    GR_GRID_LOOP(step, count) choices[step] = {chosen_by(generator, step), step};
}

__global__ void follow_choices(const uint64_t *generator, const gr_sort_item *sorted, int64_t *out,
                               int64_t count) {
    GR_GRID_LOOP(i, count) {
        gr_sort_item asked = {i, count}; /* a place, before a step */
        int64_t last;
        while ((last = gr_items_before(sorted, count, asked) - 1) < 0 ||
               sorted[last].key != asked.key)
            asked = {chosen_by(generator, asked.key), asked.key};
        out[i] = sorted[last].index;
    }
}

/* ---- The launches ---- */

/* A launch of its own, since every block of the draw must have read the generator. */
__global__ void count_draw(uint64_t *generator) { generator[1]++; }

const uint64_t *generator_of(const gr_launch *k) { return (const uint64_t *)k->in[0]->data; }

void finish_draw(const gr_launch *k) {
    GR_LAUNCH(count_draw, 1, 1, 0, k, (uint64_t *)k->out[1]->data);
}

template <distribution kind> void floats(const gr_launch *k) {
    double p = kind == MASK ? ((const gr_random_attrs *)k->attrs)->p : 0;
    int bits = k->dtype == GR_FLOAT16 ? 11 : k->dtype == GR_BFLOAT16 ? 8 : 24;
    recipe r = {kind, k->dtype, kind == UNIFORM ? bits : 24, (uint32_t)(p * UINT32_MAX),
                p < 1 ? 1 / (1 - p) : 0};
    bool wide = k->dtype == GR_FLOAT64;
    auto kernel = wide ? draw_floats<double> : draw_floats<float>;
    int64_t count = gr_count(k->out[0]);
    GR_LAUNCH(kernel, gr_blocks(gr_ceil_div(count, wide ? 2 : 4)), GR_BLOCK, 0, k, r,
              generator_of(k), k->out[0]->data, count);
    finish_draw(k);
}

void integers(const gr_launch *k) {
    const auto *a = (const gr_random_attrs *)k->attrs;
    int64_t count = gr_count(k->out[0]);
    GR_LAUNCH(draw_integers, gr_blocks(gr_ceil_div(count, 2)), GR_BLOCK, 0, k, generator_of(k),
              (int64_t *)k->out[0]->data, count, (uint64_t)a->low,
              (uint64_t)a->high - (uint64_t)a->low);
    finish_draw(k);
}

gr_kernel_needs prepare_permutation(const gr_launch *k) {
    return gr_sort_needs(gr_count(k->out[0]));
}

void permutation(const gr_launch *k) {
    if (int64_t count = gr_count(k->out[0])) {
        GR_LAUNCH(list_choices, gr_blocks(count), GR_BLOCK, 0, k, generator_of(k),
                  (gr_sort_item *)k->workspace, count);
        const gr_sort_item *sorted = gr_sort_items(k, 1, count, count);
        GR_LAUNCH(follow_choices, gr_blocks(count), GR_BLOCK, 0, k, generator_of(k), sorted,
                  (int64_t *)k->out[0]->data, count);
    }
    finish_draw(k);
}

} // namespace

GR_CUDA_KERNEL(random_uniform, GR_FLOATS, floats<UNIFORM>);
GR_CUDA_KERNEL(random_normal, GR_FLOATS, floats<NORMAL>);
GR_CUDA_KERNEL(dropout_mask, GR_FLOATS, floats<MASK>);
GR_CUDA_KERNEL(random_integers, GR_ONLY(GR_INT64), integers);
GR_CUDA_KERNEL(random_permutation, GR_ONLY(GR_INT64), permutation, prepare_permutation);
