/* Standardising the rows or the columns of a float32 matrix: layer, RMS and batch norm.
 *
 * The arithmetic is in float64, so no square overflows, and every sum is of distances from a nearby
 * value, so a large mean costs no accuracy. Columns are summed in pieces that only the shape
 * decides, without atomics, so every run gives the same. */
#include "kernels/attrs/standardize.h"
#include "kernels/cuda/launch.cuh"

namespace {

enum { ROWS_PER_THREAD = 8, COLUMNS_PER_THREAD = 4, ENOUGH_BLOCKS = 1024 };

/* Two sums for one column. */
struct totals {
    double first, second;
};

struct job {
    const float *x, *g, *weight, *bias; /* g only for the gradient */
    const float *addend; /* and `relu`: the steps that a plan has fused into this one */
    const float *given;  /* moments that take the place of the next two */
    double *means, *variances;
    float *out, *weight_grad, *bias_grad;
    totals *partial; /* pieces x width */
    int64_t rows, width;
    int axis;
    bool centred, relu;
    double eps;
};

GR_DEVICE float weight_at(const job &p, int64_t column) { return p.weight ? p.weight[column] : 1; }
GR_DEVICE float bias_at(const job &p, int64_t column) { return p.bias ? p.bias[column] : 0; }
GR_DEVICE double scale_for(const job &p, double variance) { return 1 / sqrt(variance + p.eps); }

GR_DEVICE void emit(const job &p, int64_t i, double result) {
    float value = (float)result;
    if (p.addend) value += p.addend[i];
    p.out[i] = p.relu && value < 0 ? 0 : value;
}

/* ---- Along rows: a block for each. Passes after the first find the row in the cache. ---- */

GR_DEVICE double row_mean(const job &p, double part) {
    return gr_block_sum(part) / (double)p.width;
}

__global__ void standardize_rows(job p) {
    for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
        const float *x = p.x + row * p.width;
        double mean = 0, sum = 0, squares = 0;
        if (p.centred) {
            for (int64_t i = threadIdx.x; i < p.width; i += blockDim.x) sum += (double)x[i] - x[0];
            mean = x[0] + row_mean(p, sum);
        }
        for (int64_t i = threadIdx.x; i < p.width; i += blockDim.x)
            squares += (x[i] - mean) * (x[i] - mean);
        double variance = row_mean(p, squares), scale = scale_for(p, variance);
        for (int64_t i = threadIdx.x; i < p.width; i += blockDim.x)
            emit(p, row * p.width + i, (x[i] - mean) * scale * weight_at(p, i) + bias_at(p, i));
        if (threadIdx.x == 0) p.means[row] = mean, p.variances[row] = variance;
    }
}

/* With h = g weight and u the standardised x: (h - mean(h) - u mean(h u)) / deviation */
__global__ void differentiate_rows(job p) {
    for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
        const float *x = p.x + row * p.width, *g = p.g + row * p.width;
        double mean = p.means[row], scale = scale_for(p, p.variances[row]), level = 0, slope = 0;
        for (int64_t i = threadIdx.x; i < p.width; i += blockDim.x) {
            double h = (double)g[i] * weight_at(p, i);
            level += h;
            slope += h * ((x[i] - mean) * scale);
        }
        level = p.centred ? row_mean(p, level) : 0;
        slope = row_mean(p, slope);
        for (int64_t i = threadIdx.x; i < p.width; i += blockDim.x)
            p.out[row * p.width + i] =
                (float)(((double)g[i] * weight_at(p, i) - level - (x[i] - mean) * scale * slope) *
                        scale);
    }
}

/* ---- Along columns ---- */

/* A block covers a strip of `lanes` adjacent columns, so that a warp reads adjacent addresses, and
 * as many rows at a time as that leaves threads for. The grid is strips x pieces. */
struct tiling {
    int lanes, depth, pieces;
    int64_t strips;
};

