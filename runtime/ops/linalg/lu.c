/* The LU factorisation with row pivoting. Its pivots are LAPACK's and PyTorch's: step i swaps row i
 * with row pivots[i], and they count from 1. In the formulas, x' is the transpose of x. */
#include <float.h>
#include <math.h>

#include "runtime/ops/linalg/linalg.h"

static int64_t steps_of(const gr_tensor *a) { return gr_min(gr_size(a, -2), gr_size(a, -1)); }
static gr_tensor *triu(gr_tensor *x) { return gr_transposed(gr_tril(gr_transposed(x), 0)); }

static gr_tensor *lower_of(gr_tensor *packed) {
    gr_tensor *ones = gr_eye(gr_size(packed, -2), steps_of(packed), packed->dtype, packed->device);
    return gr_add(gr_tril(gr_narrow(packed, -1, 0, steps_of(packed)), -1), ones);
}

static gr_tensor *upper_of(gr_tensor *packed) {
    return triu(gr_narrow(packed, -2, 0, steps_of(packed)));
}

/* Which of the original rows each row holds after the swaps. Each swap becomes a permutation, and
 * each round composes neighbouring ones. */
static gr_tensor *order_of_rows(gr_tensor *pivots, int64_t rows) {
    gr_tensor *all = gr_iota(rows, pivots->device),
              *steps = gr_as_column(gr_iota(gr_size(pivots, -1), pivots->device));
    gr_tensor *others = gr_as_column(gr_shift(gr_as_indices(pivots), -1));
    gr_tensor *swaps =
        gr_where(gr_eq(all, steps), others, gr_where(gr_eq(all, others), steps, all));
    if (gr_size(swaps, -2) == 0) return gr_expand(all, gr_batch_of(swaps, GR_INTS(rows)));
    while (gr_size(swaps, -2) > 1 && !gr_failed()) {
        int64_t count = gr_size(swaps, -2);
        gr_tensor *pairs = gr_reshape(gr_narrow(swaps, -2, 0, count - count % 2),
                                      gr_batch_of(swaps, GR_INTS(count / 2, 2, rows)));
        gr_tensor *composed = gr_gather(gr_select(pairs, -2, 0), -1, gr_select(pairs, -2, 1));
        swaps =
            count % 2 ? gr_cat(GR_TENSORS(composed, gr_narrow(swaps, -2, -1, 1)), -2) : composed;
    }
    return gr_select(swaps, -2, 0);
}

static void lu_infer(gr_call *c) {
    const gr_tensor *a = c->in[0];
    gr_output(c, gr_shape(a), a->dtype);
    gr_output(c, gr_batch_of(a, GR_INTS(steps_of(a))), GR_INT32);
}

/* inv(l)' x, and x inv(u)', for the two triangles of a square. */
static gr_tensor *over_lower(gr_tensor *square, gr_tensor *x) {
    return gr_solve_triangular(gr_transposed(square), x, true, true);
}
static gr_tensor *over_upper(gr_tensor *square, gr_tensor *x) {
    return gr_transposed(gr_solve_triangular(square, gr_transposed(x), true, false));
}

/* The block of x that starts at this row and column, each of which is 0 or the number of steps. */
static gr_tensor *block(gr_tensor *x, bool below, bool beside) {
    int64_t k = steps_of(x);
    x = gr_narrow(x, -2, below ? k : 0, below ? gr_size(x, -2) - k : k);
    return gr_narrow(x, -1, beside ? k : 0, beside ? gr_size(x, -1) - k : k);
}

/* For the leading square: inv(l)' (tril(l' gl, -1) + triu(gu u')) inv(u)'. The columns beside it
 * are inv(l) times those of a, and the rows below it are those of a times inv(u). One of those is
 * empty. */
