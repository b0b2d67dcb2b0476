/* The copy kernel: any dtype and layout to any other, with broadcasting. */
#include "kernels/cuda/batch.cuh"
#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/packets.cuh"

namespace {

enum { TO, FROM };
enum { TILE = GR_WARP, TILE_ROWS = GR_BLOCK / TILE };

template <class Unit>
__global__ void move(const __grid_constant__ gr_indexer indexer, Unit *to, const Unit *from) {
    GR_GRID_LOOP(i, indexer.count) {
        int64_t at[2];
        gr_offsets(indexer, i, at);
        to[at[TO]] = from[at[FROM]];
    }
}

/* Matrices whose target is dense along the rows, and whose source along the columns. The indexer
 * counts the tiles of one along its first two axes, and the matrices along the others. */
struct transposition {
    gr_indexer tiles;
    int64_t rows, columns, to_stride, from_stride;
};

/* A tile passes through shared memory, so that a warp reads neighbours and writes neighbours. Its
 * spare column puts each row in another bank. */
template <class Unit>
__global__ void transpose(const __grid_constant__ transposition t, Unit *to, const Unit *from) {
    __shared__ Unit tile[TILE][TILE + 1];
    int lane = threadIdx.x % TILE, first = threadIdx.x / TILE;
    for (int64_t i = blockIdx.x; i < t.tiles.count; i += gridDim.x) {
        int64_t at[2], rest = i;
        gr_offsets(t.tiles, i, at);
        int64_t rows = gr_min(TILE, t.rows - TILE * gr_divmod(rest, t.tiles.size[0]));
        int64_t columns = gr_min(TILE, t.columns - TILE * gr_divmod(rest, t.tiles.size[1]));
        for (int row = first; row < rows && lane < columns; row += TILE_ROWS)
            tile[row][lane] = from[at[FROM] + row * t.from_stride + lane];
        __syncthreads();
        for (int column = first; column < columns && lane < rows; column += TILE_ROWS)
            to[at[TO] + column * t.to_stride + lane] = tile[lane][column];
        __syncthreads();
    }
}

/* False where the sides are dense along one axis, or the tiles would be mostly empty. */
bool find_transposition(const gr_indexer &indexer, transposition *t) {
    int dense = indexer.rank - 1;
    while (dense > 0 && indexer.stride[dense][FROM] != 1) dense--;
    if (dense == 0 || indexer.stride[0][TO] != 1 || indexer.stride[0][FROM] <= 1 ||
        gr_min(indexer.size[0], indexer.size[dense]) < TILE / 2)
        return false;
    *t = {indexer, indexer.size[0], indexer.size[dense], indexer.stride[dense][TO],
          indexer.stride[0][FROM]};
    gr_indexer &tiles = t->tiles;
    tiles.size[dense] = indexer.size[1];
    tiles.size[0] = gr_ceil_div(t->rows, TILE);
    tiles.size[1] = gr_ceil_div(t->columns, TILE);
    for (int side = TO; side <= FROM; side++) {
        tiles.stride[dense][side] = indexer.stride[1][side];
        tiles.stride[0][side] = TILE * indexer.stride[0][side];
        tiles.stride[1][side] = TILE * indexer.stride[dense][side];
    }
    tiles.count = gr_product_of(tiles.size, tiles.rank);
    return true;
}

template <class Unit> void copy_as(const gr_launch *k, const gr_indexer &indexer) {
    Unit *to = (Unit *)k->out[0]->data;
    const Unit *from = (const Unit *)k->in[0]->data;
    transposition t;
    if (find_transposition(indexer, &t))
        GR_LAUNCH(transpose<Unit>, gr_blocks(t.tiles.count, 1), GR_BLOCK, 0, k, t, to, from);
    else
        GR_LAUNCH(move<Unit>, gr_blocks(indexer.count), gr_block_for(indexer.count), 0, k, indexer,
                  to, from);
}

/* Whether an operand of the indexer can move `count` elements at a time as one aligned vector. */
bool is_vectorizable(const gr_indexer &indexer, int operand, const gr_view *x, int64_t count) {
    bool aligned = (uintptr_t)x->data % (count * gr_dtype_size(x->dtype)) == 0;
    for (int axis = 1; axis < indexer.rank; axis++)
        aligned &= indexer.stride[axis][operand] % count == 0;
    return aligned && indexer.stride[0][operand] == 1;
}

/* Joins neighbouring elements into units of up to 16 bytes, and returns their size. */
int64_t widen(const gr_launch *k, gr_indexer *indexer) {
    int64_t size = gr_dtype_size(k->out[0]->dtype), count = sizeof(uint4) / size;
    while (count > 1 &&
           (indexer->size[0] % count || !is_vectorizable(*indexer, TO, k->out[0], count) ||
            !is_vectorizable(*indexer, FROM, k->in[0], count)))
        count /= 2;
    indexer->size[0] /= count;
    indexer->count /= count;
    for (int axis = 1; axis < indexer->rank; axis++)
        for (int side = TO; side <= FROM; side++) indexer->stride[axis][side] /= count;
    return size * count;
}

void copy(const gr_launch *k) {
    const gr_view *from = k->in[0];
    if (from->is_number || from->dtype != k->out[0]->dtype) {
        /* By way of float where that changes no value, since floats move in packets. */
        bool narrow =
            gr_dtype_size(from->dtype) < 4 || GR_ONLY(k->out[0]->dtype) & GR_NARROW_FLOATS;
        gr_convert_elements(k, narrow ? GR_FLOAT32 : gr_compute_dtype(from->dtype));
        return;
    }
    gr_indexer indexer = gr_indexer_for({k->out[0], from});
    switch (widen(k, &indexer)) {
    case 1: copy_as<uint8_t>(k, indexer); break;
    case 2: copy_as<uint16_t>(k, indexer); break;
    case 4: copy_as<uint32_t>(k, indexer); break;
    case 8: copy_as<uint64_t>(k, indexer); break;
    default: copy_as<uint4>(k, indexer);
    }
}

/* A plan's casts of dense tensors, from input i to output i. */
struct casting {
    struct member {
        gr_floats from, to;
        int64_t size;
    };
    __device__ void operator()(const member &m, gr_chunk chunk) const {
        GR_CHUNK_LOOP(at, chunk) m.to.store(at, chunk.end - at, m.from.load(at, chunk.end - at));
    }
};

void cast_each(const gr_launch *k) {
    gr_launch_batch(k, casting{}, k->n_in, [k](int i) {
        return casting::member{gr_floats_of(k->in[i]), gr_floats_of(k->out[i]), gr_count(k->in[i])};
    });
}

} // namespace

GR_CUDA_KERNEL(copy, GR_ANY_DTYPE, copy);
GR_CUDA_KERNEL(cast_each, GR_ANY_DTYPE, cast_each);
