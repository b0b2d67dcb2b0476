/* Floating-point GEMMs on cuBLASLt.
 *
 * The library is column-major, so it sees each of our matrices transposed. It is asked for
 * out' = b' a': its A is our b, its B is our a, and its bias, one for each row, is ours. */
#include "kernels/cuda/cublas.h"

#include <cublasLt.h>
#include <stdatomic.h>
#include <string.h>

#include "kernels/cpu/matrices.h"
#include "kernels/cuda/module.h"

enum { WORKSPACE = 32 << 20, WORKSPACE_ALIGNMENT = 256, MAX_BATCHES = 65535, REMEMBERED = 512 };
enum { A, B, D, MATRICES };
enum { CANDIDATES = 4 };

static atomic_bool tf32;

bool gr_tf32_allowed(void) { return tf32; }
void gr_allow_tf32(bool allowed) { tf32 = allowed; }

/* ---- One call, in the library's terms ---- */

typedef struct matrix {
    int64_t rows, columns, leading, batch_stride; /* as it lies in memory */
    int64_t transposed, alignment;
} matrix;

/* All that an algorithm depends on. It has no padding, so it is hashed and compared as bytes. */
typedef struct problem {
    int64_t dtype, compute, epilogue, batches;
    matrix matrices[MATRICES];
} problem;

typedef struct choice {
    problem problem;
    int count, failed; /* the first `failed` of them would not launch */
    cublasLtMatmulAlgo_t algorithms[CANDIDATES];
} choice;

typedef struct library {
    cublasLtHandle_t handle;
    choice choices[REMEMBERED];
} library;

static library libraries[GR_MAX_GPUS];

static bool succeeded(const char *call, cublasStatus_t status) {
    return status == CUBLAS_STATUS_SUCCESS || gr_cuda_failed(call, cublasLtGetStatusString(status));
}

#define CALL(function, ...) succeeded(#function, function(__VA_ARGS__))
#define SET(kind, descriptor, attribute, type, value)                                              \
    CALL(cublasLt##kind##SetAttribute, descriptor, attribute, &(type){(type)(value)}, sizeof(type))

static cudaDataType type_of(gr_dtype dtype) {
    return dtype == GR_FLOAT16    ? CUDA_R_16F
           : dtype == GR_BFLOAT16 ? CUDA_R_16BF
           : dtype == GR_FLOAT32  ? CUDA_R_32F
                                  : CUDA_R_64F;
}

typedef struct descriptors {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t layouts[MATRICES];
} descriptors;

static bool describe(descriptors *d, const problem *p, const void *bias) {
    for (int i = 0; i < MATRICES; i++) {
        const matrix *m = &p->matrices[i];
        cublasLtMatrixLayout_t layout = &d->layouts[i];
        if (!CALL(cublasLtMatrixLayoutInit, layout, type_of(p->dtype), m->rows, m->columns,
                  m->leading) ||
            !SET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, p->batches) ||
            !SET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t,
                 m->batch_stride))
            return false;
    }
    cublasLtMatmulDesc_t op = &d->operation;
    return CALL(cublasLtMatmulDescInit, op, p->compute, type_of(gr_compute_dtype(p->dtype))) &&
           SET(MatmulDesc, op, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
               p->matrices[A].transposed ? CUBLAS_OP_T : CUBLAS_OP_N) &&
           SET(MatmulDesc, op, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
               p->matrices[B].transposed ? CUBLAS_OP_T : CUBLAS_OP_N) &&
           SET(MatmulDesc, op, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t, p->epilogue) &&
           SET(MatmulDesc, op, CUBLASLT_MATMUL_DESC_BIAS_POINTER, const void *, bias);
}

