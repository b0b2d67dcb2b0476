/* Triangular systems through OpenBLAS. Columns of the right side are independent, so each item of
 * work is a fixed number of them, and the result does not depend on the threads. */
#include "kernels/attrs/triangular.h"

#include <cblas.h>
#include <string.h>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/blas.h"
#include "kernels/cpu/matrices.h"

enum { COLUMNS = 256 };

static void solve_part(void *launch, gr_part part) {
    const gr_launch *k = launch;
    const gr_triangular_attrs *t = k->attrs;
    const gr_view *a = k->in[0], *x = k->out[0];
    gr_matrices m = gr_matrices_of(k);
    int64_t size = gr_dtype_size(k->dtype), pieces = gr_ceil_div(m.columns, COLUMNS);
    bool by_rows = m.a_column == 1;
    enum CBLAS_UPLO half = t->upper == by_rows ? CblasUpper : CblasLower;
    enum CBLAS_TRANSPOSE form = by_rows ? CblasNoTrans : CblasTrans;
    enum CBLAS_DIAG diagonal = t->unit ? CblasUnit : CblasNonUnit;
    int n = (int)m.rows, lda = (int)(by_rows ? m.a_row : m.a_column), ldx = (int)m.columns;
    __typeof__(cblas_strsm) *strsm = gr_blas_function("cblas_strsm");
    __typeof__(cblas_dtrsm) *dtrsm = gr_blas_function("cblas_dtrsm");
    gr_range items = gr_share(m.batches * pieces, 1, part);
    int limit = gr_blas_single_thread();
    for (int64_t item = items.begin; item < items.end && !gr_interrupted(k); item++) {
        int64_t batch = item / pieces;
        gr_range columns = gr_piece(item % pieces, COLUMNS, m.columns);
        const void *matrix = (const char *)a->data + gr_batch_offset(a, x, batch) * size;
        void *sides = (char *)x->data + (batch * m.rows * m.columns + columns.begin) * size;
        int count = (int)(columns.end - columns.begin);
        if (k->dtype == GR_FLOAT32)
            strsm(CblasRowMajor, CblasLeft, half, form, diagonal, n, count, 1, matrix, lda, sides,
                  ldx);
        else
            dtrsm(CblasRowMajor, CblasLeft, half, form, diagonal, n, count, 1, matrix, lda, sides,
                  ldx);
    }
    gr_blas_restore(limit);
}

static int parts_of(const gr_launch *k) {
    gr_matrices m = gr_matrices_of(k);
    return (int)gr_min(gr_gemm_parts(k, (double)gr_count(k->out[0]) * (double)m.depth / 2),
                       m.batches * gr_ceil_div(m.columns, COLUMNS));
}

static gr_kernel_needs prepare(const gr_launch *k) {
    return (gr_kernel_needs){.refusal = gr_blas_refusal(k, parts_of(k))};
}

static void triangular_solution(const gr_launch *k) {
    memcpy(k->out[0]->data, k->in[1]->data,
           (size_t)(gr_count(k->out[0]) * gr_dtype_size(k->dtype)));
    gr_blas_enter();
    gr_parallel(parts_of(k), solve_part, (void *)k);
    gr_blas_leave();
}

GR_CPU_KERNEL(triangular_solution, GR_WIDE_FLOATS, triangular_solution, prepare);
