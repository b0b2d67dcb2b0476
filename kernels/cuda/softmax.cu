/* softmax, log_softmax and cross entropy, over contiguous rows, with a team of threads for each.
 *
 * The peak and the total come from one pass, in which a total is rescaled when its peak rises. */
#include "kernels/cuda/labels.cuh"
#include "kernels/cuda/lines.cuh"

namespace {

/* softmax(x) = exp(x - peak) / (1 + rest). The peak's own term is kept apart, so that the logarithm
 * of a probability near 1 keeps its digits. */
struct normaliser {
    float peak, rest;
};

__device__ float shift_for(float peak) { return peak == -INFINITY ? 0 : peak; }

/* A NaN among the values ends up in `rest`. */
__device__ normaliser joined(normaliser a, normaliser b) {
    normaliser high = b.peak > a.peak ? b : a, low = b.peak > a.peak ? a : b;
    return {high.peak, high.rest + (1 + low.rest) * expf(low.peak - shift_for(high.peak))};
}

/* A masked row gets {0, 0}. */
__device__ normaliser normalise(const gr_lines &l, const gr_line_thread &w, const void *x,
                                gr_dtype dtype) {
    normaliser n = {-INFINITY, 0};
    for (int64_t i = w.lane; i < w.end; i += GR_LINE_BATCH * l.lanes) {
        float values[GR_LINE_BATCH];
        for (int j = 0; j < GR_LINE_BATCH; j++) {
            int64_t column = i + j * l.lanes;
            values[j] = column < w.end ? gr_load<float>(x, dtype, w.first + column) : -INFINITY;
        }
        for (float value : values) n = joined(n, {value, 0});
    }
    n = gr_reduce_line(l, w.lane, n, [](normaliser a, normaliser b) { return joined(a, b); });
    return {shift_for(n.peak), n.peak == INFINITY ? NAN : n.rest};
}

gr_lines rows_of(const gr_view *x) {
    return gr_share_lines(gr_product_of(x->shape, x->rank - 1), x->shape[x->rank - 1], 1, false);
}

__global__ void softmax_rows(gr_lines l, const void *x, void *y, gr_dtype dtype, bool logarithm) {
    gr_line_thread w = gr_line_thread_of(l);
    normaliser n = normalise(l, w, x, dtype);
    float scale = 1 / (1 + n.rest), log_total = log1pf(n.rest);
    for (int64_t i = w.lane; i < w.end; i += l.lanes) {
        float centred = gr_load<float>(x, dtype, w.first + i) - n.peak;
        gr_store(y, dtype, w.first + i, logarithm ? centred - log_total : expf(centred) * scale);
    }
}

template <bool logarithm> void softmax(const gr_launch *k) {
    gr_lines l = rows_of(k->in[0]);
    GR_LAUNCH(softmax_rows, l.blocks, l.threads, 0, k, l, k->in[0]->data, k->out[0]->data, k->dtype,
              logarithm);
}

gr_kernel_needs only_last_axis(const gr_launch *k) {
    int axis = ((const gr_axis_attrs *)k->attrs)->axis;
    return {0, axis == k->in[0]->rank - 1 ? nullptr : "the axis is not the last"};
}

/* ---- (logits, labels) to (loss, normalisers) ---- */

struct batch {
    gr_label_attrs a;
    const float *logits;
    const int64_t *labels;
    int64_t rows;
};

batch batch_of(const gr_launch *k, int first) {
    return {*(const gr_label_attrs *)k->attrs, (const float *)k->in[first]->data,
            (const int64_t *)k->in[first + 1]->data, k->in[first + 1]->shape[0]};
}

__global__ void row_losses(gr_lines l, batch b, float *losses, normaliser *normalisers,
                           gr_fault *fault) {
    gr_line_thread w = gr_line_thread_of(l);
    normaliser n = normalise(l, w, b.logits, GR_FLOAT32);
    if (!w.live || w.lane > 0) return;
    int64_t label = gr_class_of(b.a, b.labels, w.line, fault);
    normalisers[w.line] = n;
    losses[w.line] = label < 0 ? 0 : n.peak - b.logits[w.first + label] + log1pf(n.rest);
}

struct tally {
    double loss;
    int64_t counted;
};

/* One team reduces the losses. Without them, it gives the share that each has in the result. */
__global__ void reduce_losses(gr_lines l, batch b, const float *losses, float *out) {
    int lane = (int)threadIdx.x;
    tally t = {0, 0};
    for (int64_t row = lane; row < b.rows; row += l.lanes) {
        t.loss += losses ? losses[row] : 0;
        t.counted += b.labels[row] != b.a.ignore_index;
    }
    t = gr_reduce_line(l, lane, t, [](tally x, tally y) {
        return tally{x.loss + y.loss, x.counted + y.counted};
    });
    int64_t divisor = b.a.reduction == GR_REDUCE_MEAN ? gr_max(t.counted, 1) : 1;
    if (lane == 0) *out = (float)((losses || b.rows == 0 ? t.loss : 1) / (double)divisor);
}

void reduce_into(const gr_launch *k, const batch &b, const float *losses, void *out) {
    gr_lines l = gr_share_lines(1, b.rows, 1, false);
    GR_LAUNCH(reduce_losses, 1, l.threads, 0, k, l, b, losses, (float *)out);
}

gr_kernel_needs plan_losses(const gr_launch *k) {
    return {(size_t)gr_count(k->in[1]) * sizeof(float), nullptr};
}

void softmax_loss(const gr_launch *k) {
    batch b = batch_of(k, 0);
    bool reduced = b.a.reduction != GR_REDUCE_NONE;
    auto *losses = (float *)(reduced ? k->workspace : k->out[0]->data);
    if (b.rows > 0) {
        gr_lines l = rows_of(k->in[0]);
        GR_LAUNCH(row_losses, l.blocks, l.threads, 0, k, l, b, losses,
                  (normaliser *)k->out[1]->data, k->fault);
    }
    if (reduced) reduce_into(k, b, losses, k->out[0]->data);
}

/* ---- (g, logits, labels, normalisers) to the gradient of the logits ---- */

__global__ void row_gradients(gr_lines l, batch b, const float *g, const float *share,
                              const normaliser *normalisers, float *out, gr_fault *fault) {
    gr_line_thread w = gr_line_thread_of(l);
    if (!w.live) return;
    int64_t label = gr_class_of(b.a, b.labels, w.line, fault);
    normaliser n = normalisers[w.line];
    float weight = g[b.a.reduction == GR_REDUCE_NONE ? w.line : 0] * (share ? *share : 1);
    float scale = weight / (1 + n.rest);
    for (int64_t i = w.lane; i < w.end; i += l.lanes) {
        float below = b.logits[w.first + i] - n.peak, slope = expf(below) * scale;
        if (i == label) slope = below == 0 ? -n.rest * scale : slope - weight;
        out[w.first + i] = label < 0 ? 0 : slope;
    }
}

gr_kernel_needs plan_share(const gr_launch *k) {
    bool mean = ((const gr_label_attrs *)k->attrs)->reduction == GR_REDUCE_MEAN;
    return {mean ? sizeof(float) : 0, nullptr};
}

void softmax_loss_grad(const gr_launch *k) {
    batch b = batch_of(k, 1);
    auto *share = (float *)(b.a.reduction == GR_REDUCE_MEAN ? k->workspace : nullptr);
    if (share) reduce_into(k, b, nullptr, share);
    gr_lines l = rows_of(k->in[1]);
    GR_LAUNCH(row_gradients, l.blocks, l.threads, 0, k, l, b, (const float *)k->in[0]->data, share,
              (const normaliser *)k->in[3]->data, (float *)k->out[0]->data, k->fault);
}

} // namespace

GR_CUDA_KERNEL(softmax, GR_FLOATS & ~GR_ONLY(GR_FLOAT64), softmax<false>, only_last_axis);
GR_CUDA_KERNEL(log_softmax, GR_FLOATS & ~GR_ONLY(GR_FLOAT64), softmax<true>, only_last_axis);
GR_CUDA_KERNEL(softmax_loss, GR_ONLY(GR_FLOAT32), softmax_loss, plan_losses);
GR_CUDA_KERNEL(softmax_loss_grad, GR_ONLY(GR_FLOAT32), softmax_loss_grad, plan_share);