/* Where the library splits the depth, the partial sums must stay in the type of the arithmetic. */
static bool prefer(cublasLtMatmulPreference_t wish, const matrix *m) {
    return CALL(cublasLtMatmulPreferenceInit, wish) &&
           SET(MatmulPreference, wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t,
               WORKSPACE) &&
           SET(MatmulPreference, wish, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t,
               CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) &&
           SET(MatmulPreference, wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t,
               m[A].alignment) &&
           SET(MatmulPreference, wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t,
               m[B].alignment) &&
           SET(MatmulPreference, wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t,
               m[D].alignment) &&
           SET(MatmulPreference, wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t,
               m[D].alignment);
}

static size_t hash_of(const problem *p) {
    uint64_t words[sizeof *p / sizeof(uint64_t)], hash = 0;
    memcpy(words, p, sizeof words);
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        hash = (hash ^ (hash >> 29) ^ words[i]) * 0x9e3779b97f4a7c15U;
    return hash >> 32;
}

/* The library's suggestions, best first; NULL on failure. They depend on addresses, so `prepare`
 * cannot ask for them. The search runs on the host alone, so a capture allows it. */
static choice *choice_for(library *l, const problem *p, descriptors *d) {
    choice *c = &l->choices[hash_of(p) % REMEMBERED];
    if (memcmp(&c->problem, p, sizeof *p) == 0) return c;
    cublasLtMatmulPreferenceOpaque_t wish;
    cublasLtMatmulHeuristicResult_t found[CANDIDATES];
    int count = 0;
    if (!prefer(&wish, p->matrices)) return NULL;
    cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        l->handle, &d->operation, &d->layouts[A], &d->layouts[B], &d->layouts[D], &d->layouts[D],
        &wish, CANDIDATES, found, &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) count = 0;
    else if (!succeeded("cublasLtMatmulAlgoGetHeuristic", status)) return NULL;
    *c = (choice){*p};
    for (int i = 0; i < count; i++)
        if (found[i].state == CUBLAS_STATUS_SUCCESS) c->algorithms[c->count++] = found[i].algo;
    return c;
}

/* The widest load, up to the 16 bytes that any algorithm asks for, that suits all these offsets. */
static int64_t alignment_of(uintptr_t bits) { return 1 << __builtin_ctzll(bits | 16); }

static bool multiply(const gr_launch *k, problem p, char *const *data, const void *bias) {
    for (int i = 0; i < MATRICES; i++) {
        matrix *m = &p.matrices[i];
        uintptr_t steps = (m->leading | m->batch_stride) * gr_dtype_size(k->dtype);
        m->alignment = alignment_of((uintptr_t)data[i] | steps);
    }
    library *l = &libraries[gr_cuda_entered()];
    descriptors d;
    choice *c = describe(&d, &p, bias) ? choice_for(l, &p, &d) : NULL;
    bool wide = k->dtype == GR_FLOAT64;
    const void *one = wide ? (const void *)&(double){1} : &(float){1};
    const void *zero = wide ? (const void *)&(double){0} : &(float){0};
    char *workspace = (char *)k->workspace + (-(uintptr_t)k->workspace % WORKSPACE_ALIGNMENT);
    for (; c && c->failed < c->count; c->failed++) {
        cublasStatus_t status =
            cublasLtMatmul(l->handle, &d.operation, one, data[A], &d.layouts[A], data[B],
                           &d.layouts[B], zero, data[D], &d.layouts[D], data[D], &d.layouts[D],
                           &c->algorithms[c->failed], workspace, WORKSPACE, k->stream);
        if (status == CUBLAS_STATUS_SUCCESS) return true;
        /* Any other status is no fault of the algorithm's. */
        if (status != CUBLAS_STATUS_NOT_SUPPORTED && status != CUBLAS_STATUS_ARCH_MISMATCH &&
            status != CUBLAS_STATUS_EXECUTION_FAILED)
            return succeeded("cublasLtMatmul", status);
    }
    return false;
}

/* ---- Batches ---- */

typedef struct batch_axis {
    int64_t size, stride[MATRICES];
} batch_axis;

