/* (a, b) to the Euclidean distance from each row of a to each row of b, for each matrix of a batch.
 * All are row-major. Summing the squared differences costs little more than a matmul, and does not
 * cancel for close points as |a|^2 + |b|^2 - 2 a b' does. */
#include <float.h>

#include "kernels/cpu/matrices.h"
#include "kernels/cpu/vector/vec.h"

/* A tile of results is ROWS of a against a panel, which is WIDTH rows of b, transposed. */
enum { ROWS = 4, VECTORS = 2, WIDTH = VECTORS * LANES };

/* In a smaller sum, squares that underflowed could matter. */
static const float LEAST_SAFE_SUM = FLT_MIN / FLT_EPSILON / FLT_EPSILON;

static float distance_in_doubles(const float *a, const float *b, int64_t depth) {
    double sum = 0;
    for (int64_t d = 0; d < depth; d++) sum += ((double)a[d] - b[d]) * ((double)a[d] - b[d]);
    return (float)sqrt(sum);
}

/* A ragged tile repeats its last row. */
GR_INLINE void sum_squares(vec sums[ROWS][VECTORS], const float *a, int64_t rows, const vec *panel,
                           int64_t depth) {
    vec tile[ROWS][VECTORS] = {0}; /* only constants index it, so it stays in registers */
    for (int64_t d = 0; d < depth; d++, panel += VECTORS)
#pragma GCC unroll 4
        for (int i = 0; i < ROWS; i++)
#pragma GCC unroll 2
            for (int v = 0; v < VECTORS; v++) {
                vec gap = a[gr_min(i, rows - 1) * depth + d] - panel[v];
                tile[i][v] = vec_fma(gap, gap, tile[i][v]);
            }
#pragma GCC unroll 8
    for (int i = 0; i < ROWS * VECTORS; i++)
        sums[i / VECTORS][i % VECTORS] = tile[i / VECTORS][i % VECTORS];
}

/* Writes the distances from one row of a to the next rows of b, of which `left` remain. */
GR_INLINE void store_roots(float *y, vec sums, const float *a, const float *b, int64_t left,
                           int64_t depth) {
    vec_store_upto(y, vec_sqrt(sums), left);
    unsigned unsafe =
        true_lanes(((sums < LEAST_SAFE_SUM) | (sums > FLT_MAX)) & vec_lanes_below(left));
    for (; unsafe; unsafe &= unsafe - 1) {
        int lane = __builtin_ctz(unsafe);
        y[lane] = distance_in_doubles(a, b + lane * depth, depth);
    }
}

static int64_t panels_of(const gr_launch *k) {
    return gr_ceil_div(k->out[0]->shape[k->out[0]->rank - 1], WIDTH);
}

static void measure_panel(void *launch, int64_t item, int part) {
    const gr_launch *k = launch;
    if (gr_interrupted(k)) return;
    gr_matrices m = gr_matrices_of(k);
    int64_t batch = item / panels_of(k), first = item % panels_of(k) * WIDTH;
    int64_t width = gr_min(WIDTH, m.columns - first);
    const float *a = (const float *)k->in[0]->data + batch * m.rows * m.depth;
    const float *b = (const float *)k->in[1]->data + (batch * m.columns + first) * m.depth;
    float *y = (float *)k->out[0]->data + batch * m.rows * m.columns + first;
    float *panel = (float *)k->workspace + part * m.depth * WIDTH;
    for (int64_t j = 0; j < WIDTH; j++)
        for (int64_t d = 0; d < m.depth; d++)
            panel[d * WIDTH + j] = j < width ? b[j * m.depth + d] : 0;
    for (int64_t row = 0; row < m.rows; row += ROWS) {
        vec sums[ROWS][VECTORS];
        int64_t rows = gr_min(ROWS, m.rows - row);
        sum_squares(sums, a + row * m.depth, rows, (const vec *)panel, m.depth);
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < width; j += LANES)
                store_roots(y + (row + i) * m.columns + j, sums[i][j / LANES],
                            a + (row + i) * m.depth, b + j * m.depth, width - j, m.depth);
    }
}

static int parts_of(const gr_launch *k) {
    gr_matrices m = gr_matrices_of(k);
    return (int)gr_min(gr_gemm_parts(k, 2 * (double)gr_count(k->out[0]) * (double)m.depth),
                       m.batches * panels_of(k));
}

static gr_kernel_needs prepare(const gr_launch *k) {
    int64_t floats = parts_of(k) * gr_matrices_of(k).depth * WIDTH;
    return (gr_kernel_needs){.workspace = (size_t)floats * sizeof(float)};
}

static void euclidean_distances(const gr_launch *k) {
    gr_parallel_items(parts_of(k), gr_matrices_of(k).batches * panels_of(k), measure_panel,
                      (void *)k);
}

GR_CPU_KERNEL(euclidean_distances, GR_ONLY(GR_FLOAT32), euclidean_distances, prepare);
