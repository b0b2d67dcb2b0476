/* Attention in half precision through cuDNN's fused kernels, which never store the scores. */
#include <string.h>

#include "kernels/attrs/attention.h"
#include "kernels/common/philox.h"
#include "kernels/cuda/workspace.cuh"

extern "C" {
#include "kernels/cuda/attention_graph.h"
#include "kernels/cuda/cudnn_library.h"
}

namespace {

/* A mask becomes a bias of this. float16 holds it, and versions of cuDNN differ on a row of -inf.
 */
constexpr float MASKED = -60000;

void set_dense(gr_attention_problem &p, int part, const int64_t *shape, int64_t width,
               bool heads_inside) {
    int64_t heads = shape[1], time = shape[2];
    const int64_t sizes[] = {shape[0], heads, time, width};
    const int64_t strides[] = {heads * time * width, heads_inside ? width : time * width,
                               heads_inside ? heads * width : width, 1};
    memcpy(p.shapes[part], sizes, sizeof sizes);
    memcpy(p.strides[part], strides, sizeof strides);
}

void describe(gr_attention_problem &p, const gr_launch *k, bool backward) {
    const auto *a = (const gr_flash_attrs *)k->attrs;
    const int64_t *q = k->in[GR_QUERIES]->shape, *v = k->in[GR_VALUES]->shape;
    memset(&p, 0, sizeof p);
    for (int i = GR_QUERIES; i <= GR_VALUES; i++) {
        const gr_view *x = k->in[i];
        set_dense(p, GR_PART_Q + i, x->shape, x->shape[3], a->heads_inside);
        set_dense(p, GR_PART_DQ + i, x->shape, x->shape[3], a->heads_inside);
        for (int axis = 0; axis < 4; axis++)
            if (x->shape[axis] > 1) p.strides[GR_PART_Q + i][axis] = x->stride[axis];
    }
    for (int part : {GR_PART_Y, GR_PART_DY}) set_dense(p, part, q, v[3], a->heads_inside);
    if (const gr_view *mask = k->in[GR_MASK]) {
        set_dense(p, GR_PART_BIAS, mask->shape, gr_round_up(v[2], 8), false);
        p.shapes[GR_PART_BIAS][3] = v[2];
    }
    p.dropout = a->attention.dropout, p.dtype = k->dtype, p.backward = backward;
    p.causal = a->attention.causal, p.has_bias = k->in[GR_MASK];
    p.accumulates = backward && a->accumulates;
}

int64_t extent_bytes(const gr_view *x) {
    int64_t extent = 1;
    for (int axis = 0; axis < x->rank; axis++) extent += (x->shape[axis] - 1) * x->stride[axis];
    return extent * gr_dtype_size(x->dtype);
}

/* The workspace holds what only cuDNN needs, and room to copy an input that is not aligned. */
struct job {
    gr_attention_problem p;
    const gr_view *inputs[GR_ATTENTION_PARTS] = {};
    void *data[GR_ATTENTION_PARTS] = {};
    gr_workspace rest;

    job(const gr_launch *k, bool backward) : rest(k) {
        describe(p, k, backward);
        for (int i = GR_QUERIES; i <= GR_VALUES; i++) inputs[GR_PART_Q + i] = k->in[i];
        if (backward) {
            inputs[GR_PART_DY] = k->in[GR_ATTENTION_GRAD];
            inputs[GR_PART_Y] = k->in[GR_FLASH_RESULT];
            inputs[GR_PART_LOG_SUMS] = k->in[GR_FLASH_LOG_SUMS];
            data[GR_PART_ROW_SUMS] = rest.take(extent_bytes(inputs[GR_PART_LOG_SUMS]));
        }
        for (int i = 0; i < GR_ATTENTION_PARTS; i++)
            if (inputs[i]) data[i] = rest.take(extent_bytes(inputs[i]));
        if (p.accumulates)
            data[GR_PART_DQ_SUMS] = rest.take(gr_count(k->in[GR_QUERIES]) * sizeof(float));
        if (p.has_bias) data[GR_PART_BIAS] = rest.take(bias_count() * sizeof(uint16_t));
        if (p.dropout > 0)
            for (int part : {GR_PART_SEED, GR_PART_OFFSET}) data[part] = rest.take(sizeof(int64_t));
    }

