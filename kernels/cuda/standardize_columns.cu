/* Standardising each column of a matrix: one launch measures the columns, and another writes them.
 *
 * A thread takes a packet of columns. A block covers a strip of up to `LANES` packets, and as many
 * rows at a time as that leaves threads for. The grid is strips x pieces. */
#include "kernels/cuda/standardize.cuh"

namespace {

enum { LANES = 8, ROWS_PER_THREAD = 8, ENOUGH_BLOCKS = 512 };

struct tiling {
    int lanes, depth, pieces;
    int64_t strips;
};

tiling tiling_of(int64_t rows, int64_t width) {
    tiling t = {1};
    while (t.lanes < LANES && t.lanes * GR_PACKET < width) t.lanes *= 2;
    t.depth = (int)gr_min(GR_BLOCK, gr_round_up(rows * t.lanes, 2 * GR_WARP)) / t.lanes;
    t.strips = gr_ceil_div(width, t.lanes * GR_PACKET);
    t.pieces = (int)gr_min(gr_ceil_div(rows, t.depth * ROWS_PER_THREAD),
                           gr_max(1, ENOUGH_BLOCKS / t.strips));
    return t;
}

/* A thread's columns and rows. It has no rows if its columns lie beyond the matrix. */
struct share {
    int64_t column, left, first_row, rows, step;
};

GR_DEVICE share share_of(const gr_standardizing &p, const tiling &t) {
    int64_t column = ((int64_t)blockIdx.x * t.lanes + threadIdx.x % t.lanes) * GR_PACKET;
    return {column, p.width - column, blockIdx.y * t.depth + threadIdx.x / t.lanes,
            column < p.width ? p.rows : 0, (int64_t)gridDim.y * t.depth};
}

/* `at` is the offset of the thread's packet in each of its rows. */
#define EACH_ROW(at)                                                                               \
    _Pragma("unroll 2") for (int64_t at = s.first_row * p.width + s.column; at < s.rows * p.width; \
                             at += s.step * p.width)

GR_DEVICE void find_centres(const gr_standardizing &p, const share &s, gr_centre *centres) {
    GR_EACH_IN_PACKET(i) centres[i] = i < s.left ? p.moments.centre(s.column + i) : gr_centre{};
}

/* ---- Measuring ---- */

/* Two sums for one column. */
struct totals {
    double first, second;

