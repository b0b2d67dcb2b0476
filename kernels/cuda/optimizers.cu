/* The optimizers. They do nothing while a fault waits to be raised, so they never decompose.
 *
 * A tiny launch counts each parameter's step and works out its factors. Then one launch updates
 * all those that are dense float32. Any other parameter has a launch of its own. */
#include "kernels/common/optimizers.h"
#include "kernels/cuda/batch.cuh"

namespace {

/* The operands of an element: its gradient, the parameter, and its states. */
enum { GRAD, PARAM, STATE, MAX_OPERANDS = STATE + GR_MAX_STATES };

GR_HOST_DEVICE int operands_of(gr_optimizer rule) { return STATE + gr_states_of(rule); }

template <class T> struct factors { T at[GR_FACTORS]; };

template <class T>
GR_DEVICE void advance(gr_optimizer rule, const factors<T> &f, T (&x)[MAX_OPERANDS]) {
    x[PARAM] = gr_updated(rule, f.at, x[PARAM], x[GRAD], x + STATE);
}

struct counting {
    gr_optimizer rule;
    const double *settings;
    factors<double> *found; /* for each parameter */
    const gr_fault *fault;

    struct member {
        double *steps;
        int64_t size; /* 1 */
    };

    __device__ void operator()(const member &m, gr_chunk chunk) const {
        if (threadIdx.x == 0 && fault->kind == GR_NO_FAULT)
            gr_find_factors(rule, settings, *m.steps += 1, found[chunk.number].at);
    }
};

struct updating {
    gr_optimizer rule;
    const gr_fault *fault;

    struct member {
        float *data[MAX_OPERANDS];
        const factors<double> *found;
        int64_t size;
    };

    template <int N>
    __device__ void update(const factors<float> &f, const member &m, int64_t at) const {
        gr_vector<float, N> vectors[MAX_OPERANDS] = {};
#pragma unroll
        for (int o = 0; o < MAX_OPERANDS; o++)
            if (o < operands_of(rule)) vectors[o] = *(gr_vector<float, N> *)(m.data[o] + at);
#pragma unroll
        for (int i = 0; i < N; i++) {
            float x[MAX_OPERANDS];
            for (int o = 0; o < MAX_OPERANDS; o++) x[o] = vectors[o].at[i];
            advance(rule, f, x);
            for (int o = 0; o < MAX_OPERANDS; o++) vectors[o].at[i] = x[o];
        }
#pragma unroll
        for (int o = PARAM; o < MAX_OPERANDS; o++)
            if (o < operands_of(rule)) *(gr_vector<float, N> *)(m.data[o] + at) = vectors[o];
    }

    __device__ void operator()(const member &m, gr_chunk chunk) const {
        if (fault->kind != GR_NO_FAULT) return;
        factors<float> f;
        for (int i = 0; i < GR_FACTORS; i++) f.at[i] = (float)m.found->at[i];
        uintptr_t addresses = 0;
        for (float *data : m.data) addresses |= (uintptr_t)data;
        bool aligned = addresses % sizeof(gr_vector<float, 4>) == 0;
        int64_t vectorized = aligned ? chunk.end - chunk.end % 4 : chunk.begin;
        for (int64_t at = chunk.begin + 4 * threadIdx.x; at < vectorized; at += 4 * blockDim.x)
            update<4>(f, m, at);
        for (int64_t at = vectorized + threadIdx.x; at < chunk.end; at += blockDim.x)
            update<1>(f, m, at);
    }
};

struct operands {
    gr_view at[MAX_OPERANDS];
};

__global__ void update_any(gr_optimizer rule, operands views, int64_t count,
                           const factors<double> *found, const gr_fault *fault) {
    if (fault->kind != GR_NO_FAULT) return;
    GR_GRID_LOOP(i, count) {
        double x[MAX_OPERANDS] = {};
#pragma unroll 1
        for (int o = 0; o < operands_of(rule); o++)
            x[o] = gr_load<double>(views.at[o].data, views.at[o].dtype, gr_offset(views.at[o], i));
        advance(rule, *found, x);
#pragma unroll 1
        for (int o = PARAM; o < operands_of(rule); o++)
            gr_store(views.at[o].data, views.at[o].dtype, gr_offset(views.at[o], i), x[o]);
    }
}

/* `t` is indexed by GR_UPDATE_*. */
operands operands_in(gr_optimizer rule, const gr_view *const *t) {
    operands views = {{*t[GR_UPDATE_GRAD], *t[GR_UPDATE_PARAM]}};
    for (int o = STATE; o < operands_of(rule); o++) views.at[o] = *t[GR_UPDATE_STATE + o - STATE];
    return views;
}

/* Whether all are float32 and fill their memory in one order. */
bool is_dense(gr_optimizer rule, const operands &views) {
    for (int o = 0; o < operands_of(rule); o++) {
        gr_indexer indexer = gr_indexer_for({&views.at[PARAM], &views.at[o]});
        bool in_step = indexer.rank == 1 && indexer.stride[0][0] == 1 && indexer.stride[0][1] == 1;
        if (views.at[o].dtype != GR_FLOAT32 || (indexer.count > 1 && !in_step)) return false;
    }
    return true;
}

template <gr_optimizer rule> void update(const gr_launch *k) {
    int width = operands_of(rule) + 1, count = (k->n_in - 1) / width;
    auto *found = (factors<double> *)k->workspace;
    auto inputs_of = [=](int i) { return k->in + 1 + i * width; };
    gr_launch_batch(k, counting{rule, (const double *)k->in[0]->data, found, k->fault}, count,
                    [=](int i) {
                        return counting::member{(double *)inputs_of(i)[GR_UPDATE_STEPS]->data, 1};
                    });
    gr_launch_batch(k, updating{rule, k->fault}, count, [=](int i) {
        operands views = operands_in(rule, inputs_of(i));
        updating::member m = {{}, found + i, gr_count(&views.at[PARAM])};
        for (int o = 0; o < operands_of(rule); o++) m.data[o] = (float *)views.at[o].data;
        if (m.size == 0 || is_dense(rule, views)) return m;
        GR_LAUNCH(update_any, gr_blocks(m.size), GR_BLOCK, 0, k, rule, views, m.size, m.found,
                  k->fault);
        return updating::member{};
    });
}

gr_kernel_needs prepare(const gr_launch *k) { return {k->n_in * sizeof(factors<double>), nullptr}; }

} // namespace

GR_CUDA_KERNEL(sgd_update, GR_FLOATS, update<GR_SGD>, prepare);
GR_CUDA_KERNEL(adam_update, GR_FLOATS, update<GR_ADAM>, prepare);
GR_CUDA_KERNEL(amsgrad_update, GR_FLOATS, update<GR_AMSGRAD>, prepare);
GR_CUDA_KERNEL(adamax_update, GR_FLOATS, update<GR_ADAMAX>, prepare);
GR_CUDA_KERNEL(adagrad_update, GR_FLOATS, update<GR_ADAGRAD>, prepare);
GR_CUDA_KERNEL(adadelta_update, GR_FLOATS, update<GR_ADADELTA>, prepare);
GR_CUDA_KERNEL(rmsprop_update, GR_FLOATS, update<GR_RMSPROP>, prepare);
