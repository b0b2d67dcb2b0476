/* A stand-in for the descriptors of cuDNN's graph interface, by its documented contract. Its
 * heuristic first suggests engines that a careful caller must pass over. */
#include <algorithm>

#include "spec/cuda/cudnn_graph.h"
#include "spec/cuda/internal.h"

using namespace emulation;
using namespace emulation::cudnn;

struct cudnnContext {
    int device;
    cudaStream_t stream;
};

namespace {

/* ---- What descriptors come to hold ---- */

enum engine { NONDETERMINISTIC, TENSOR_CORES, UNSUPPORTED, PLAIN, ENGINES };
enum { MOST_OPERATIONS = 64 };

/* Each kind of descriptor fills its part, and copies the rest from those that it refers to. */
struct contents {
    tensor t;
    operation op;
    std::vector<operation> graph;
    engine chosen;
};

int64_t workspace_of(const contents &c) { return c.chosen == TENSOR_CORES ? 9000 : 1000; }

struct attribute {
    cudnnBackendAttributeType_t type;
    int64_t count;
    std::vector<char> bytes;
};

struct descriptor {
    cudnnBackendDescriptorType_t type;
    bool finalized;
    std::map<int, attribute> attributes;
    contents c;

    /* Copies out a required attribute of from 1 to `most` values, and returns their number. */
    int64_t take(int name, cudnnBackendAttributeType_t wanted, void *to, int64_t most = 1) const {
        auto found = attributes.find(name);
        if (found == attributes.end() || found->second.type != wanted || found->second.count < 1 ||
            found->second.count > most)
            emulated_violation("cuDNN attribute %d is missing, or has the wrong type or count",
                               name);
        memcpy(to, found->second.bytes.data(), found->second.bytes.size());
        return found->second.count;
    }
    int64_t integers(int name, int64_t *to, int64_t most = 1) const {
        return take(name, CUDNN_TYPE_INT64, to, most);
    }

    gr_dtype dtype(int name) const {
        cudnnDataType_t t;
        take(name, CUDNN_TYPE_DATA_TYPE, &t);
        static const std::map<int, gr_dtype> dtypes = {
            {CUDNN_DATA_BOOLEAN, GR_BOOL},      {CUDNN_DATA_INT32, GR_INT32},
            {CUDNN_DATA_INT64, GR_INT64},       {CUDNN_DATA_HALF, GR_FLOAT16},
            {CUDNN_DATA_BFLOAT16, GR_BFLOAT16}, {CUDNN_DATA_FLOAT, GR_FLOAT32},
            {CUDNN_DATA_DOUBLE, GR_FLOAT64}};
        return dtypes.at(t);
    }

    bool flag(int name) const {
        bool value = false;
        if (attributes.count(name)) take(name, CUDNN_TYPE_BOOLEAN, &value);
        return value;
    }

    const contents &part(int name, cudnnBackendDescriptorType_t wanted) const {
        const descriptor *d;
        take(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, &d);
        if (!d->finalized || d->type != wanted)
            emulated_violation("cuDNN attribute %d needs a finalized descriptor of type %d", name,
                               wanted);
        return d->c;
    }

    /* The attributes name the operation's tensors, the result last. Only the first must be set. */
    const std::vector<tensor> &operate(kind what, std::initializer_list<int> names) {
        for (int name : names)
            if (c.op.tensors.empty() || attributes.count(name))
                c.op.tensors.push_back(part(name, CUDNN_BACKEND_TENSOR_DESCRIPTOR).t);
        c.op.what = what;
        c.op.result = (int)c.op.tensors.size() - 1;
        return c.op.tensors;
    }
};

/* ---- Finalizing. False is CUDNN_STATUS_BAD_PARAM. ---- */

bool finalize_tensor(descriptor &d) {
    tensor &t = d.c.t;
    t.is_virtual = d.flag(CUDNN_ATTR_TENSOR_IS_VIRTUAL);
    t.by_value = d.flag(CUDNN_ATTR_TENSOR_IS_BY_VALUE);
    t.dtype = d.dtype(CUDNN_ATTR_TENSOR_DATA_TYPE);
    d.integers(CUDNN_ATTR_TENSOR_UNIQUE_ID, &t.id);
    d.integers(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, &t.alignment);
    t.rank = d.integers(CUDNN_ATTR_TENSOR_DIMENSIONS, t.size, 2 + MOST_SPATIAL);
    bool valid = d.integers(CUDNN_ATTR_TENSOR_STRIDES, t.stride, 2 + MOST_SPATIAL) == t.rank;
    for (int i = 0; i < t.rank; i++) valid &= t.size[i] > 0 && t.stride[i] > 0;
    return valid && t.alignment > 0 && t.alignment % gr_dtype_size(t.dtype) == 0;
}

bool finalize_window(descriptor &d) {
    window &w = d.c.op.w;
    cudnnConvolutionMode_t mode;
    d.take(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, &mode);
    w.flipped = mode == CUDNN_CONVOLUTION;
    w.compute = d.dtype(CUDNN_ATTR_CONVOLUTION_COMP_TYPE);
    d.integers(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, &w.rank);
    bool valid =
        w.rank >= 2 &&
        d.integers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, w.before, MOST_SPATIAL) == w.rank &&
        d.integers(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, w.after, MOST_SPATIAL) == w.rank &&
        d.integers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, w.stride, MOST_SPATIAL) == w.rank &&
        d.integers(CUDNN_ATTR_CONVOLUTION_DILATIONS, w.dilation, MOST_SPATIAL) == w.rank;
    for (int i = 0; valid && i < w.rank; i++)
        valid = w.before[i] >= 0 && w.after[i] >= 0 && w.stride[i] > 0 && w.dilation[i] > 0;
    return valid;
}

