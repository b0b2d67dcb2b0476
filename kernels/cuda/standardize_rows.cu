/* Standardising each row of a matrix, with a block for each. Passes after the first find the row in
 * the cache. */
#include "kernels/cuda/standardize.cuh"

namespace {

#define EACH_PACKET(at)                                                                            \
    for (int64_t at = GR_PACKET * threadIdx.x; at < p.width; at += GR_PACKET * blockDim.x)

unsigned threads_for(int64_t width) { return gr_block_for(gr_ceil_div(width, GR_PACKET)); }

struct spread {
    float shift, variance; /* the mean's distance from the pivot, and the variance */
};

/* Of the row times `factor`. */
GR_DEVICE spread measure(const gr_standardizing &p, int64_t first, float pivot, float factor) {
    float sum = 0, squares = 0;
    if (p.centred) {
        EACH_PACKET(at) {
            gr_packet x = p.x.load(first + at, p.width - at, pivot);
            GR_EACH_IN_PACKET(i) sum += x.at[i] * factor - pivot * factor;
        }
        sum = gr_block_sum(sum) / (float)p.width;
    }
    EACH_PACKET(at) {
        gr_packet x = p.x.load(first + at, p.width - at);
        GR_EACH_IN_PACKET(i) {
            float distance = x.at[i] * factor - pivot * factor - sum;
            squares += i < p.width - at ? distance * distance : 0;
        }
    }
    return {sum, gr_block_sum(squares) / (float)p.width};
}

__global__ void standardize(gr_standardizing p) {
    for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
        int64_t first = row * p.width;
        float pivot = p.centred ? p.x[first] : 0;
        spread s = measure(p, first, pivot, 1);
        float factor = gr_range_factor(pivot, s.variance + (float)p.moments.eps);
        if (factor != 1) s = measure(p, first, pivot, factor);
        double undo = 1 / factor, mean = pivot + s.shift * undo,
               variance = s.variance * undo * undo;
        if (threadIdx.x == 0) p.moments.set(row, mean, variance);
        gr_centre centre = gr_centre_of(mean, variance, p.moments.eps);
        EACH_PACKET(at) {
            int64_t left = p.width - at;
            gr_packet x = p.x.load(first + at, left);
            gr_packet weight = p.weight.load(at, left, 1), bias = p.bias.load(at, left);
            GR_EACH_IN_PACKET(i) x.at[i] = centre.standardized(x.at[i]) * weight.at[i] + bias.at[i];
            p.result.store(first + at, left, x);
        }
    }
}

/* ---- The gradients, in one pass ----
 *
 * Each block adds up its own rows' shares of the weight's and the bias's gradients. The last block
 * of each group of 32 then adds up the group, and the last of those adds up the groups. */

enum { GROUP = 32, MOST_BLOCKS = GROUP * GROUP, MOST_SHARED_BYTES = 32 << 10 };

unsigned grad_blocks(int64_t rows) { return (unsigned)gr_min(gr_ceil_div(rows, 4), MOST_BLOCKS); }

/* A block's sums are those for the weight, then those for the bias. */
GR_HOST_DEVICE int64_t sums_size(int64_t width) { return 2 * gr_round_up(width, GR_PACKET); }

GR_DEVICE void add_to(gr_floats sums, int64_t at, gr_packet terms, bool is_first) {
    gr_packet before = is_first ? gr_packet_of(0) : sums.load(at, GR_PACKET);
    GR_EACH_IN_PACKET(i) terms.at[i] += before.at[i];
    sums.store(at, GR_PACKET, terms);
}

