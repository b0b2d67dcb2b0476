/* The GEMMs that have no tuned kernel: OpenBLAS for floats, and a plain loop for int64. */
#include "kernels/cpu/blas.h"

#include <cblas.h>
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "kernels/cpu/address_space.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/matrices.h"

enum { MAX_BUFFERS = 64 };

const char gr_blas_no_memory[] = "OpenBLAS needs a buffer for each thread";

static pthread_mutex_t setup_lock = PTHREAD_MUTEX_INITIALIZER;
static void *_Atomic library;
static _Atomic int buffers;
static __typeof__(cblas_sgemm) *sgemm;
static __typeof__(cblas_dgemm) *dgemm;
static int (*_Atomic openmp_limit)(void); /* these two are NULL unless it is built with OpenMP */
static void (*set_openmp_limit)(int);

/* LLVM's OpenMP pins each new thread to the one core that it saw as it loaded, so undo that. */
int gr_blas_single_thread(void) {
    if (!openmp_limit) return 1;
    cpu_set_t before, after;
    bool known = sched_getaffinity(0, sizeof before, &before) == 0;
    int limit = openmp_limit();
    if (limit > 1) set_openmp_limit(1);
    if (known && sched_getaffinity(0, sizeof after, &after) == 0 && !CPU_EQUAL(&before, &after))
        sched_setaffinity(0, sizeof before, &before);
    return limit;
}

void gr_blas_restore(int limit) {
    if (limit > 1) set_openmp_limit(limit);
}

/* OpenBLAS starts a thread for each extra core as it loads, so it loads pinned to one core. */
static void *open_library(void) {
    cpu_set_t allowed, one = {0};
    CPU_SET((size_t)sched_getcpu(), &one);
    bool narrowed = sched_getaffinity(0, sizeof allowed, &allowed) == 0 &&
                    sched_setaffinity(0, sizeof one, &one) == 0;
    void *opened = dlopen(GRAIN_OPENBLAS, RTLD_NOW | RTLD_LOCAL);
    if (!opened) opened = dlopen("libopenblas.so.0", RTLD_NOW | RTLD_LOCAL);
    if (narrowed) sched_setaffinity(0, sizeof allowed, &allowed);
    return opened;
}

static void load(void) {
    void *opened = open_library();
    if (!opened) return;
    __typeof__(openblas_set_num_threads) *set_threads = dlsym(opened, "openblas_set_num_threads");
    set_openmp_limit = dlsym(opened, "omp_set_num_threads");
    if (set_openmp_limit) openmp_limit = dlsym(opened, "omp_get_max_threads");
    int limit = gr_blas_single_thread();
    if (set_threads) set_threads(1);
    gr_blas_restore(limit);
    sgemm = dlsym(opened, "cblas_sgemm");
    dgemm = dlsym(opened, "cblas_dgemm");
    if (sgemm && dgemm) library = opened;
}

/* OpenBLAS needs a buffer for each concurrent caller, and retries for ever if it cannot map one. So
 * allocate them all now, checking first that each fits. */
static bool make_buffers(int count) {
    void *(*take)(int) = dlsym(library, "blas_memory_alloc");
    void (*give_back)(void *) = dlsym(library, "blas_memory_free");
    void *taken[MAX_BUFFERS];
    int made = take && give_back ? 0 : count;
    while (made < count && (made < buffers || gr_can_map(GR_BLAS_BUFFER_BYTES)))
        taken[made++] = take(0);
    for (int i = 0; i < made && take && give_back; i++) give_back(taken[i]);
    if (made > buffers) buffers = made;
    return made == count;
}

const char *gr_blas_problem(int callers) {
    callers = (int)gr_min(callers, MAX_BUFFERS);
    if (library && buffers >= callers) return NULL;
    gr_blas_enter();
    pthread_mutex_lock(&setup_lock);
    bool fits = library || gr_can_map(GR_LIBRARY_BYTES);
    if (fits && !library) load();
    if (library) fits = make_buffers(callers);
    pthread_mutex_unlock(&setup_lock);
    gr_blas_leave();
    if (!fits) return gr_blas_no_memory;
    return library
               ? NULL
               : "OpenBLAS could not be loaded; install it (libopenblas-dev) and build grain again";
}

const char *gr_blas_refusal(const gr_launch *k, int callers) {
    gr_matrices m = gr_matrices_of(k);
    int64_t largest = m.rows | m.columns | m.depth | m.a_row | m.a_column | m.b_row | m.b_column;
    return largest > INT_MAX ? "OpenBLAS takes no size or stride of 2^31 or more"
                             : gr_blas_problem(callers);
}

