/* Describing a convolution to cuDNN's graph interface, and choosing an engine for it. */
#include "kernels/cuda/cudnn_plan.h"

enum { MAX_AXES = 3, MAX_CANDIDATES = 128, MAX_WORKSPACE = 1 << 30 };

typedef cudnnBackendDescriptor_t descriptor;

/* ---- Descriptors. Each call acts on the latest, and does nothing after a failure. ---- */

static bool ok(const gr_descriptors *d) { return d->status == CUDNN_STATUS_SUCCESS; }

static void begin(gr_descriptors *d, cudnnBackendDescriptorType_t type) {
    if (ok(d)) d->status = cudnnBackendCreateDescriptor(type, &d->at[d->count]);
    if (ok(d)) d->count++;
}

static void set(gr_descriptors *d, cudnnBackendAttributeName_t name,
                cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    if (ok(d)) d->status = cudnnBackendSetAttribute(d->at[d->count - 1], name, type, count, values);
}

static void set_integer(gr_descriptors *d, cudnnBackendAttributeName_t name, int64_t value) {
    set(d, name, CUDNN_TYPE_INT64, 1, &value);
}

static void set_part(gr_descriptors *d, cudnnBackendAttributeName_t name, descriptor part) {
    set(d, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (const void *)&part);
}

static descriptor finish(gr_descriptors *d) {
    if (ok(d)) d->status = cudnnBackendFinalize(d->at[d->count - 1]);
    return ok(d) ? d->at[d->count - 1] : NULL;
}

/* Destroys all but the first `count`, and forgets any failure. */
static void keep_only(gr_descriptors *d, int count) {
    while (d->count > count) cudnnBackendDestroyDescriptor(d->at[--d->count]);
    d->status = CUDNN_STATUS_SUCCESS;
}

/* ---- The graph ---- */

/* cuDNN takes two or three spatial axes, so a single one gets another of size 1 before it. */
static gr_window with_two_axes(const gr_window *w) {
    if (w->rank > 1) return *w;
    return (gr_window){2,
                       {1, w->in[0]},
                       {1, w->out[0]},
                       {1, w->size[0]},
                       {1, w->stride[0]},
                       {1, w->dilation[0]},
                       {0, w->before[0]}};
}

/* cuDNN derives the result's size from the padding after the input. Of the paddings that give
 * ours, this is the one nearest to symmetric, which has the most engines; negative if none does. */
static int64_t padding_after(const gr_window *w, int i) {
    int64_t last_tap = (w->out[i] - 1) * w->stride[i] + (w->size[i] - 1) * w->dilation[i];
    int64_t least = last_tap + 1 - w->before[i] - w->in[i];
    return gr_min(gr_max(w->before[i], least), least + w->stride[i] - 1);
}

static const char *refusal_of(const gr_convolution *c) {
    const gr_window *w = &c->attrs.window;
    if (w->rank > MAX_AXES) return "cuDNN takes at most three spatial axes";
    if (c->batch == 0 || c->inputs == 0 || c->outputs == 0) return "cuDNN takes no empty tensor";
    for (int i = 0; i < w->rank; i++)
        if (padding_after(w, i) < 0) return "cuDNN cannot leave out the end of an input";
    return NULL;
}

static cudnnDataType_t type_of(gr_dtype dtype) {
    return dtype == GR_FLOAT16    ? CUDNN_DATA_HALF
           : dtype == GR_BFLOAT16 ? CUDNN_DATA_BFLOAT16
           : dtype == GR_FLOAT32  ? CUDNN_DATA_FLOAT
                                  : CUDNN_DATA_DOUBLE;
}

static int64_t id_of(int part) { return part + 1; }

/* Sizes are listed channels-first whatever the layout, which only the strides tell. The number of
 * groups follows from the channels of x and w. */
