/* Choosing by weight. A block builds a row's tree a level at a time. */
#include "kernels/common/choice.h"
#include "kernels/cuda/launch.cuh"

namespace {

constexpr int64_t MAX_TREES = 512;

__global__ void choose_in_rows(gr_choice_attrs a, const double *weights, const double *draws,
                               int64_t *out, double *trees, int64_t rows, int64_t count) {
    double *tree = trees + 2 * count * blockIdx.x;
    for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
        for (int64_t i = threadIdx.x; i < count; i += blockDim.x)
            tree[count + i] = weights[row * count + i];
        __syncthreads();
        for (int64_t end = count; end > 1; end = (end + 1) / 2) {
            for (int64_t node = (end + 1) / 2 + threadIdx.x; node < end; node += blockDim.x)
                gr_sum_children(tree, node);
            __syncthreads();
        }
        /* Without replacement each draw waits for the last, so one thread makes them all. */
        unsigned drawers = a.replacement ? blockDim.x : 1;
        for (int64_t i = threadIdx.x; threadIdx.x < drawers && i < a.num_samples; i += drawers) {
            int64_t at = row * a.num_samples + i;
            out[at] = gr_choose(tree, count, draws[at]);
            if (!a.replacement) gr_remove_choice(tree, count, out[at]);
        }
        __syncthreads();
    }
}

int64_t rows_of(const gr_launch *k) { return gr_count(k->in[0]) / gr_categories(k); }
int64_t trees_for(const gr_launch *k) { return gr_min(rows_of(k), MAX_TREES); }

gr_kernel_needs prepare(const gr_launch *k) {
    return {(size_t)(2 * gr_categories(k) * trees_for(k)) * sizeof(double), nullptr};
}

void weighted_choice(const gr_launch *k) {
    gr_choice_attrs a = *(const gr_choice_attrs *)k->attrs;
    auto threads = (unsigned)gr_min(gr_max(gr_categories(k), a.num_samples), GR_BLOCK);
    GR_LAUNCH(choose_in_rows, (unsigned)trees_for(k), threads, 0, k, a,
              (const double *)k->in[0]->data, (const double *)k->in[1]->data,
              (int64_t *)k->out[0]->data, (double *)k->workspace, rows_of(k), gr_categories(k));
}

} // namespace

GR_CUDA_KERNEL(weighted_choice, GR_ONLY(GR_INT64), weighted_choice, prepare);