void *gr_blas_function(const char *name) { return library ? dlsym(library, name) : NULL; }

/* A fork is the only writer. */
static pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

void gr_blas_enter(void) { pthread_rwlock_rdlock(&fork_lock); }
void gr_blas_leave(void) { pthread_rwlock_unlock(&fork_lock); }

static void lock_for_fork(void) { pthread_rwlock_wrlock(&fork_lock); }

static void reset_in_child(void) {
    fork_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

__attribute__((constructor)) static void register_fork_handlers(void) {
    pthread_atfork(lock_for_fork, gr_blas_leave, reset_in_child);
}

static void integer_gemm(const gr_matrices *m, int64_t rows, const int64_t *a, const int64_t *b,
                         int64_t *c) {
    for (int64_t i = 0; i < rows; i++)
        for (int64_t d = 0; d < m->depth; d++)
            for (int64_t j = 0; j < m->columns; j++)
                c[i * m->columns + j] +=
                    a[i * m->a_row + d * m->a_column] * b[d * m->b_row + j * m->b_column];
}

/* c += a b */
static void accumulate_gemm(const gr_matrices *m, gr_dtype dtype, int64_t rows, const void *a,
                            const void *b, void *c) {
    enum CBLAS_TRANSPOSE a_form = m->a_column == 1 ? CblasNoTrans : CblasTrans;
    enum CBLAS_TRANSPOSE b_form = m->b_column == 1 ? CblasNoTrans : CblasTrans;
    int lda = (int)(m->a_column == 1 ? m->a_row : m->a_column),
        ldb = (int)(m->b_column == 1 ? m->b_row : m->b_column);
    int n = (int)m->columns, depth = (int)m->depth;
    if (dtype == GR_INT64) integer_gemm(m, rows, a, b, c);
    else if (dtype == GR_FLOAT32)
        sgemm(CblasRowMajor, a_form, b_form, (int)rows, n, depth, 1, a, lda, b, ldb, 1, c, n);
    else dgemm(CblasRowMajor, a_form, b_form, (int)rows, n, depth, 1, a, lda, b, ldb, 1, c, n);
}

/* Each part takes a share of all the rows of all the batches. */
static void gemm_part(void *launch, gr_part part) {
    const gr_launch *k = launch;
    const gr_view *a = k->in[0], *b = k->in[1], *bias = k->in[2], *out = k->out[0];
    gr_matrices m = gr_matrices_of(k);
    int64_t size = gr_dtype_size(k->dtype), row_bytes = m.columns * size;
    gr_range share = gr_share(m.batches * m.rows, 1, part);
    /* About a second's work at a time, so that it can be interrupted. */
    int64_t most =
        gr_max(192, (k->dtype == GR_INT64 ? 1L << 30 : 1L << 34) / m.columns / (m.depth + 1));
    int limit = gr_blas_single_thread();
    for (int64_t at = share.begin, rows; at < share.end && !gr_interrupted(k); at += rows) {
        int64_t batch = at / m.rows, row = at % m.rows;
        rows = gr_min(most, gr_min(m.rows - row, share.end - at));
        char *c = (char *)out->data + at * row_bytes;
        for (int64_t i = 0; i < rows; i++) {
            if (bias) memcpy(c + i * row_bytes, bias->data, (size_t)row_bytes);
            else memset(c + i * row_bytes, 0, (size_t)row_bytes);
        }
        if (m.depth == 0) continue;
        accumulate_gemm(&m, k->dtype, rows,
                        (const char *)a->data +
                            (gr_batch_offset(a, out, batch) + row * m.a_row) * size,
                        (const char *)b->data + gr_batch_offset(b, out, batch) * size, c);
    }
    gr_blas_restore(limit);
}

static int parts_of(const gr_launch *k) {
    return gr_gemm_parts(k, (double)gr_count(k->out[0]) * (double)gr_matrices_of(k).depth);
}

static gr_kernel_needs prepare(const gr_launch *k) {
    return (gr_kernel_needs){.refusal =
                                 k->dtype == GR_INT64 ? NULL : gr_blas_refusal(k, parts_of(k))};
}

static void gemm(const gr_launch *k) {
    gr_blas_enter();
    gr_parallel(parts_of(k), gemm_part, (void *)k);
    gr_blas_leave();
}

GR_CPU_KERNEL(product, GR_WIDE_FLOATS | GR_ONLY(GR_INT64), gemm, prepare, .flushes = true);
