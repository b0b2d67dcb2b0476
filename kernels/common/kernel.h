/* The contract between the runtime and a back end.
 *
 * A kernel is arithmetic on resolved views. It never allocates, validates or records: the op's
 * `infer` has checked the shapes and fixed the layouts that the kernel's comment asks for. */
#pragma once

#include "grain.h"
#include "kernels/common/host_device.h"

/* Strides count elements and are never negative. In a number, `data` points to a double in host
 * memory whatever the device, so a back end passes it on by value. */
#define GR_VIEW_FIELDS                                                                             \
    void *data;                                                                                    \
    gr_dtype dtype;                                                                                \
    int rank;                                                                                      \
    int64_t shape[GR_MAX_RANK];                                                                    \
    int64_t stride[GR_MAX_RANK];                                                                   \
    bool is_number;

typedef struct gr_view {
    GR_VIEW_FIELDS
} gr_view;

/* What only the data can reveal. A kernel records it and returns; the runtime words the error. */
typedef enum gr_fault_kind {
    GR_NO_FAULT,
    GR_BAD_INDEX,
    GR_BAD_LABEL,
    GR_NOT_AN_INDEX, /* a float that is not a whole number up to `limit` */
    GR_NOT_FINITE,
    GR_BAD_GRADIENT, /* that of the parameter at `position` holds `value`, which is not finite */
    GR_OUT_OF_RANGE, /* `limit` is the `rule` of gr_range_attrs, and `position` -1 for a scalar */
    /* These concern the matrix at `position` in a batch of `limit`. */
    GR_SINGULAR,              /* pivot `value`, from 0, is zero */
    GR_NOT_POSITIVE_DEFINITE, /* from its leading minor of order `value` on */
    GR_NOT_CONVERGED,
    GR_INTERRUPTED /* set by gr_interrupted */
} gr_fault_kind;

typedef struct gr_fault {
    gr_fault_kind kind;
    double value;
    int64_t position, limit;
} gr_fault;

typedef struct gr_kernel gr_kernel;

/* One run of a kernel. */
typedef struct gr_launch {
    const gr_kernel *kernel;
    const gr_view *const *in; /* NULL where an optional input is absent */
    const gr_view *const *out;
    int n_in, n_out;
    gr_dtype dtype; /* the dtype that the kernel was chosen for */
    int threads;    /* how many CPU threads it may use; the same in `prepare` and `run` */
    const void *attrs;
    void *workspace;      /* as many bytes as `prepare` asked for, aligned for any vector */
    gr_fault *fault;      /* in the device's own memory */
    void *stream;         /* on CUDA, the device's one stream; set in `prepare` too */
    const int *interrupt; /* or NULL; once nonzero, the kernel may stop early */
} gr_launch;

typedef struct gr_kernel_needs {
    size_t workspace;
    const char *refusal; /* why the kernel cannot serve this launch; the op then decomposes */
} gr_kernel_needs;

struct gr_kernel {
    const char *op;
    unsigned dtypes;
    void (*run)(const gr_launch *k);
    gr_kernel_needs (*prepare)(const gr_launch *k); /* optional; sees layouts but no data */
    const void *data;                               /* for kernels that share one `run` */
    bool tuned; /* wins over another kernel for the same op and dtype */
    /* In float32 on the CPU, it takes denormals as zero. They cost a hundred cycles each on many
     * processors, and training is full of them. Only for GEMMs, convolutions and optimizers. */
    bool flushes;
    /* In float32, these operands may be in half precision instead, with the same result as a
     * separate cast would give. A plan then drops that cast. */
    uint32_t converts;
};

/* Sets of an op's operands. Inputs and outputs from the 16th on share one bit. */
#define GR_IN(i) (1U << ((i) < 15 ? (i) : 15))
#define GR_OUT(i) (GR_IN(i) << 16)
#define GR_ALL_IN 0xffffU

typedef struct gr_backend {
    void *(*allocate)(size_t bytes); /* NULL when memory has run out */
    void (*free)(void *block, size_t bytes);
    const gr_kernel *(*find)(const char *op, gr_dtype dtype);
    const char *(*problem)(void); /* why nothing can run here, or NULL */
} gr_backend;

#define GR_DTYPE_COUNT (GR_FLOAT64 + 1)
#define GR_ONLY(dtype) (1U << (unsigned)(dtype))
#define GR_ANY_DTYPE (GR_ONLY(GR_DTYPE_COUNT) - 1)
#define GR_INTEGERS (GR_ONLY(GR_FLOAT16) - 1) /* bool too */
#define GR_FLOATS (GR_ANY_DTYPE & ~GR_INTEGERS)
#define GR_HALVES (GR_ONLY(GR_FLOAT16) | GR_ONLY(GR_BFLOAT16))
#define GR_NARROW_FLOATS (GR_HALVES | GR_ONLY(GR_FLOAT32)) /* all that is computed in float32 */
#define GR_WIDE_FLOATS (GR_ONLY(GR_FLOAT32) | GR_ONLY(GR_FLOAT64))

GR_HOST_DEVICE bool gr_is_float(gr_dtype dtype) { return dtype >= GR_FLOAT16; }
GR_HOST_DEVICE bool gr_is_half(gr_dtype dtype) {
    return dtype == GR_FLOAT16 || dtype == GR_BFLOAT16;
}

GR_HOST_DEVICE int64_t gr_dtype_size(gr_dtype dtype) {
    static const int8_t sizes[GR_DTYPE_COUNT] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8};
    return sizes[dtype];
}

/* Arithmetic runs in one of three types; the other dtypes convert on the way in and out. */
GR_HOST_DEVICE gr_dtype gr_compute_dtype(gr_dtype dtype) {
    return !gr_is_float(dtype) ? GR_INT64 : dtype == GR_FLOAT64 ? GR_FLOAT64 : GR_FLOAT32;
}

GR_HOST_DEVICE int64_t gr_min(int64_t a, int64_t b) { return a < b ? a : b; }
GR_HOST_DEVICE int64_t gr_max(int64_t a, int64_t b) { return a > b ? a : b; }
GR_HOST_DEVICE int64_t gr_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
GR_HOST_DEVICE int64_t gr_round_up(int64_t a, int64_t b) { return gr_ceil_div(a, b) * b; }

GR_HOST_DEVICE int64_t gr_product_of(const int64_t *sizes, int count) {
    int64_t product = 1;
    for (int i = 0; i < count; i++) product *= sizes[i];
    return product;
}

GR_HOST_DEVICE int64_t gr_count(const gr_view *x) { return gr_product_of(x->shape, x->rank); }

/* Whether Ctrl-C was pressed. A kernel whose time grows faster than its operands polls this, and
 * may then return with its outputs unfinished. */
static inline bool gr_interrupted(const gr_launch *k) {
    if (!k->interrupt || !__atomic_load_n(k->interrupt, __ATOMIC_RELAXED)) return false;
    __atomic_store_n(&k->fault->kind, GR_INTERRUPTED, __ATOMIC_RELAXED);
    return true;
}

/* A launch whose outputs are all empty is never prepared or run. */
static inline bool gr_launch_has_work(const gr_launch *k) {
    for (int i = 0; i < k->n_out; i++)
        if (gr_count(k->out[i]) > 0) return true;
    return false;
}
