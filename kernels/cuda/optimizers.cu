/* The optimizers. They do nothing while a fault waits to be raised, so they never decompose.
 *
 * One launch counts the step of a few dozen parameters and works out their factors, and another
 * updates all those that are dense float32. Any other parameter has a launch of its own. */
#include "kernels/common/optimizers.h"
#include "kernels/cuda/launch.cuh"

namespace {

/* The operands of an element: its gradient, the parameter, and its states. */
enum { GRAD, PARAM, STATE, MAX_OPERANDS = STATE + GR_MAX_STATES };

GR_HOST_DEVICE int operands_of(gr_optimizer rule) { return STATE + gr_states_of(rule); }

template <class T> struct factors { T at[GR_FACTORS]; };

template <class T>
GR_DEVICE void advance(gr_optimizer rule, const factors<T> &f, T (&x)[MAX_OPERANDS]) {
    x[PARAM] = gr_updated(rule, f.at, x[PARAM], x[GRAD], x + STATE);
}

/* A group must fit among a launch's arguments. A block takes a chunk of one parameter. */
constexpr int GROUP = 48, CHUNK = 16 * GR_BLOCK;

struct group {
    gr_optimizer rule;
    int count;
    factors<double> *found; /* for each member */
    const gr_fault *fault;
    struct member {
        double *steps;
        float *data[MAX_OPERANDS];
        int64_t size, first_block;
    } members[GROUP];
};
static_assert(sizeof(group) <= 4000, "CUDA allows 4 KiB of arguments");

__global__ void begin_step(group g, const double *settings) {
    if (g.fault->kind != GR_NO_FAULT) return;
    gr_find_factors(g.rule, settings, *g.members[threadIdx.x].steps += 1, g.found[threadIdx.x].at);
}

template <int N>
GR_DEVICE void update_vector(gr_optimizer rule, const factors<float> &f, const group::member &m,
                             int64_t at) {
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

__global__ void update_dense(group g) {
    if (g.fault->kind != GR_NO_FAULT) return;
    int which = g.count - 1;
    while (g.members[which].first_block > blockIdx.x) which--;
    group::member m = g.members[which];
    factors<float> f;
    for (int i = 0; i < GR_FACTORS; i++) f.at[i] = (float)g.found[which].at[i];
    uintptr_t addresses = 0;
    for (float *data : m.data) addresses |= (uintptr_t)data;
    int64_t begin = (blockIdx.x - m.first_block) * CHUNK, end = gr_min(begin + CHUNK, m.size);
    int64_t vectorized = addresses % sizeof(gr_vector<float, 4>) == 0 ? end - end % 4 : begin;
    for (int64_t at = begin + 4 * threadIdx.x; at < vectorized; at += 4 * GR_BLOCK)
        update_vector<4>(g.rule, f, m, at);
    for (int64_t at = vectorized + threadIdx.x; at < end; at += GR_BLOCK)
        update_vector<1>(g.rule, f, m, at);
}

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

void update_group(const gr_launch *k, gr_optimizer rule, const gr_view *const *inputs, int count) {
    group g = {rule, count, (factors<double> *)k->workspace, k->fault, {}};
    int width = operands_of(rule) + 1;
    int64_t blocks = 0;
    for (int i = 0; i < count; i++) {
        operands views = operands_in(rule, inputs + i * width);
        group::member &m = g.members[i];
        m.steps = (double *)inputs[i * width + GR_UPDATE_STEPS]->data;
        for (int o = 0; o < operands_of(rule); o++) m.data[o] = (float *)views.at[o].data;
        m.size = is_dense(rule, views) ? gr_count(&views.at[PARAM]) : 0;
        m.first_block = blocks;
        blocks += gr_ceil_div(m.size, CHUNK);
    }
    GR_LAUNCH(begin_step, 1, count, 0, k, g, (const double *)k->in[0]->data);
    if (blocks > 0) GR_LAUNCH(update_dense, (unsigned)blocks, GR_BLOCK, 0, k, g);
    for (int i = 0; i < count; i++) {
        int64_t size = gr_count(inputs[i * width + GR_UPDATE_PARAM]);
        if (size > g.members[i].size)
            GR_LAUNCH(update_any, gr_blocks(size), GR_BLOCK, 0, k, rule,
                      operands_in(rule, inputs + i * width), size, g.found + i, k->fault);
    }
}

template <gr_optimizer rule> void update(const gr_launch *k) {
    int width = operands_of(rule) + 1;
    for (int i = 1; i < k->n_in; i += GROUP * width)
        update_group(k, rule, k->in + i, (int)gr_min(GROUP, (k->n_in - i) / width));
}

gr_kernel_needs prepare(const gr_launch *) { return {GROUP * sizeof(factors<double>), nullptr}; }

} // namespace

GR_CUDA_KERNEL(sgd_update, GR_FLOATS, update<GR_SGD>, prepare);
GR_CUDA_KERNEL(adam_update, GR_FLOATS, update<GR_ADAM>, prepare);
GR_CUDA_KERNEL(amsgrad_update, GR_FLOATS, update<GR_AMSGRAD>, prepare);
GR_CUDA_KERNEL(adamax_update, GR_FLOATS, update<GR_ADAMAX>, prepare);
GR_CUDA_KERNEL(adagrad_update, GR_FLOATS, update<GR_ADAGRAD>, prepare);
GR_CUDA_KERNEL(adadelta_update, GR_FLOATS, update<GR_ADADELTA>, prepare);
GR_CUDA_KERNEL(rmsprop_update, GR_FLOATS, update<GR_RMSPROP>, prepare);
