/* Factorisations through LAPACK, one matrix of a batch at a time. Inputs may have any strides and
 * must be finite; outputs are row-major. LAPACK works on column-major copies in the workspace. */
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/blas.h"
#include "kernels/cpu/convert.h"
#include "kernels/cpu/matrices.h"

/* Fortran takes everything by address, and the length of each text after the other arguments. */
typedef const int *size;
typedef void getrf_fn(size m, size n, void *a, size lda, int *pivots, int *info);
typedef void getrs_fn(const char *form, size n, size columns, void *a, size lda, int *pivots,
                      void *b, size ldb, int *info, size_t);
typedef void potrf_fn(const char *side, size n, void *a, size lda, int *info, size_t);
typedef void geqrf_fn(size m, size n, void *a, size lda, void *tau, void *work, size lwork,
                      int *info);
typedef void orgqr_fn(size m, size n, size k, void *a, size lda, void *tau, void *work, size lwork,
                      int *info);
typedef void syevd_fn(const char *job, const char *side, size n, void *a, size lda, void *values,
                      void *work, size lwork, int *iwork, size liwork, int *info, size_t, size_t);
typedef void gesdd_fn(const char *job, size m, size n, void *a, size lda, void *s, void *u,
                      size ldu, void *vt, size ldvt, void *work, size lwork, int *iwork, int *info,
                      size_t);
typedef void geev_fn(const char *left, const char *right, size n, void *a, size lda, void *real,
                     void *imaginary, void *vl, size ldvl, void *vr, size ldvr, void *work,
                     size lwork, int *info, size_t, size_t);

/* As the size of its work array, this asks a routine how much it needs. */
static const int QUERY = -1;

/* A routine runs twice: without a workspace to measure one, and then to compute. */
typedef struct job {
    const gr_launch *k;
    int64_t batches, element;
    int m, n, lda; /* of the first input */
    size_t used;
    double answer; /* where a query leaves its result, in the launch's dtype */
    int info;
} job;

typedef struct routine {
    void (*run)(job *j);
} routine;

static void *lapack(const job *j, const char *name) {
    char symbol[16];
    snprintf(symbol, sizeof symbol, "%c%s_", j->k->dtype == GR_FLOAT32 ? 's' : 'd', name);
    return gr_blas_function(symbol);
}

/* Workspace for this many elements, or as many ints. */
static void *take(job *j, int64_t count) {
    size_t start = j->used;
    j->used += (size_t)gr_round_up(gr_max(count, 1) * j->element, 64);
    return j->k->workspace ? (char *)j->k->workspace + start : NULL;
}

static double get(const job *j, const void *data, int64_t place) {
    return j->k->dtype == GR_FLOAT32 ? ((const float *)data)[place] : ((const double *)data)[place];
}

static void put(const job *j, void *data, int64_t place, double value) {
    if (j->k->dtype == GR_FLOAT32) ((float *)data)[place] = (float)value;
    else ((double *)data)[place] = value;
}

/* float32 may have rounded a large answer down. */
static int work_asked(const job *j) { return (int)(get(j, &j->answer, 0) * (1 + 0x1p-22)) + 1; }

static int rows_of(const gr_view *x) { return (int)x->shape[x->rank - 2]; }
static int columns_of(const gr_view *x) { return (int)x->shape[x->rank - 1]; }

static void load(const job *j, char *matrix, const gr_view *x, int64_t batch) {
    int64_t first = gr_batch_offset(x, x, batch), rows = rows_of(x), bytes = j->element;
    for (int64_t column = 0; column < columns_of(x) && rows > 0; column++)
        gr_load_run(matrix + column * rows * bytes, x->dtype,
                    (const char *)x->data + (first + column * x->stride[x->rank - 1]) * bytes,
                    x->dtype, x->stride[x->rank - 2] * bytes, rows);
}

typedef enum keep { ALL, LOWER, UPPER } keep;

/* Writes an output from the top left of a matrix of `height` rows. What is not kept is zero. */
static void store(const job *j, int output, int64_t batch, const void *matrix, int64_t height,
                  keep part) {
    const gr_view *y = j->k->out[output];
    int64_t rows = rows_of(y), columns = columns_of(y), place = batch * rows * columns;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++) {
            bool kept = part == ALL || (part == LOWER ? column <= row : column >= row);
            put(j, y->data, place++, kept ? get(j, matrix, column * height + row) : 0);
        }
}

static void *vector_of(const job *j, int output, int64_t batch) {
    return (char *)j->k->out[output]->data + batch * columns_of(j->k->out[output]) * j->element;
}

static bool faulted(const job *j, gr_fault_kind kind, int value, int64_t batch) {
    if (j->info != 0) *j->k->fault = (gr_fault){kind, value, batch, j->batches};
    return j->info != 0;
}