/* x is N C space, w is K C/G space, and y is N K space. */
bool shapes_agree(const operation &c) {
    const tensor &x = c.tensors[X], &w = c.tensors[W], &y = c.tensors[Y];
    bool valid = y.size[0] == x.size[0] && y.size[1] == w.size[0] && x.size[1] % w.size[1] == 0 &&
                 y.size[1] % (x.size[1] / w.size[1]) == 0 && x.id != w.id && w.id != y.id &&
                 y.id != x.id;
    for (const tensor &t : c.tensors)
        valid &= t.rank == 2 + c.w.rank && t.dtype == x.dtype &&
                 gr_compute_dtype(t.dtype) == c.w.compute;
    for (int i = 0; valid && i < c.w.rank; i++) {
        int64_t room = x.size[2 + i] + c.w.before[i] + c.w.after[i] -
                       ((w.size[2 + i] - 1) * c.w.dilation[i] + 1);
        valid = room >= 0 && y.size[2 + i] == 1 + room / c.w.stride[i];
    }
    return valid;
}

/* Each operation's six attributes are numbered alpha, beta, the window, w, x and y. */
bool finalize_convolution(descriptor &d, int result, int alpha) {
    operation &op = d.c.op;
    op.w = d.part(alpha + 2, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR).op.w;
    d.operate(CONVOLUTION, {alpha + 4, alpha + 3, alpha + 5});
    op.result = result;
    for (int i = 0; i < 2; i++) {
        double factor;
        d.take(alpha + i, op.w.compute == GR_FLOAT64 ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT,
               &factor);
        if (read(&factor, op.w.compute, 0) != 1 - i)
            emulated_violation("alpha must be 1, and beta 0");
    }
    return op.tensors.size() == TENSORS && shapes_agree(op);
}

/* Whether `part` broadcasts to `whole` along these axes. Heads may also do so in groups. */
bool broadcasts(const tensor &part, const tensor &whole, int axes = 4) {
    bool valid = part.rank == 4 && whole.rank == 4;
    for (int i = 0; i < axes; i++)
        valid &= part.size[i] == whole.size[i] || part.size[i] == 1 ||
                 (i == 1 && whole.size[i] % part.size[i] == 0);
    return valid;
}

bool finalize_matmul(descriptor &d) {
    d.part(CUDNN_ATTR_OPERATION_MATMUL_DESC, CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    auto &t =
        d.operate(MATMUL, {CUDNN_ATTR_OPERATION_MATMUL_ADESC, CUDNN_ATTR_OPERATION_MATMUL_BDESC,
                           CUDNN_ATTR_OPERATION_MATMUL_CDESC});
    return t.size() == 3 && std::equal(t[0].size, t[0].size + 3, t[2].size) &&
           broadcasts(t[1], t[2], 2) && t[1].size[0] == t[2].size[0] &&
           t[0].size[3] == t[1].size[2] && t[1].size[3] == t[2].size[3];
}

bool finalize_pointwise(descriptor &d) {
    d.c.op =
        d.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, CUDNN_BACKEND_POINTWISE_DESCRIPTOR).op;
    auto &t = d.operate(
        POINTWISE, {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                    CUDNN_ATTR_OPERATION_POINTWISE_TDESC, CUDNN_ATTR_OPERATION_POINTWISE_YDESC});
    return std::all_of(t.begin(), t.end(),
                       [&](const tensor &x) { return broadcasts(x, t.back()); });
}

