/* softmax, log_softmax and their gradients, over contiguous rows. */
#include "kernels/cuda/softmax.cuh"

#include "kernels/common/constants.h"

namespace {

__global__ void softmax_rows(gr_lines l, gr_floats x, gr_floats y, bool logarithm) {
    gr_line_thread w = gr_line_thread_of(l);
    gr_normaliser n = gr_normalise(l, w, x);
    float scale = 1 / (1 + n.rest), log_total = log1pf(n.rest);
    gr_each_packet(l, w, [&](int64_t column, int64_t count) {
        gr_packet p = x.load(w.first + column, count);
        GR_EACH_IN_PACKET(i) {
            float centred = p.at[i] - n.peak;
            p.at[i] = logarithm ? centred - log_total : expf(centred) * scale;
        }
        y.store(w.first + column, count, p);
    });
}

template <bool logarithm> void softmax(const gr_launch *k) {
    gr_lines l = gr_share_rows(k->in[0]);
    GR_LAUNCH(softmax_rows, l.blocks, l.threads, 0, k, l, gr_floats_of(k->in[0]),
              gr_floats_of(k->out[0]), logarithm);
}

/* y (g - sum(g y)); or for the logarithm g - exp(y) sum(g), with expm1 where exp(y) is near 1. */
__global__ void differentiate_rows(gr_lines l, gr_floats g, gr_floats y, gr_floats out,
                                   bool logarithm) {
    gr_line_thread w = gr_line_thread_of(l);
    float sum = 0;
    gr_each_packet(l, w, [&](int64_t column, int64_t count) {
        gr_packet gs = g.load(w.first + column, count);
        gr_packet ys = logarithm ? gr_packet_of(1) : y.load(w.first + column, count);
        GR_EACH_IN_PACKET(i) sum += gs.at[i] * ys.at[i];
    });
    sum = gr_reduce_line(l, w.lane, sum, [](float a, float b) { return a + b; });
    gr_each_packet(l, w, [&](int64_t column, int64_t count) {
        gr_packet gs = g.load(w.first + column, count), ys = y.load(w.first + column, count);
        GR_EACH_IN_PACKET(i) {
            float own = gs.at[i], result = ys.at[i];
            gs.at[i] = !logarithm                      ? result * (own - sum)
                       : result > (float)GR_LOG_LIKELY ? own - sum - expm1f(result) * sum
                                                       : own - expf(result) * sum;
        }
        out.store(w.first + column, count, gs);
    });
}

template <bool logarithm> void softmax_grad(const gr_launch *k) {
    gr_lines l = gr_share_rows(k->in[1]);
    GR_LAUNCH(differentiate_rows, l.blocks, l.threads, 0, k, l, gr_floats_of(k->in[0]),
              gr_floats_of(k->in[1]), gr_floats_of(k->out[0]), logarithm);
}

gr_kernel_needs only_rows(const gr_launch *k) {
    bool in_rows = ((const gr_axis_attrs *)k->attrs)->axis == k->in[0]->rank - 1;
    for (int i = 0; i < k->n_in; i++)
        in_rows &= gr_is_row_major(k->in[i]) && GR_ONLY(k->in[i]->dtype) & GR_NARROW_FLOATS;
    return {0, in_rows ? nullptr : "the axis is not that of contiguous rows"};
}

constexpr uint32_t ALL = GR_ALL_IN | GR_OUT(0);

} // namespace

GR_CUDA_KERNEL(softmax, GR_NARROW_FLOATS, softmax<false>, only_rows, ALL);
GR_CUDA_KERNEL(log_softmax, GR_NARROW_FLOATS, softmax<true>, only_rows, ALL);
GR_CUDA_KERNEL(softmax_grad, GR_NARROW_FLOATS, softmax_grad<false>, only_rows, ALL);
GR_CUDA_KERNEL(log_softmax_grad, GR_NARROW_FLOATS, softmax_grad<true>, only_rows, ALL);
