/* Reducing the middle axis of outer x length x inner, and finding where its extremes lie.
 *
 * Both fold each line into a state. The states of a line's pieces are folded by a second launch. */
#include "kernels/cuda/lines.cuh"

namespace {

/* A fold has: the State of no elements, `none`; the state of one; `join`; and `result`. */

/* The usual case, which needs neither a conversion by dtype nor compensation. */
struct float_sum {
    using State = double;
    using Value = float;
    gr_reducer reducer;
    gr_dtype dtype;
    __device__ Value load(const void *x, int64_t at) const { return ((const float *)x)[at]; }
    __device__ State none() const { return 0; }
    __device__ State one(Value x, int64_t) const { return x; }
    __device__ State join(State a, State b) const { return a + b; }
    __device__ double result(State s) const { return s; }
};

template <class T> struct converting {
    using Value = T;
    gr_reducer reducer;
    gr_dtype dtype;
    __device__ Value load(const void *x, int64_t at) const { return gr_load<T>(x, dtype, at); }
    /* NaN beats every number. */
    __device__ bool beats(T a, T b) const {
        return b == b && !(reducer == GR_MAX ? a <= b : a >= b);
    }
};

struct float_total : converting<double> {
    struct State {
        double value, error; /* Neumaier's compensation: what rounding has taken from `value` */
    };
    __device__ State none() const {
        double unbeaten = reducer == GR_MAX ? -INFINITY : INFINITY;
        return {reducer == GR_SUM ? 0 : reducer == GR_PROD ? 1 : unbeaten, 0};
    }
    __device__ State one(Value x, int64_t) const { return {x, 0}; }
    __device__ State join(State a, State b) const {
        if (reducer == GR_PROD) return {a.value * b.value, 0};
        if (reducer != GR_SUM) return beats(b.value, a.value) ? b : a;
        double sum = a.value + b.value;
        double lost =
            fabs(a.value) >= fabs(b.value) ? a.value - sum + b.value : b.value - sum + a.value;
        return {sum, a.error + b.error + lost};
    }
    __device__ double result(State s) const {
        return isfinite(s.value) ? s.value + s.error : s.value;
    }
};

struct whole_total : converting<int64_t> {
    using State = int64_t;
    __device__ State none() const {
        int64_t unbeaten = reducer == GR_MAX ? INT64_MIN : INT64_MAX;
        return reducer == GR_SUM ? 0 : reducer == GR_PROD ? 1 : unbeaten;
    }
    __device__ State one(Value x, int64_t) const { return x; }
    __device__ State join(State a, State b) const {
        if (reducer == GR_SUM) return (int64_t)((uint64_t)a + (uint64_t)b);
        if (reducer == GR_PROD) return (int64_t)((uint64_t)a * (uint64_t)b);
        return beats(b, a) ? b : a;
    }
    __device__ int64_t result(State s) const { return s; }
};

/* The first of equals wins, and so does the first NaN. */
template <class T> struct extreme : converting<T> {
    struct State {
        T value;
        int64_t row; /* -1 for none */
    };
    __device__ State none() const { return {0, -1}; }
    __device__ State one(T x, int64_t row) const { return {x, row}; }
    __device__ State join(State a, State b) const {
        if (a.row < 0 || b.row < 0) return a.row < 0 ? b : a;
        State first = a.row < b.row ? a : b, second = a.row < b.row ? b : a;
        return this->beats(second.value, first.value) ? second : first;
    }
    __device__ int64_t result(State s) const { return s.row; }
};

template <class Fold>
__device__ typename Fold::State fold_elements(const Fold &f, const gr_lines &l,
                                              const gr_line_thread &w, const void *x) {
    typename Fold::State state = f.none();
    int64_t row = w.begin + w.lane;
    for (; row + (GR_LINE_BATCH - 1) * l.lanes < w.end; row += GR_LINE_BATCH * l.lanes) {
        typename Fold::Value values[GR_LINE_BATCH];
        for (int i = 0; i < GR_LINE_BATCH; i++)
            values[i] = f.load(x, w.first + (row + i * l.lanes) * l.inner);
        for (int i = 0; i < GR_LINE_BATCH; i++)
            state = f.join(state, f.one(values[i], row + i * l.lanes));
    }
    for (; row < w.end; row += l.lanes)
        state = f.join(state, f.one(f.load(x, w.first + row * l.inner), row));
    return state;
}

/* Folds `x`; or without it the `partial` states, outer x pieces x inner, of an earlier launch. */
template <class Fold>
__global__ void fold(Fold f, gr_lines l, const void *x, typename Fold::State *partial, void *out,
                     gr_dtype dtype) {
    using State = typename Fold::State;
    gr_line_thread w = gr_line_thread_of(l);
    State state = x ? fold_elements(f, l, w, x) : f.none();
    for (int64_t row = w.lane; !x && row < w.end; row += l.lanes)
        state = f.join(state, partial[w.first + row * l.inner]);
    state = gr_reduce_line(l, w.lane, state, [&](State a, State b) { return f.join(a, b); });
    if (!w.live || w.lane > 0) return;
    if (l.pieces == 1) gr_store(out, dtype, w.line, f.result(state));
    else partial[(w.outer * l.pieces + w.piece) * l.inner + w.column] = state;
}

gr_lines lines_of(const gr_launch *k) {
    const int64_t *shape = k->in[0]->shape;
    return gr_share_lines(shape[0], shape[1], shape[2], true);
}

constexpr size_t LARGEST_STATE = 16;

gr_kernel_needs prepare(const gr_launch *k) {
    gr_lines l = lines_of(k);
    return {l.pieces > 1 ? (size_t)(l.outer * l.pieces * l.inner) * LARGEST_STATE : 0, nullptr};
}

template <class Fold> void run(const gr_launch *k) {
    static_assert(sizeof(typename Fold::State) <= LARGEST_STATE, "the workspace is too small");
    Fold f;
    f.reducer = ((const gr_reducer_attrs *)k->attrs)->reducer;
    f.dtype = k->in[0]->dtype;
    gr_lines l = lines_of(k);
    auto *partial = (typename Fold::State *)k->workspace;
    const void *x = k->in[0]->data, *no_input = nullptr;
    GR_LAUNCH(fold<Fold>, l.blocks, l.threads, 0, k, f, l, x, partial, k->out[0]->data, k->dtype);
    if (l.pieces == 1) return;
    l = gr_share_lines(l.outer, l.pieces, l.inner, false);
    GR_LAUNCH(fold<Fold>, l.blocks, l.threads, 0, k, f, l, no_input, partial, k->out[0]->data,
              k->dtype);
}

void reduce_middle(const gr_launch *k) {
    bool sum = ((const gr_reducer_attrs *)k->attrs)->reducer == GR_SUM;
    if (k->dtype == GR_INT64) run<whole_total>(k);
    else if (sum && k->dtype == GR_FLOAT32 && k->in[0]->dtype == GR_FLOAT32) run<float_sum>(k);
    else run<float_total>(k);
}

void locate_middle(const gr_launch *k) {
    if (gr_is_float(k->in[0]->dtype)) run<extreme<double>>(k);
    else run<extreme<int64_t>>(k);
}

} // namespace

GR_CUDA_KERNEL(reduce_middle, GR_WIDE_FLOATS | GR_ONLY(GR_INT64), reduce_middle, prepare);
GR_CUDA_KERNEL(locate_middle, GR_ONLY(GR_INT64), locate_middle, prepare);
