/* What every CUDA kernel is written with: registration, launches and device helpers. */
#pragma once

#include <cuda_runtime.h>
#include <math.h>

#include <initializer_list>
#include <type_traits>

#include "kernels/attrs/attrs.h"
#include "kernels/common/half.h"
#include "kernels/cuda/module.h"

#define GR_DEVICE static __device__ __forceinline__

/* ---- Registration ---- */

struct gr_cuda_kernel {
    gr_kernel kernel;
    const gr_cuda_kernel *next;
    gr_cuda_kernel(const char *op, unsigned dtypes, void (*run)(const gr_launch *),
                   gr_kernel_needs (*prepare)(const gr_launch *) = nullptr, uint32_t converts = 0,
                   const void *data = nullptr);
};

/* GR_CUDA_KERNEL(op, dtypes, run[, prepare[, converts[, data]]]). `tag` tells apart several for one
 * op. */
#define GR_CUDA_KERNEL_AS(tag, op, ...) static gr_cuda_kernel tag##_registered(#op, __VA_ARGS__)
#define GR_CUDA_KERNEL(op, ...) GR_CUDA_KERNEL_AS(op, op, __VA_ARGS__)

/* ---- Launches ---- */

enum { GR_WARP = 32, GR_BLOCK = 256, GR_MAX_BLOCKS = 1 << 16 };
#define GR_ALL_LANES 0xffffffffU

/* The host emulation brings its own two. Put a kernel whose name holds a comma in brackets. */
#ifdef __CUDACC__
#define GR_LAUNCH(kernel, grid, block, shared_bytes, k, ...)                                       \
    kernel<<<grid, block, shared_bytes, (cudaStream_t)(k)->stream>>>(__VA_ARGS__)

/* The block's `shared_bytes`. */
template <class T> GR_DEVICE T *gr_shared() {
    extern __shared__ __align__(16) char gr_shared_bytes[];
    return (T *)gr_shared_bytes;
}
#endif

/* A grid for `count` items. It is never empty, and may be too small, so kernels loop over it. */
static inline unsigned gr_blocks(int64_t count, int64_t per_block = GR_BLOCK) {
    return (unsigned)gr_max(1, gr_min(gr_ceil_div(count, per_block), GR_MAX_BLOCKS));
}

/* A block of whole warps, no larger than `count` items need. */
static inline unsigned gr_block_for(int64_t count) {
    return (unsigned)gr_min(gr_round_up(gr_max(1, count), GR_WARP), GR_BLOCK);
}

GR_DEVICE int64_t gr_thread() { return (int64_t)blockIdx.x * blockDim.x + threadIdx.x; }
GR_DEVICE int64_t gr_grid_threads() { return (int64_t)gridDim.x * blockDim.x; }
#define GR_GRID_LOOP(i, count) for (int64_t i = gr_thread(); i < (count); i += gr_grid_threads())

/* ---- Faults ---- */

/* The first fault stays, until the runtime has raised it. */
GR_DEVICE void gr_raise(gr_fault *fault, gr_fault_kind kind, double value, int64_t position,
                        int64_t limit) {
    if (atomicCAS((int *)&fault->kind, (int)GR_NO_FAULT, (int)kind) != (int)GR_NO_FAULT) return;
    fault->value = value;
    fault->position = position;
    fault->limit = limit;
}

/* ---- Elements of any dtype, as float, double or int64_t ---- */

/* Converts as the CPU does: a float saturates into int64, and narrower integers then wrap. */
template <class To, class From> GR_HOST_DEVICE To gr_convert(From value) {
    if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>)
        return (To)gr_to_int64(value);
    else return (To)value;
}

/* N elements that move in one aligned load or store. */
template <class T, int N> struct alignas(N * sizeof(T)) gr_vector { T at[N]; };

template <class T> GR_DEVICE T gr_load(const void *data, gr_dtype dtype, int64_t index) {
    switch (dtype) {
    case GR_FLOAT32: return gr_convert<T>(((const float *)data)[index]);
    case GR_FLOAT64: return gr_convert<T>(((const double *)data)[index]);
    case GR_BFLOAT16: return gr_convert<T>(gr_from_bfloat16(((const uint16_t *)data)[index]));
    case GR_FLOAT16: return gr_convert<T>(gr_from_float16(((const uint16_t *)data)[index]));
    case GR_INT64: return (T)((const int64_t *)data)[index];
    case GR_INT32: return (T)((const int32_t *)data)[index];
    case GR_INT16: return (T)((const int16_t *)data)[index];
    case GR_INT8: return (T)((const int8_t *)data)[index];
    case GR_UINT8: return (T)((const uint8_t *)data)[index];
    default: return (T)(((const uint8_t *)data)[index] != 0);
    }
}

