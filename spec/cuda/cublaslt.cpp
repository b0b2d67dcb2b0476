/* A stand-in for cuBLASLt, by its documented contract: D = alpha op(A) op(B) + beta C, then the
 * epilogue, on column-major matrices. It knows only the attributes that have a field here. */
#include <cublasLt.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "spec/cuda/numbers.h"

using namespace emulation;

struct cublasLtContext {
    int device;
};

namespace {

struct layout {
    cudaDataType type;
    int64_t rows, columns, leading;
    int32_t batches = 1;
    int64_t batch_stride = 0;

    gr_dtype dtype() const {
        return type == CUDA_R_16F    ? GR_FLOAT16
               : type == CUDA_R_16BF ? GR_BFLOAT16
               : type == CUDA_R_32F  ? GR_FLOAT32
                                     : GR_FLOAT64;
    }
    int64_t at(int64_t batch, int64_t row, int64_t column, bool transposed = false) const {
        return batch * batch_stride +
               (transposed ? column + row * leading : row + column * leading);
    }
    size_t bytes() const {
        return (at(batches - 1, rows - 1, columns - 1) + 1) * gr_dtype_size(dtype());
    }
};

struct operation {
    cublasComputeType_t compute;
    cudaDataType scale;
    int32_t transpose_a = CUBLAS_OP_N, transpose_b = CUBLAS_OP_N;
    uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    const void *bias = nullptr;
};

struct preference {
    uint64_t workspace = 0;
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK, alignment[4] = {256, 256, 256, 256};
};

/* It takes all that the preference allows, so any promise that the caller breaks will show. */
struct algorithm {
    preference needs;
    int64_t rows, columns, depth;
    bool launches;
};

template <class T, class Opaque> T &inside(Opaque *opaque) {
    static_assert(sizeof(T) <= sizeof(Opaque));
    return *(T *)opaque;
}

template <class T, class Opaque> cublasStatus_t start(Opaque *opaque, size_t size, T contents) {
    if (size < sizeof(T)) return CUBLAS_STATUS_ALLOC_FAILED;
    inside<T>(opaque) = contents;
    return CUBLAS_STATUS_SUCCESS;
}

template <class T> cublasStatus_t assign(T &field, const void *value, size_t size) {
    if (!value || size != sizeof field) return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(&field, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

struct problem {
    operation op;
    layout a, b, c, d;

    int64_t depth() const { return op.transpose_a ? a.rows : a.columns; }
    bool has_bias() const { return op.epilogue & CUBLASLT_EPILOGUE_BIAS; }
};

problem problem_of(cublasLtMatmulDesc_t op, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                   cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
    return {inside<operation>(op), inside<layout>(a), inside<layout>(b), inside<layout>(c),
            inside<layout>(d)};
}

/* The documentation's table of types, for the rows whose four matrices are alike. */
bool types_agree(const operation &op, cudaDataType type) {
    if (type == CUDA_R_64F) return op.compute == CUBLAS_COMPUTE_64F && op.scale == CUDA_R_64F;
    return op.scale == CUDA_R_32F &&
           (op.compute == CUBLAS_COMPUTE_32F ||
            (op.compute == CUBLAS_COMPUTE_32F_FAST_TF32 && type == CUDA_R_32F));
}

cublasStatus_t check(cublasLtHandle_t handle, const problem &p) {
    int device = 0;
    cudaGetDevice(&device);
    if (!handle || handle->device != device) return CUBLAS_STATUS_NOT_INITIALIZED;
    const layout &a = p.a, &b = p.b, &d = p.d;
    for (const layout &m : {a, b, p.c, d}) {
        if (m.rows < 1 || m.columns < 1 || m.leading < m.rows || m.batches < 1 ||
            m.batches != d.batches)
            return CUBLAS_STATUS_INVALID_VALUE;
        if (m.type != d.type || !types_agree(p.op, m.type)) return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    bool fits = (p.op.transpose_a ? a.columns : a.rows) == d.rows &&
                (p.op.transpose_b ? b.rows : b.columns) == d.columns &&
                (p.op.transpose_b ? b.columns : b.rows) == p.depth() && p.c.rows == d.rows &&
                p.c.columns == d.columns;
    bool overlaps = d.batches > 1 && d.batch_stride < d.rows * d.columns;
    if (!fits || overlaps) return CUBLAS_STATUS_INVALID_VALUE;
    uint32_t e = p.op.epilogue;
    bool known = e == CUBLASLT_EPILOGUE_DEFAULT || e == CUBLASLT_EPILOGUE_BIAS;
    return known ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

struct call {
    problem p;
    double alpha, beta;
    const void *a, *b, *c;
    void *d;
};

void compute(const call &c) {
    const problem &p = c.p;
    gr_dtype dtype = p.d.dtype();
    bool tf32 = p.op.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    int64_t depth = p.depth();
    std::vector<double> rows(p.d.rows * depth), column(depth);
    for (int64_t batch = 0; batch < p.d.batches; batch++) {
        for (int64_t i = 0; i < p.d.rows * depth; i++)
            rows[i] = read(c.a, dtype, p.a.at(batch, i / depth, i % depth, p.op.transpose_a), tf32);
        for (int64_t j = 0; j < p.d.columns; j++) {
            for (int64_t k = 0; k < depth; k++)
                column[k] = read(c.b, dtype, p.b.at(batch, k, j, p.op.transpose_b), tf32);
            for (int64_t i = 0; i < p.d.rows; i++) {
                double value = c.alpha * std::inner_product(column.begin(), column.end(),
                                                            &rows[i * depth], 0.0);
                if (c.beta != 0) value += c.beta * read(c.c, dtype, p.c.at(batch, i, j));
                if (p.has_bias()) value += read(p.op.bias, dtype, i);
                write(c.d, dtype, p.d.at(batch, i, j), value);
            }
        }
    }
}

} // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    if (emulated_is_capturing()) emulated_violation("cublasLtCreate during a capture");
    *handle = new cublasLtContext;
    cudaGetDevice(&(*handle)->device);
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasLtGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_NOT_SUPPORTED ? "not supported" : "an invalid handle or value";
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t m, size_t size,
                                                 cudaDataType type, uint64_t rows, uint64_t columns,
                                                 int64_t leading) {
    return start(m, size, layout{type, (int64_t)rows, (int64_t)columns, leading});
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t op, size_t size,
                                               cublasComputeType_t compute, cudaDataType_t scale) {
    return start(op, size, operation{compute, scale});
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t wish, size_t size) {
    return start(wish, size, preference{});
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t opaque,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void *value, size_t size) {
    layout &m = inside<layout>(opaque);
    switch (name) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return assign(m.batches, value, size);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return assign(m.batch_stride, value, size);
    default: emulated_violation("layout attribute %d has no stand-in", name);
    }
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t opaque,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t size) {
    operation &op = inside<operation>(opaque);
    switch (name) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return assign(op.transpose_a, value, size);
    case CUBLASLT_MATMUL_DESC_TRANSB: return assign(op.transpose_b, value, size);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(op.epilogue, value, size);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return assign(op.bias, value, size);
    default: emulated_violation("matmul attribute %d has no stand-in", name);
    }
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t opaque,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void *value, size_t size) {
    preference &wish = inside<preference>(opaque);
    switch (name) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return assign(wish.workspace, value, size);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return assign(wish.reductions, value, size);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return assign(wish.alignment[0], value, size);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return assign(wish.alignment[1], value, size);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return assign(wish.alignment[2], value, size);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return assign(wish.alignment[3], value, size);
    default: emulated_violation("preference %d has no stand-in", name);
    }
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t op,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wish, int wanted,
                                              cublasLtMatmulHeuristicResult_t *results,
                                              int *count) {
    problem p = problem_of(op, a, b, c, d);
    cublasStatus_t status = wanted > 0 ? check(handle, p) : CUBLAS_STATUS_INVALID_VALUE;
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) /* which a caller might quietly work around */
        emulated_violation("cuBLASLt documents no such combination of types and epilogue");
    if (status != CUBLAS_STATUS_SUCCESS) return status;
    /* The real one may lack an algorithm for an epilogue. This one has none for a single column. */
    if (p.op.epilogue != CUBLASLT_EPILOGUE_DEFAULT && p.d.columns == 1)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    const preference &needs = inside<preference>(wish);
    /* A suggestion may still fail at its launch. Here the first one does, for an odd depth. */
    for (*count = 0; *count < std::min(wanted, 2); ++*count) {
        results[*count] = {.workspaceSize = needs.workspace};
        inside<algorithm>(&results[*count].algo) = {needs, p.d.rows, p.d.columns, p.depth(),
                                                    *count > 0 || p.depth() % 2 == 0};
    }
    return status;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t op, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                              cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *chosen,
                              void *workspace, size_t workspace_bytes, cudaStream_t stream) {
    problem p = problem_of(op, a_layout, b_layout, c_layout, d_layout);
    if (cublasStatus_t status = check(handle, p)) return status;
    const algorithm &algo = inside<const algorithm>(chosen);
    if (algo.rows != p.d.rows || algo.columns != p.d.columns || algo.depth != p.depth() ||
        workspace_bytes < algo.needs.workspace)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (!algo.launches) return CUBLAS_STATUS_NOT_SUPPORTED;
    require_buffer("cuBLASLt's A", a, p.a.bytes(), algo.needs.alignment[0]);
    require_buffer("cuBLASLt's B", b, p.b.bytes(), algo.needs.alignment[1]);
    require_buffer("cuBLASLt's C", c, p.c.bytes(), algo.needs.alignment[2]);
    require_buffer("cuBLASLt's D", d, p.d.bytes(), algo.needs.alignment[3]);
    require_buffer("cuBLASLt's workspace", workspace, workspace_bytes, 256);
    if (p.has_bias())
        require_buffer("cuBLASLt's bias", p.op.bias, p.d.rows * gr_dtype_size(p.d.dtype()), 16);

    if (emulated_is_counting()) {
        emulated_count(stream, "cuBLASLt", p.a.bytes() + p.b.bytes() + p.d.bytes());
        return CUBLAS_STATUS_SUCCESS;
    }
    gr_dtype scale = p.op.scale == CUDA_R_64F ? GR_FLOAT64 : GR_FLOAT32;
    call work = {p, read(alpha, scale, 0), read(beta, scale, 0), a, b, c, d};
    cudaError_t error = emulated_submit(stream, [=] {
        spoil(workspace, workspace_bytes);
        compute(work);
    });
    return error ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}