    __device__ void add(totals other) { first += other.first, second += other.second; }
};

/* The distances from the matrix's first row, and their squares. The thread sums distances from its
 * own first row, so an outlier there costs digits only among its few rows. */
GR_DEVICE void sum_distances(const gr_standardizing &p, const share &s, totals *sums) {
    gr_packet pivot = p.x.load(s.first_row * p.width + s.column, s.left), factor = gr_packet_of(1);
    gr_packet sum, squares;
#pragma unroll 1
    for (bool is_first = true, again = true; again; is_first = false) {
        sum = squares = gr_packet_of(0);
        EACH_ROW(at) {
            gr_packet x = p.x.load(at, s.left);
            GR_EACH_IN_PACKET(i) {
                float distance = x.at[i] * factor.at[i] - pivot.at[i] * factor.at[i];
                sum.at[i] += distance;
                squares.at[i] += distance * distance;
            }
        }
        again = false;
        if (!is_first) break;
        GR_EACH_IN_PACKET(i) {
            factor.at[i] = gr_range_factor(pivot.at[i], squares.at[i] + (float)p.moments.eps);
            again |= factor.at[i] != 1;
        }
    }
    gr_packet top = p.x.load(s.column, s.left);
    double count = (double)gr_ceil_div(s.rows - s.first_row, s.step);
    GR_EACH_IN_PACKET(i) {
        double undo = 1 / factor.at[i], gap = (double)pivot.at[i] - top.at[i],
               own = sum.at[i] * undo;
        sums[i] = {own + count * gap, squares.at[i] * undo * undo + gap * (2 * own + count * gap)};
    }
}

/* g, and g times the standardised x. */
GR_DEVICE void sum_gradients(const gr_standardizing &p, const share &s, totals *sums) {
    gr_centre centres[GR_PACKET];
    find_centres(p, s, centres);
    gr_packet sum = gr_packet_of(0), products = sum;
    EACH_ROW(at) {
        gr_packet x = p.x.load(at, s.left), g = p.g.load(at, s.left);
        GR_EACH_IN_PACKET(i) {
            sum.at[i] += g.at[i];
            products.at[i] += g.at[i] * centres[i].standardized(x.at[i]);
        }
    }
    GR_EACH_IN_PACKET(i) sums[i] = {sum.at[i], products.at[i]};
}

GR_DEVICE void conclude(const gr_standardizing &p, int64_t column, totals sums) {
    if (p.g.data) {
        p.bias_grad[column] = (float)sums.first;
        p.weight_grad[column] = (float)sums.second;
        return;
    }
    double shift = sums.first / (double)p.rows,
           variance = sums.second / (double)p.rows - shift * shift;
    p.moments.set(column, p.x[column] + shift, variance < 0 ? 0 : variance);
}

/* `partial` is pieces x width. The block of a strip that ends last adds up its pieces. */
__global__ void measure(gr_standardizing p, tiling t, totals *partial, unsigned *tickets) {
    totals *all = gr_shared<totals>(), *own = all + threadIdx.x * GR_PACKET;
    share s = share_of(p, t);
    if (s.first_row >= s.rows) GR_EACH_IN_PACKET(i) own[i] = {};
    else if (p.g.data) sum_gradients(p, s, own);
    else sum_distances(p, s, own);

    int columns = t.lanes * GR_PACKET, place = threadIdx.x % columns, teams = blockDim.x / columns;
    int64_t column = (int64_t)blockIdx.x * columns + place;
    bool leads = (int)threadIdx.x < columns && column < p.width;
    auto added_down = [&](int count) {
        __syncthreads();
        totals sums = {};
        for (int i = 0; leads && i < count; i++) sums.add(all[i * columns + place]);
        return sums;
    };
    totals sums = added_down(t.depth);
    if (t.pieces > 1) {
        if (leads) partial[blockIdx.y * p.width + column] = sums;
        if (!gr_is_last_block(tickets + blockIdx.x, t.pieces)) return;
        sums = {};
#pragma unroll 8
        for (int piece = threadIdx.x / columns; column < p.width && piece < t.pieces;
             piece += teams)
            sums.add(partial[piece * p.width + column]);
        all[threadIdx.x] = sums;
        sums = added_down(teams);
    }
    if (leads) conclude(p, column, sums);
}

/* ---- Writing ---- */

/* With u the standardised x: u weight + bias. Or, for the gradient,
 * weight (g - mean(g) - u mean(g u)) / deviation. */
__global__ void finish(gr_standardizing p, tiling t) {
    share s = share_of(p, t);
    if (s.first_row >= s.rows) return;
    gr_centre centres[GR_PACKET];
    find_centres(p, s, centres);
    gr_packet weight = p.weight.load(s.column, s.left, 1), bias = p.bias.load(s.column, s.left);
    gr_packet level = gr_floats{p.bias_grad, GR_FLOAT32}.load(s.column, s.left);
    gr_packet slope = gr_floats{p.weight_grad, GR_FLOAT32}.load(s.column, s.left);
    GR_EACH_IN_PACKET(i) level.at[i] /= (float)p.rows, slope.at[i] /= (float)p.rows;
    EACH_ROW(at) {
        gr_packet x = p.x.load(at, s.left), g = p.g.load(at, s.left);
        GR_EACH_IN_PACKET(i) {
            float u = centres[i].standardized(x.at[i]);
            x.at[i] = p.g.data ? centres[i].over_deviation(
                                     weight.at[i] * (g.at[i] - level.at[i] - u * slope.at[i]))
                               : u * weight.at[i] + bias.at[i];
        }
        p.result.store(at, s.left, x);
    }
}

} // namespace

size_t gr_columns_workspace(int64_t rows, int64_t width) {
    return tiling_of(rows, width).pieces * width * sizeof(totals);
}

void gr_measure_columns(const gr_launch *k, gr_standardizing p) {
    static_assert((int)ENOUGH_BLOCKS <= GR_TICKETS);
    tiling t = tiling_of(p.rows, p.width);
    int threads = t.lanes * t.depth;
    p.result = {};
    GR_LAUNCH(measure, dim3((unsigned)t.strips, t.pieces), threads,
              threads * GR_PACKET * sizeof(totals), k, p, t, (totals *)k->workspace,
              gr_cuda_tickets());
}

void gr_finish_columns(const gr_launch *k, const gr_standardizing &p) {
    tiling t = tiling_of(p.rows, p.width);
    GR_LAUNCH(finish, dim3((unsigned)t.strips, t.pieces), t.lanes * t.depth, 0, k, p, t);
}
