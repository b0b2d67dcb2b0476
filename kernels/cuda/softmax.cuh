/* The rows of softmax and of cross entropy, with a team of threads for each.
 *
 * The peak and the total come from one pass, in which a total is rescaled when its peak rises. */
#pragma once

#include "kernels/cuda/lines.cuh"
#include "kernels/cuda/packets.cuh"

/* A lane takes a packet at a time, where gr_share_lines expects a batch. */
static inline gr_lines gr_share_rows(const gr_view *x) {
    int64_t length = x->shape[x->rank - 1];
    gr_lines l = gr_share_lines(gr_product_of(x->shape, x->rank - 1),
                                gr_ceil_div(length, GR_PACKET) * GR_LINE_BATCH, 1, false);
    l.length = l.span = length;
    return l;
}

/* Calls visit(column, count) for each of a thread's packets. They start at multiples of a packet
 * in the whole tensor, so a row of any length is read in aligned ones, apart from its ends. */
template <class Visit>
GR_DEVICE void gr_each_packet(const gr_lines &l, const gr_line_thread &w, Visit visit) {
    for (int64_t at = w.lane * GR_PACKET - w.first % GR_PACKET; w.live && at < w.end;
         at += l.lanes * GR_PACKET)
        visit(gr_max(at, 0), gr_min(at + GR_PACKET, w.end) - gr_max(at, 0));
}

/* softmax(x) = exp(x - peak) / (1 + rest). The peak's own term is kept apart, so that the logarithm
 * of a probability near 1 keeps its digits. A NaN among the values ends up in `rest`. */
struct gr_normaliser {
    float peak, rest;

    __device__ float shift() const { return peak == -INFINITY ? 0 : peak; }

    __device__ gr_normaliser with(gr_normaliser other) const {
        gr_normaliser high = other.peak > peak ? other : *this,
                      low = other.peak > peak ? *this : other;
        return {high.peak, high.rest + (1 + low.rest) * expf(low.peak - high.shift())};
    }
};

/* A masked row gets {0, 0}. */
GR_DEVICE gr_normaliser gr_normalise(const gr_lines &l, const gr_line_thread &w, gr_floats x) {
    gr_normaliser n = {-INFINITY, 0};
    gr_each_packet(l, w, [&](int64_t column, int64_t count) {
        gr_packet p = x.load(w.first + column, count, -INFINITY);
        gr_normaliser own = {-INFINITY, 0};
        GR_EACH_IN_PACKET(i) own.peak = fmaxf(own.peak, p.at[i]);
        bool met_peak = false;
        GR_EACH_IN_PACKET(i) {
            bool is_peak = !met_peak && p.at[i] == own.peak;
            own.rest += is_peak ? 0 : expf(p.at[i] - own.shift());
            met_peak |= is_peak;
        }
        n = n.with(own);
    });
    n = gr_reduce_line(l, w.lane, n, [](gr_normaliser a, gr_normaliser b) { return a.with(b); });
    return {n.shift(), n.peak == INFINITY ? NAN : n.rest};
}