template <class T> GR_DEVICE void gr_store(void *data, gr_dtype dtype, int64_t index, T value) {
    if (dtype == GR_FLOAT32) ((float *)data)[index] = (float)value;
    else if (dtype == GR_FLOAT64) ((double *)data)[index] = (double)value;
    else if (dtype == GR_BFLOAT16) ((uint16_t *)data)[index] = gr_to_bfloat16((float)value);
    else if (dtype == GR_FLOAT16) ((uint16_t *)data)[index] = gr_to_float16((float)value);
    else if (dtype == GR_BOOL) ((uint8_t *)data)[index] = value != 0;
    else {
        int64_t whole = gr_convert<int64_t>(value);
        if (dtype == GR_INT64) ((int64_t *)data)[index] = whole;
        else if (dtype == GR_INT32) ((int32_t *)data)[index] = (int32_t)whole;
        else if (dtype == GR_INT16) ((int16_t *)data)[index] = (int16_t)whole;
        else ((uint8_t *)data)[index] = (uint8_t)whole;
    }
}

/* ---- Sums, in a fixed order. Every thread takes part, and gets the result. ---- */

template <class T> GR_DEVICE T gr_warp_sum(T value) {
    for (int gap = GR_WARP / 2; gap > 0; gap /= 2)
        value += __shfl_xor_sync(GR_ALL_LANES, value, gap);
    return value;
}

/* The block is a row of whole warps. */
template <class T> GR_DEVICE T gr_block_sum(T value) {
    __shared__ T of_warp[GR_WARP];
    value = gr_warp_sum(value);
    if (blockDim.x == GR_WARP) return value;
    __syncthreads(); /* the previous sum may still be reading */
    if (threadIdx.x % GR_WARP == 0) of_warp[threadIdx.x / GR_WARP] = value;
    __syncthreads();
    value = of_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / GR_WARP; warp++) value += of_warp[warp];
    return value;
}

/* True in the last of `count` blocks to call it with this ticket, which can then read all that the
 * others wrote before they did. That saves a second launch to join their partial results. The
 * ticket is one of gr_cuda_tickets, and ends as it began, at 0. */
GR_DEVICE bool gr_is_last_block(unsigned *ticket, unsigned count) {
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) is_last = atomicInc(ticket, count - 1) == count - 1;
    __syncthreads();
    __threadfence();
    return is_last;
}

/* ---- Strided operands ---- */

/* Returns index % size, and leaves index / size. A GPU divides much faster in 32 bits. */
GR_DEVICE int64_t gr_divmod(int64_t &index, int64_t size) {
    int64_t whole = index;
    index = (whole | size) >> 32 ? whole / size : (int64_t)((uint32_t)whole / (uint32_t)size);
    return whole - index * size;
}

/* The offset of the element that comes at `index` in row-major order. */
GR_DEVICE int64_t gr_offset(const gr_view &x, int64_t index) {
    int64_t offset = 0;
    for (int axis = x.rank - 1; axis >= 0; axis--)
        offset += gr_divmod(index, x.shape[axis]) * x.stride[axis];
    return offset;
}

static inline bool gr_is_row_major(const gr_view *x) {
    for (int axis = 0; axis < x->rank; axis++)
        if (x->shape[axis] > 1 &&
            x->stride[axis] != gr_product_of(x->shape + axis + 1, x->rank - axis - 1))
            return false;
    return true;
}

enum { GR_INDEXER_OPERANDS = 4 };

/* Maps a flat index to an offset in each operand. Axis 0 is the innermost; strides count
 * elements. */
struct gr_indexer {
    int rank;
    int64_t count, size[GR_MAX_RANK], stride[GR_MAX_RANK][GR_INDEXER_OPERANDS];
};

/* Covers the shape of the first operand in its memory order, on as few axes as the layouts allow.
 * The others are aligned with it at their last axis, and broadcast. */
gr_indexer gr_indexer_for(const gr_view *const *operands, int count);
static inline gr_indexer gr_indexer_for(std::initializer_list<const gr_view *> operands) {
    return gr_indexer_for(operands.begin(), (int)operands.size());
}

/* The offsets of the first N operands at one of the indexer's `count` places. */
template <int N>
GR_DEVICE void gr_offsets(const gr_indexer &indexer, int64_t index, int64_t (&at)[N]) {
    for (int i = 0; i < N; i++) at[i] = 0;
#pragma unroll 1
    for (int axis = 0; axis < indexer.rank; axis++) {
        int64_t place = axis + 1 < indexer.rank ? gr_divmod(index, indexer.size[axis]) : index;
        for (int i = 0; i < N; i++) at[i] += place * indexer.stride[axis][i];
    }
}
