/* Running a cuDNN graph one operation at a time, in float64. It knows nothing of attention, so the
 * results show what the back end's graphs mean by the documentation of each operation. */
#include "spec/cuda/cudnn_graph.h"

#include <math.h>

#include "spec/cuda/internal.h"

namespace emulation::cudnn {
namespace {

/* A tensor's elements, in row-major order of its sizes. */
using values = std::vector<double>;

const long planted_fault = setting("GRAIN_EMULATED_BAD_CUDNN", 0);

/* ---- Convolutions ---- */

int64_t positions_of(const tensor &t) { return gr_product_of(t.size + 2, (int)t.rank - 2); }

/* Where each element lies, in row-major order of the sizes. */
std::vector<int64_t> offsets_of(const tensor &t) {
    std::vector<int64_t> offsets(gr_product_of(t.size, (int)t.rank));
    for (size_t i = 0; i < offsets.size(); i++)
        for (int64_t axis = t.rank - 1, rest = i; axis >= 0; rest /= t.size[axis--])
            offsets[i] += rest % t.size[axis] * t.stride[axis];
    return offsets;
}

/* The position of x that a tap of a position of y meets, or -1 in the padding. */
int64_t source_of(const operation &c, int64_t position, int64_t tap) {
    int64_t source = 0, step = 1;
    for (int64_t i = c.w.rank - 1; i >= 0; i--) {
        int64_t in = c.tensors[X].size[2 + i], taps = c.tensors[W].size[2 + i],
                out = c.tensors[Y].size[2 + i];
        int64_t t = c.w.flipped ? taps - 1 - tap % taps : tap % taps;
        int64_t at = position % out * c.w.stride[i] + t * c.w.dilation[i] - c.w.before[i];
        if (at < 0 || at >= in) return -1;
        source += at * step;
        step *= in, tap /= taps, position /= out;
    }
    return source;
}

/* Each term x w of y adds to whichever of the three is the result. */
void convolve(const operation &c, values *all) {
    const tensor &x = c.tensors[X], &w = c.tensors[W], &y = c.tensors[Y];
    int64_t ins = positions_of(x), taps = positions_of(w), outs = positions_of(y);
    int64_t channels = w.size[1], per_group = y.size[1] / (x.size[1] / channels);
    int first = (c.result + 1) % TENSORS, second = (c.result + 2) % TENSORS;
    double *result = all[c.result].data(), *a = all[first].data(), *b = all[second].data();
    for (int64_t pair = 0; pair < outs * taps; pair++) {
        int64_t position = pair / taps, tap = pair % taps, source = source_of(c, position, tap);
        for (int64_t n = 0; n < x.size[0] && source >= 0; n++)
            for (int64_t k = 0; k < y.size[1]; k++) {
                int64_t at[] = {(n * x.size[1] + k / per_group * channels) * ins + source,
                                k * channels * taps + tap, (n * y.size[1] + k) * outs + position};
                const int64_t step[] = {ins, taps, 0};
                for (int64_t i = 0; i < channels; i++)
                    result[at[c.result] + i * step[c.result]] +=
                        a[at[first] + i * step[first]] * b[at[second] + i * step[second]];
            }
    }
}

/* ---- The other operations, on four axes ---- */

/* Calls visit(i, place) for each element. */
template <class Visit> void each_place(const tensor &t, Visit visit) {
    int64_t i = 0, at[4];
    for (at[0] = 0; at[0] < t.size[0]; at[0]++)
        for (at[1] = 0; at[1] < t.size[1]; at[1]++)
            for (at[2] = 0; at[2] < t.size[2]; at[2]++)
                for (at[3] = 0; at[3] < t.size[3]; at[3]++) visit(i++, at);
}

/* The element of `t` that serves a place in `whole`. Along a shorter axis, each serves a run. */
int64_t index_in(const tensor &t, const tensor &whole, const int64_t *at) {
    int64_t i = 0;
    for (int axis = 0; axis < 4; axis++) {
        int64_t size = t.size[axis];
        i = i * size + (size == whole.size[axis] ? at[axis]
                        : size == 1              ? 0
                                                 : at[axis] / (whole.size[axis] / size));
    }
    return i;
}

void multiply(const operation &op, values *all) {
    const tensor &b = op.tensors[1], &y = op.tensors[2];
    int64_t depth = b.size[2], columns = y.size[3], group = y.size[1] / b.size[1];
    for (int64_t row = 0; row < gr_product_of(y.size, 3); row++) {
        const double *right = &all[1][row / y.size[2] / group * depth * columns];
        for (int64_t d = 0; d < depth; d++)
            for (int64_t column = 0; column < columns; column++)
                all[2][row * columns + column] +=
                    all[0][row * depth + d] * right[d * columns + column];
    }
}

double evaluate(const operation &op, const double *x, const int64_t *at) {
    switch (op.mode) {
    case CUDNN_POINTWISE_IDENTITY: return x[0] * (planted_fault == 3 ? 2 : 1);
    case CUDNN_POINTWISE_EXP: return exp(x[0]);
    case CUDNN_POINTWISE_LOG: return log(x[0]);
    case CUDNN_POINTWISE_ADD: return x[0] + x[1];
    case CUDNN_POINTWISE_SUB: return x[0] - x[1];
    case CUDNN_POINTWISE_MUL: return x[0] * x[1];
    case CUDNN_POINTWISE_DIV: return x[0] / x[1];
    case CUDNN_POINTWISE_CMP_GE: return x[0] + (planted_fault == 1) >= x[1];
    case CUDNN_POINTWISE_BINARY_SELECT: return x[2] != 0 ? x[0] : x[1];
    case CUDNN_POINTWISE_GEN_INDEX: return (double)at[op.axis];
    default: emulated_violation("cuDNN's pointwise mode %d has no stand-in", op.mode);
    }
}

void map(const operation &op, values *all) {
    const tensor &y = op.tensors[op.result];
    each_place(y, [&](int64_t i, const int64_t *at) {
        double x[3] = {};
        for (int j = 0; j < op.result; j++) x[j] = all[j][index_in(op.tensors[j], y, at)];
        all[op.result][i] = evaluate(op, x, at);
    });
}

void reduce(const operation &op, values *all) {
    bool is_sum = op.mode == CUDNN_REDUCE_TENSOR_ADD;
    all[1].assign(all[1].size(), is_sum ? 0 : -INFINITY);
    each_place(op.tensors[0], [&](int64_t i, const int64_t *at) {
        double &total = all[1][index_in(op.tensors[1], op.tensors[0], at)];
        total = is_sum ? total + all[0][i] : fmax(total, all[0][i]);
    });
}

/* Any generator will do that depends on the seed, the offset and the place. This is SplitMix64. */
void draw(const operation &op, const bindings &bound, values &y) {
    auto word = [&](int i) { return *(const uint64_t *)bound.addresses.at(op.tensors[i].id); };
    for (size_t i = 0; i < y.size(); i++) {
        uint64_t z = word(0) + (word(1) + i) * 0x9e3779b97f4a7c15U;
        z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9U;
        z = (z ^ z >> 27) * 0x94d049bb133111ebU;
        y[i] = (double)((z ^ z >> 31) >> 11) * 0x1p-53 < op.probability;
    }
}

/* ---- A whole graph ---- */

struct execution {
    const bindings &bound;
    bool tf32;
    std::map<int64_t, values> virtual_memory; /* by the tensor's id, and then by offset */

