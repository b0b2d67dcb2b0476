/* Describing a graph of operations to cuDNN's back-end interface, and choosing an engine for it. */
#include "kernels/cuda/cudnn_plan.h"

enum { MAX_CANDIDATES = 128 };

/* ---- Descriptors ---- */

static bool ok(const gr_descriptors *d) { return d->status == CUDNN_STATUS_SUCCESS; }

void gr_begin_descriptor(gr_descriptors *d, cudnnBackendDescriptorType_t type) {
    if (ok(d)) d->status = cudnnBackendCreateDescriptor(type, &d->at[d->count]);
    if (ok(d)) d->count++;
}

void gr_set_values(gr_descriptors *d, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    if (ok(d)) d->status = cudnnBackendSetAttribute(d->at[d->count - 1], name, type, count, values);
}

void gr_set_integer(gr_descriptors *d, cudnnBackendAttributeName_t name, int64_t value) {
    gr_set_values(d, name, CUDNN_TYPE_INT64, 1, &value);
}

void gr_set_type(gr_descriptors *d, cudnnBackendAttributeName_t name, gr_dtype dtype) {
    static const cudnnDataType_t types[GR_DTYPE_COUNT] = {
        [GR_BOOL] = CUDNN_DATA_BOOLEAN,      [GR_INT32] = CUDNN_DATA_INT32,
        [GR_INT64] = CUDNN_DATA_INT64,       [GR_FLOAT16] = CUDNN_DATA_HALF,
        [GR_BFLOAT16] = CUDNN_DATA_BFLOAT16, [GR_FLOAT32] = CUDNN_DATA_FLOAT,
        [GR_FLOAT64] = CUDNN_DATA_DOUBLE};
    gr_set_values(d, name, CUDNN_TYPE_DATA_TYPE, 1, &types[dtype]);
}

void gr_set_part(gr_descriptors *d, cudnnBackendAttributeName_t name, gr_descriptor part) {
    gr_set_values(d, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (const void *)&part);
}

gr_descriptor gr_finish_descriptor(gr_descriptors *d) {
    if (ok(d)) d->status = cudnnBackendFinalize(d->at[d->count - 1]);
    return ok(d) ? d->at[d->count - 1] : NULL;
}

/* Destroys all but the first `count`, and forgets any failure. */
static void keep_only(gr_descriptors *d, int count) {
    while (d->count > count) cudnnBackendDestroyDescriptor(d->at[--d->count]);
    d->status = CUDNN_STATUS_SUCCESS;
}

static int64_t id_of(int number) { return number + 1; }

