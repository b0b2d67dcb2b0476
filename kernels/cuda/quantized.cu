/* Quantised matrices: reading their rows, and multiplying a few rows by one without unpacking it.
 * With more rows, quantized_linear unpacks the matrix and has cuBLASLt multiply. */
#include "kernels/attrs/quantized.h"

#include "kernels/cuda/packets.cuh"

namespace {

enum { FEW_ROWS = 8 };

struct matrix {
    const uint8_t *codes;
    const uint16_t *scales;
    int64_t outputs, inputs, blocks;
    int bits;

    __device__ int64_t tile_of(int64_t output, int64_t block) const {
        return output / GR_GROUP_OUTPUTS * blocks + block;
    }

    __device__ float scale(int64_t tile, int lane) const {
        return gr_from_bfloat16(scales[tile * GR_GROUP_OUTPUTS + lane]);
    }

    /* The four codes of one output in one step of a tile, less their zero. */
    __device__ gr_vector<float, GR_STEP_INPUTS> step(int64_t tile, int lane, int number) const {
        using four = gr_vector<uint8_t, GR_STEP_INPUTS>;
        const uint8_t *at =
            codes + (tile * bits + (number & (bits - 1))) * GR_STEP_BYTES + lane * GR_STEP_INPUTS;
        four stored = (uintptr_t)codes % sizeof(four) == 0 ? *(const four *)at
                                                           : four{{at[0], at[1], at[2], at[3]}};
        gr_vector<float, GR_STEP_INPUTS> values;
        for (int i = 0; i < GR_STEP_INPUTS; i++) {
            int code = bits == 8       ? stored.at[i]
                       : number < bits ? stored.at[i] & 15
                                       : stored.at[i] >> 4;
            values.at[i] = (float)(code - (1 << (bits - 1)));
        }
        return values;
    }
};

matrix matrix_of(const gr_launch *k) {
    const int64_t *shape = ((const gr_quantized_attrs *)k->attrs)->shape.at;
    const gr_view *codes = k->in[1];
    return {(const uint8_t *)codes->data,
            (const uint16_t *)k->in[2]->data,
            shape[0],
            shape[1],
            codes->shape[1],
            gr_code_bits(codes)};
}

/* A thread takes one step of one row. */
__global__ void unpack_rows(matrix m, const int64_t *ids, int64_t count, float *out,
                            gr_fault *fault) {
    int64_t steps = gr_ceil_div(m.inputs, GR_STEP_INPUTS);
    GR_GRID_LOOP(i, count * steps) {
        int64_t row = i, step = gr_divmod(row, steps), id = ids[row], first = step * GR_STEP_INPUTS;
        bool exists = id >= 0 && id < m.outputs;
        if (!exists) gr_raise(fault, GR_BAD_INDEX, (double)id, row, m.outputs), id = 0;
        int64_t tile = m.tile_of(id, step / GR_BLOCK_STEPS);
        int lane = (int)(id % GR_GROUP_OUTPUTS);
        gr_vector<float, GR_STEP_INPUTS> codes = m.step(tile, lane, (int)(step % GR_BLOCK_STEPS));
        float scale = exists ? m.scale(tile, lane) : 0;
        for (int j = 0; j < GR_STEP_INPUTS; j++)
            if (first + j < m.inputs) out[row * m.inputs + first + j] = codes.at[j] * scale;
    }
}

void quantized_embedding(const gr_launch *k) {
    matrix m = matrix_of(k);
    int64_t count = gr_count(k->in[0]);
    GR_LAUNCH(unpack_rows, gr_blocks(count * gr_ceil_div(m.inputs, GR_STEP_INPUTS)), GR_BLOCK, 0, k,
              m, (const int64_t *)k->in[0]->data, count, (float *)k->out[0]->data, k->fault);
}

/* A block takes one group of outputs for one row. Its threads are 16 outputs by some tiles, so a
 * warp reads whole cache lines. The row stays in float32, where the CPU rounds it to int8. */
__global__ void multiply_row(matrix m, const float *x, const float *bias, float *y) {
    __shared__ float sums[GR_BLOCK];
    int lane = threadIdx.x % GR_GROUP_OUTPUTS, teams = blockDim.x / GR_GROUP_OUTPUTS;
    int64_t output = (int64_t)blockIdx.x * GR_GROUP_OUTPUTS + lane;
    x += blockIdx.y * m.inputs;
    float total = 0;
    for (int64_t block = threadIdx.x / GR_GROUP_OUTPUTS; block < m.blocks; block += teams) {
        int64_t tile = m.tile_of(output, block);
        float sum = 0;
#pragma unroll
        for (int step = 0; step < GR_BLOCK_STEPS; step++) {
            gr_vector<float, GR_STEP_INPUTS> codes = m.step(tile, lane, step);
            int64_t first = block * GR_BLOCK_INPUTS + step * GR_STEP_INPUTS;
            for (int j = 0; j < GR_STEP_INPUTS; j++)
                sum += first + j < m.inputs ? codes.at[j] * x[first + j] : 0;
        }
        total += sum * m.scale(tile, lane);
    }
    sums[threadIdx.x] = total;
    __syncthreads();
    if (threadIdx.x >= GR_GROUP_OUTPUTS || output >= m.outputs) return;
    for (int team = 1; team < teams; team++) total += sums[team * GR_GROUP_OUTPUTS + lane];
    y[blockIdx.y * m.outputs + output] = total + (bias ? bias[output] : 0);
}

int64_t rows_of(const gr_launch *k) { return gr_product_of(k->in[0]->shape, k->in[0]->rank - 1); }

gr_kernel_needs only_few_rows(const gr_launch *k) {
    return {0, rows_of(k) > FEW_ROWS ? "there are many rows" : nullptr};
}

void quantized_linear(const gr_launch *k) {
    matrix m = matrix_of(k);
    GR_LAUNCH(multiply_row,
              dim3((unsigned)gr_ceil_div(m.outputs, GR_GROUP_OUTPUTS), (unsigned)rows_of(k)),
              gr_block_for(m.blocks * GR_GROUP_OUTPUTS), 0, k, m, (const float *)k->in[0]->data,
              k->in[3] ? (const float *)k->in[3]->data : nullptr, (float *)k->out[0]->data);
}

} // namespace

GR_CUDA_KERNEL(quantized_embedding, GR_ONLY(GR_FLOAT32), quantized_embedding);
GR_CUDA_KERNEL(quantized_linear, GR_ONLY(GR_FLOAT32), quantized_linear, only_few_rows);
