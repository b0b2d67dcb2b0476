/* Kernels that make indices or follow them.
 *
 * A scatter sorts the indices of each line, so that one thread meets all those that are equal, in
 * their own order. That needs no atomics, and adds exactly as the CPU does. Indices that repeat
 * along an axis, as an embedding's do along its rows, are sorted only once. */
#include "kernels/cuda/sort.cuh"

namespace {

__global__ void count_up(int64_t *out, int64_t count) { GR_GRID_LOOP(i, count) out[i] = i; }

void iota(const gr_launch *k) {
    int64_t count = gr_count(k->out[0]);
    GR_LAUNCH(count_up, gr_blocks(count), GR_BLOCK, 0, k, (int64_t *)k->out[0]->data, count);
}

/* ---- What gather and scatter share ---- */

struct indices {
    const int64_t *data;
    int64_t limit;
    gr_fault *fault;

    /* A bad index raises a fault and gives -1. */
    __device__ int64_t read(int64_t at, int64_t position) const {
        int64_t index = data[at];
        if (index >= 0 && index < limit) return index;
        gr_raise(fault, GR_BAD_INDEX, (double)index, position, limit);
        return -1;
    }
};

int64_t size_along(const gr_view *x, int axis) { return x->rank ? x->shape[axis] : 1; }
int64_t stride_along(const gr_view *x, int axis) { return x->rank ? x->stride[axis] : 0; }

indices indices_of(const gr_launch *k, int axis) {
    return {(const int64_t *)k->in[1]->data, size_along(k->in[0], axis), k->fault};
}

/* `x` over the shape of the index, standing still along the axis. */
gr_view across(const gr_view *x, const gr_view *index, int axis) {
    gr_view view = *index;
    for (int i = 0; i < view.rank; i++) view.stride[i] = i == axis ? 0 : x->stride[i];
    return view;
}

/* Strides that number the stored indices in row-major order, but with the axis `last`, if any,
 * taken whole and as the innermost. */
gr_view numbering(const gr_view *index, int last = -1) {
    gr_view view = *index;
    int64_t extent = last < 0 ? 1 : size_along(index, last);
    for (int i = view.rank - 1; i >= 0; i--) {
        bool counts = i != last && index->stride[i] != 0;
        view.stride[i] = counts ? extent : i == last;
        if (counts) extent *= view.shape[i];
    }
    return view;
}

struct alignas(16) packet {
    uint64_t low, high;
};

template <class T> __device__ void move_as(void *to, int64_t at, const void *from, int64_t source) {
    ((T *)to)[at] = source < 0 ? T{} : ((const T *)from)[source];
}

/* Copies an element of `size` bytes, or zeroes it if `source` is negative. */
__device__ void move(void *to, int64_t at, const void *from, int64_t source, int size) {
    if (size == 16) move_as<packet>(to, at, from, source);
    else if (size == 8) move_as<uint64_t>(to, at, from, source);
    else if (size == 4) move_as<uint32_t>(to, at, from, source);
    else if (size == 2) move_as<uint16_t>(to, at, from, source);
    else move_as<uint8_t>(to, at, from, source);
}

/* ---- gather: (x, index) ---- */

enum { OUT, X, INDEX, POSITION };

__global__ void fetch(gr_indexer indexer, indices index, const void *x, void *out, int64_t jump,
                      int size) {
    GR_GRID_LOOP(i, indexer.count) {
        int64_t at[4];
        gr_offsets(indexer, i, at);
        int64_t found = index.read(at[INDEX], at[POSITION]);
        move(out, at[OUT], x, found < 0 ? -1 : at[X] + found * jump, size);
    }
}

/* Whether one index serves each run of `count` neighbours, and all such runs are aligned. */
bool moves_runs(const gr_indexer &indexer, int64_t jump, int64_t count) {
    const int64_t *inner = indexer.stride[0];
    if (indexer.rank == 0 || inner[OUT] != 1 || inner[X] != 1 || inner[INDEX] != 0) return false;
    int64_t steps = indexer.size[0] | jump;
    for (int axis = 1; axis < indexer.rank; axis++)
        steps |= indexer.stride[axis][OUT] | indexer.stride[axis][X];
    return steps % count == 0;
}

void gather(const gr_launch *k) {
    int axis = ((const gr_axis_attrs *)k->attrs)->axis;
    const gr_view *x = k->in[0], *index = k->in[1], *out = k->out[0];
    gr_view lines = across(x, index, axis), positions = numbering(index);
    gr_indexer indexer = gr_indexer_for({out, &lines, index, &positions});
    int64_t jump = stride_along(x, axis), size = gr_dtype_size(x->dtype);
    int64_t together = (int64_t)sizeof(packet) / size;
    if (((uintptr_t)x->data | (uintptr_t)out->data) % sizeof(packet) == 0 &&
        moves_runs(indexer, jump, together)) {
        for (int64_t *amount : {&indexer.count, &indexer.size[0], &jump}) *amount /= together;
        for (int i = 1; i < indexer.rank; i++)
            for (int operand : {OUT, X}) indexer.stride[i][operand] /= together;
        size *= together;
    }
    GR_LAUNCH(fetch, gr_blocks(indexer.count), GR_BLOCK, 0, k, indexer, indices_of(k, axis),
              x->data, out->data, jump, (int)size);
}

/* ---- scatter_into: (x, index, source), into x ---- */

struct scattering {
    void *target;
    const void *source;
    int64_t target_jump, source_jump, length;
    gr_dtype dtype;
    int size;
    bool add;
};

/* Indexes the positions, the index and the places of the items. */
__global__ void list_indices(gr_indexer indexer, indices index, gr_sort_item *items,
                             int64_t length) {
    GR_GRID_LOOP(i, indexer.count) {
        int64_t at[3];
        gr_offsets(indexer, i, at);
        items[at[2]] = {index.read(at[1], at[0]), at[2] % length};
    }
}

template <class T>
__device__ void add_run(const scattering &s, int64_t to, int64_t from, const gr_sort_item *run,
                        int64_t count) {
    T total = ((T *)s.target)[to];
#pragma unroll 4
    for (int64_t i = 0; i < count; i++)
        total += ((const T *)s.source)[from + run[i].index * s.source_jump];
    ((T *)s.target)[to] = total;
}

/* The thread of the last of equal indices does the work of them all. */
__global__ void deliver(gr_indexer indexer, scattering s, const gr_sort_item *sorted) {
    GR_GRID_LOOP(i, indexer.count) {
        int64_t at[4];
        gr_offsets(indexer, i, at);
        const gr_sort_item *item = sorted + at[1];
        int64_t line = at[1], place = gr_divmod(line, s.length), key = item->key;
        if (key < 0 || (place + 1 < s.length && item[1].key == key)) continue;
        int64_t to = at[2] + key * s.target_jump, from = at[3];
        if (!s.add) {
            move(s.target, to, s.source, from + item->index * s.source_jump, s.size);
            continue;
        }
        bool alone = place == 0 || item[-1].key != key;
        int64_t earlier = alone ? 0 : place - gr_items_before(item - place, place, {key, -1});
        if (s.dtype == GR_FLOAT32) add_run<float>(s, to, from, item - earlier, earlier + 1);
        else if (s.dtype == GR_FLOAT64) add_run<double>(s, to, from, item - earlier, earlier + 1);
        else add_run<uint64_t>(s, to, from, item - earlier, earlier + 1);
    }
}

/* The index without its repeats, except along the axis. */
gr_view stored(const gr_launch *k) {
    int axis = ((const gr_scatter_attrs *)k->attrs)->axis;
    gr_view index = *k->in[1];
    for (int i = 0; i < index.rank; i++)
        if (i != axis && index.stride[i] == 0) index.shape[i] = gr_min(index.shape[i], 1);
    return index;
}

gr_kernel_needs prepare_scatter(const gr_launch *k) {
    gr_view index = stored(k);
    return gr_sort_needs(gr_count(&index));
}

void scatter_into(const gr_launch *k) {
    const auto *a = (const gr_scatter_attrs *)k->attrs;
    const gr_view *x = k->in[0], *index = k->in[1], *source = k->in[2];
    if (gr_count(index) == 0) return;
    int64_t length = size_along(index, a->axis);
    gr_view distinct = stored(k), positions = numbering(&distinct),
            places = numbering(&distinct, a->axis);
    gr_indexer indexer = gr_indexer_for({&positions, &distinct, &places});
    GR_LAUNCH(list_indices, gr_blocks(indexer.count), GR_BLOCK, 0, k, indexer,
              indices_of(k, a->axis), (gr_sort_item *)k->workspace, length);
    const gr_sort_item *sorted = gr_sort_items(k, indexer.count / length, length, length);

    gr_view row_major = *index, to = across(x, index, a->axis),
            from = across(source, index, a->axis);
    for (int i = 0; i < index->rank; i++)
        row_major.stride[i] = gr_product_of(index->shape + i + 1, index->rank - i - 1);
    indexer = gr_indexer_for({&row_major, &places, &to, &from});
    scattering s = {
        x->data, source->data, stride_along(x, a->axis),     stride_along(source, a->axis),
        length,  x->dtype,     (int)gr_dtype_size(x->dtype), a->add};
    GR_LAUNCH(deliver, gr_blocks(indexer.count), GR_BLOCK, 0, k, indexer, s, sorted);
}

} // namespace

GR_CUDA_KERNEL(iota, GR_ONLY(GR_INT64), iota);
GR_CUDA_KERNEL(gather, GR_ANY_DTYPE, gather);
GR_CUDA_KERNEL(scatter_into, GR_ANY_DTYPE, scatter_into, prepare_scatter);
