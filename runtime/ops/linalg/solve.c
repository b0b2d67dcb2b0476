/* Linear systems, inverses and determinants. */
#include <float.h>
#include <math.h>

#include "runtime/ops/linalg/linalg.h"
#include "runtime/ops/reduce/reduce.h"

#define OF_MATRICES GR_PARAMS(GR_INPUT(a, TENSOR))

bool gr_check_square(const gr_tensor *a) {
    return gr_check_matrices(a) &&
           GR_REQUIRE(gr_size(a, -1) == gr_size(a, -2),
                      "shape %s is not square in its last two axes", gr_shape_text(a));
}

gr_tensor *gr_checked_matrices(gr_tensor *a, bool square) {
    bool fit = (square ? gr_check_square : gr_check_matrices)(a) &&
               GR_REQUIRE(GR_ONLY(a->dtype) & GR_WIDE_FLOATS,
                          "the matrix must be float32 or float64, not %s", gr_dtype_name(a->dtype));
    return fit ? gr_checked_finite(a) : gr_poison();
}

gr_tensor *gr_with_batch(gr_tensor *a, gr_ints batch) {
    gr_ints_push(&batch, gr_size(a, -2));
    gr_ints_push(&batch, gr_size(a, -1));
    return gr_expand(a, batch);
}

static void solve_infer(gr_call *c) {
    gr_tensor *a = c->in[0], *b = c->in[1];
    gr_ints batch;
    if (!gr_check_batches(a, b, &batch)) return;
    c->in[0] = gr_with_batch(a, batch);
    c->in[1] = gr_with_batch(b, batch);
    gr_output(c, gr_shape(c->in[1]), a->dtype);
}

static void solve_vjp(gr_vjp *v) {
    v->grad_in[1] = gr_solve(gr_transposed(v->in[0]), v->grad_out[0]);
    if (v->needs[0]) v->grad_in[0] = gr_neg(gr_matmul(v->grad_in[1], gr_transposed(v->out[0])));
}

GR_OP(solve_square, .infer = solve_infer, .batch = gr_batch_leading, .vjp = solve_vjp,
      .saves = GR_IN(0), .saves_for = {GR_OUT(0)});

gr_tensor *gr_solve(gr_tensor *a, gr_tensor *b) {
    return GR_APPLY(solve_square, NULL, a, gr_cast(b, a->dtype));
}

/* The second input as matrices. As in PyTorch, it is vectors if it has one axis, or the shape of
 * `a` without the last. */
static gr_tensor *right_side(const gr_call *c) {
    gr_tensor *a = c->in[0], *b = c->in[1];
    if (b->rank == 1 || gr_has_shape(b, gr_batch_of(a, GR_INTS(gr_size(a, -2)))))
        b = gr_as_column(b);
    if (b->rank < 2 || gr_size(b, -2) != gr_size(a, -2))
        return gr_fail("a right-hand side of shape %s does not have the %lld rows of shape %s",
                       gr_shape_text(c->in[1]), (long long)gr_size(a, -2), gr_shape_text(a));
    return b;
}

/* A result for right_side's `b`, without the axis that that may have added. */
static gr_tensor *as_given(const gr_call *c, const gr_tensor *b, gr_tensor *x) {
    return b == c->in[1] ? x : gr_select(x, -1, 0);
}

static gr_tensor *left_side(const gr_call *c, bool square) {
    return gr_cast(gr_checked_matrices(c->in[0], square),
                   gr_promote(c->in[0]->dtype, c->in[1]->dtype));
}

static void solve_decompose(gr_call *c) {
    gr_tensor *a = left_side(c, true), *b = right_side(c);
    gr_return(c, as_given(c, b, gr_solve(a, b)));
}

GR_OP(linalg_solve, .doc = "The x of a x = b, for square a and a vector or a matrix b.",
      GR_PARAMS(GR_INPUT(a, TENSOR), GR_INPUT(b, TENSOR)), .decompose = solve_decompose);

gr_tensor *gr_inverse(gr_tensor *a) { return gr_solve(a, gr_identity_for(a, gr_size(a, -1))); }

static void inv_decompose(gr_call *c) {
    gr_return(c, gr_inverse(gr_checked_matrices(c->in[0], true)));
}