static descriptor describe_tensor(gr_descriptors *d, const gr_convolution *c, const gr_window *w,
                                  gr_conv_part part) {
    const int64_t *space[] = {w->in, w->size, w->out};
    const int64_t channels[] = {c->inputs, c->inputs / c->attrs.groups, c->outputs};
    int64_t sizes[2 + MAX_AXES] = {part == GR_CONV_W ? c->outputs : c->batch, channels[part]};
    int64_t strides[2 + MAX_AXES] = {channels[part], 1};
    for (int i = w->rank - 1; i >= 0; i--) {
        sizes[2 + i] = space[part][i];
        strides[2 + i] = strides[0];
        strides[0] *= space[part][i];
    }
    cudnnDataType_t type = type_of(c->dtype);
    begin(d, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set(d, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
    set(d, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 2 + w->rank, sizes);
    set(d, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 2 + w->rank, strides);
    set_integer(d, CUDNN_ATTR_TENSOR_UNIQUE_ID, id_of(part));
    set_integer(d, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, GR_CONV_ALIGNMENT);
    return finish(d);
}

static descriptor describe_window(gr_descriptors *d, const gr_window *w, gr_dtype dtype) {
    cudnnDataType_t type = type_of(gr_compute_dtype(dtype));
    cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    int64_t after[MAX_AXES];
    for (int i = 0; i < w->rank; i++) after[i] = padding_after(w, i);
    begin(d, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    set(d, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
    set(d, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode);
    set_integer(d, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, w->rank);
    set(d, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, w->rank, w->before);
    set(d, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, w->rank, after);
    set(d, CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, w->rank, w->dilation);
    set(d, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, w->rank, w->stride);
    return finish(d);
}

/* result = alpha * convolution + beta * result */
typedef struct operation {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t tensors[GR_CONV_PARTS], window, alpha, beta;
} operation;

#define NAME(pass, name) CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##name
#define OPERATION(kind, pass, x, w, y)                                                             \
    {                                                                                              \
        CUDNN_BACKEND_OPERATION_CONVOLUTION_##kind##_DESCRIPTOR,                                   \
            {NAME(pass, x), NAME(pass, w), NAME(pass, y)}, NAME(pass, CONV_DESC),                  \
            NAME(pass, ALPHA), NAME(pass, BETA)                                                    \
    }
static const operation operations[] = {[GR_CONV_X] = OPERATION(BACKWARD_DATA, BWD_DATA, DX, W, DY),
                                       [GR_CONV_W] =
                                           OPERATION(BACKWARD_FILTER, BWD_FILTER, X, DW, DY),
                                       [GR_CONV_Y] = OPERATION(FORWARD, FORWARD, X, W, Y)};

static void set_factor(gr_descriptors *d, cudnnBackendAttributeName_t name, gr_dtype dtype,
                       float value) {
    if (dtype == GR_FLOAT64) set(d, name, CUDNN_TYPE_DOUBLE, 1, &(double){value});
    else set(d, name, CUDNN_TYPE_FLOAT, 1, &value);
}

static descriptor describe_graph(gr_descriptors *d, cudnnHandle_t handle, const gr_convolution *c) {
    const operation *names = &operations[c->result];
    gr_window w = with_two_axes(&c->attrs.window);
    descriptor window = describe_window(d, &w, c->dtype), tensors[GR_CONV_PARTS];
    for (int i = 0; i < GR_CONV_PARTS; i++) tensors[i] = describe_tensor(d, c, &w, i);

    begin(d, names->type);
    for (int i = 0; i < GR_CONV_PARTS; i++) set_part(d, names->tensors[i], tensors[i]);
    set_part(d, names->window, window);
    set_factor(d, names->alpha, c->dtype, 1);
    set_factor(d, names->beta, c->dtype, 0);
    descriptor step = finish(d);

    begin(d, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    set_part(d, CUDNN_ATTR_OPERATIONGRAPH_OPS, step);
    if (handle) set(d, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, (void *)&handle);
    return finish(d);
}

/* ---- The engine ---- */

/* Returns how many values were read. A descriptor is read into one that exists already. */
static int64_t get(gr_descriptors *d, descriptor from, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t most, void *values) {
    int64_t count = 0;
    if (ok(d)) d->status = cudnnBackendGetAttribute(from, name, type, most, &count, values);
    return ok(d) ? gr_min(count, most) : 0;
}

/* An engine must repeat its results and lose no precision. On float32, tensor cores mean TF32.
 * Winograd's method and the FFT spread an outlier's rounding, or a NaN, beyond its windows. */
static bool is_acceptable(descriptor config, bool tensor_cores) {
    gr_descriptors d = {0};
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    begin(&d, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    get(&d, config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (void *)d.at);
    int64_t count = get(&d, d.at[0], CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                        CUDNN_NUMERICAL_NOTE_TYPE_COUNT, notes);
    bool acceptable = ok(&d);
    for (int64_t i = 0; i < count; i++)
        acceptable &= notes[i] != CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC &&
                      notes[i] != CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS &&
                      notes[i] != CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION &&
                      notes[i] != CUDNN_NUMERICAL_NOTE_FFT &&
                      notes[i] != CUDNN_NUMERICAL_NOTE_WINOGRAD &&
                      notes[i] != CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4 &&
                      notes[i] != CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6 &&
                      notes[i] != CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13 &&
                      (notes[i] != CUDNN_NUMERICAL_NOTE_TENSOR_CORE || tensor_cores);
    keep_only(&d, 0);
    return acceptable;
}

/* If the configuration serves, the plan takes it over. */
static bool try_config(gr_cudnn_plan *plan, gr_cudnn_target target, descriptor *config) {
    gr_descriptors *d = &plan->parts;
    int kept = d->count;
    begin(d, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    if (target.handle)
        set(d, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, (void *)&target.handle);
    else set_part(d, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, target.description);
    set_part(d, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, *config);
    descriptor made = finish(d);
    get(d, made, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &plan->workspace);
    if (!ok(d) || plan->workspace > MAX_WORKSPACE) {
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
static bool try_heuristic(gr_cudnn_plan *plan, gr_cudnn_target target, descriptor graph,
                          cudnnBackendHeurMode_t mode, bool tensor_cores) {
    gr_descriptors d = {0};
    begin(&d, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    set_part(&d, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    set(&d, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    if (!target.handle) set_part(&d, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, target.description);
    descriptor heuristic = finish(&d), configs[MAX_CANDIDATES] = {0};
    for (int i = 0; i < MAX_CANDIDATES && ok(&d); i++)
        d.status = cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &configs[i]);
    int64_t count = get(&d, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                        MAX_CANDIDATES, (void *)configs);
    bool found = false;
    for (int i = 0; i < count && !found; i++)
        found = is_acceptable(configs[i], tensor_cores) && try_config(plan, target, &configs[i]);
    for (int i = 0; i < MAX_CANDIDATES; i++)
        if (configs[i]) cudnnBackendDestroyDescriptor(configs[i]);
    keep_only(&d, 0);
    return found;
}

gr_cudnn_plan gr_cudnn_make_plan(gr_cudnn_target target, const gr_convolution *c, bool tf32) {
    gr_cudnn_plan plan = {.refusal = refusal_of(c)};
    if (plan.refusal) return plan;
    descriptor graph = describe_graph(&plan.parts, target.handle, c);
    bool tensor_cores = tf32 || c->dtype != GR_FLOAT32;
    if (graph && (try_heuristic(&plan, target, graph, CUDNN_HEUR_MODE_A, tensor_cores) ||
                  try_heuristic(&plan, target, graph, CUDNN_HEUR_MODE_FALLBACK, tensor_cores)))
        return plan;
    gr_cudnn_free_plan(&plan);
    return (gr_cudnn_plan){graph ? "cuDNN has no deterministic engine for this convolution"
                                 : "cuDNN rejects this convolution"};
}

void gr_cudnn_free_plan(gr_cudnn_plan *plan) { keep_only(&plan->parts, 0); }

/* The pack of addresses lives on the host, and is not needed once the work is queued. */
cudnnStatus_t gr_cudnn_execute(cudnnHandle_t handle, const gr_cudnn_plan *plan, void *const *data,
                               void *workspace) {
    const int64_t ids[] = {id_of(GR_CONV_X), id_of(GR_CONV_W), id_of(GR_CONV_Y)};
    gr_descriptors d = {0};
    begin(&d, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set(&d, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, GR_CONV_PARTS, ids);
    set(&d, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, GR_CONV_PARTS,
        (const void *)data);
    set(&d, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, (void *)&workspace);
    descriptor pack = finish(&d);
    cudnnStatus_t status =
        pack ? cudnnBackendExecute(handle, plan->parts.at[plan->parts.count - 1], pack) : d.status;
    keep_only(&d, 0);
    return status;
}
