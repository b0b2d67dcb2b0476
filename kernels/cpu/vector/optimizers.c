/* The optimizers for contiguous float32 parameters: one parallel pass over all of them. */
#include "kernels/common/optimizers.h"
#include "kernels/cpu/vector/vec.h"

/* Updates a range of one parameter's elements. `t` is indexed by GR_UPDATE_*. */
typedef void rule_fn(const double *settings, const gr_view *const *t, gr_range range);

typedef struct optimizer {
    rule_fn *rule;
    gr_optimizer id;
} optimizer;

/* The inputs for each parameter. */
static int width_of(const optimizer *o) { return GR_UPDATE_STATE + gr_states_of(o->id); }

typedef struct parameter {
    const float *grad;
    float *values, *states[GR_MAX_STATES];
    float factors[GR_FACTORS];
} parameter;

GR_INLINE void update_element(gr_optimizer id, const parameter *p, int64_t i) {
    float states[GR_MAX_STATES] = {0};
    for (int j = 0; j < gr_states_of(id); j++) states[j] = p->states[j][i];
    float value = gr_updated(id, p->factors, p->values[i], p->grad[i], states);
    for (int j = 0; j < gr_states_of(id); j++) p->states[j][i] = states[j];
    p->values[i] = value;
}

/* Inlined with a constant `id`, this is a loop of one formula, which vectorises. */
GR_INLINE void update_range(gr_optimizer id, const double *settings, const gr_view *const *t,
                            gr_range range) {
    parameter p = {t[GR_UPDATE_GRAD]->data, t[GR_UPDATE_PARAM]->data};
    double factors[GR_FACTORS];
    gr_find_factors(id, settings, *(const double *)t[GR_UPDATE_STEPS]->data, factors);
    for (int j = 0; j < GR_FACTORS; j++) p.factors[j] = (float)factors[j];
    for (int j = 0; j < gr_states_of(id); j++) p.states[j] = t[GR_UPDATE_STATE + j]->data;
#pragma omp simd
    for (int64_t i = range.begin; i < range.end; i++) update_element(id, &p, i);
}

/* Each parameter is shared among the parts, as the GEMM that made its gradient was. */
static void update_part(void *launch, gr_part part) {
    const gr_launch *k = launch;
    const optimizer *o = k->kernel->data;
    for (int i = 1, turn = 0; i < k->n_in; i += width_of(o)) {
        int64_t count = gr_count(k->in[i]);
        gr_range range = gr_share(count, 256, part);
        if (count < GR_PART_WORK / 4)
            range = (gr_range){0, turn++ % part.count == part.index ? count : 0};
        if (range.begin < range.end) o->rule(k->in[0]->data, k->in + i, range);
    }
}

static bool is_dense_float32(const gr_view *x) {
    for (int64_t axis = x->rank - 1, extent = 1; axis >= 0; extent *= x->shape[axis--])
        if (x->shape[axis] != 1 && x->stride[axis] != extent) return false;
    return x->dtype == GR_FLOAT32;
}

static gr_kernel_needs prepare(const gr_launch *k) {
    const optimizer *o = k->kernel->data;
    for (int i = 1; i < k->n_in; i++)
        if ((i - 1) % width_of(o) != GR_UPDATE_STEPS && !is_dense_float32(k->in[i]))
            return (gr_kernel_needs){.refusal = "not all dense float32"};
    return (gr_kernel_needs){0};
}

static void update(const gr_launch *k) {
    const optimizer *o = k->kernel->data;
    int64_t elements = 0;
    for (int i = 1; i < k->n_in; i += width_of(o)) {
        *(double *)k->in[i + GR_UPDATE_STEPS]->data += 1;
        elements += gr_count(k->in[i]);
    }
    gr_parallel(gr_parts(k, 4 * elements), update_part, (void *)k);
}

#define UPDATE_KERNEL(name, id)                                                                    \
    static void name(const double *settings, const gr_view *const *t, gr_range range) {            \
        update_range(id, settings, t, range);                                                      \
    }                                                                                              \
    GR_CPU_KERNEL(name##_update, GR_ONLY(GR_FLOAT32), update, prepare,                             \
                  &(const optimizer){name, id}, .flushes = true)
UPDATE_KERNEL(sgd, GR_SGD);
UPDATE_KERNEL(adam, GR_ADAM);
UPDATE_KERNEL(amsgrad, GR_AMSGRAD);
UPDATE_KERNEL(adamax, GR_ADAMAX);
UPDATE_KERNEL(adagrad, GR_ADAGRAD);
UPDATE_KERNEL(adadelta, GR_ADADELTA);
UPDATE_KERNEL(rmsprop, GR_RMSPROP);