/* Merges the batch axes that all three operands step through evenly, and puts the longest first.
 * There is always one. */
static int find_batch_axes(const gr_view *const *views, batch_axis *axes) {
    int count = 0, longest = 0;
    for (int from_end = 3; from_end <= views[D]->rank; from_end++) {
        batch_axis next = {views[D]->shape[views[D]->rank - from_end]};
        if (next.size == 1) continue;
        bool even = count > 0;
        for (int i = 0; i < MATRICES; i++) {
            int axis = views[i]->rank - from_end;
            if (axis >= 0 && views[i]->shape[axis] != 1) next.stride[i] = views[i]->stride[axis];
            even = even && next.stride[i] == axes[count - 1].stride[i] * axes[count - 1].size;
        }
        if (even) axes[count - 1].size *= next.size;
        else axes[count++] = next;
        if (axes[count - 1].size > axes[longest].size) longest = count - 1;
    }
    if (count == 0) axes[count++] = (batch_axis){1};
    batch_axis first = axes[0];
    axes[0] = axes[longest];
    axes[longest] = first;
    return count;
}

/* Our matrix with these sizes and strides, as the library sees its transpose. */
static matrix transpose_of(int64_t rows, int64_t columns, int64_t down, int64_t across) {
    return across == 1 ? (matrix){columns, rows, down}
                       : (matrix){rows, columns, across, .transposed = true};
}

static problem problem_of(const gr_launch *k, bool bias) {
    gr_matrices m = gr_matrices_of(k);
    return (problem){.dtype = k->dtype,
                     .compute = k->dtype == GR_FLOAT64           ? CUBLAS_COMPUTE_64F
                                : k->dtype == GR_FLOAT32 && tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                 : CUBLAS_COMPUTE_32F,
                     .epilogue = bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT,
                     .matrices = {[A] = transpose_of(m.depth, m.columns, m.b_row, m.b_column),
                                  [B] = transpose_of(m.rows, m.depth, m.a_row, m.a_column),
                                  [D] = transpose_of(m.rows, m.columns, m.columns, 1)}};
}

/* The library takes one axis of batches, so any others are a loop of calls. */
bool gr_cublas_gemm(const gr_launch *k, const void *bias) {
    const gr_view *views[] = {[A] = k->in[1], [B] = k->in[0], [D] = k->out[0]};
    problem p = problem_of(k, bias != NULL);
    batch_axis axes[GR_MAX_RANK];
    int count = find_batch_axes(views, axes);
    for (int i = 0; i < MATRICES; i++) {
        matrix *m = &p.matrices[i];
        if (!m->rows || !m->columns || (m->rows | m->columns | m->leading) > INT32_MAX)
            return false;
        m->batch_stride = axes[0].stride[i];
    }
    int64_t batches = gr_product_of(views[D]->shape, views[D]->rank - 2);
    for (int64_t done = 0; done < batches; done += p.batches) {
        char *data[] = {views[A]->data, views[B]->data, views[D]->data};
        for (int64_t axis = 0, rest = done; axis < count; rest /= axes[axis++].size)
            for (int i = 0; i < MATRICES; i++)
                data[i] += rest % axes[axis].size * axes[axis].stride[i] * gr_dtype_size(k->dtype);
        p.batches = gr_min(axes[0].size - done % axes[0].size, MAX_BATCHES);
        if (!multiply(k, p, data, bias)) return false;
    }
    return true;
}

gr_kernel_needs gr_cublas_prepare(void) {
    library *l = &libraries[gr_cuda_entered()];
    cublasLtHandle_t handle = l->handle;
    if (!handle && !CALL(cublasLtCreate, &handle))
        return (gr_kernel_needs){.refusal = "cuBLASLt could not start"};
    l->handle = handle;
    return (gr_kernel_needs){.workspace = WORKSPACE + WORKSPACE_ALIGNMENT};
}
