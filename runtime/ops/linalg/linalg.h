/* What the solvers and the factorisations share. All work on the last two axes. */
#pragma once

#include "runtime/ops/composite.h"

/* Kernels read a matrix in place if it is dense along its rows or its columns, as BLAS requires.
 * This copies any other. */
gr_tensor *gr_dense_matrices(gr_tensor *x);
/* Matrices, expanded to these batch axes. */
gr_tensor *gr_with_batch(gr_tensor *a, gr_ints batch);
bool gr_check_square(const gr_tensor *a);
/* That a x = b makes sense for matrices. Gives the shape of x. */
bool gr_check_right_side(const gr_tensor *a, const gr_tensor *b, gr_ints *shape);
/* The argument of a public op, once it is known to be finite float32 or float64 matrices. */
gr_tensor *gr_checked_matrices(gr_tensor *a, bool square);
/* The x of a x = b. Batches broadcast. */
gr_tensor *gr_solve(gr_tensor *a, gr_tensor *b);
gr_tensor *gr_inverse(gr_tensor *a);
/* As gr_solve, reading one triangle of a. With `unit`, its diagonal counts as ones. */
gr_tensor *gr_solve_triangular(gr_tensor *a, gr_tensor *b, bool upper, bool unit);

typedef struct gr_svd_factors {
    gr_tensor *u, *s, *vh;
} gr_svd_factors;
gr_svd_factors gr_svd(gr_tensor *a, bool full);

static inline gr_tensor *gr_matmul3(gr_tensor *a, gr_tensor *b, gr_tensor *c) {
    return gr_matmul(gr_matmul(a, b), c);
}
/* Multiplying by these scales a matrix's columns, or its rows. */
static inline gr_tensor *gr_as_row(gr_tensor *x) { return gr_unsqueeze(x, -2); }
static inline gr_tensor *gr_as_column(gr_tensor *x) { return gr_unsqueeze(x, -1); }

/* The batch axes of `a`, and then `sizes`. */
static inline gr_ints gr_batch_of(const gr_tensor *a, gr_ints sizes) {
    gr_ints shape = gr_shape(a);
    shape.count = (int)gr_max(shape.count - 2, 0);
    for (int i = 0; i < sizes.count; i++) gr_ints_push(&shape, sizes.at[i]);
    return shape;
}

static inline gr_tensor *gr_identity_for(const gr_tensor *a, int64_t size) {
    return gr_eye(size, size, a->dtype, a->device);
}
