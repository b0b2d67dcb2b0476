/* Matrix factorisations, and their gradients. In the formulas, x' is the transpose of x. */
#include "runtime/ops/linalg/linalg.h"

typedef struct factor_attrs {
    bool upper, full_matrices;
    int UPLO, mode;
} factor_attrs;

#define FACTORING(...)                                                                             \
    GR_PARAMS(GR_INPUT(a, TENSOR), __VA_ARGS__), .attrs_size = sizeof(factor_attrs)

static gr_tensor *gradient_of(const gr_vjp *v, int output) {
    return v->grad_out[output] ? v->grad_out[output] : gr_constant_like(v->out[output], 0);
}

/* x inv(a)' */
static gr_tensor *over_transposed(gr_tensor *x, gr_tensor *a) {
    return gr_transposed(gr_solve(a, gr_transposed(x)));
}

/* The symmetric matrix that has the lower triangle of x. */
static gr_tensor *mirrored(gr_tensor *x) {
    return gr_add(gr_tril(x, 0), gr_transposed(gr_tril(x, -1)));
}
static gr_tensor *skew(gr_tensor *x) { return gr_sub(x, gr_transposed(x)); }

/* x[i][j] / (values[j] - values[i]), for an x whose diagonal is zero. */
static gr_tensor *over_gaps(gr_tensor *x, gr_tensor *values) {
    gr_tensor *gaps = gr_sub(gr_as_row(values), gr_as_column(values));
    return gr_div(x, gr_add(gaps, gr_identity_for(x, gr_size(x, -1))));
}

static void return_all(gr_call *c, const gr_op *op, const void *attrs, gr_tensor *a) {
    gr_tensors factors = gr_apply_all(op, attrs, GR_TENSORS(a));
    for (int i = 0; i < factors.count; i++) gr_return(c, factors.at[i]);
}

/* ---- Symmetric matrices. One triangle is read, and the gradient is symmetric. ---- */

static gr_tensor *lower_form(const gr_call *c, bool upper) {
    gr_tensor *a = gr_checked_matrices(c->in[0], true);
    return upper ? gr_transposed(a) : a;
}

static void cholesky_infer(gr_call *c) { gr_output(c, gr_shape(c->in[0]), c->in[0]->dtype); }

/* inv(l)' mirrored(l' g) inv(l) / 2 */
static void cholesky_vjp(gr_vjp *v) {
    gr_tensor *lt = gr_transposed(v->out[0]);
    gr_tensor *inner = gr_scale(mirrored(gr_matmul(lt, v->grad_out[0])), 0.5);
    v->grad_in[0] = over_transposed(gr_solve(lt, inner), lt);
}

GR_OP(cholesky_lower, .infer = cholesky_infer, .batch = gr_batch_leading, .vjp = cholesky_vjp,
      .saves = GR_OUT(0));

static void cholesky_decompose(gr_call *c) {
    bool upper = ((const factor_attrs *)c->attrs)->upper;
    gr_tensor *lower = GR_APPLY(cholesky_lower, NULL, lower_form(c, upper));
    gr_return(c, upper ? gr_transposed(lower) : lower);
}

GR_OP(linalg_cholesky, .doc = "The lower triangular l with l l' = a, for a positive definite a.",
      FACTORING(GR_OPTION(factor_attrs, upper, BOOL)), .decompose = cholesky_decompose);

static void eigen_infer(gr_call *c) {
    const gr_tensor *a = c->in[0];
    gr_output(c, gr_batch_of(a, GR_INTS(gr_size(a, -1))), a->dtype);
    gr_output(c, gr_shape(a), a->dtype);
}

/* v (diag(gw) + skew(v' gv) / 2 gaps) v'. Repeated values have a gradient too. */
static void eigen_vjp(gr_vjp *v) {
    gr_tensor *vectors = v->out[1], *inner = gr_diag_embed(gradient_of(v, 0), 0);
    if (v->grad_out[1]) {
        gr_tensor *turn = skew(gr_matmul(gr_transposed(vectors), v->grad_out[1]));
        inner = gr_add(inner, over_gaps(gr_scale(turn, 0.5), v->out[0]));
    }
    v->grad_in[0] = gr_matmul3(vectors, inner, gr_transposed(vectors));
}

