/* Pooling channels-last images of up to three spatial axes. A thread takes a packet of one pixel's
 * channels. A gradient visits the windows that cover its pixel, so no two threads write to one
 * place. */
#include "kernels/cuda/packets.cuh"

namespace {

constexpr int AXES = 3;

struct axis {
    int in, out, size, stride, dilation, before;
};

struct pooling {
    axis along[AXES];
    int64_t channels, packets; /* in a pixel */
};

struct place {
    int64_t image, channel,
        left; /* the packet's first channel, and how many there are from it on */
    int64_t offset;
    int at[AXES];
};

__device__ place place_of(const pooling &p, int64_t i, bool pooled) {
    place found;
    found.channel = gr_divmod(i, p.packets) * GR_PACKET;
    found.left = p.channels - found.channel;
    found.offset = i * p.channels + found.channel;
    for (int a = AXES - 1; a >= 0; a--)
        found.at[a] = (int)gr_divmod(i, pooled ? p.along[a].out : p.along[a].in);
    found.image = i;
    return found;
}

/* A pixel or a window, and the number of the tap that joins it to the thread's own. */
struct link {
    int64_t position;
    int tap;
};

/* Extends a link along axis A and those after it, to each pixel of the window at `from`. */
template <int A, class Visit>
__device__ void each_tap(const pooling &p, const place &from, link so_far, Visit visit) {
    if constexpr (A == AXES) {
        visit(so_far.position * p.channels + from.channel, so_far.tap);
    } else {
        const axis &x = p.along[A];
        for (int t = 0, at = from.at[A] * x.stride - x.before; t < x.size; t++, at += x.dilation)
            if (at >= 0 && at < x.in)
                each_tap<A + 1>(p, from, {so_far.position * x.in + at, so_far.tap * x.size + t},
                                visit);
    }
}

/* The same, to each window that covers the pixel at `from`. */
template <int A, class Visit>
__device__ void each_window(const pooling &p, const place &from, link so_far, Visit visit) {
    if constexpr (A == AXES) {
        visit(so_far.position * p.channels + from.channel, so_far.tap);
    } else {
        const axis &x = p.along[A];
        int padded = from.at[A] + x.before, earliest = padded - (x.size - 1) * x.dilation;
        int at = earliest > 0 ? (earliest + x.stride - 1) / x.stride : 0;
        for (int gap = padded - at * x.stride; gap >= 0 && at < x.out; at++, gap -= x.stride)
            if (gap % x.dilation == 0)
                each_window<A + 1>(
                    p, from, {so_far.position * x.out + at, so_far.tap * x.size + gap / x.dilation},
                    visit);
    }
}

/* The sum of each window; or, if there are winners, its largest: the first of equals. */
__global__ void pool(pooling p, gr_floats x, int32_t *winners, gr_floats y, int64_t count) {
    GR_GRID_LOOP(i, count) {
        place window = place_of(p, i, true);
        gr_packet result = gr_packet_of(winners ? -INFINITY : 0);
        int32_t winner[GR_PACKET] = {};
        bool first = true;
        each_tap<0>(p, window, {window.image, 0}, [&](int64_t at, int tap) {
            gr_packet pixel = x.load(at, window.left);
            GR_EACH_IN_PACKET(c) {
                float value = pixel.at[c];
                bool wins = first || value > result.at[c] || value != value;
                result.at[c] = !winners ? result.at[c] + value : wins ? value : result.at[c];
                if (wins) winner[c] = tap;
            }
            first = false;
        });
        y.store(window.offset, window.left, result);
        GR_EACH_IN_PACKET(c) if (winners && c < window.left) winners[window.offset + c] = winner[c];
    }
}

/* Each pixel gets the gradients of the windows that it won, or of all if there are no winners. */
__global__ void unpool(pooling p, gr_floats g, int32_t *winners, gr_floats out, int64_t count) {
    GR_GRID_LOOP(i, count) {
        place pixel = place_of(p, i, false);
        gr_packet total = gr_packet_of(0);
        each_window<0>(p, pixel, {pixel.image, 0}, [&](int64_t at, int tap) {
            gr_packet share = g.load(at, pixel.left);
            GR_EACH_IN_PACKET(c)
            if (!winners || (c < pixel.left && winners[at + c] == tap)) total.at[c] += share.at[c];
        });
        out.store(pixel.offset, pixel.left, total);
    }
}

/* Positions along an axis, and the numbers of taps, must fit an int with room to spare. */
gr_kernel_needs prepare(const gr_launch *k) {
    const auto *w = (const gr_window *)k->attrs;
    double taps = 1, reach = 0;
    for (int i = 0; i < w->rank; i++) {
        taps *= (double)w->size[i];
        reach = fmax(reach, (double)w->in[i] + (double)w->before[i] +
                                (double)w->out[i] * (double)w->stride[i] +
                                (double)w->size[i] * (double)w->dilation[i]);
    }
    return {0, w->rank > AXES || fmax(taps, reach) > 0x1p30 ? "the window is too large" : nullptr};
}

void run(const gr_launch *k, decltype(pool) kernel, const gr_view *winners) {
    const auto *w = (const gr_window *)k->attrs;
    pooling p;
    p.channels = k->in[0]->shape[1];
    p.packets = gr_ceil_div(p.channels, GR_PACKET);
    for (int a = 0, i = w->rank - AXES; a < AXES; a++, i++)
        p.along[a] = i < 0 ? axis{1, 1, 1, 1, 1, 0}
                           : axis{(int)w->in[i],     (int)w->out[i],      (int)w->size[i],
                                  (int)w->stride[i], (int)w->dilation[i], (int)w->before[i]};
    int64_t count = gr_count(k->out[0]) / p.channels * p.packets;
    GR_LAUNCH(kernel, gr_blocks(count), GR_BLOCK, 0, k, p, gr_floats_of(k->in[0]),
              winners ? (int32_t *)winners->data : nullptr, gr_floats_of(k->out[0]), count);
}

void forward(const gr_launch *k) { run(k, pool, k->n_out > 1 ? k->out[1] : nullptr); }
void backward(const gr_launch *k) { run(k, unpool, k->n_in > 1 ? k->in[1] : nullptr); }

constexpr uint32_t IMAGES = GR_IN(0) | GR_OUT(0);

} // namespace

GR_CUDA_KERNEL(window_max, GR_ONLY(GR_FLOAT32), forward, prepare, IMAGES);
GR_CUDA_KERNEL(window_sum, GR_ONLY(GR_FLOAT32), forward, prepare, IMAGES);
GR_CUDA_KERNEL(window_max_grad, GR_ONLY(GR_FLOAT32), backward, prepare, IMAGES);
GR_CUDA_KERNEL(window_sum_grad, GR_ONLY(GR_FLOAT32), backward, prepare, IMAGES);
