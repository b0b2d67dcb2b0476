/* Cross entropy and its gradient, on rows of logits in float32 or in half precision. */
#include "kernels/cuda/labels.cuh"
#include "kernels/cuda/softmax.cuh"

namespace {

struct batch {
    gr_label_attrs a;
    gr_floats logits;
    const int64_t *labels;
    gr_fault *fault;
};

batch batch_of(const gr_launch *k, int first) {
    return {*(const gr_label_attrs *)k->attrs, gr_floats_of(k->in[first]),
            (const int64_t *)k->in[first + 1]->data, k->fault};
}

GR_DEVICE float loss_of(const batch &b, const gr_line_thread &w, gr_normaliser n, int64_t label) {
    return label < 0 ? 0 : n.peak - b.logits[w.first + label] + log1pf(n.rest);
}

/* weight (softmax(logits) - one_hot(label)). `out` may be the logits. */
GR_DEVICE void write_errors(const gr_lines &l, const gr_line_thread &w, gr_floats logits,
                            gr_normaliser n, int64_t label, float weight, gr_floats out) {
    float scale = weight / (1 + n.rest);
    gr_each_packet(l, w, [&](int64_t column, int64_t count) {
        gr_packet p = logits.load(w.first + column, count);
        int64_t place = label - column;
        GR_EACH_IN_PACKET(i) {
            float below = p.at[i] - n.peak, slope = expf(below) * scale;
            if (i == place) slope = below == 0 ? -n.rest * scale : slope - weight;
            p.at[i] = label < 0 ? 0 : slope;
        }
        out.store(w.first + column, count, p);
    });
}

/* ---- (logits, labels) to (loss, normalisers) ---- */

__global__ void row_losses(gr_lines l, batch b, float *losses, gr_normaliser *normalisers) {
    gr_line_thread w = gr_line_thread_of(l);
    gr_normaliser n = gr_normalise(l, w, b.logits);
    if (!w.live || w.lane > 0) return;
    normalisers[w.line] = n;
    losses[w.line] = loss_of(b, w, n, gr_class_of(b.a, b.labels, w.line, b.fault));
}

struct tally {
    double loss;
    int64_t counted;
};

/* One team reduces the losses. Without them, it gives the share that each has in the result. */
__global__ void reduce_losses(gr_lines l, gr_label_attrs a, const int64_t *labels,
                              const float *losses, float *out) {
    int lane = (int)threadIdx.x;
    tally t = {0, 0};
    for (int64_t row = lane; row < l.length; row += l.lanes) {
        t.loss += losses ? losses[row] : 0;
        t.counted += labels[row] != a.ignore_index;
    }
    t = gr_reduce_line(l, lane, t, [](tally x, tally y) {
        return tally{x.loss + y.loss, x.counted + y.counted};
    });
    int64_t divisor = a.reduction == GR_REDUCE_MEAN ? gr_max(t.counted, 1) : 1;
    if (lane == 0) *out = (float)((losses || l.length == 0 ? t.loss : 1) / (double)divisor);
}

void reduce_into(const gr_launch *k, const gr_view *labels, const float *losses, void *out) {
    gr_lines l = gr_share_lines(1, labels->shape[0], 1, false);
    GR_LAUNCH(reduce_losses, 1, l.threads, 0, k, l, *(const gr_label_attrs *)k->attrs,
              (const int64_t *)labels->data, losses, (float *)out);
}

gr_kernel_needs plan_losses(const gr_launch *k) {
    return {(size_t)gr_count(k->in[1]) * sizeof(float), nullptr};
}

void softmax_loss(const gr_launch *k) {
    batch b = batch_of(k, 0);
    bool reduced = b.a.reduction != GR_REDUCE_NONE;
    auto *losses = (float *)(reduced ? k->workspace : k->out[0]->data);
    if (gr_count(k->in[1]) > 0) {
        gr_lines l = gr_share_rows(k->in[0]);
        GR_LAUNCH(row_losses, l.blocks, l.threads, 0, k, l, b, losses,
                  (gr_normaliser *)k->out[1]->data);
    }
    if (reduced) reduce_into(k, k->in[1], losses, k->out[0]->data);
}

/* ---- (g, logits, labels, normalisers) to the gradient of the logits ---- */

__global__ void row_gradients(gr_lines l, batch b, const float *g, const float *share,
                              const gr_normaliser *normalisers, gr_floats out) {
    gr_line_thread w = gr_line_thread_of(l);
    if (!w.live) return;
    float weight = g[b.a.reduction == GR_REDUCE_NONE ? w.line : 0] * (share ? *share : 1);
    write_errors(l, w, b.logits, normalisers[w.line], gr_class_of(b.a, b.labels, w.line, b.fault),
                 weight, out);
}

gr_kernel_needs plan_share(const gr_launch *k) {
    bool mean = ((const gr_label_attrs *)k->attrs)->reduction == GR_REDUCE_MEAN;
    return {mean ? sizeof(float) : 0, nullptr};
}

void softmax_loss_grad(const gr_launch *k) {
    batch b = batch_of(k, 1);
    auto *share = (float *)(b.a.reduction == GR_REDUCE_MEAN ? k->workspace : nullptr);
    if (share) reduce_into(k, k->in[2], nullptr, share);
    gr_lines l = gr_share_rows(k->in[1]);
    GR_LAUNCH(row_gradients, l.blocks, l.threads, 0, k, l, b, (const float *)k->in[0]->data, share,
              (const gr_normaliser *)k->in[3]->data, gr_floats_of(k->out[0]));
}

/* ---- (logits, labels) to each row's loss, with its gradient in place of the logits ---- */

__global__ void row_errors(gr_lines l, batch b, float *losses) {
    gr_line_thread w = gr_line_thread_of(l);
    gr_normaliser n = gr_normalise(l, w, b.logits);
    int64_t label = w.live ? gr_class_of(b.a, b.labels, w.line, b.fault) : -1;
    if (w.live && w.lane == 0) losses[w.line] = loss_of(b, w, n, label);
    __syncthreads();
    write_errors(l, w, b.logits, n, label, 1, b.logits);
}

void softmax_errors(const gr_launch *k) {
    gr_lines l = gr_share_rows(k->in[0]);
    GR_LAUNCH(row_errors, l.blocks, l.threads, 0, k, l, batch_of(k, 0), (float *)k->out[0]->data);
}

} // namespace

GR_CUDA_KERNEL(softmax_loss, GR_NARROW_FLOATS, softmax_loss, plan_losses);
GR_CUDA_KERNEL(softmax_loss_grad, GR_NARROW_FLOATS, softmax_loss_grad, plan_share);
GR_CUDA_KERNEL(softmax_errors, GR_NARROW_FLOATS, softmax_errors);
