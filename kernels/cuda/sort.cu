/* A stable merge sort, and the leading indices of one along the middle axis of outer x length x
 * inner.
 *
 * To merge two runs, each item counts those before it in the other run, which gives its place. The
 * runs grow in shared memory up to a tile, and then by one launch for each doubling. */
#include "kernels/cuda/sort.cuh"

#include <utility>

namespace {

constexpr int TILE = 1024;

/* Moves item i of a line, whose runs are sorted as far as `wanted`, into a run twice as long. */
__device__ void merge(const gr_sort_item *from, gr_sort_item *to, int64_t length, int64_t i,
                      int64_t run, int64_t wanted) {
    int64_t within = i & (run - 1), other = (i - within) ^ run;
    if (within >= wanted) return;
    int64_t rivals = gr_min(gr_min(run, wanted), length - other);
    gr_sort_item item = from[i];
    if (rivals > 0) within += gr_items_before(from + other, rivals, item);
    to[(i & ~(2 * run - 1)) + within] = item;
}

/* A block takes one tile of a long line, or as many short lines as fit in one. */
__global__ void sort_tiles(gr_sort_item *items, int64_t lines, int64_t length) {
    __shared__ gr_sort_item buffers[2][TILE];
    int64_t tiles = gr_ceil_div(length, TILE), together = gr_max(1, TILE / length);
    int64_t line = blockIdx.x / tiles * together, start = blockIdx.x % tiles * TILE;
    int size = (int)gr_min(TILE, length - start), side = 0;
    int count = size * (int)gr_min(together, lines - line);
    items += line * length + start;
    for (int i = threadIdx.x; i < count; i += blockDim.x) buffers[0][i] = items[i];
    __syncthreads();
    for (int run = 1; run < size; run *= 2, side = !side) {
        for (int i = threadIdx.x; i < count; i += blockDim.x) {
            int first = i - i % size;
            merge(buffers[side] + first, buffers[!side] + first, size, i - first, run, size);
        }
        __syncthreads();
    }
    for (int i = threadIdx.x; i < count; i += blockDim.x) items[i] = buffers[side][i];
}

__global__ void merge_runs(const gr_sort_item *from, gr_sort_item *to, int64_t count,
                           int64_t length, int64_t run, int64_t wanted) {
    GR_GRID_LOOP(i, count) {
        int64_t line = i, place = gr_divmod(line, length);
        merge(from + i - place, to + i - place, length, place, run, wanted);
    }
}

/* An integer that orders as the value does. Zeros of either sign are equal, and NaN is largest. */
__device__ int64_t key_at(const void *x, gr_dtype dtype, int64_t at) {
    if (!gr_is_float(dtype)) return gr_load<int64_t>(x, dtype, at);
    double value = gr_load<double>(x, dtype, at), size = fabs(value);
    int64_t bits;
    memcpy(&bits, &size, sizeof bits);
    return value != value ? INT64_MAX : value < 0 ? -bits : bits;
}

__global__ void make_items(gr_sort_item *items, const void *x, gr_dtype dtype, int64_t count,
                           int64_t length, int64_t inner, bool descending) {
    GR_GRID_LOOP(i, count) {
        int64_t outer = i, column = gr_divmod(outer, inner), row = gr_divmod(outer, length);
        int64_t key = key_at(x, dtype, i);
        items[(outer * inner + column) * length + row] = {descending ? ~key : key, row};
    }
}

__global__ void take_indices(int64_t *out, const gr_sort_item *items, int64_t count, int64_t length,
                             int64_t inner, int64_t wanted) {
    GR_GRID_LOOP(i, count) {
        int64_t outer = i, column = gr_divmod(outer, inner), row = gr_divmod(outer, wanted);
        out[i] = items[(outer * inner + column) * length + row].index;
    }
}

gr_kernel_needs prepare(const gr_launch *k) { return gr_sort_needs(gr_count(k->in[0])); }

void sort_middle(const gr_launch *k) {
    const auto *a = (const gr_sort_attrs *)k->attrs;
    const gr_view *x = k->in[0];
    int64_t count = gr_count(x), length = x->shape[1], inner = x->shape[2];
    GR_LAUNCH(make_items, gr_blocks(count), GR_BLOCK, 0, k, (gr_sort_item *)k->workspace, x->data,
              x->dtype, count, length, inner, a->descending);
    const gr_sort_item *sorted = gr_sort_items(k, count / length, length, a->count);
    count = gr_count(k->out[0]);
    GR_LAUNCH(take_indices, gr_blocks(count), GR_BLOCK, 0, k, (int64_t *)k->out[0]->data, sorted,
              count, length, inner, a->count);
}

} // namespace

const gr_sort_item *gr_sort_items(const gr_launch *k, int64_t lines, int64_t length,
                                  int64_t wanted) {
    int64_t count = lines * length;
    gr_sort_item *items = (gr_sort_item *)k->workspace, *spare = items + count;
    int64_t blocks = gr_ceil_div(lines, gr_max(1, TILE / length)) * gr_ceil_div(length, TILE);
    if (length > 1)
        GR_LAUNCH(sort_tiles, (unsigned)blocks, (unsigned)gr_min(count, GR_BLOCK), 0, k, items,
                  lines, length);
    for (int64_t run = TILE; run < length; run *= 2, std::swap(items, spare))
        GR_LAUNCH(merge_runs, gr_blocks(count), GR_BLOCK, 0, k, items, spare, count, length, run,
                  wanted);
    return items;
}

GR_CUDA_KERNEL(sort_middle, GR_ONLY(GR_INT64), sort_middle, prepare);
