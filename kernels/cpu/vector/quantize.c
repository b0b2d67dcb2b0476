/* Rounding a matrix to codes and scales (kernels/attrs/quantized.h), and reading its rows back. */
#include "kernels/attrs/quantized.h"
#include "kernels/cpu/vector/halves.h"
#include "kernels/cpu/vector/transpose.h"

/* ---- quantize_weight: a row-major float32 matrix. A lane is an output. ---- */

/* The nearest whole number from -zero to zero - 1. */
GR_INLINE vec nearest_level(vec x, float zero) {
    const float rounder = 0x1.8p23F;
    return (vec_min(vec_max(x, vec_of(-zero)), vec_of(zero - 1)) + rounder) - rounder;
}

/* The best scale for weights whose largest in size is 1.
 *
 * Plain rounding maps that weight to the level -zero. This tries several factors near that one.
 * Each gives levels q, whose best scale is sum(u w q) / sum(u q q), by least squares, and that
 * lowers the error by sum(u w q)^2 / sum(u q q). A weight's error counts u = w^2 times, since the
 * large ones matter most: with u = 1, a language model's perplexity is no better than if plainly
 * rounded. */
static vec best_scale(const vec *w, float zero) {
    enum { TRIALS = 9 };
    vec best = vec_of(-1 / zero), most = {0};
    for (int trial = 0; trial < TRIALS; trial++) {
        float factor = -(zero - 1 + 2 * (float)trial / (TRIALS - 1));
        vec wq = {0}, qq = {0};
        for (int i = 0; i < GR_BLOCK_INPUTS; i++) {
            vec q = nearest_level(w[i] * factor, zero), weighted = q * (w[i] * w[i]);
            wq = vec_fma(weighted, w[i], wq);
            qq = vec_fma(weighted, q, qq);
        }
        vec scale = wq / qq, gain = scale * wq;
        best = vec_where(gain > most, scale, best);
        most = vec_running_max(most, gain);
    }
    return best;
}

/* Fills LANES outputs of one tile, from a vector of them for each input. False if one is not
 * finite. */
static bool round_lanes(const vec *w, int bits, uint8_t *codes, uint16_t *scales) {
    float zero = (float)gr_zero_code(bits);
    vec high = {0}, low = {0}, relative[GR_BLOCK_INPUTS];
    ivec is_nan = {0};
    for (int i = 0; i < GR_BLOCK_INPUTS; i++) {
        high = vec_max(w[i], high);
        low = vec_min(w[i], low);
        is_nan |= w[i] != w[i];
    }
    vec peak = vec_where(high > -low, high, low);
    if (true_lanes(is_nan | (vec_abs(peak) == INFINITY))) return false;
    ivec is_usable = vec_abs(peak) > 0x1p-118F; /* below that, a scale has no reciprocal */
    vec scale = peak / -zero;
    if (bits == 4) {
        vec inverse = vec_where(is_usable, 1 / peak, (vec){0});
        for (int i = 0; i < GR_BLOCK_INPUTS; i++) relative[i] = w[i] * inverse;
        scale = peak * best_scale(relative, zero);
    }
    vec_store_as_upto(GR_BFLOAT16, scales, vec_where(is_usable, scale, (vec){0}), LANES);
    vec factor = vec_where(is_usable, 1 / vec_load_as(GR_BFLOAT16, scales), (vec){0});
    ivec steps[GR_BLOCK_STEPS] = {0};
#pragma GCC unroll 32
    for (int i = 0; i < GR_BLOCK_INPUTS; i++) {
        ivec code = __builtin_convertvector(nearest_level(w[i] * factor, zero) + zero, ivec);
        steps[i / GR_STEP_INPUTS] |= code << (i % GR_STEP_INPUTS * 8);
    }
    for (int64_t step = 0; step < bits; step++)
        vec_store(codes + step * GR_STEP_BYTES,
                  (vec)(bits == 8 ? steps[step] : steps[step] | steps[step + 4] << 4));
    return true;
}

typedef struct job {
    const gr_launch *k;
    _Atomic bool is_spoilt; /* by a NaN or an infinity */
} job;