/* (a, b) to x, where a x = b. */
static void solve_square(job *j) {
    getrf_fn *getrf = lapack(j, "getrf");
    getrs_fn *getrs = lapack(j, "getrs");
    int columns = columns_of(j->k->in[1]), *pivots = take(j, j->n);
    void *a = take(j, (int64_t)j->n * j->n), *b = take(j, (int64_t)j->n * columns);
    for (int64_t batch = 0, factored = -1; batch < j->batches; batch++) {
        int64_t offset = gr_batch_offset(j->k->in[0], j->k->in[0], batch);
        if (offset != factored) { /* a broadcast matrix is factored once */
            load(j, a, j->k->in[0], batch);
            getrf(&j->n, &j->n, a, &j->lda, pivots, &j->info);
            if (faulted(j, GR_SINGULAR, j->info - 1, batch)) return;
            factored = offset;
        }
        load(j, b, j->k->in[1], batch);
        getrs("N", &j->n, &columns, a, &j->lda, pivots, b, &j->lda, &j->info, 1);
        store(j, 0, batch, b, j->n, ALL);
    }
}

/* LU's pivots, each negated if its row was swapped, so that their product is the determinant. */
static void signed_pivots(job *j) {
    getrf_fn *getrf = lapack(j, "getrf");
    int *pivots = take(j, j->n);
    void *a = take(j, (int64_t)j->n * j->n);
    for (int64_t batch = 0; batch < j->batches; batch++) {
        load(j, a, j->k->in[0], batch);
        getrf(&j->n, &j->n, a, &j->lda, pivots, &j->info);
        for (int64_t i = 0; i < j->n; i++)
            put(j, vector_of(j, 0, batch), i,
                get(j, a, i * j->n + i) * (pivots[i] == i + 1 ? 1 : -1));
    }
}

/* To (both triangles in one matrix, LAPACK's pivots). */
static void lu_factors(job *j) {
    getrf_fn *getrf = lapack(j, "getrf");
    void *a = take(j, (int64_t)j->m * j->n);
    for (int64_t batch = 0; batch < j->batches; batch++) {
        load(j, a, j->k->in[0], batch);
        getrf(&j->m, &j->n, a, &j->lda, (int *)j->k->out[1]->data + batch * gr_min(j->m, j->n),
              &j->info);
        store(j, 0, batch, a, j->m, ALL);
    }
}

static void cholesky_lower(job *j) {
    potrf_fn *potrf = lapack(j, "potrf");
    void *a = take(j, (int64_t)j->n * j->n);
    for (int64_t batch = 0; batch < j->batches; batch++) {
        load(j, a, j->k->in[0], batch);
        potrf("L", &j->n, a, &j->lda, &j->info, 1);
        if (faulted(j, GR_NOT_POSITIVE_DEFINITE, j->info, batch)) return;
        store(j, 0, batch, a, j->n, LOWER);
    }
}

/* To (q, r), whose shapes say whether they are complete. */
static void qr_factors(job *j) {
    geqrf_fn *geqrf = lapack(j, "geqrf");
    orgqr_fn *orgqr = lapack(j, "orgqr");
    int width = columns_of(j->k->out[0]), reflectors = (int)gr_min(j->m, j->n);
    void *a = take(j, j->m * gr_max(j->n, width)), *tau = take(j, reflectors);
    geqrf(&j->m, &j->n, a, &j->lda, tau, &j->answer, &QUERY, &j->info);
    int lwork = work_asked(j);
    orgqr(&j->m, &width, &reflectors, a, &j->lda, tau, &j->answer, &QUERY, &j->info);
    lwork = (int)gr_max(lwork, work_asked(j));
    void *work = take(j, lwork);
    for (int64_t batch = 0; batch < j->batches; batch++) {
        load(j, a, j->k->in[0], batch);
        geqrf(&j->m, &j->n, a, &j->lda, tau, work, &lwork, &j->info);
        store(j, 1, batch, a, j->m, UPPER);
        orgqr(&j->m, &width, &reflectors, a, &j->lda, tau, work, &lwork, &j->info);
        store(j, 0, batch, a, j->m, ALL);
    }
}

/* The lower triangle to (values, vectors). */
static void eigen_pairs(job *j) {
    syevd_fn *syevd = lapack(j, "syevd");
    void *a = take(j, (int64_t)j->n * j->n);
    int liwork = 0;
    syevd("V", "L", &j->n, a, &j->lda, NULL, &j->answer, &QUERY, &liwork, &QUERY, &j->info, 1, 1);
    int lwork = work_asked(j), *iwork = take(j, liwork);
    void *work = take(j, lwork);
    for (int64_t batch = 0; batch < j->batches; batch++) {
        load(j, a, j->k->in[0], batch);
        syevd("V", "L", &j->n, a, &j->lda, vector_of(j, 0, batch), work, &lwork, iwork, &liwork,
              &j->info, 1, 1);
        if (faulted(j, GR_NOT_CONVERGED, 0, batch)) return;
        store(j, 1, batch, a, j->n, ALL);
    }
}

/* To complex (values, vectors). LAPACK keeps the vectors of two conjugate values in two columns:
 * their real part, and then the first one's imaginary part. */
