/* (x, places, weights) to y[o][i][c] = the sum over t of weights[t][i] x[o][places[t][i]][c].
 * All are row-major, and the places lie within x. */
#include "kernels/cpu/vector/vec.h"

enum { MAX_TAPS = 256 };

GR_INLINE void mix_rows(const gr_launch *k, gr_range rows, int64_t taps) {
    const int64_t *places = k->in[1]->data, size = k->in[1]->shape[1];
    const int64_t length = k->in[0]->shape[1], inner = k->in[0]->shape[2];
    const float *weights = k->in[2]->data;
    const float *x = (const float *)k->in[0]->data + rows.begin / size * length * inner;
    float *y = (float *)k->out[0]->data + rows.begin * inner;
    for (int64_t i = rows.begin % size; rows.begin < rows.end; rows.begin++, y += inner) {
        const float *from[MAX_TAPS];
        float weight[MAX_TAPS];
        for (int64_t t = 0; t < taps; t++) {
            from[t] = x + places[t * size + i] * inner;
            weight[t] = weights[t * size + i];
        }
        for (int64_t c = 0; c < inner; c += LANES) {
            vec sum = {0};
            for (int64_t t = 0; t < taps; t++)
                sum = vec_fma(vec_of(weight[t]), vec_load_upto(from[t] + c, inner - c), sum);
            vec_store_upto(y + c, sum, inner - c);
        }
        if (++i == size) i = 0, x += length * inner;
    }
}

static void resample_part(void *launch, gr_part part) {
    const gr_launch *k = launch;
    gr_range rows = gr_share(k->out[0]->shape[0] * k->out[0]->shape[1], 1, part);
    int64_t taps = k->in[1]->shape[0];
    if (taps == 2) mix_rows(k, rows, 2); /* linear and cubic filters unroll */
    else if (taps == 4) mix_rows(k, rows, 4);
    else mix_rows(k, rows, taps);
}

static void resample(const gr_launch *k) {
    gr_parallel(gr_parts(k, k->in[1]->shape[0] * gr_count(k->out[0])), resample_part, (void *)k);
}

static gr_kernel_needs prepare(const gr_launch *k) {
    return (gr_kernel_needs){.refusal =
                                 k->in[1]->shape[0] > MAX_TAPS ? "the filter is too wide" : NULL};
}

GR_CPU_KERNEL(resample, GR_ONLY(GR_FLOAT32), resample, prepare);
