/* Elementwise kernels for any dtypes and strides, an element to a thread. Most launches take the
 * faster way of chain.cu instead. */
#include "kernels/cuda/elementwise.cuh"

#include "kernels/cuda/formulas.cuh"

namespace {

enum { OUT, MAX_INPUTS = GR_INDEXER_OPERANDS - 1 };

template <class T> struct operand {
    void *data; /* or NULL, and then every element is `number` */
    gr_dtype dtype;
    T number;
};

template <class T> struct job {
    gr_indexer indexer;
    operand<T> operands[GR_INDEXER_OPERANDS];
    gr_formula_id id;
    T p, q;
};

template <class T> GR_DEVICE T load(const operand<T> &x, int64_t offset) {
    return x.data ? gr_load<T>(x.data, x.dtype, offset) : x.number;
}

template <class T> __global__ void map(const __grid_constant__ job<T> j) {
    GR_GRID_LOOP(i, j.indexer.count) {
        int64_t at[GR_INDEXER_OPERANDS];
        gr_offsets(j.indexer, i, at);
        const operand<T> *x = j.operands;
        gr_store(
            x[OUT].data, x[OUT].dtype, at[OUT],
            gr_evaluate(j.id, load(x[1], at[1]), load(x[2], at[2]), load(x[3], at[3]), j.p, j.q));
    }
}

template <class T> void launch(const gr_launch *k, gr_formula_id id, gr_constants constants) {
    const gr_view *views[GR_INDEXER_OPERANDS] = {k->out[0]};
    for (int i = 0; i < k->n_in; i++) views[i + 1] = k->in[i];
    job<T> j = {gr_indexer_for(views, k->n_in + 1), {}, id, (T)constants.p, (T)constants.q};
    for (int i = 0; i <= k->n_in; i++) {
        const gr_view *x = views[i];
        if (x->is_number) j.operands[i].number = gr_convert<T>(*(const double *)x->data);
        else j.operands[i] = {x->data, x->dtype};
    }
    GR_LAUNCH(map<T>, gr_blocks(j.indexer.count), gr_block_for(j.indexer.count), 0, k, j);
}

void launch_in(gr_dtype compute, const gr_launch *k, gr_formula_id id, gr_constants constants) {
    if (compute == GR_FLOAT64) launch<double>(k, id, constants);
    else if (compute == GR_INT64) launch<int64_t>(k, id, constants);
    else if (!gr_try_packets(k, id, constants)) launch<float>(k, id, constants);
}

void run(const gr_launch *k) {
    const gr_formula *f = (const gr_formula *)k->kernel->data;
    launch_in(k->dtype, k, f->id,
              f->has_constants ? *(const gr_constants *)k->attrs : gr_constants{});
}

/* add and sub may come with scales as further inputs, and then they decompose. */
gr_kernel_needs only_unscaled(const gr_launch *k) {
    return {0, k->n_in > MAX_INPUTS ? "there are too many operands" : nullptr};
}

} // namespace

void gr_convert_elements(const gr_launch *k, gr_dtype compute) {
    launch_in(compute, k, GR_IDENTITY, {});
}

/* clang-format off */
#define REGISTER(id, name, dtypes, has_constants)                                                  \
    static const gr_formula id##_formula = {id, has_constants};                                    \
    GR_CUDA_KERNEL_AS(id, name, dtypes, run, only_unscaled, GR_ALL_IN | GR_OUT(0), &id##_formula);
#define FLOATS(name, ...) REGISTER(float_##name, name, GR_WIDE_FLOATS, false)
#define FLOATS_WITH_CONSTANTS(name, ...) REGISTER(float_##name, name, GR_WIDE_FLOATS, true)
#define INTEGERS(name, ...) REGISTER(integer_##name, name, GR_ONLY(GR_INT64), false)
#define INTEGERS_WITH_CONSTANTS(name, ...) REGISTER(integer_##name, name, GR_ONLY(GR_INT64), true)

FLOAT_FORMULAS(FLOATS)
INTEGER_FORMULAS(INTEGERS)
FLOAT_FORMULAS_WITH_CONSTANTS(FLOATS_WITH_CONSTANTS)
GR_COMMON_FORMULAS_WITH_CONSTANTS(INTEGERS_WITH_CONSTANTS)
/* clang-format on */