GR_OP(linalg_inv, .doc = "The inverse of a square matrix.", OF_MATRICES,
      .decompose = inv_decompose);

static void pivots_infer(gr_call *c) {
    gr_output(c, gr_batch_of(c->in[0], GR_INTS(gr_size(c->in[0], -1))), c->in[0]->dtype);
}

GR_OP(signed_pivots, .infer = pivots_infer, .batch = gr_batch_leading);

static gr_tensor *pivots_of(gr_tensor *a) { return GR_APPLY(signed_pivots, NULL, a); }

static gr_tensor *sign_of_det(gr_tensor *a) {
    return gr_prod(gr_sign(pivots_of(a)), GR_INTS(-1), false);
}
static gr_tensor *per_matrix(gr_tensor *x) { return gr_as_column(gr_as_column(x)); }

static void det_infer(gr_call *c) {
    c->in[0] = gr_checked_matrices(c->in[0], true);
    gr_output(c, gr_batch_of(c->in[0], GR_SCALAR), c->in[0]->dtype);
}

static void det_fill(gr_call *c) {
    gr_write(c->out[0], gr_prod(pivots_of(c->in[0]), GR_INTS(-1), false));
}

/* The cofactors: det(a) inv(a)', or for a singular a = u s v', det(u v') u diag(others of s) v'.
 * The second form alone would have no derivative where singular values repeat. */
static void det_vjp(gr_vjp *v) {
    gr_tensor *a = v->in[0], *det = per_matrix(v->out[0]), *singular = gr_eq(det, gr_number(0));
    gr_tensor *regular = gr_where(singular, gr_identity_for(a, gr_size(a, -1)), a);
    gr_svd_factors f = gr_svd(gr_only_where(singular, a), false);
    gr_tensor *sign = per_matrix(sign_of_det(gr_matmul(f.u, f.vh)));
    gr_tensor *from_svd = gr_matmul(gr_mul(f.u, gr_as_row(gr_product_of_others(f.s, -1))), f.vh);
    gr_tensor *cofactors =
        gr_where(singular, gr_mul(sign, from_svd), gr_mul(det, gr_transposed(gr_inverse(regular))));
    v->grad_in[0] = gr_mul(per_matrix(v->grad_out[0]), cofactors);
}

GR_OP(linalg_det, .doc = "The determinant of a square matrix.", OF_MATRICES, .infer = det_infer,
      .batch = gr_batch_leading, .fill = det_fill, .vjp = det_vjp, .saves = GR_IN(0) | GR_OUT(0));

static void log_det_fill(gr_call *c) {
    gr_write(c->out[0], gr_sum(gr_log(gr_abs(pivots_of(c->in[0]))), GR_INTS(-1), false));
}

static void log_det_vjp(gr_vjp *v) {
    v->grad_in[0] = gr_mul(per_matrix(v->grad_out[0]), gr_transposed(gr_inverse(v->in[0])));
}

GR_OP(log_abs_det, .infer = det_infer, .batch = gr_batch_leading, .fill = log_det_fill,
      .vjp = log_det_vjp, .saves = GR_IN(0));

static void slogdet_decompose(gr_call *c) {
    gr_tensor *magnitude = GR_APPLY(log_abs_det, NULL, c->in[0]);
    gr_return(c, sign_of_det(c->in[0]));
    gr_return(c, magnitude);
}

GR_OP(linalg_slogdet, .doc = "The sign of the determinant, and the logarithm of its magnitude.",
      OF_MATRICES, .decompose = slogdet_decompose);

static void logdet_decompose(gr_call *c) {
    gr_tensor *magnitude = GR_APPLY(log_abs_det, NULL, c->in[0]);
    gr_return(c, gr_add(magnitude, gr_log(sign_of_det(c->in[0]))));
}

GR_OP(logdet, .doc = "The logarithm of the determinant; NaN if that is negative.", OF_MATRICES,
      .decompose = logdet_decompose);

/* (a, u, the reciprocals of s, vh). The gradient goes straight to a, since that of the factors does
 * not exist where singular values repeat. */
static void pseudo_inverse_infer(gr_call *c) {
    const gr_tensor *a = c->in[0];
    gr_output(c, gr_batch_of(a, GR_INTS(gr_size(a, -1), gr_size(a, -2))), a->dtype);
}