GR_OP(eigen_pairs, .infer = eigen_infer, .batch = gr_batch_leading, .vjp = eigen_vjp,
      .saves = GR_OUT(0) | GR_OUT(1));

static void eigh_decompose(gr_call *c) {
    return_all(c, &gr_op_eigen_pairs, NULL, lower_form(c, ((const factor_attrs *)c->attrs)->UPLO));
}

static void eigvalsh_decompose(gr_call *c) {
    gr_return(c,
              GR_APPLY(eigen_pairs, NULL, lower_form(c, ((const factor_attrs *)c->attrs)->UPLO)));
}

#define OF_TRIANGLE                                                                                \
    FACTORING(GR_ATTR(factor_attrs, UPLO, CHOICE, .optional = true, GR_CHOICES("L", "U")))

GR_OP(linalg_eigh,
      .doc = "The rising eigenvalues of a symmetric matrix, and its eigenvectors as columns.",
      OF_TRIANGLE, .decompose = eigh_decompose);
GR_OP(linalg_eigvalsh, .doc = "The rising eigenvalues of a symmetric matrix.", OF_TRIANGLE,
      .decompose = eigvalsh_decompose);

enum { REDUCED, COMPLETE, ONLY_R };

static void qr_infer(gr_call *c) {
    const gr_tensor *a = c->in[0];
    int64_t m = gr_size(a, -2), n = gr_size(a, -1);
    int64_t inner = ((const factor_attrs *)c->attrs)->mode == COMPLETE ? m : gr_min(m, n);
    gr_output(c, gr_batch_of(a, GR_INTS(m, inner)), a->dtype);
    gr_output(c, gr_batch_of(a, GR_INTS(inner, n)), a->dtype);
}

/* With t = r gr' - gq' q. Tall: (gq + q mirrored(t)) inv(r)'. Wide, where r1 is the leading square
 * of r: q gr + [q tril(skew(t)) inv(r1)', 0]. */
static void qr_vjp(gr_vjp *v) {
    gr_tensor *q = v->out[0], *r = v->out[1], *gq = gradient_of(v, 0), *gr = gradient_of(v, 1);
    int64_t m = gr_size(q, -2), n = gr_size(r, -1);
    if (!GR_REQUIRE(gr_size(q, -1) <= n,
                    "mode \"complete\" has no gradient for more rows than columns"))
        return;
    gr_tensor *t = gr_sub(gr_matmul(r, gr_transposed(gr)), gr_matmul(gr_transposed(gq), q));
    if (m >= n) {
        v->grad_in[0] = over_transposed(gr_add(gq, gr_matmul(q, mirrored(t))), r);
    } else {
        gr_tensor *leading =
            over_transposed(gr_matmul(q, gr_tril(skew(t), 0)), gr_narrow(r, -1, 0, m));
        v->grad_in[0] = gr_add(gr_matmul(q, gr), gr_pad_axis(leading, -1, 0, n - m, 0));
    }
}

GR_OP(qr_factors, .attrs_size = sizeof(factor_attrs), .infer = qr_infer, .batch = gr_batch_leading,
      .vjp = qr_vjp, .saves = GR_OUT(0) | GR_OUT(1));

static void qr_decompose(gr_call *c) {
    return_all(c, &gr_op_qr_factors, c->attrs, gr_checked_matrices(c->in[0], false));
    if (((const factor_attrs *)c->attrs)->mode == ONLY_R)
        c->out[0] = gr_empty(GR_INTS(0), c->in[0]->dtype, c->device);
}

GR_OP(linalg_qr, .doc = "q with orthonormal columns and upper triangular r, whose product is a.",
      FACTORING(GR_ATTR(factor_attrs, mode, CHOICE, .optional = true,
                        GR_CHOICES("reduced", "complete", "r"))),
      .decompose = qr_decompose);