tiling tiling_of(const gr_view *x) {
    tiling t = {1};
    while (t.lanes < GR_WARP && t.lanes < x->shape[1]) t.lanes *= 2;
    t.depth = GR_BLOCK / t.lanes;
    t.strips = gr_ceil_div(x->shape[1], t.lanes);
    t.pieces = (int)gr_min(gr_ceil_div(x->shape[0], t.depth * ROWS_PER_THREAD),
                           gr_ceil_div(ENOUGH_BLOCKS, t.strips));
    return t;
}

GR_DEVICE int64_t own_column(const tiling &t) {
    return (int64_t)blockIdx.x * t.lanes + threadIdx.x % t.lanes;
}

/* This thread's share of `count` rows; none if its column lies beyond the matrix. */
#define OWN_ROWS(row, count)                                                                       \
    for (int64_t row = blockIdx.y * t.depth + threadIdx.x / t.lanes;                               \
         column < p.width && row < (count); row += gridDim.y * t.depth)

/* True for the one thread of each column that is left with the block's totals. */
GR_DEVICE bool gather(const tiling &t, totals &own) {
    __shared__ totals all[GR_BLOCK];
    for (unsigned gap = GR_BLOCK / 2; gap >= (unsigned)t.lanes; gap /= 2) {
        if (threadIdx.x >= gap && threadIdx.x < 2 * gap) all[threadIdx.x] = own;
        __syncthreads();
        if (threadIdx.x >= gap) continue;
        own.first += all[threadIdx.x + gap].first;
        own.second += all[threadIdx.x + gap].second;
    }
    return threadIdx.x < (unsigned)t.lanes;
}

/* Sums the distances from the first row, and their squares; or, for the gradient, g and g u. */
__global__ void sum_pieces(job p, tiling t) {
    int64_t column = own_column(t);
    totals sums = {};
    OWN_ROWS(row, p.rows) {
        int64_t i = row * p.width + column, moment = p.axis == 0 ? column : row;
        double term = p.g ? p.g[i] : (double)p.x[i] - p.x[column];
        sums.first += term;
        sums.second +=
            term * (p.g ? (p.x[i] - p.means[moment]) * scale_for(p, p.variances[moment]) : term);
    }
    if (gather(t, sums) && column < p.width) p.partial[blockIdx.y * p.width + column] = sums;
}

__global__ void join_pieces(job p, tiling t) {
    int64_t column = own_column(t);
    totals sums = {};
    OWN_ROWS(piece, t.pieces) {
        sums.first += p.partial[piece * p.width + column].first;
        sums.second += p.partial[piece * p.width + column].second;
    }
    if (!gather(t, sums) || column >= p.width) return;
    if (p.g) {
        p.bias_grad[column] = (float)sums.first;
        p.weight_grad[column] = (float)sums.second;
    } else {
        double shift = sums.first / (double)p.rows,
               variance = sums.second / (double)p.rows - shift * shift;
        p.means[column] = p.x[column] + shift;
        p.variances[column] = variance < 0 ? 0 : variance;
    }
}

/* Either pass is now affine in x and g, whose coefficients a thread works out once. */
__global__ void finish_columns(job p, tiling t) {
    int64_t column = own_column(t);
    if (column >= p.width) return;
    double mean = p.given ? p.given[column] : p.means[column];
    double scale = scale_for(p, p.given ? p.given[p.width + column] : p.variances[column]);
    double gain = scale * weight_at(p, column);
    double slope = p.g ? -gain * scale * p.weight_grad[column] / (double)p.rows : gain;
    double offset = p.g ? -gain * p.bias_grad[column] / (double)p.rows : bias_at(p, column);
    OWN_ROWS(row, p.rows) {
        int64_t i = row * p.width + column;
        emit(p, i, (p.x[i] - mean) * slope + (p.g ? gain * p.g[i] + offset : offset));
    }
}

/* ---- Launches ---- */

float *floats_of(const gr_view *x) { return x ? (float *)x->data : nullptr; }