static void pseudo_inverse_fill(gr_call *c) {
    gr_write(c->out[0], gr_transposed(gr_matmul(gr_mul(c->in[1], gr_as_row(c->in[2])), c->in[3])));
}

/* With p the pseudo-inverse, and the rank held fixed:
 *     -p' g p' + (1 - a p) g' p p' + p' p g' (1 - p a)
 * The products are grouped so that none is larger than a. */
static gr_tensor *tall_pseudo_inverse_gradient(gr_tensor *a, gr_tensor *p, gr_tensor *g) {
    gr_tensor *pt = gr_transposed(p), *gt = gr_transposed(g);
    gr_tensor *left = gr_matmul(gt, gr_matmul(p, pt)), *right = gr_matmul(pt, gr_matmul(p, gt));
    left = gr_sub(left, gr_matmul(a, gr_matmul(p, left)));
    right = gr_sub(right, gr_matmul(right, gr_matmul(p, a)));
    return gr_sub(gr_add(left, right), gr_matmul(pt, gr_matmul(g, pt)));
}

static void pseudo_inverse_vjp(gr_vjp *v) {
    gr_tensor *a = v->in[0], *p = v->out[0], *g = v->grad_out[0];
    v->grad_in[0] = gr_size(a, -2) >= gr_size(a, -1)
                        ? tall_pseudo_inverse_gradient(a, p, g)
                        : gr_transposed(tall_pseudo_inverse_gradient(
                              gr_transposed(a), gr_transposed(p), gr_transposed(g)));
}

GR_OP(pseudo_inverse, .infer = pseudo_inverse_infer, .batch = gr_batch_leading,
      .fill = pseudo_inverse_fill, .vjp = pseudo_inverse_vjp, .saves = GR_IN(0) | GR_OUT(0));

typedef struct truncated {
    gr_tensor *inverse, *s, *kept;
} truncated;

/* Singular values up to `rcond` times the largest count as zero. NaN asks for PyTorch's default. */
static truncated truncate_svd(gr_tensor *a, double rcond) {
    if (rcond < 0) gr_fail("'rcond' must not be negative, but is %g", rcond);
    if (isnan(rcond))
        rcond = (a->dtype == GR_FLOAT32 ? FLT_EPSILON : DBL_EPSILON) *
                (double)gr_max(gr_size(a, -1), gr_size(a, -2));
    gr_svd_factors f = gr_svd(gr_detach(a), false);
    gr_tensor *kept =
        gr_gt(f.s, gr_scale(gr_narrow(f.s, -1, 0, gr_min(gr_size(f.s, -1), 1)), rcond));
    gr_tensor *reciprocals = gr_only_where(kept, gr_div(gr_number(1), f.s));
    return (truncated){GR_APPLY(pseudo_inverse, NULL, a, f.u, reciprocals, f.vh), f.s, kept};
}

static void pinv_decompose(gr_call *c) {
    gr_return(
        c, truncate_svd(gr_checked_matrices(c->in[0], false), *(const double *)c->attrs).inverse);
}

static void lstsq_decompose(gr_call *c) {
    gr_tensor *a = left_side(c, false), *b = right_side(c);
    truncated t = truncate_svd(a, *(const double *)c->attrs);
    gr_tensor *x = gr_matmul(t.inverse, b);
    gr_return(c, gr_clone(as_given(c, b, x)));
    gr_return(c, gr_sum(gr_square(gr_sub(gr_matmul(a, x), b)), GR_INTS(-2), false));
    gr_return(c, gr_sum(t.kept, GR_INTS(-1), false));
    gr_return(c, t.s);
}

#define WITH_RCOND(...)                                                                            \
    GR_PARAMS(__VA_ARGS__, GR_INPUT(rcond, NUMBER, .optional = true, .fallback = NAN)),            \
        .attrs_size = sizeof(double)

GR_OP(linalg_pinv, .doc = "The Moore-Penrose pseudo-inverse.", WITH_RCOND(GR_INPUT(a, TENSOR)),
      .decompose = pinv_decompose);
GR_OP(linalg_lstsq,
      .doc = "The shortest x that minimises |a x - b|; the squared residuals; a's rank and "
             "singular values.",
      WITH_RCOND(GR_INPUT(a, TENSOR), GR_INPUT(b, TENSOR)), .decompose = lstsq_decompose);