static void lu_vjp(gr_vjp *v) {
    gr_tensor *packed = v->out[0], *g = v->grad_out[0];
    gr_tensor *square = block(packed, false, false), *own = block(g, false, false);
    gr_tensor *beside = over_lower(square, block(g, false, true)),
              *below = over_upper(square, block(g, true, false));
    gr_tensor *gl =
        gr_tril(gr_sub(own, gr_matmul(beside, gr_transposed(block(packed, false, true)))), -1);
    gr_tensor *gu = triu(gr_sub(own, gr_matmul(gr_transposed(block(packed, true, false)), below)));
    gr_tensor *inner = gr_add(gr_tril(gr_matmul(gr_transposed(lower_of(square)), gl), -1),
                              triu(gr_matmul(gu, gr_transposed(triu(square)))));
    bool wide = gr_size(g, -1) > gr_size(g, -2);
    g = gr_cat(GR_TENSORS(over_upper(square, over_lower(square, inner)), wide ? beside : below),
               wide ? -1 : -2);
    gr_tensor *rows =
        gr_expand(gr_as_column(order_of_rows(v->out[1], gr_size(g, -2))), gr_shape(g));
    v->grad_in[0] = gr_scatter(gr_constant_like(g, 0), -2, rows, g, true);
}

GR_OP(lu_factors, .infer = lu_infer, .vjp = lu_vjp, .saves = GR_OUT(0) | GR_OUT(1));

static gr_tensors factored(gr_tensor *a) {
    return gr_apply_all(&gr_op_lu_factors, NULL, GR_TENSORS(gr_checked_matrices(a, false)));
}

static void linalg_lu_decompose(gr_call *c) {
    gr_tensors f = factored(c->in[0]);
    if (f.count == 0) return;
    int64_t rows = gr_size(f.at[0], -2);
    gr_tensor *p =
        gr_eq(gr_as_column(gr_iota(rows, c->device)), gr_as_row(order_of_rows(f.at[1], rows)));
    gr_return(c, gr_cast(p, f.at[0]->dtype));
    gr_return(c, lower_of(f.at[0]));
    gr_return(c, upper_of(f.at[0]));
}

GR_COMPOSITE(linalg_lu,
             "A permutation p, unit lower triangular l and upper triangular u, whose product is a.",
             GR_PARAMS(GR_INPUT(a, TENSOR)));

static void linalg_lu_factor_decompose(gr_call *c) {
    gr_tensors f = factored(c->in[0]);
    if (f.count == 0) return;
    gr_tensor *diagonal = gr_abs(gr_diagonal(gr_detach(f.at[0]), 0, -2, -1));
    gr_check_range(gr_cast(diagonal, GR_FLOAT64), DBL_TRUE_MIN, INFINITY,
                   "the matrix is singular: each pivot's size must be above 0");
    gr_return(c, f.at[0]);
    gr_return(c, f.at[1]);
}

GR_COMPOSITE(linalg_lu_factor, "The l and u of `lu` in one matrix, and the pivots, for `lu_solve`.",
             GR_PARAMS(GR_INPUT(a, TENSOR)));

static void linalg_lu_solve_decompose(gr_call *c) {
    gr_tensor *pivots = c->in[1];
    c->in[1] = c->in[2];
    gr_dtype dtype = gr_widen_inputs(c, 2);
    gr_tensor *packed = c->in[0], *b = c->in[1];
    int64_t n = gr_size(packed, -1);
    gr_ints shape;
    if (!gr_check_right_side(packed, b, &shape) ||
        !GR_REQUIRE(gr_has_shape(pivots, gr_batch_of(packed, GR_INTS(n))),
                    "pivots of shape %s do not match factors of shape %s", gr_shape_text(pivots),
                    gr_shape_text(packed)) ||
        !gr_check_range(pivots, 1, (double)n, "pivots must be from 1 to the number of rows"))
        return;
    b = gr_gather(gr_expand(b, shape), -2,
                  gr_expand(gr_as_column(order_of_rows(pivots, n)), shape));
    gr_return(c, gr_cast(gr_solve_triangular(packed, gr_solve_triangular(packed, b, false, true),
                                             true, false),
                         dtype));
}

GR_COMPOSITE(linalg_lu_solve, "The x of a x = b, given the results of `lu_factor` for a.",
             GR_PARAMS(GR_INPUT(factors, TENSOR), GR_INPUT(pivots, TENSOR), GR_INPUT(b, TENSOR)),
             .autocast = GR_FULL_PRECISION);
