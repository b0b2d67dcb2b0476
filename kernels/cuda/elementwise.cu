/* Elementwise kernels: one for each compute dtype, which is told its formula.
 *
 * These wait for memory, not for arithmetic, so a switch that all threads take alike costs little,
 * and a kernel for each formula and dtype would take minutes to compile. */
#include "kernels/cuda/elementwise.cuh"

#include "kernels/common/formulas.h"

namespace {

enum { OUT, MAX_INPUTS = GR_INDEXER_OPERANDS - 1, PACK = 4 };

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

/* The first `packs` threads take PACK neighbouring elements each, and the others one. */
template <class T> struct job {
    gr_indexer indexer;
    operand<T> operands[GR_INDEXER_OPERANDS];
    int64_t packs;
    formula_id id;
    T p, q;
};

template <class T> struct alignas(PACK * sizeof(T)) pack { T at[PACK]; };

bool has_packs(gr_dtype dtype) {
    return dtype == GR_FLOAT32 || gr_is_half(dtype) || dtype == GR_BOOL || dtype == GR_UINT8;
}

template <class T> GR_DEVICE T load(const operand<T> &x, int64_t offset) {
    return x.data ? gr_load<T>(x.data, x.dtype, offset) : x.number;
}

GR_DEVICE pack<float> load_pack(const operand<float> &x, int64_t offset, bool repeated) {
    pack<float> values;
    if (!x.data || repeated) {
        float value = load(x, offset);
        for (int i = 0; i < PACK; i++) values.at[i] = value;
    } else if (x.dtype == GR_FLOAT32) {
        values = ((const pack<float> *)x.data)[offset / PACK];
    } else if (gr_is_half(x.dtype)) {
        pack<uint16_t> bits = ((const pack<uint16_t> *)x.data)[offset / PACK];
        for (int i = 0; i < PACK; i++)
            values.at[i] =
                x.dtype == GR_BFLOAT16 ? gr_from_bfloat16(bits.at[i]) : gr_from_float16(bits.at[i]);
    } else {
        pack<uint8_t> bytes = ((const pack<uint8_t> *)x.data)[offset / PACK];
        for (int i = 0; i < PACK; i++)
            values.at[i] = x.dtype == GR_BOOL ? bytes.at[i] != 0 : bytes.at[i];
    }
    return values;
}

GR_DEVICE void store_pack(const operand<float> &x, int64_t offset, const pack<float> &values) {
    if (x.dtype == GR_FLOAT32) {
        ((pack<float> *)x.data)[offset / PACK] = values;
    } else if (gr_is_half(x.dtype)) {
        pack<uint16_t> bits;
        for (int i = 0; i < PACK; i++)
            bits.at[i] =
                x.dtype == GR_BFLOAT16 ? gr_to_bfloat16(values.at[i]) : gr_to_float16(values.at[i]);
        ((pack<uint16_t> *)x.data)[offset / PACK] = bits;
    } else {
        pack<uint8_t> bytes;
        for (int i = 0; i < PACK; i++)
            bytes.at[i] =
                x.dtype == GR_BOOL ? values.at[i] != 0 : gr_convert<uint8_t>(values.at[i]);
        ((pack<uint8_t> *)x.data)[offset / PACK] = bytes;
    }
}

GR_DEVICE void map_pack(const job<float> &j, const int64_t *at) {
    pack<float> in[MAX_INPUTS], out;
#pragma unroll
    for (int i = 1; i <= MAX_INPUTS; i++)
        in[i - 1] = load_pack(j.operands[i], at[i], j.indexer.stride[0][i] == 0);
#pragma unroll
    for (int i = 0; i < PACK; i++)
        out.at[i] = evaluate(j.id, in[0].at[i], in[1].at[i], in[2].at[i], j.p, j.q);
    store_pack(j.operands[OUT], at[OUT], out);
}

template <class T> __global__ void map(const __grid_constant__ job<T> j) {
    int64_t in_packs = j.packs * (PACK - 1);
    GR_GRID_LOOP(i, j.indexer.count - in_packs) {
        int64_t at[GR_INDEXER_OPERANDS];
        gr_offsets(j.indexer, i < j.packs ? i * PACK : i + in_packs, at);
        if constexpr (std::is_same_v<T, float>)
            if (i < j.packs) {
                map_pack(j, at);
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
    bool packed =
        std::is_same_v<T, float> && (j.indexer.rank == 1 || j.indexer.size[0] % PACK == 0);
    for (int i = 0; i <= k->n_in; i++) {
        const gr_view *x = views[i];
        if (x->is_number) j.operands[i].number = gr_convert<T>(*(const double *)x->data);
        else j.operands[i] = {x->data, x->dtype};
        bool repeated = i != OUT && (x->is_number || j.indexer.stride[0][i] == 0);
        packed &= repeated || (has_packs(x->dtype) && gr_is_vectorizable(j.indexer, i, x, PACK));
    }
    j.packs = packed ? j.indexer.count / PACK : 0;
    int64_t threads = j.indexer.count - j.packs * (PACK - 1);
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
