/* Rotary position embedding. A thread turns one pair, or copies two elements past the last pair. */
#include "kernels/attrs/attention.h"
#include "kernels/cuda/packets.cuh"

namespace {

enum { OUT, X, POSITION };

struct job {
    gr_indexer rows;
    gr_floats x, out;
    const int64_t *positions;
    const float *frequencies;
    int64_t width, pairs, x_step, out_step;
    float cosine_scale, sine_scale;
    bool interleaved;
};

__global__ void rotate(const __grid_constant__ job j) {
    int64_t per_row = (j.width + 1) / 2;
    GR_GRID_LOOP(i, j.rows.count * per_row) {
        int64_t row = i, pair = gr_divmod(row, per_row), at[3];
        gr_offsets(j.rows, row, at);
        bool turns = pair < j.pairs, adjacent = j.interleaved || !turns;
        int64_t first = adjacent ? 2 * pair : pair, second = adjacent ? first + 1 : pair + j.pairs;
        float a = j.x[at[X] + first * j.x_step];
        float b = second < j.width ? j.x[at[X] + second * j.x_step] : 0;
        if (turns) {
            float sine, cosine;
            sincosf((float)j.positions[at[POSITION]] * j.frequencies[pair], &sine, &cosine);
            sine *= j.sine_scale, cosine *= j.cosine_scale;
            float turned = a * cosine - b * sine;
            b = b * cosine + a * sine;
            a = turned;
        }
        gr_store(j.out.data, j.out.dtype, at[OUT] + first * j.out_step, a);
        if (second < j.width) gr_store(j.out.data, j.out.dtype, at[OUT] + second * j.out_step, b);
    }
}

void rotate_pairs(const gr_launch *k) {
    const auto *a = (const gr_rope_attrs *)k->attrs;
    gr_view x = *k->in[0], out = *k->out[0];
    int last = out.rank = --x.rank;
    job j = {gr_indexer_for({&out, &x, k->in[1]}),
             gr_floats_of(&x),
             gr_floats_of(&out),
             (const int64_t *)k->in[1]->data,
             (const float *)k->in[2]->data,
             x.shape[last],
             k->in[2]->shape[0],
             x.stride[last],
             out.stride[last],
             (float)a->scale,
             (float)(a->reversed ? -a->scale : a->scale),
             a->interleaved};
    GR_LAUNCH(rotate, gr_blocks(j.rows.count * gr_ceil_div(j.width, 2)), GR_BLOCK, 0, k, j);
}

} // namespace

GR_CUDA_KERNEL(rotate_pairs, GR_NARROW_FLOATS, rotate_pairs, nullptr, GR_IN(0) | GR_OUT(0));