    int64_t bias_count() const { return p.shapes[GR_PART_BIAS][0] * p.strides[GR_PART_BIAS][0]; }
    gr_cudnn_problem problem() const { return {gr_plan_attention, &p, sizeof p}; }
};

template <bool backward> gr_kernel_needs prepare(const gr_launch *k) {
    job j(k, backward);
    if (!backward && ((const gr_flash_attrs *)k->attrs)->trains) {
        gr_attention_problem later;
        describe(later, k, true);
        gr_kernel_needs needs = gr_cudnn_prepare({gr_plan_attention, &later, sizeof later});
        if (needs.refusal) return needs;
    }
    gr_kernel_needs needs = gr_cudnn_prepare(j.problem());
    return {j.rest.bytes() + needs.workspace, needs.refusal};
}

/* `mask` has the shape of the bias, whose rows are `row` long with their padding. */
__global__ void mask_to_bias(gr_view mask, void *bias, gr_dtype dtype, int64_t count, int64_t row) {
    GR_GRID_LOOP(i, count) {
        int64_t line = i, key = gr_divmod(line, row), keys = mask.shape[3];
        bool seen = key < keys && ((const bool *)mask.data)[gr_offset(mask, line * keys + key)];
        gr_store(bias, dtype, i, seen ? 0 : MASKED);
    }
}

/* cuDNN has a generator of its own, whose streams for nearby offsets overlap. So each draw of ours
 * gives it a new seed. */
__global__ void seed_dropout(const uint64_t *draw, uint64_t *seed, uint64_t *offset) {
    *seed = gr_join_words(gr_philox(draw[0], draw[1], 0).word);
    *offset = 0;
}

/* A query that sees no key gets zeros. A huge sum makes its weights zero in the gradient too. */
__global__ void clear_blind_rows(gr_view y, float *log_sums, int64_t rows) {
    GR_GRID_LOOP(row, rows) {
        if (!(log_sums[row] < MASKED / 2)) continue;
        log_sums[row] = 1e9F;
        uint16_t *first = (uint16_t *)y.data + gr_offset(y, row * y.shape[3]);
        for (int64_t i = 0; i < y.shape[3]; i++) first[i] = 0;
    }
}

void prepare_inputs(const gr_launch *k, job &j) {
    for (int i = 0; i < GR_ATTENTION_PARTS; i++) {
        const gr_view *x = j.inputs[i];
        if (!x) continue;
        if ((uintptr_t)x->data % GR_CUDNN_ALIGNMENT == 0) j.data[i] = x->data;
        else
            cudaMemcpyAsync(j.data[i], x->data, extent_bytes(x), cudaMemcpyDeviceToDevice,
                            (cudaStream_t)k->stream);
    }
    if (j.p.has_bias)
        GR_LAUNCH(mask_to_bias, gr_blocks(j.bias_count()), GR_BLOCK, 0, k, *k->in[GR_MASK],
                  j.data[GR_PART_BIAS], k->dtype, j.bias_count(), j.p.strides[GR_PART_BIAS][2]);
    if (j.p.dropout > 0)
        GR_LAUNCH(seed_dropout, 1, 1, 0, k, (const uint64_t *)k->in[GR_DRAW]->data,
                  (uint64_t *)j.data[GR_PART_SEED], (uint64_t *)j.data[GR_PART_OFFSET]);
}

template <bool backward> void run(const gr_launch *k) {
    job j(k, backward);
    prepare_inputs(k, j);
    if (backward)
        for (int i = 0; i < k->n_out; i++) j.data[GR_PART_DQ + i] = k->out[i]->data;
    else j.data[GR_PART_Y] = k->out[0]->data, j.data[GR_PART_LOG_SUMS] = k->out[1]->data;
    float scale = (float)((const gr_flash_attrs *)k->attrs)->attention.scale, never = -INFINITY;
    float share = (float)(1 - j.p.dropout), factor = 1 / share;
    j.data[GR_PART_SCALE] = &scale;
    if (j.p.causal) j.data[GR_PART_MINUS_INFINITY] = &never;
    if (j.p.dropout > 0) j.data[GR_PART_KEPT_FACTOR] = &factor;
    if (backward) j.data[GR_PART_KEPT_SHARE] = &share;
    gr_cudnn_run(j.problem(), j.data, GR_ATTENTION_PARTS, j.rest.take(0), k->stream);
    if (backward || !j.p.has_bias) return;
    int64_t rows = gr_count(k->out[1]);
    GR_LAUNCH(clear_blind_rows, gr_blocks(rows), GR_BLOCK, 0, k, *k->out[0],
              (float *)k->out[1]->data, rows);
}

} // namespace

GR_CUDA_KERNEL(flash_attend, GR_HALVES, run<false>, prepare<false>);
GR_CUDA_KERNEL(flash_attend_grad, GR_HALVES, run<true>, prepare<true>);