gr_descriptor gr_describe_tensor(gr_descriptors *d, const gr_view *x, int number,
                                 gr_residence residence) {
    gr_begin_descriptor(d, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    gr_set_type(d, CUDNN_ATTR_TENSOR_DATA_TYPE, x->dtype);
    gr_set_values(d, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, x->rank, x->shape);
    gr_set_values(d, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, x->rank, x->stride);
    gr_set_integer(d, CUDNN_ATTR_TENSOR_UNIQUE_ID, id_of(number));
    gr_set_integer(d, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, GR_CUDNN_ALIGNMENT);
    if (residence != GR_ON_DEVICE)
        gr_set_values(d,
                      residence == GR_VIRTUAL ? CUDNN_ATTR_TENSOR_IS_VIRTUAL
                                              : CUDNN_ATTR_TENSOR_IS_BY_VALUE,
                      CUDNN_TYPE_BOOLEAN, 1, &(bool){true});
    return gr_finish_descriptor(d);
}

/* ---- The engine ---- */

/* Returns how many values were read. A descriptor is read into one that exists already. */
static int64_t get(gr_descriptors *d, gr_descriptor from, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t most, void *values) {
    int64_t count = 0;
    if (ok(d)) d->status = cudnnBackendGetAttribute(from, name, type, most, &count, values);
    return ok(d) ? gr_min(count, most) : 0;
}

/* An engine must lose no precision. On float32, tensor cores mean TF32.
 * Winograd's method and the FFT spread an outlier's rounding, or a NaN, beyond its windows. */
static bool is_acceptable(gr_descriptor config, gr_engine_rules rules) {
    gr_descriptors d = {0};
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    gr_begin_descriptor(&d, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    get(&d, config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (void *)d.at);
    int64_t count = get(&d, d.at[0], CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                        CUDNN_NUMERICAL_NOTE_TYPE_COUNT, notes);
    bool acceptable = ok(&d);
    for (int64_t i = 0; i < count; i++)
        acceptable &= (notes[i] != CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC || rules.may_vary) &&
                      notes[i] != CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS &&
                      notes[i] != CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION &&
                      notes[i] != CUDNN_NUMERICAL_NOTE_FFT &&
                      notes[i] != CUDNN_NUMERICAL_NOTE_WINOGRAD &&
                      notes[i] != CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4 &&
                      notes[i] != CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6 &&
                      notes[i] != CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13 &&
                      (notes[i] != CUDNN_NUMERICAL_NOTE_TENSOR_CORE || rules.tensor_cores);
    keep_only(&d, 0);
    return acceptable;
}

/* If the configuration serves, the plan takes it over. */
static bool try_config(gr_cudnn_plan *plan, gr_cudnn_target target, gr_descriptor *config,
                       int64_t most_workspace) {
    gr_descriptors *d = &plan->parts;
    int kept = d->count;
    gr_begin_descriptor(d, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    if (target.handle)
        gr_set_values(d, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1,
                      (void *)&target.handle);
    else gr_set_part(d, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, target.description);
    gr_set_part(d, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, *config);
    gr_descriptor made = gr_finish_descriptor(d);
    get(d, made, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &plan->workspace);
    if (!ok(d) || plan->workspace > most_workspace) {
        keep_only(d, kept);
        return false;
    }
    d->at[kept] = *config;
    d->at[d->count++] = made;
    *config = NULL;
    return true;
}

/* Takes the first of a heuristic's suggestions that serves. Timing them would make the choice, and
 * so the rounding, differ from run to run. */
static bool try_heuristic(gr_cudnn_plan *plan, gr_cudnn_target target, gr_descriptor graph,
                          cudnnBackendHeurMode_t mode, gr_engine_rules rules) {
    gr_descriptors d = {0};
    gr_begin_descriptor(&d, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    gr_set_part(&d, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    gr_set_values(&d, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    if (!target.handle) gr_set_part(&d, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, target.description);
    gr_descriptor heuristic = gr_finish_descriptor(&d), configs[MAX_CANDIDATES] = {0};
    for (int i = 0; i < MAX_CANDIDATES && ok(&d); i++)
        d.status = cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &configs[i]);
    int64_t count = get(&d, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                        MAX_CANDIDATES, (void *)configs);
    bool found = false;
    for (int i = 0; i < count && !found; i++)
        found = is_acceptable(configs[i], rules) &&
                try_config(plan, target, &configs[i], rules.most_workspace);
    for (int i = 0; i < MAX_CANDIDATES; i++)
        if (configs[i]) cudnnBackendDestroyDescriptor(configs[i]);
    keep_only(&d, 0);
    return found;
}

void gr_choose_engine(gr_cudnn_plan *plan, gr_cudnn_target target, const gr_descriptor *operations,
                      int count, gr_engine_rules rules) {
    gr_descriptors *d = &plan->parts;
    gr_begin_descriptor(d, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    gr_set_values(d, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, count,
                  (const void *)operations);
    if (target.handle)
        gr_set_values(d, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1,
                      (void *)&target.handle);
    gr_descriptor graph = gr_finish_descriptor(d);
    if (graph && (try_heuristic(plan, target, graph, CUDNN_HEUR_MODE_A, rules) ||
                  try_heuristic(plan, target, graph, CUDNN_HEUR_MODE_FALLBACK, rules)))
        return;
    gr_cudnn_free_plan(plan);
    plan->workspace = 0;
    plan->refusal = graph ? "cuDNN has no suitable engine for this" : "cuDNN rejects this";
}

void gr_cudnn_free_plan(gr_cudnn_plan *plan) { keep_only(&plan->parts, 0); }

/* The pack of addresses lives on the host, and is not needed once the work is queued. */
cudnnStatus_t gr_cudnn_execute(cudnnHandle_t handle, const gr_cudnn_plan *plan, void *const *data,
                               int count, void *workspace) {
    int64_t ids[GR_MOST_ADDRESSES], given = 0;
    void *addresses[GR_MOST_ADDRESSES];
    for (int i = 0; i < count; i++)
        if (data[i]) ids[given] = id_of(i), addresses[given++] = data[i];
    gr_descriptors d = {0};
    gr_begin_descriptor(&d, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    gr_set_values(&d, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, given, ids);
    gr_set_values(&d, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, given,
                  (const void *)addresses);
    gr_set_values(&d, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1,
                  (void *)&workspace);
    gr_descriptor pack = gr_finish_descriptor(&d);
    cudnnStatus_t status =
        pack ? cudnnBackendExecute(handle, plan->parts.at[plan->parts.count - 1], pack) : d.status;
    keep_only(&d, 0);
    return status;
}
