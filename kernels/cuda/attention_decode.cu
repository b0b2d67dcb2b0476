/* Attention for a few queries, as in a decoding step. It reads the cache where it lies, and its
 * length from device memory, so one captured step serves every token.
 *
 * A block takes one query, and goes through the keys a tile at a time. First each thread scores one
 * key. Then each takes one column of the values, for a share of the tile's keys. What has been
 * summed so far is rescaled whenever a tile raises the peak of the scores. */
#include "kernels/attrs/attention.h"
#include "kernels/cuda/packets.cuh"

namespace {

/* One of q, k, v, the mask, the bias and the result. Strides are 0 along a broadcast axis. */
struct matrices {
    gr_floats values;
    int64_t batch[GR_MAX_RANK - 2], row, column;
};

enum { RESULT = GR_BIAS + 1, MATRICES };

struct job {
    matrices of[MATRICES];
    const int64_t *key_length;
    int64_t batch[GR_MAX_RANK - 2], queries, keys, width, value_width, window;
    intptr_t length_rule;
    gr_fault *fault;
    int batch_rank;
    float scale;
    bool causal;
};

GR_DEVICE float score_of(const job &j, const int64_t *at, const float *query, int64_t key) {
    const matrices &k = j.of[GR_KEYS];
    int64_t first = at[GR_KEYS] + key * k.row;
    float score = 0;
    for (int64_t d = 0; d < j.width; d += GR_PACKET) {
        gr_packet p = k.column == 1
                          ? k.values.load(first + d, j.width - d)
                          : k.values.gather(first + d * k.column, j.width - d, k.column, 0);
        GR_EACH_IN_PACKET(i) score += p.at[i] * query[d + i];
    }
    for (int which = GR_BIAS; which >= GR_MASK; which--) {
        const matrices &m = j.of[which];
        if (!m.values.data) continue;
        float value = gr_load<float>(m.values.data, m.values.dtype, at[which] + key * m.column);
        score = m.values.dtype != GR_BOOL ? score + value : value != 0 ? score : -INFINITY;
    }
    return score;
}

GR_DEVICE float block_peak(float value) {
    __shared__ float of_warp[GR_BLOCK / GR_WARP];
    for (int gap = GR_WARP / 2; gap > 0; gap /= 2)
        value = fmaxf(value, __shfl_xor_sync(GR_ALL_LANES, value, gap));
    if (threadIdx.x % GR_WARP == 0) of_warp[threadIdx.x / GR_WARP] = value;
    __syncthreads();
    for (unsigned warp = 0; warp < blockDim.x / GR_WARP; warp++)
        value = fmaxf(value, of_warp[warp]);
    return value;
}

__global__ void attend_to_keys(const __grid_constant__ job j) {
    __shared__ float query[GR_BLOCK], weights[GR_BLOCK];
    int thread = (int)threadIdx.x, tile = (int)blockDim.x;
    int64_t rest = blockIdx.x, row = gr_divmod(rest, j.queries), at[MATRICES] = {};
    for (int axis = j.batch_rank - 1; axis >= 0; axis--) {
        int64_t place = gr_divmod(rest, j.batch[axis]);
        for (int i = 0; i < MATRICES; i++) at[i] += place * j.of[i].batch[axis];
    }
    for (int i = 0; i < MATRICES; i++)
        at[i] += i == GR_KEYS || i == GR_VALUES ? 0 : row * j.of[i].row;

    int64_t length = j.key_length ? *j.key_length : j.keys;
    if (length < 0 || length > j.keys)
        gr_raise(j.fault, GR_OUT_OF_RANGE, (double)length, -1, j.length_rule), length = 0;
    int64_t end = j.causal ? gr_max(0, row + length - j.queries + 1) : length;
    int64_t begin = j.window < end ? end - j.window : 0;
    const matrices &q = j.of[GR_QUERIES], &v = j.of[GR_VALUES], &out = j.of[RESULT];
    query[thread] = thread < j.width ? q.values[at[GR_QUERIES] + thread * q.column] * j.scale : 0;

    int column = thread % (int)j.value_width, team = thread / (int)j.value_width,
        teams = tile / (int)j.value_width;
    float peak = -INFINITY, total = 0, sum = 0;
    for (int64_t first = begin; first < end; first += tile) {
        __syncthreads();
        float score = first + thread < end ? score_of(j, at, query, first + thread) : -INFINITY;
        float higher = fmaxf(peak, block_peak(score)), shift = higher == -INFINITY ? 0 : higher;
        float rescale = expf(peak - shift);
        weights[thread] = expf(score - shift);
        total = total * rescale + weights[thread];
        sum *= rescale;
        peak = higher;
        __syncthreads();
        for (int key = team; team < teams && key < gr_min(tile, end - first); key += teams)
            sum +=
                weights[key] * v.values[at[GR_VALUES] + (first + key) * v.row + column * v.column];
    }
    total = gr_block_sum(total);
    __syncthreads();
    weights[thread] = sum;
    __syncthreads();
    if (team > 0) return;
    for (int other = 1; other < teams; other++) sum += weights[other * j.value_width + column];
    gr_store(out.values.data, out.values.dtype, at[RESULT] + column * out.column,
             total == 0 ? 0 : sum / total);
}

int64_t size_at(const gr_view *x, int from_end) {
    return from_end <= x->rank ? x->shape[x->rank - from_end] : 1;
}
int64_t stride_at(const gr_view *x, int from_end) {
    return size_at(x, from_end) > 1 ? x->stride[x->rank - from_end] : 0;
}

int64_t blocks_of(const gr_launch *k) {
    return gr_product_of(k->out[0]->shape, k->out[0]->rank - 1);
}

gr_kernel_needs prepare(const gr_launch *k) {
    const gr_view *q = k->in[GR_QUERIES], *v = k->in[GR_VALUES];
    bool serves = size_at(q, 2) <= GR_FEW_QUERIES &&
                  gr_max(size_at(q, 1), size_at(v, 1)) <= GR_BLOCK && !k->in[GR_OFFSETS] &&
                  !k->in[GR_DRAW] && blocks_of(k) <= INT32_MAX;
    return {0, serves ? nullptr : "it is not a decoding step"};
}

void attend(const gr_launch *k) {
    const auto *a = (const gr_attention_attrs *)k->attrs;
    const gr_view *out = k->out[0], *length = k->in[GR_KEY_LENGTH];
    job j = {};
    j.batch_rank = out->rank - 2;
    for (int axis = 0; axis < j.batch_rank; axis++) j.batch[axis] = out->shape[axis];
    for (int i = 0; i < MATRICES; i++) {
        const gr_view *x = i == RESULT ? out : k->in[i];
        if (!x) continue;
        j.of[i] = {gr_floats_of(x), {}, stride_at(x, 2), stride_at(x, 1)};
        for (int axis = 0; axis < j.batch_rank; axis++)
            j.of[i].batch[axis] = stride_at(x, out->rank - axis);
    }
    j.key_length = length ? (const int64_t *)length->data : nullptr;
    j.queries = size_at(out, 2), j.keys = size_at(k->in[GR_KEYS], 2);
    j.width = size_at(k->in[GR_QUERIES], 1), j.value_width = size_at(out, 1);
    j.window = a->window, j.scale = (float)a->scale, j.causal = a->causal;
    j.length_rule = (intptr_t)GR_KEY_LENGTH_RULE, j.fault = k->fault;
    GR_LAUNCH(attend_to_keys, (unsigned)blocks_of(k),
              gr_block_for(gr_max(j.keys, gr_max(j.width, j.value_width))), 0, k, j);
}

} // namespace

GR_CUDA_KERNEL(attend, GR_NARROW_FLOATS, attend, prepare);
