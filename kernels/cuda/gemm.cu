/* GEMMs: cuBLASLt for floats, and a tiled kernel for int64 and what the library lacks. */
#include "kernels/cuda/cublas.h"
#include "kernels/cuda/epilogue.cuh"

namespace {

enum { TILE = 16 };

/* An operand's batch axes are in the indexer. */
struct matrix {
    const void *data;
    int64_t down, across;
};

struct job {
    gr_indexer batches; /* of out, a and b */
    matrix a, b;
    const void *bias;
    void *out;
    int64_t rows, columns, depth;
    gr_dtype dtype;
};

/* A block computes a square of the result, one element to a thread. It stages squares of both
 * operands in shared memory, so each is read from global memory once rather than TILE times. */
template <class T> __global__ void multiply_tiles(job p, int64_t down, int64_t across) {
    using sum_type = std::conditional_t<std::is_integral_v<T>, uint64_t, T>; /* which may wrap */
    __shared__ T a[TILE][TILE], b[TILE][TILE];
    int y = threadIdx.x / TILE, x = threadIdx.x % TILE;
    for (int64_t tile = blockIdx.x; tile < p.batches.count * down * across; tile += gridDim.x) {
        int64_t batch = tile, at[3];
        int64_t column = gr_divmod(batch, across) * TILE + x,
                row = gr_divmod(batch, down) * TILE + y;
        gr_offsets(p.batches, batch, at);
        sum_type sum = 0;
        for (int64_t d = 0; d < p.depth; d += TILE) {
            a[y][x] = b[y][x] = 0;
            if (row < p.rows && d + x < p.depth)
                a[y][x] =
                    gr_load<T>(p.a.data, p.dtype, at[1] + row * p.a.down + (d + x) * p.a.across);
            if (column < p.columns && d + y < p.depth)
                b[y][x] =
                    gr_load<T>(p.b.data, p.dtype, at[2] + (d + y) * p.b.down + column * p.b.across);
            __syncthreads();
            for (int i = 0; i < TILE; i++) sum += (sum_type)a[y][i] * (sum_type)b[i][x];
            __syncthreads();
        }
        if (row >= p.rows || column >= p.columns) continue;
        T value = (T)(p.bias ? sum + (sum_type)gr_load<T>(p.bias, p.dtype, column) : sum);
        gr_store<T>(p.out, p.dtype, at[0] + row * p.columns + column, value);
    }
}

matrix matrix_of(const gr_view *x) {
    return {x->data, x->stride[x->rank - 2], x->stride[x->rank - 1]};
}

gr_view batches_of(const gr_view *x) {
    gr_view leading = *x;
    leading.rank -= 2;
    return leading;
}

void tiled_product(const gr_launch *k) {
    const gr_view *a = k->in[0], *b = k->in[1], *out = k->out[0];
    gr_view leading[] = {batches_of(out), batches_of(a), batches_of(b)};
    job p = {gr_indexer_for({&leading[0], &leading[1], &leading[2]}),
             matrix_of(a),
             matrix_of(b),
             k->in[2] ? k->in[2]->data : nullptr,
             out->data,
             out->shape[out->rank - 2],
             out->shape[out->rank - 1],
             a->shape[a->rank - 1],
             k->dtype};
    int64_t down = gr_ceil_div(p.rows, TILE), across = gr_ceil_div(p.columns, TILE);
    unsigned grid = gr_blocks(p.batches.count * down * across, 1);
    if (k->dtype == GR_INT64)
        GR_LAUNCH(multiply_tiles<int64_t>, grid, TILE * TILE, 0, k, p, down, across);
    else GR_LAUNCH(multiply_tiles<double>, grid, TILE * TILE, 0, k, p, down, across);
}

gr_kernel_needs prepare(const gr_launch *k) {
    return gr_is_float(k->dtype) ? gr_cublas_prepare() : gr_kernel_needs{};
}

/* The library's epilogue may read the bias in 16-byte vectors, and has no preference to stop it. It
 * also has fewer algorithms, and any GEMM of the library's beats the tiled one. Its relu is not
 * used, since nothing promises that it passes on a NaN. */
void product(const gr_launch *k) {
    const void *bias = k->in[2] ? k->in[2]->data : nullptr;
    bool is_float = gr_is_float(k->dtype);
    if (is_float && bias && (uintptr_t)bias % 16 == 0 && gr_cublas_gemm(k, bias)) return;
    if (is_float && gr_cublas_gemm(k, nullptr)) gr_run_epilogue(k, false);
    else tiled_product(k);
}

} // namespace

GR_CUDA_KERNEL(product, GR_FLOATS | GR_ONLY(GR_INT64), product, prepare);