static void round_group(void *context, int64_t group, int part) {
    job *j = context;
    const gr_launch *k = j->k;
    (void)part;
    int64_t outputs = k->in[0]->shape[0], inputs = k->in[0]->shape[1], blocks = k->out[0]->shape[1];
    int bits = gr_code_bits(k->out[0]);
    for (int64_t b = 0; b < blocks; b++) {
        int64_t width = gr_min(GR_BLOCK_INPUTS, inputs - b * GR_BLOCK_INPUTS);
        uint8_t *codes = (uint8_t *)k->out[0]->data + (group * blocks + b) * gr_tile_bytes(bits);
        uint16_t *scales = (uint16_t *)k->out[1]->data + (group * blocks + b) * GR_GROUP_OUTPUTS;
        for (int64_t lane = 0; lane < GR_GROUP_OUTPUTS; lane += LANES) {
            int64_t first = group * GR_GROUP_OUTPUTS + lane, count = gr_min(LANES, outputs - first);
            vec w[GR_BLOCK_INPUTS];
            if (count < LANES || width < GR_BLOCK_INPUTS) memset(w, 0, sizeof w);
            if (count > 0)
                gr_transpose_floats((float *)w, LANES,
                                    (const float *)k->in[0]->data + first * inputs +
                                        b * GR_BLOCK_INPUTS,
                                    inputs, count, width);
            if (!round_lanes(w, bits, codes + lane * GR_STEP_INPUTS, scales + lane))
                j->is_spoilt = true;
        }
    }
}

static void quantize_weight(const gr_launch *k) {
    job j = {k, false};
    int64_t count = gr_count(k->in[0]);
    gr_parallel_items(gr_parts(k, 4 * count), k->out[0]->shape[0], round_group, &j);
    const float *w = k->in[0]->data;
    for (int64_t i = 0; j.is_spoilt && i < count; i++) {
        if (isfinite(w[i])) continue;
        *k->fault = (gr_fault){GR_NOT_FINITE, w[i], i, count};
        return;
    }
}

GR_CPU_KERNEL(quantize_weight, GR_ONLY(GR_FLOAT32), quantize_weight);

/* ---- quantized_embedding: contiguous int64 ids, codes and scales ---- */

/* The 32 weights of one output in one tile. `codes` points to that output's first. */
GR_INLINE void restore_block(float *to, const uint8_t *codes, float scale, int bits) {
    uint32_t steps[GR_BLOCK_STEPS];
    for (int64_t step = 0; step < GR_BLOCK_STEPS; step++) {
        memcpy(steps + step, codes + step % bits * GR_STEP_BYTES, sizeof *steps);
        if (bits == 4) steps[step] = steps[step] >> (step < 4 ? 0 : 4) & 0x0f0f0f0fU;
    }
    for (int i = 0; i < GR_BLOCK_INPUTS; i++)
        to[i] = (float)(((const uint8_t *)steps)[i] - gr_zero_code(bits)) * scale;
}

GR_INLINE void restore_row(const gr_launch *k, float *to, int64_t id, int64_t inputs, int bits) {
    int64_t tile = id / GR_GROUP_OUTPUTS * k->in[1]->shape[1], lane = id % GR_GROUP_OUTPUTS;
    const uint8_t *codes = (const uint8_t *)k->in[1]->data + lane * GR_STEP_INPUTS;
    const uint16_t *scales = (const uint16_t *)k->in[2]->data + lane;
    for (int64_t i = 0; i < inputs; i += GR_BLOCK_INPUTS, tile++) {
        float last[GR_BLOCK_INPUTS];
        bool is_whole = i + GR_BLOCK_INPUTS <= inputs;
        restore_block(is_whole ? to + i : last, codes + tile * gr_tile_bytes(bits),
                      gr_from_bfloat16(scales[tile * GR_GROUP_OUTPUTS]), bits);
        if (!is_whole) memcpy(to + i, last, (size_t)(inputs - i) * sizeof *to);
    }
}

static void restore_part(void *context, gr_part part) {
    const gr_launch *k = context;
    const int64_t *ids = k->in[0]->data;
    int64_t inputs = ((const gr_quantized_attrs *)k->attrs)->shape.at[1];
    for (gr_range r = gr_share(gr_count(k->in[0]), 1, part); r.begin < r.end; r.begin++) {
        float *to = (float *)k->out[0]->data + r.begin * inputs;
        if (gr_code_bits(k->in[1]) == 8) restore_row(k, to, ids[r.begin], inputs, 8);
        else restore_row(k, to, ids[r.begin], inputs, 4);
    }
}

static void quantized_embedding(const gr_launch *k) {
    const int64_t *ids = k->in[0]->data;
    int64_t limit = ((const gr_quantized_attrs *)k->attrs)->shape.at[0];
    for (int64_t i = 0, count = gr_count(k->in[0]); i < count; i++) {
        if (ids[i] >= 0 && ids[i] < limit) continue;
        *k->fault = (gr_fault){GR_BAD_INDEX, (double)ids[i], i, limit};
        return;
    }
    gr_parallel(gr_parts(k, gr_count(k->out[0])), restore_part, (void *)k);
}

GR_CPU_KERNEL(quantized_embedding, GR_ONLY(GR_FLOAT32), quantized_embedding);
