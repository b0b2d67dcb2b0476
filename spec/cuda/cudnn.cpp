/* A stand-in for cuDNN's graph interface, by its documented contract, for graphs of one
 * convolution. Its heuristic first suggests engines that a careful caller must pass over. */
#include <cudnn.h>

#include <algorithm>
#include <map>
#include <vector>

#include "spec/cuda/numbers.h"

using namespace emulation;

struct cudnnContext {
    int device;
    cudaStream_t stream;
};

namespace {

/* ---- What descriptors come to hold ---- */

enum { X, W, Y, TENSORS, MOST_SPATIAL = 3 };
enum engine { NONDETERMINISTIC, TENSOR_CORES, UNSUPPORTED, PLAIN, ENGINES };

struct tensor {
    int64_t id, alignment, rank, size[2 + MOST_SPATIAL], stride[2 + MOST_SPATIAL];
    gr_dtype dtype;
};

struct window {
    int64_t rank, before[MOST_SPATIAL], after[MOST_SPATIAL], stride[MOST_SPATIAL],
        dilation[MOST_SPATIAL];
    bool flipped;
    gr_dtype compute;
};

/* Each kind of descriptor fills its part, and copies the rest from those that it refers to. */
struct contents {
    tensor tensors[TENSORS];
    window w;
    int result;
    double alpha, beta;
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
        return t == CUDNN_DATA_HALF       ? GR_FLOAT16
               : t == CUDNN_DATA_BFLOAT16 ? GR_BFLOAT16
               : t == CUDNN_DATA_FLOAT    ? GR_FLOAT32
                                          : GR_FLOAT64;
    }

    const contents &part(int name, cudnnBackendDescriptorType_t first, int kinds = 1) const {
        const descriptor *d;
        take(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, &d);
        if (!d->finalized || d->type < first || d->type >= first + kinds)
            emulated_violation("cuDNN attribute %d needs a finalized descriptor of type %d", name,
                               first);
        return d->c;
    }
};

/* ---- Finalizing. False is CUDNN_STATUS_BAD_PARAM. ---- */

bool finalize_tensor(descriptor &d) {
    tensor &t = d.c.tensors[0];
    t.dtype = d.dtype(CUDNN_ATTR_TENSOR_DATA_TYPE);
    d.integers(CUDNN_ATTR_TENSOR_UNIQUE_ID, &t.id);
    d.integers(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, &t.alignment);
    t.rank = d.integers(CUDNN_ATTR_TENSOR_DIMENSIONS, t.size, 2 + MOST_SPATIAL);
    bool valid = d.integers(CUDNN_ATTR_TENSOR_STRIDES, t.stride, 2 + MOST_SPATIAL) == t.rank;
    for (int i = 0; i < t.rank; i++) valid &= t.size[i] > 0 && t.stride[i] > 0;
    return valid && t.alignment > 0 && t.alignment % gr_dtype_size(t.dtype) == 0;
}

bool finalize_window(descriptor &d) {
    window &w = d.c.w;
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
bool shapes_agree(const contents &c) {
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
bool finalize_operation(descriptor &d, int result, int alpha) {
    contents &c = d.c;
    c.result = result;
    c.w = d.part(alpha + 2, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR).w;
    int name = alpha + 3;
    for (int i : {W, X, Y})
        c.tensors[i] = d.part(name++, CUDNN_BACKEND_TENSOR_DESCRIPTOR).tensors[0];
    for (int i = 0; i < 2; i++) {
        double factor;
        d.take(alpha + i, c.w.compute == GR_FLOAT64 ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT,
               &factor);
        (i == 0 ? c.alpha : c.beta) = read(&factor, c.w.compute, 0);
    }
    return shapes_agree(c);
}

bool finalize(descriptor &d) {
    switch (d.type) {
    case CUDNN_BACKEND_TENSOR_DESCRIPTOR: return finalize_tensor(d);
    case CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR: return finalize_window(d);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
        return finalize_operation(d, Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
        return finalize_operation(d, X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
        return finalize_operation(d, W, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA);
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
        d.c = d.part(CUDNN_ATTR_OPERATIONGRAPH_OPS,
                     CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, 3);
        return true;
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
int64_t source_of(const contents &c, int64_t position, int64_t tap) {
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
void convolve(const contents &c, std::vector<double> *values) {
    const tensor &x = c.tensors[X], &w = c.tensors[W], &y = c.tensors[Y];
    int64_t ins = positions_of(x), taps = positions_of(w), outs = positions_of(y);
    int64_t channels = w.size[1], per_group = y.size[1] / (x.size[1] / channels);
    int first = (c.result + 1) % TENSORS, second = (c.result + 2) % TENSORS;
    double *result = values[c.result].data(), *a = values[first].data(), *b = values[second].data();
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

void execute(const contents &c, void *const *data) {
    std::vector<double> values[TENSORS];
    gr_dtype dtype = c.tensors[X].dtype;
    for (int i = 0; i < TENSORS; i++)
        for (int64_t at : offsets_of(c.tensors[i]))
            values[i].push_back(i == c.result ? 0
                                              : read(data[i], dtype, at, c.chosen == TENSOR_CORES));
    convolve(c, values);
    const double *value = values[c.result].data();
    for (int64_t at : offsets_of(c.tensors[c.result]))
        write(data[c.result], dtype, at,
              c.alpha * *value++ + (c.beta != 0 ? c.beta * read(data[c.result], dtype, at) : 0));
}

} // namespace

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
    d.attributes[name] = {type, count, {bytes, bytes + count * (wide ? 8 : 4)}};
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
    contents c = plan.c;
    if (c.chosen == NONDETERMINISTIC) emulated_violation("a nondeterministic cuDNN engine was run");

    int64_t ids[TENSORS], count = pack.integers(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids, TENSORS);
    void *pointers[TENSORS + 1] = {}, *data[TENSORS], *workspace;
    pack.take(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers, count);
    pack.take(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, &workspace);
    size_t bytes = 0;
    for (int i = 0; i < TENSORS; i++) {
        const tensor &t = c.tensors[i];
        data[i] = pointers[std::find(ids, ids + count, t.id) - ids];
        int64_t last = 0;
        for (int axis = 0; axis < t.rank; axis++) last += (t.size[axis] - 1) * t.stride[axis];
        require_buffer("a cuDNN tensor", data[i], (last + 1) * gr_dtype_size(t.dtype), t.alignment);
        bytes += (last + 1) * gr_dtype_size(t.dtype);
    }
    if (emulated_is_counting())
        return emulated_count(handle->stream, "cuDNN", bytes), CUDNN_STATUS_SUCCESS;
    require_buffer("cuDNN's workspace", workspace, workspace_of(c), 16);
    cudaError_t error = emulated_submit(handle->stream, [=] {
        spoil(workspace, workspace_of(c));
        execute(c, data);
    });
    return error ? CUDNN_STATUS_EXECUTION_FAILED : CUDNN_STATUS_SUCCESS;
}
