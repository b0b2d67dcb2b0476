/* Eigenvalues and eigenvectors of any square matrix. They are complex; x* is the conjugate
 * transpose. */
#include "runtime/ops/fft/complex.h"
#include "runtime/ops/linalg/linalg.h"

static void eig_infer(gr_call *c) {
    const gr_tensor *a = c->in[0];
    int64_t n = gr_size(a, -1);
    gr_output(c, gr_batch_of(a, GR_INTS(n, 2)), a->dtype);
    gr_output(c, gr_batch_of(a, GR_INTS(n, n, 2)), a->dtype);
}

/* A complex matrix as [[re, -im], [im, re]]. These multiply, transpose and invert as it does. */
static gr_tensor *as_blocks(gr_tensor *z) {
    gr_tensor *re = gr_real(z), *im = gr_imag(z);
    return gr_cat(
        GR_TENSORS(gr_cat(GR_TENSORS(re, gr_neg(im)), -1), gr_cat(GR_TENSORS(im, re), -1)), -2);
}

static gr_tensor *from_blocks(gr_tensor *x) {
    int64_t n = gr_size(x, -1) / 2;
    x = gr_narrow(x, -1, 0, n);
    return gr_complex(gr_narrow(x, -2, 0, n), gr_narrow(x, -2, n, n));
}

/* What the gradient g of the vectors v adds off the diagonal: v* (g - v diag(re(v* g))), over the
 * conjugate gaps between the values. The correction is for the vectors' unit length. */
static gr_tensor *from_vectors(gr_tensor *g, gr_tensor *vectors, gr_tensor *values,
                               gr_tensor *on_diagonal) {
    g = gr_sub(g, gr_mul(vectors, gr_sum(gr_mul(vectors, g), GR_INTS(-3, -1), true)));
    gr_tensor *turn = from_blocks(gr_matmul(gr_transposed(as_blocks(vectors)), as_blocks(g)));
    gr_tensor *gaps =
        gr_add(gr_sub(gr_unsqueeze(values, -3), gr_unsqueeze(values, -2)), on_diagonal);
    return gr_div(gr_complex_mul(turn, gaps), gr_sum(gr_square(gaps), GR_INTS(-1), true));
}

/* The real part of inv(v*) inner v*, where `inner` has the values' gradient on its diagonal. */
static void eig_vjp(gr_vjp *v) {
    gr_tensor *values = v->out[0], *vectors = v->out[1], *zero = gr_number(0);
    int64_t n = gr_size(values, -2);
    gr_tensor *on_diagonal = gr_unsqueeze(gr_eye(n, n, GR_BOOL, values->device), -1);
    gr_tensor *inner = gr_where(
        on_diagonal, v->grad_out[0] ? gr_unsqueeze(v->grad_out[0], -2) : zero,
        v->grad_out[1] ? from_vectors(v->grad_out[1], vectors, values, on_diagonal) : zero);
    gr_tensor *adjoint = gr_transposed(as_blocks(vectors));
    v->grad_in[0] = gr_real(from_blocks(gr_solve(adjoint, gr_matmul(as_blocks(inner), adjoint))));
}

GR_OP(complex_eigen_pairs, .infer = eig_infer, .vjp = eig_vjp, .saves = GR_OUT(0) | GR_OUT(1));

static void return_first(gr_call *c, int count) {
    gr_tensors pairs = gr_apply_all(&gr_op_complex_eigen_pairs, NULL,
                                    GR_TENSORS(gr_checked_matrices(c->in[0], true)));
    for (int i = 0; i < gr_min(pairs.count, count); i++) gr_return(c, pairs.at[i]);
}

static void linalg_eig_decompose(gr_call *c) { return_first(c, 2); }
static void linalg_eigvals_decompose(gr_call *c) { return_first(c, 1); }

GR_COMPOSITE(
    linalg_eig,
    "The complex eigenvalues of a square matrix, in no order, and its eigenvectors as columns.",
    GR_PARAMS(GR_INPUT(a, TENSOR)));
GR_COMPOSITE(linalg_eigvals, "The complex eigenvalues of a square matrix, in no order.",
             GR_PARAMS(GR_INPUT(a, TENSOR)));