/* With h = g weight and u the standardised x: (h - mean(h) - u mean(h u)) / deviation */
GR_DEVICE void differentiate_row(const gr_standardizing &p, int64_t row, gr_floats sums,
                                 bool is_first) {
    int64_t first = row * p.width;
    gr_centre centre = p.moments.centre(row);
    float level = 0, slope = 0;
    EACH_PACKET(at) {
        int64_t left = p.width - at;
        gr_packet x = p.x.load(first + at, left), g = p.g.load(first + at, left);
        gr_packet weight = p.weight.load(at, left, 1);
        GR_EACH_IN_PACKET(i) {
            x.at[i] = i < left ? g.at[i] * centre.standardized(x.at[i]) : 0;
            level += g.at[i] * weight.at[i];
            slope += x.at[i] * weight.at[i];
        }
        add_to(sums, at, x, is_first);
        add_to(sums, sums_size(p.width) / 2 + at, g, is_first);
    }
    level = p.centred ? gr_block_sum(level) / (float)p.width : 0;
    slope = gr_block_sum(slope) / (float)p.width;
    EACH_PACKET(at) {
        int64_t left = p.width - at;
        gr_packet x = p.x.load(first + at, left), g = p.g.load(first + at, left);
        gr_packet weight = p.weight.load(at, left, 1);
        GR_EACH_IN_PACKET(i)
        x.at[i] = centre.over_deviation(g.at[i] * weight.at[i] - level -
                                        centre.standardized(x.at[i]) * slope);
        p.result.store(first + at, left, x);
    }
}

/* Adds `count` blocks' sums, `step` floats apart, into the first. */
GR_DEVICE void join(float *sums, int64_t size, unsigned count, int64_t step) {
    gr_floats all = {sums, GR_FLOAT32};
    for (int64_t at = GR_PACKET * threadIdx.x; at < size; at += GR_PACKET * blockDim.x) {
        gr_packet total = gr_packet_of(0);
#pragma unroll 4
        for (unsigned block = 0; block < count; block++) {
            gr_packet term = all.load(block * step + at, GR_PACKET);
            GR_EACH_IN_PACKET(i) total.at[i] += term.at[i];
        }
        all.store(at, GR_PACKET, total);
    }
}

__global__ void differentiate(gr_standardizing p, float *partial, unsigned *tickets,
                              bool in_shared) {
    int64_t size = sums_size(p.width);
    gr_floats own = {partial + blockIdx.x * size, GR_FLOAT32};
    gr_floats sums = in_shared ? gr_floats{gr_shared<float>(), GR_FLOAT32} : own;
    for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x)
        differentiate_row(p, row, sums, row == blockIdx.x);
    for (int64_t half = 0; in_shared && half < size; half += size / 2)
        EACH_PACKET(at) own.store(half + at, GR_PACKET, sums.load(half + at, GR_PACKET));

    unsigned group = blockIdx.x / GROUP, groups = (gridDim.x + GROUP - 1) / GROUP;
    unsigned members = (unsigned)gr_min(GROUP, gridDim.x - group * GROUP);
    if (!gr_is_last_block(tickets + group, members)) return;
    join(partial + group * GROUP * size, size, members, size);
    if (!gr_is_last_block(tickets + GROUP, groups)) return;
    join(partial, size, groups, GROUP * size);
    __syncthreads();
    for (int64_t i = threadIdx.x; i < p.width; i += blockDim.x) {
        p.weight_grad[i] = partial[i];
        p.bias_grad[i] = partial[size / 2 + i];
    }
}

} // namespace

void gr_standardize_rows(const gr_launch *k, const gr_standardizing &p) {
    GR_LAUNCH(standardize, gr_blocks(p.rows, 1), threads_for(p.width), 0, k, p);
}

size_t gr_rows_grad_workspace(int64_t rows, int64_t width) {
    return grad_blocks(rows) * sums_size(width) * sizeof(float);
}

void gr_differentiate_rows(const gr_launch *k, const gr_standardizing &p) {
    size_t bytes = sums_size(p.width) * sizeof(float);
    bool in_shared = bytes <= MOST_SHARED_BYTES;
    GR_LAUNCH(differentiate, grad_blocks(p.rows), threads_for(p.width), in_shared ? bytes : 0, k, p,
              (float *)k->workspace, gr_cuda_tickets(), in_shared);
}
