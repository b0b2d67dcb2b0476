/* Elementwise kernels: one for each compute dtype, which is told its formula.
 *
 * These wait for memory, not for arithmetic, so a switch that all threads take alike costs little,
 * and a kernel for each formula and dtype would take minutes to compile. */
#include "kernels/cuda/elementwise.cuh"

#include "kernels/common/formulas.h"

namespace {

enum { OUT, MAX_INPUTS = GR_INDEXER_OPERANDS - 1, WIDTH = 4 };

/* clang-format off */
#define FLOAT_FORMULAS(X) GR_COMMON_FORMULAS(X) GR_FLOAT_FORMULAS(X)
#define INTEGER_FORMULAS(X) GR_COMMON_FORMULAS(X) GR_INTEGER_FORMULAS(X)
#define FLOAT_FORMULAS_WITH_CONSTANTS(X)                                                           \
    GR_COMMON_FORMULAS_WITH_CONSTANTS(X) GR_FLOAT_FORMULAS_WITH_CONSTANTS(X)

#define FLOAT_ID(name, ...) float_##name,
#define INTEGER_ID(name, ...) integer_##name,
enum formula_id {
    IDENTITY,
    FLOAT_FORMULAS(FLOAT_ID) FLOAT_FORMULAS_WITH_CONSTANTS(FLOAT_ID)
    INTEGER_FORMULAS(INTEGER_ID) GR_COMMON_FORMULAS_WITH_CONSTANTS(INTEGER_ID)
};

#define FLOAT_CASE(name, operands, expression) case float_##name: return (T)(expression);
#define INTEGER_CASE(name, operands, expression) case integer_##name: return (T)(expression);
template <class T> __device__ __attribute__((noinline)) T evaluate(formula_id id, T a, T b, T c, T p, T q) {
    if constexpr (std::is_integral_v<T>) switch (id) {
        INTEGER_FORMULAS(INTEGER_CASE) GR_COMMON_FORMULAS_WITH_CONSTANTS(INTEGER_CASE)
        default: break;
    } else switch (id) {
        FLOAT_FORMULAS(FLOAT_CASE) FLOAT_FORMULAS_WITH_CONSTANTS(FLOAT_CASE)
        default: break;
    }
    return a;
}
/* clang-format on */

template <class T> struct operand {
    void *data; /* or NULL, and then every element is `number` */
    gr_dtype dtype;
    T number;
};

/* The first `vectors` threads take WIDTH neighbouring elements each, and the others one. */
template <class T> struct job {
    gr_indexer indexer;
    operand<T> operands[GR_INDEXER_OPERANDS];
    int64_t vectors;
    formula_id id;
    T p, q;
};

bool has_vectors(gr_dtype dtype) {
    return dtype == GR_FLOAT32 || gr_is_half(dtype) || dtype == GR_BOOL || dtype == GR_UINT8;
}

template <class T> GR_DEVICE T load(const operand<T> &x, int64_t offset) {
    return x.data ? gr_load<T>(x.data, x.dtype, offset) : x.number;
}

GR_DEVICE gr_vector<float, WIDTH> load_vector(const operand<float> &x, int64_t offset,
                                              bool repeated) {
    gr_vector<float, WIDTH> values;
    if (!x.data || repeated) {
        float value = load(x, offset);
        for (int i = 0; i < WIDTH; i++) values.at[i] = value;
    } else if (x.dtype == GR_FLOAT32) {
        values = ((const gr_vector<float, WIDTH> *)x.data)[offset / WIDTH];
    } else if (gr_is_half(x.dtype)) {
        gr_vector<uint16_t, WIDTH> bits =
            ((const gr_vector<uint16_t, WIDTH> *)x.data)[offset / WIDTH];
        for (int i = 0; i < WIDTH; i++)
            values.at[i] =
                x.dtype == GR_BFLOAT16 ? gr_from_bfloat16(bits.at[i]) : gr_from_float16(bits.at[i]);
    } else {
        gr_vector<uint8_t, WIDTH> bytes =
            ((const gr_vector<uint8_t, WIDTH> *)x.data)[offset / WIDTH];
        for (int i = 0; i < WIDTH; i++)
            values.at[i] = x.dtype == GR_BOOL ? bytes.at[i] != 0 : bytes.at[i];
    }
    return values;
}

GR_DEVICE void store_vector(const operand<float> &x, int64_t offset,
                            const gr_vector<float, WIDTH> &values) {
    if (x.dtype == GR_FLOAT32) {
        ((gr_vector<float, WIDTH> *)x.data)[offset / WIDTH] = values;
    } else if (gr_is_half(x.dtype)) {
        gr_vector<uint16_t, WIDTH> bits;
        for (int i = 0; i < WIDTH; i++)
            bits.at[i] =
                x.dtype == GR_BFLOAT16 ? gr_to_bfloat16(values.at[i]) : gr_to_float16(values.at[i]);
        ((gr_vector<uint16_t, WIDTH> *)x.data)[offset / WIDTH] = bits;
    } else {
        gr_vector<uint8_t, WIDTH> bytes;
        for (int i = 0; i < WIDTH; i++)
            bytes.at[i] =
                x.dtype == GR_BOOL ? values.at[i] != 0 : gr_convert<uint8_t>(values.at[i]);
        ((gr_vector<uint8_t, WIDTH> *)x.data)[offset / WIDTH] = bytes;
    }
}

GR_DEVICE void map_vector(const job<float> &j, const int64_t *at) {
    gr_vector<float, WIDTH> in[MAX_INPUTS], out;
#pragma unroll
    for (int i = 1; i <= MAX_INPUTS; i++)
        in[i - 1] = load_vector(j.operands[i], at[i], j.indexer.stride[0][i] == 0);
#pragma unroll
    for (int i = 0; i < WIDTH; i++)
        out.at[i] = evaluate(j.id, in[0].at[i], in[1].at[i], in[2].at[i], j.p, j.q);
    store_vector(j.operands[OUT], at[OUT], out);
}

template <class T> __global__ void map(const __grid_constant__ job<T> j) {
    int64_t in_vectors = j.vectors * (WIDTH - 1);
    GR_GRID_LOOP(i, j.indexer.count - in_vectors) {
        int64_t at[GR_INDEXER_OPERANDS];
        gr_offsets(j.indexer, i < j.vectors ? i * WIDTH : i + in_vectors, at);
        if constexpr (std::is_same_v<T, float>)
            if (i < j.vectors) {
                map_vector(j, at);
                continue;
            }
        const operand<T> *x = j.operands;
        gr_store(x[OUT].data, x[OUT].dtype, at[OUT],
                 evaluate(j.id, load(x[1], at[1]), load(x[2], at[2]), load(x[3], at[3]), j.p, j.q));
    }
}

template <class T> void launch(const gr_launch *k, formula_id id, gr_constants constants) {
    const gr_view *views[GR_INDEXER_OPERANDS] = {k->out[0]};
    for (int i = 0; i < k->n_in; i++) views[i + 1] = k->in[i];
    job<T> j = {gr_indexer_for(views, k->n_in + 1), {}, 0, id, (T)constants.p, (T)constants.q};
    bool vectorized =
        std::is_same_v<T, float> && (j.indexer.rank == 1 || j.indexer.size[0] % WIDTH == 0);
    for (int i = 0; i <= k->n_in; i++) {
        const gr_view *x = views[i];
        if (x->is_number) j.operands[i].number = gr_convert<T>(*(const double *)x->data);
        else j.operands[i] = {x->data, x->dtype};
        bool repeated = i != OUT && (x->is_number || j.indexer.stride[0][i] == 0);
        vectorized &=
            repeated || (has_vectors(x->dtype) && gr_is_vectorizable(j.indexer, i, x, WIDTH));
    }
    j.vectors = vectorized ? j.indexer.count / WIDTH : 0;
    int64_t threads = j.indexer.count - j.vectors * (WIDTH - 1);
    GR_LAUNCH(map<T>, gr_blocks(threads), gr_block_for(threads), 0, k, j);
}

void launch_in(gr_dtype compute, const gr_launch *k, formula_id id, gr_constants constants) {
    if (compute == GR_FLOAT32) launch<float>(k, id, constants);
    else if (compute == GR_FLOAT64) launch<double>(k, id, constants);
    else launch<int64_t>(k, id, constants);
}

struct formula {
    formula_id id;
    bool has_constants;
};

void run(const gr_launch *k) {
    const formula *f = (const formula *)k->kernel->data;
    launch_in(k->dtype, k, f->id,
              f->has_constants ? *(const gr_constants *)k->attrs : gr_constants{});
}

/* add and sub may come with scales as further inputs, and then they decompose. */
gr_kernel_needs only_unscaled(const gr_launch *k) {
    return {0, k->n_in > MAX_INPUTS ? "there are too many operands" : nullptr};
}

} // namespace

void gr_convert_elements(const gr_launch *k, gr_dtype compute) {
    launch_in(compute, k, IDENTITY, {});
}

/* clang-format off */
#define REGISTER(id, name, dtypes, has_constants)                                                  \
    static const formula id##_formula = {id, has_constants};                                       \
    GR_CUDA_KERNEL_AS(id, name, dtypes, run, only_unscaled, &id##_formula);
#define FLOATS(name, ...) REGISTER(float_##name, name, GR_WIDE_FLOATS, false)
#define FLOATS_WITH_CONSTANTS(name, ...) REGISTER(float_##name, name, GR_WIDE_FLOATS, true)
#define INTEGERS(name, ...) REGISTER(integer_##name, name, GR_ONLY(GR_INT64), false)
#define INTEGERS_WITH_CONSTANTS(name, ...) REGISTER(integer_##name, name, GR_ONLY(GR_INT64), true)

FLOAT_FORMULAS(FLOATS)
INTEGER_FORMULAS(INTEGERS)
FLOAT_FORMULAS_WITH_CONSTANTS(FLOATS_WITH_CONSTANTS)
GR_COMMON_FORMULAS_WITH_CONSTANTS(INTEGERS_WITH_CONSTANTS)
/* clang-format on */
