/* Matrix products that have no tuned kernel: OpenBLAS for floats, and a plain loop for int64. */
#include "kernels/cpu/blas.h"

#include <cblas.h>
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/matrices.h"

static void *library;
static __typeof__(cblas_sgemm) *sgemm;
static __typeof__(cblas_dgemm) *dgemm;

static void load(void) {
    library = dlopen(GRAIN_OPENBLAS, RTLD_NOW | RTLD_LOCAL);
    if (!library) library = dlopen("libopenblas.so.0", RTLD_NOW | RTLD_LOCAL);
    if (!library) return;
    __typeof__(openblas_set_num_threads) *set_threads = dlsym(library, "openblas_set_num_threads");
    if (set_threads) set_threads(1);
    sgemm = dlsym(library, "cblas_sgemm");
    dgemm = dlsym(library, "cblas_dgemm");
}

void *gr_blas_function(const char *name) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return library ? dlsym(library, name) : NULL;
}

/* A fork is the only writer. */
static pthread_rwlock_t at_work = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

void gr_blas_enter(void) { pthread_rwlock_rdlock(&at_work); }
void gr_blas_leave(void) { pthread_rwlock_unlock(&at_work); }

static void await_idleness(void) { pthread_rwlock_wrlock(&at_work); }

static void forget_waiters(void) {
    at_work = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

__attribute__((constructor)) static void survive_forks(void) {
    pthread_atfork(await_idleness, gr_blas_leave, forget_waiters);
}

static void integer_product(const gr_matrices *m, int64_t rows, const int64_t *a, const int64_t *b,
                            int64_t *c) {
    for (int64_t i = 0; i < rows; i++)
        for (int64_t d = 0; d < m->depth; d++)
            for (int64_t j = 0; j < m->columns; j++)
                c[i * m->columns + j] +=
                    a[i * m->a_row + d * m->a_column] * b[d * m->b_row + j * m->b_column];
}

/* c += a b */
static void add_product(const gr_matrices *m, gr_dtype dtype, int64_t rows, const void *a,
                        const void *b, void *c) {
    enum CBLAS_TRANSPOSE a_form = m->a_column == 1 ? CblasNoTrans : CblasTrans;
    enum CBLAS_TRANSPOSE b_form = m->b_column == 1 ? CblasNoTrans : CblasTrans;
    int lda = (int)(m->a_column == 1 ? m->a_row : m->a_column),
        ldb = (int)(m->b_column == 1 ? m->b_row : m->b_column);
    int n = (int)m->columns, depth = (int)m->depth;
    if (dtype == GR_INT64) integer_product(m, rows, a, b, c);
    else if (dtype == GR_FLOAT32)
        sgemm(CblasRowMajor, a_form, b_form, (int)rows, n, depth, 1, a, lda, b, ldb, 1, c, n);
    else dgemm(CblasRowMajor, a_form, b_form, (int)rows, n, depth, 1, a, lda, b, ldb, 1, c, n);
}

/* Each part takes a share of all the rows of all the batches. */
static void product_part(void *launch, gr_part part) {
    const gr_launch *k = launch;
    const gr_view *a = k->in[0], *b = k->in[1], *bias = k->in[2], *out = k->out[0];
    gr_matrices m = gr_matrices_of(k);
    int64_t size = gr_dtype_size(k->dtype), row_bytes = m.columns * size;
    gr_range share = gr_share(m.batches * m.rows, 1, part);
    /* About a second's work at a time, so that it can be interrupted. */
    int64_t most =
        gr_max(192, (k->dtype == GR_INT64 ? 1L << 30 : 1L << 34) / m.columns / (m.depth + 1));
    for (int64_t at = share.begin, rows; at < share.end && !gr_abandoned(k); at += rows) {
        int64_t batch = at / m.rows, row = at % m.rows;
        rows = gr_min(most, gr_min(m.rows - row, share.end - at));
        char *c = (char *)out->data + at * row_bytes;
        for (int64_t i = 0; i < rows; i++) {
            if (bias) memcpy(c + i * row_bytes, bias->data, (size_t)row_bytes);
            else memset(c + i * row_bytes, 0, (size_t)row_bytes);
        }
        if (m.depth == 0) continue;
        add_product(&m, k->dtype, rows,
                    (const char *)a->data + (gr_batch_offset(a, out, batch) + row * m.a_row) * size,
                    (const char *)b->data + gr_batch_offset(b, out, batch) * size, c);
    }
}

static gr_plan prepare(const gr_launch *k) {
    gr_matrices m = gr_matrices_of(k);
    if (k->dtype == GR_INT64) return (gr_plan){0};
    if (!gr_blas_function("cblas_sgemm") || !dgemm) return (gr_plan){.refusal = GR_NO_BLAS};
    int64_t largest = m.rows | m.columns | m.depth | m.a_row | m.a_column | m.b_row | m.b_column;
    return (gr_plan){
        .refusal = largest > INT_MAX ? "OpenBLAS takes no size or stride of 2^31 or more" : NULL};
}

static void product(const gr_launch *k) {
    gr_matrices m = gr_matrices_of(k);
    gr_blas_enter();
    gr_parallel(gr_product_parts(k, (double)gr_count(k->out[0]) * (double)m.depth), product_part,
                (void *)k);
    gr_blas_leave();
}

GR_CPU_KERNEL(product, GR_WIDE_FLOATS | GR_ONLY(GR_INT64), product, prepare);