/* `in` starts at x, which the weight follows. */
job job_of(const gr_launch *k, const gr_view *const *in, const gr_view *moments) {
    auto a = (const gr_standardize_attrs *)k->attrs;
    job p = {floats_of(in[0])};
    p.weight = floats_of(in[1]);
    if (moments->dtype == GR_FLOAT64) {
        p.means = (double *)moments->data;
        p.variances = p.means + moments->shape[1];
    } else {
        p.given = floats_of(moments);
    }
    p.out = floats_of(k->out[0]);
    p.partial = (totals *)k->workspace;
    p.rows = in[0]->shape[0];
    p.width = in[0]->shape[1];
    p.axis = a->axis;
    p.centred = a->centred;
    p.eps = a->eps;
    return p;
}

job forward_job(const gr_launch *k, const gr_view *moments, bool add, bool relu) {
    job p = job_of(k, k->in, moments);
    p.bias = floats_of(k->in[2]);
    p.addend = add ? floats_of(k->in[k->n_in - 1]) : nullptr;
    p.relu = relu;
    return p;
}

unsigned row_threads(const job &p) {
    return (unsigned)gr_min(gr_round_up(gr_ceil_div(p.width, COLUMNS_PER_THREAD), GR_WARP),
                            GR_BLOCK);
}

void sum_columns(const gr_launch *k, const job &p) {
    tiling t = tiling_of(k->in[0]);
    GR_LAUNCH(sum_pieces, dim3((unsigned)t.strips, t.pieces), GR_BLOCK, 0, k, p, t);
    GR_LAUNCH(join_pieces, (unsigned)t.strips, GR_BLOCK, 0, k, p, t);
}

void write_columns(const gr_launch *k, const job &p) {
    tiling t = tiling_of(k->in[0]);
    GR_LAUNCH(finish_columns, dim3((unsigned)t.strips, t.pieces), GR_BLOCK, 0, k, p, t);
}

gr_kernel_needs prepare(const gr_launch *k) {
    const gr_view *x = k->in[0];
    if (gr_count(x) == 0) return {0, "the matrix is empty"};
    if (tiling_of(x).strips > INT32_MAX) return {0, "the matrix is too wide for one grid"};
    bool sums_columns =
        k->n_out == 3 || (k->n_out == 2 && ((const gr_standardize_attrs *)k->attrs)->axis == 0);
    return {sums_columns ? tiling_of(x).pieces * x->shape[1] * sizeof(totals) : 0};
}

template <bool add, bool relu> void standardize(const gr_launch *k) {
    job p = forward_job(k, k->out[1], add, relu);
    if (p.axis == 1) {
        GR_LAUNCH(standardize_rows, gr_blocks(p.rows, 1), row_threads(p), 0, k, p);
    } else {
        sum_columns(k, p);
        write_columns(k, p);
    }
}

template <bool add, bool relu> void standardize_with(const gr_launch *k) {
    write_columns(k, forward_job(k, k->in[3], add, relu));
}

void standardize_grad(const gr_launch *k) {
    job p = job_of(k, k->in + 1, k->in[3]);
    p.g = floats_of(k->in[0]);
    p.weight_grad = floats_of(k->out[1]);
    p.bias_grad = floats_of(k->out[2]);
    sum_columns(k, p);
    if (p.axis == 1) GR_LAUNCH(differentiate_rows, gr_blocks(p.rows, 1), row_threads(p), 0, k, p);
    else write_columns(k, p);
}

} // namespace

#define FORWARD(id)                                                                                \
    GR_CUDA_KERNEL(id, GR_ONLY(GR_FLOAT32), id<false, false>, prepare);                            \
    GR_CUDA_KERNEL(id##_then_relu, GR_ONLY(GR_FLOAT32), id<false, true>, prepare);                 \
    GR_CUDA_KERNEL(id##_then_add, GR_ONLY(GR_FLOAT32), id<true, false>, prepare);                  \
    GR_CUDA_KERNEL(id##_then_add_then_relu, GR_ONLY(GR_FLOAT32), id<true, true>, prepare)
FORWARD(standardize);
FORWARD(standardize_with);
GR_CUDA_KERNEL(standardize_grad, GR_ONLY(GR_FLOAT32), standardize_grad, prepare);