static void complex_eigen_pairs(job *j) {
    geev_fn *geev = lapack(j, "geev");
    int64_t n = j->n;
    void *a = take(j, n * n), *v = take(j, n * n), *real = take(j, n), *imaginary = take(j, n);
    void *values = j->k->out[0]->data, *vectors = j->k->out[1]->data;
    geev("N", "V", &j->n, a, &j->lda, real, imaginary, NULL, &j->lda, v, &j->lda, &j->answer,
         &QUERY, &j->info, 1, 1);
    int lwork = work_asked(j);
    void *work = take(j, lwork);
    for (int64_t batch = 0; batch < j->batches; batch++) {
        load(j, a, j->k->in[0], batch);
        geev("N", "V", &j->n, a, &j->lda, real, imaginary, NULL, &j->lda, v, &j->lda, work, &lwork,
             &j->info, 1, 1);
        if (faulted(j, GR_NOT_CONVERGED, 0, batch)) return;
        for (int64_t i = 0; i < n; i++) {
            double part = get(j, imaginary, i), sign = (part > 0) - (part < 0);
            put(j, values, 2 * (batch * n + i), get(j, real, i));
            put(j, values, 2 * (batch * n + i) + 1, part);
            for (int64_t row = 0, first = (i - (sign < 0)) * n; row < n; row++) {
                int64_t place = 2 * ((batch * n + row) * n + i);
                put(j, vectors, place, get(j, v, first + row));
                put(j, vectors, place + 1, sign == 0 ? 0 : sign * get(j, v, first + n + row));
            }
        }
    }
}

/* A matrix that is not empty to (u, s, vh), whose shapes say whether they are full. */
static void svd_factors(job *j) {
    gesdd_fn *gesdd = lapack(j, "gesdd");
    int width = columns_of(j->k->out[0]), height = rows_of(j->k->out[2]);
    const char *form = width == height ? "S" : "A";
    void *a = take(j, (int64_t)j->m * j->n), *u = take(j, (int64_t)j->m * width),
         *vh = take(j, (int64_t)height * j->n);
    int *iwork = take(j, 8 * gr_min(j->m, j->n));
    gesdd(form, &j->m, &j->n, a, &j->m, NULL, u, &j->m, vh, &height, &j->answer, &QUERY, iwork,
          &j->info, 1);
    int lwork = work_asked(j);
    void *work = take(j, lwork);
    for (int64_t batch = 0; batch < j->batches; batch++) {
        load(j, a, j->k->in[0], batch);
        gesdd(form, &j->m, &j->n, a, &j->m, vector_of(j, 1, batch), u, &j->m, vh, &height, work,
              &lwork, iwork, &j->info, 1);
        if (faulted(j, GR_NOT_CONVERGED, 0, batch)) return;
        store(j, 0, batch, u, j->m, ALL);
        store(j, 2, batch, vh, height, ALL);
    }
}

/* Returns the bytes of workspace. With no batches, the routine only lays that out. */
static size_t run_batches(const gr_launch *k, int64_t batches) {
    int m = rows_of(k->in[0]);
    job j = {k, batches, gr_dtype_size(k->dtype), m, columns_of(k->in[0]), (int)gr_max(m, 1)};
    gr_blas_enter();
    int limit = gr_blas_single_thread();
    ((const routine *)k->kernel->data)->run(&j);
    gr_blas_restore(limit);
    gr_blas_leave();
    return j.used;
}

/* LAPACK counts in ints, and its work arrays may be several times as large as a matrix. */
static gr_kernel_needs prepare(const gr_launch *k) {
    const char *problem = gr_blas_problem(1);
    if (problem) return (gr_kernel_needs){.refusal = problem};
    if (!gr_blas_function("dgesdd_"))
        return (gr_kernel_needs){.refusal = "this OpenBLAS was built without LAPACK"};
    for (int i = 0; i < k->n_in + k->n_out; i++) {
        const gr_view *x = i < k->n_in ? k->in[i] : k->out[i - k->n_in];
        if (x->rank < k->in[0]->rank) continue;
        int64_t rows = gr_max(x->shape[x->rank - 2], 1), columns = gr_max(x->shape[x->rank - 1], 1);
        if (rows * columns > INT_MAX / 8 || gr_max(rows, columns) > INT_MAX / 64)
            return (gr_kernel_needs){
                .refusal = "LAPACK takes no matrix of 2^28 elements, or with a side of 2^25"};
    }
    return (gr_kernel_needs){.workspace = run_batches(k, 0)};
}

static void run(const gr_launch *k) {
    run_batches(k, gr_product_of(k->in[0]->shape, k->in[0]->rank - 2));
}

#define LAPACK_KERNEL(id) GR_CPU_KERNEL(id, GR_WIDE_FLOATS, run, prepare, &(const routine){id})
LAPACK_KERNEL(solve_square);
LAPACK_KERNEL(signed_pivots);
LAPACK_KERNEL(lu_factors);
LAPACK_KERNEL(cholesky_lower);
LAPACK_KERNEL(qr_factors);
LAPACK_KERNEL(eigen_pairs);
LAPACK_KERNEL(complex_eigen_pairs);
LAPACK_KERNEL(svd_factors);