bool finalize_graph(descriptor &d) {
    const descriptor *operations[MOST_OPERATIONS];
    int64_t count = d.take(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations,
                           MOST_OPERATIONS);
    for (int i = 0; i < count; i++) {
        if (!operations[i]->finalized || operations[i]->c.op.tensors.empty()) return false;
        d.c.graph.push_back(operations[i]->c.op);
    }
    return true;
}

bool finalize(descriptor &d) {
    operation &op = d.c.op;
    switch (d.type) {
    case CUDNN_BACKEND_TENSOR_DESCRIPTOR: return finalize_tensor(d);
    case CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR: return finalize_window(d);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
        return finalize_convolution(d, Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
        return finalize_convolution(d, X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
        return finalize_convolution(d, W, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA);
    case CUDNN_BACKEND_MATMUL_DESCRIPTOR: return d.dtype(CUDNN_ATTR_MATMUL_COMP_TYPE) == GR_FLOAT32;
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR: return finalize_matmul(d);
    case CUDNN_BACKEND_POINTWISE_DESCRIPTOR:
        d.take(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, &op.mode);
        if (op.mode == CUDNN_POINTWISE_GEN_INDEX) d.integers(CUDNN_ATTR_POINTWISE_AXIS, &op.axis);
        return op.axis >= 0 && op.axis < 4;
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: return finalize_pointwise(d);
    case CUDNN_BACKEND_REDUCTION_DESCRIPTOR:
        d.take(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, &op.mode);
        return op.mode == CUDNN_REDUCE_TENSOR_ADD || op.mode == CUDNN_REDUCE_TENSOR_MAX;
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
        op = d.part(CUDNN_ATTR_OPERATION_REDUCTION_DESC, CUDNN_BACKEND_REDUCTION_DESCRIPTOR).op;
        d.operate(REDUCTION,
                  {CUDNN_ATTR_OPERATION_REDUCTION_XDESC, CUDNN_ATTR_OPERATION_REDUCTION_YDESC});
        return broadcasts(op.tensors.back(), op.tensors[0]);
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
        d.operate(RESHAPE,
                  {CUDNN_ATTR_OPERATION_RESHAPE_XDESC, CUDNN_ATTR_OPERATION_RESHAPE_YDESC});
        return op.tensors[0].extent() == op.tensors.back().extent();
    case CUDNN_BACKEND_RNG_DESCRIPTOR:
        d.take(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY, CUDNN_TYPE_DOUBLE, &op.probability);
        return op.probability >= 0 && op.probability <= 1;
    case CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR:
        op = d.part(CUDNN_ATTR_OPERATION_RNG_DESC, CUDNN_BACKEND_RNG_DESCRIPTOR).op;
        return d.operate(RANDOM,
                         {CUDNN_ATTR_OPERATION_RNG_SEED, CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC,
                          CUDNN_ATTR_OPERATION_RNG_YDESC})
                   .size() == 3;
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR: return finalize_graph(d);
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
        d.c =
            d.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
        return d.attributes.count(CUDNN_ATTR_ENGINEHEUR_MODE);
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
        if (emulated_is_capturing()) emulated_violation("a cuDNN plan was made during a capture");
        d.c = d.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
        return true;
    case CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR: return true;
    default: emulated_violation("cuDNN descriptor type %d has no stand-in", d.type);
    }
}

/* Reading a descriptor fills one that the caller has created. */
void fill(void *created, cudnnBackendDescriptorType_t type, const contents &c) {
    descriptor *d = (descriptor *)created;
    if (!d || d->type != type)
        emulated_violation("cuDNN needs a created descriptor of type %d", type);
    d->c = c;
    d->finalized = true;
}

/* ---- Running ---- */

/* Only attention's gradient may vary, where it converts a float32 total at its end. */
bool may_vary(const contents &c) {
    const operation &last = c.graph.back();
    return last.what == POINTWISE && last.mode == CUDNN_POINTWISE_IDENTITY;
}

/* Checks the address of each tensor that is not virtual. Returns the bytes that they hold. */
size_t bind(const contents &c, const descriptor &pack, bindings &bound) {
    enum { MOST = 32 };
    int64_t ids[MOST], count = pack.integers(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids, MOST);
    void *pointers[MOST + 1] = {};
    pack.take(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers, count);
    size_t total = 0;
    for (const operation &op : c.graph)
        for (const tensor &t : op.tensors) {
            if (t.is_virtual || bound.addresses.count(t.id)) continue;
            void *data = bound.addresses[t.id] = pointers[std::find(ids, ids + count, t.id) - ids];
            if (!data) emulated_violation("cuDNN's tensor %ld has no address", t.id);
            size_t bytes = t.extent() * gr_dtype_size(t.dtype);
            if (t.by_value) bound.numbers[t.id] = *(const float *)data;
            else require_buffer("a cuDNN tensor", data, bytes, t.alignment), total += bytes;
        }
    if (bound.addresses.size() != (size_t)count)
        emulated_violation("cuDNN got an address for no tensor");
    return total;
}

} // namespace

size_t cudnnGetVersion() { return setting("GRAIN_EMULATED_CUDNN", 91900); }

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    if (emulated_is_capturing()) emulated_violation("cudnnCreate during a capture");
    *handle = new cudnnContext{};
    cudaGetDevice(&(*handle)->device);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

const char *cudnnGetErrorString(cudnnStatus_t) { return "the stand-in refused"; }

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *made) {
    *made = new descriptor{type};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t d) {
    delete (descriptor *)d;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t opaque,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void *values) {
    descriptor &d = *(descriptor *)opaque;
    if (d.finalized) emulated_violation("cuDNN attribute %d was set after finalizing", name);
    bool wide = type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_INT64 ||
                type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_VOID_PTR ||
                type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    const char *bytes = (const char *)values;
    int64_t size = wide ? 8 : type == CUDNN_TYPE_BOOLEAN ? 1 : 4;
    d.attributes[name] = {type, count, {bytes, bytes + count * size}};
    return CUDNN_STATUS_SUCCESS;
}