static void svd_infer(gr_call *c) {
    const gr_tensor *a = c->in[0];
    bool full = ((const factor_attrs *)c->attrs)->full_matrices;
    int64_t m = gr_size(a, -2), n = gr_size(a, -1), k = gr_min(m, n);
    gr_output(c, gr_batch_of(a, GR_INTS(m, full ? m : k)), a->dtype);
    gr_output(c, gr_batch_of(a, GR_INTS(k)), a->dtype);
    gr_output(c, gr_batch_of(a, GR_INTS(full ? n : k, n)), a->dtype);
}

/* What the gradient g of one side's vectors u gives, where v are the other side's:
 * (u (skew(u' g) / gaps(s^2)) s + (1 - u u') g / s) v'. Vectors beyond s are arbitrary, and
 * ignored. */
static gr_tensor *from_vectors(gr_tensor *g, gr_tensor *u, gr_tensor *s, gr_tensor *v) {
    g = gr_narrow(g, -1, 0, gr_size(s, -1));
    gr_tensor *within = gr_matmul(gr_transposed(u), g);
    gr_tensor *left = gr_matmul(u, gr_mul(over_gaps(skew(within), gr_square(s)), gr_as_row(s)));
    if (gr_size(u, -2) > gr_size(u, -1))
        left = gr_add(left, gr_div(gr_sub(g, gr_matmul(u, within)), gr_as_row(s)));
    return gr_matmul(left, gr_transposed(v));
}

static void svd_vjp(gr_vjp *v) {
    gr_tensor *s = v->out[1], *left = gr_narrow(v->out[0], -1, 0, gr_size(s, -1));
    gr_tensor *right = gr_narrow(gr_transposed(v->out[2]), -1, 0, gr_size(s, -1));
    gr_tensor *g = gr_matmul(gr_mul(left, gr_as_row(gradient_of(v, 1))), gr_transposed(right));
    if (v->grad_out[0]) g = gr_add(g, from_vectors(v->grad_out[0], left, s, right));
    if (v->grad_out[2])
        g = gr_add(g, gr_transposed(from_vectors(gr_transposed(v->grad_out[2]), right, s, left)));
    v->grad_in[0] = g;
}

GR_OP(svd_factors, .attrs_size = sizeof(factor_attrs), .infer = svd_infer,
      .batch = gr_batch_leading, .vjp = svd_vjp, .saves = GR_OUT(0) | GR_OUT(1) | GR_OUT(2));

/* The factors of an empty matrix, which LAPACK would leave unwritten. */
static gr_tensor *identities(const gr_tensor *a, int64_t rows, int64_t columns) {
    return gr_clone(gr_expand(gr_eye(rows, columns, a->dtype, a->device),
                              gr_batch_of(a, GR_INTS(rows, columns))));
}

gr_svd_factors gr_svd(gr_tensor *a, bool full) {
    int64_t m = gr_size(a, -2), n = gr_size(a, -1);
    gr_tensors f = gr_apply_all(&gr_op_svd_factors,
                                &(factor_attrs){.full_matrices = full && m && n}, GR_TENSORS(a));
    if (f.count == 0) return (gr_svd_factors){gr_poison(), gr_poison(), gr_poison()};
    if (full && !(m && n))
        return (gr_svd_factors){identities(a, m, m), f.at[1], identities(a, n, n)};
    return (gr_svd_factors){f.at[0], f.at[1], f.at[2]};
}

static void svd_decompose(gr_call *c) {
    gr_svd_factors f = gr_svd(gr_checked_matrices(c->in[0], false),
                              ((const factor_attrs *)c->attrs)->full_matrices);
    gr_return(c, f.u);
    gr_return(c, f.s);
    gr_return(c, f.vh);
}

GR_OP(linalg_svd, .doc = "u, the falling singular values s, and vh, with a = u diag(s) vh.",
      FACTORING(GR_ATTR(factor_attrs, full_matrices, BOOL, .optional = true, .fallback = 1)),
      .decompose = svd_decompose);