    values load(const tensor &t) {
        if (t.by_value) return {bound.numbers.at(t.id)};
        if (t.is_virtual && !virtual_memory.count(t.id))
            emulated_violation("a virtual cuDNN tensor is read before it is written");
        const void *data = t.is_virtual ? virtual_memory[t.id].data() : bound.addresses.at(t.id);
        values x;
        for (int64_t at : offsets_of(t))
            x.push_back(read(data, t.is_virtual ? GR_FLOAT64 : t.dtype, at, tf32));
        return x;
    }

    /* `layout` says where the values go, and `t` what they are rounded to. */
    void store(const tensor &t, const tensor &layout, const values &x) {
        const double *next = x.data();
        if (t.is_virtual) virtual_memory[t.id].resize(t.extent());
        double *own = t.is_virtual ? virtual_memory[t.id].data() : nullptr;
        void *data = own ? nullptr : bound.addresses.at(t.id);
        for (int64_t at : offsets_of(layout)) {
            if (!own) write(data, t.dtype, at, *next++);
            else if (!gr_is_float(t.dtype)) own[at] = *next++;
            else write(own + at, t.dtype, 0, *next++), own[at] = read(own + at, t.dtype, 0);
        }
    }

    void run(const operation &op) {
        const tensor &y = op.tensors[op.result];
        values all[4];
        for (int i = 0; i < (int)op.tensors.size() && op.what != RANDOM; i++)
            if (i != op.result) all[i] = load(op.tensors[i]);
        all[op.result].resize(gr_product_of(y.size, (int)y.rank));
        switch (op.what) {
        case CONVOLUTION: convolve(op, all); break;
        case MATMUL: multiply(op, all); break;
        case POINTWISE: map(op, all); break;
        case REDUCTION: reduce(op, all); break;
        case RANDOM: draw(op, bound, all[op.result]); break;
        case RESHAPE: /* the same memory, under other sizes and strides */
            for (double &x : all[0]) x *= planted_fault == 2 ? 2 : 1;
            return store(y, op.tensors[0], all[0]);
        }
        store(y, y, all[op.result]);
    }
};

} // namespace

void run_graph(const std::vector<operation> &graph, const bindings &bound, bool tf32) {
    execution e = {bound, tf32};
    for (const operation &op : graph) e.run(op);
}

} // namespace emulation::cudnn
