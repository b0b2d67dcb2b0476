/* Reducing the middle axis of outer x length x inner, and finding where its extremes lie.
 *
 * Both fold each line into a state. The states of a line's pieces are folded by the block that ends
 * last. Floats and halves are folded in float32, since consumer GPUs run float64 at a 64th of its
 * rate. */
#include "kernels/cuda/lines.cuh"
#include "kernels/cuda/packets.cuh"

namespace {

/* A fold has: the State of no elements, `none`; the state of one; `join`; and `result`. */

template <class T> struct converting {
    using Value = T;
    gr_reducer reducer;
    gr_dtype dtype;
    __device__ Value load(const void *x, int64_t at) const {
        if constexpr (std::is_same_v<T, float>) return gr_floats{(void *)x, dtype}[at];
        else return gr_load<T>(x, dtype, at);
    }
    /* NaN beats every number. */
    __device__ bool beats(T a, T b) const {
        return b == b && !(reducer == GR_MAX ? a <= b : a >= b);
    }
};

template <class T> struct float_total : converting<T> {
    using converting<T>::reducer;
    struct State {
        T value, error; /* Neumaier's compensation: what rounding has taken from `value` */
    };
    __device__ State none() const {
        T unbeaten = reducer == GR_MAX ? -INFINITY : INFINITY;
        return {reducer == GR_SUM ? 0 : reducer == GR_PROD ? 1 : unbeaten, 0};
    }
    __device__ State one(T x, int64_t) const { return {x, 0}; }
    __device__ State join(State a, State b) const {
        if (reducer == GR_PROD) return {a.value * b.value, 0};
        if (reducer != GR_SUM) return this->beats(b.value, a.value) ? b : a;
        T sum = a.value + b.value;
        T lost = fabs(a.value) >= fabs(b.value) ? a.value - sum + b.value : b.value - sum + a.value;
        return {sum, a.error + b.error + lost};
    }
    __device__ T result(State s) const { return isfinite(s.value) ? s.value + s.error : s.value; }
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

/* `partial` is outer x pieces x inner. Where there are pieces, a team is a whole block. */
template <class Fold>
__global__ void fold(Fold f, gr_lines l, const void *x, typename Fold::State *partial,
                     unsigned *tickets, void *out, gr_dtype dtype) {
    using State = typename Fold::State;
    auto join = [&](State a, State b) { return f.join(a, b); };
    gr_line_thread w = gr_line_thread_of(l);
    State state = gr_reduce_line(l, w.lane, fold_elements(f, l, w, x), join);
    if (l.pieces > 1) {
        partial += w.outer * l.pieces * l.inner + w.column;
        if (w.live && w.lane == 0) partial[w.piece * l.inner] = state;
        if (!gr_is_last_block(tickets + w.outer * l.strips + w.column / l.width,
                              (unsigned)l.pieces))
            return;
        state = f.none();
        for (int64_t piece = w.lane; w.live && piece < l.pieces; piece += l.lanes)
            state = join(state, partial[piece * l.inner]);
        state = gr_reduce_line(l, w.lane, state, join);
    }
    if (w.live && w.lane == 0) gr_store(out, dtype, w.line, f.result(state));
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
    GR_LAUNCH(fold<Fold>, l.blocks, l.threads, 0, k, f, l, k->in[0]->data,
              (typename Fold::State *)k->workspace, gr_cuda_tickets(), k->out[0]->data,
              k->out[0]->dtype);
}

bool is_narrow(const gr_view *x) { return GR_ONLY(x->dtype) & GR_NARROW_FLOATS; }

/* A product has no compensation, and leaves float32's range more easily. */
void reduce_middle(const gr_launch *k) {
    bool is_product = ((const gr_reducer_attrs *)k->attrs)->reducer == GR_PROD;
    if (k->dtype == GR_INT64) run<whole_total>(k);
    else if (k->dtype == GR_FLOAT32 && is_narrow(k->in[0]) && !is_product)
        run<float_total<float>>(k);
    else run<float_total<double>>(k);
}

void locate_middle(const gr_launch *k) {
    if (is_narrow(k->in[0])) run<extreme<float>>(k);
    else if (gr_is_float(k->in[0]->dtype)) run<extreme<double>>(k);
    else run<extreme<int64_t>>(k);
}

} // namespace

GR_CUDA_KERNEL(reduce_middle, GR_WIDE_FLOATS | GR_ONLY(GR_INT64), reduce_middle, prepare,
               GR_IN(0) | GR_OUT(0));
GR_CUDA_KERNEL(locate_middle, GR_ONLY(GR_INT64), locate_middle, prepare);