/* A caller would answer a refusal by decomposing, and so hide that its description was wrong. */
cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t opaque) {
    descriptor &d = *(descriptor *)opaque;
    if (!finalize(d))
        emulated_violation("a cuDNN descriptor of type %d has a bad parameter", d.type);
    d.finalized = d.c.chosen != UNSUPPORTED;
    return d.finalized ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t opaque,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t most,
                                       int64_t *count, void *values) {
    const descriptor &d = *(descriptor *)opaque;
    if (!d.finalized || most < 1) emulated_violation("cuDNN attribute %d cannot be read", name);
    contents c = d.c;
    *count = 1;
    if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS && type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        *count = gr_min(ENGINES, most);
        for (int i = 0; i < *count; i++) {
            c.chosen = (engine)i;
            fill(((void **)values)[i], CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, c);
        }
    } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE && type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        fill(*(void **)values, CUDNN_BACKEND_ENGINE_DESCRIPTOR, c);
    } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE && type == CUDNN_TYPE_NUMERICAL_NOTE) {
        *count = c.chosen <= TENSOR_CORES;
        *(cudnnBackendNumericalNote_t *)values = c.chosen == TENSOR_CORES
                                                     ? CUDNN_NUMERICAL_NOTE_TENSOR_CORE
                                                     : CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
    } else if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && type == CUDNN_TYPE_INT64) {
        *(int64_t *)values = workspace_of(c);
    } else {
        emulated_violation("reading cuDNN attribute %d as type %d has no stand-in", name, type);
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t opaque_plan,
                                  cudnnBackendDescriptor_t opaque_pack) {
    const descriptor &plan = *(descriptor *)opaque_plan, &pack = *(descriptor *)opaque_pack;
    int device = 0;
    cudaGetDevice(&device);
    if (plan.type != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR || !plan.finalized ||
        !pack.finalized || handle->device != device)
        return CUDNN_STATUS_BAD_PARAM;
    const contents *c = &plan.c;
    if (c->chosen == NONDETERMINISTIC && !may_vary(*c))
        emulated_violation("a nondeterministic cuDNN engine was run");

    auto *bound = new bindings; /* never freed, since a captured graph may run it again */
    size_t bytes = bind(*c, pack, *bound);
    if (emulated_is_counting())
        return emulated_count(handle->stream, "cuDNN", bytes), CUDNN_STATUS_SUCCESS;
    void *workspace;
    pack.take(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, &workspace);
    require_buffer("cuDNN's workspace", workspace, workspace_of(*c), 16);
    cudaError_t error = emulated_submit(handle->stream, [=] {
        spoil(workspace, workspace_of(*c));
        run_graph(c->graph, *bound, c->chosen == TENSOR_CORES && c->graph[0].what == CONVOLUTION);
    });
    return error ? CUDNN_STATUS_EXECUTION_FAILED : CUDNN_STATUS_SUCCESS;
}
