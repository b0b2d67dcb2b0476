/* Triangular systems. Where BLAS does not serve, substitution by halves does, which is nearly all
 * matmuls. */
#include "kernels/attrs/triangular.h"

#include "runtime/ops/linalg/linalg.h"

/* Solves for the half of x that depends on nothing else, and takes that out of the other half. */
static gr_tensor *substitute(gr_tensor *a, gr_tensor *b, bool upper, bool unit) {
    int64_t n = gr_size(a, -1);
    if (n <= 1) return unit || n == 0 ? b : gr_div(b, a);
    size_t mark = gr_pool_begin();
    gr_ints halves = GR_INTS(n / 2, n - n / 2);
    gr_tensors rows = gr_split(a, halves, -2), sides = gr_split(b, halves, -2);
    int first = upper, second = !upper;
    gr_tensor *x[2] = {gr_poison(), gr_poison()};
    gr_tensors blocks = rows.count ? gr_split(rows.at[second], halves, -1) : GR_NO_INPUTS;
    if (blocks.count && sides.count) {
        gr_tensor *corner = gr_narrow(rows.at[first], -1, upper ? n / 2 : 0, halves.at[first]);
        x[first] = substitute(corner, sides.at[first], upper, unit);
        gr_tensor *rest = gr_sub(sides.at[second], gr_matmul(blocks.at[first], x[first]));
        x[second] = substitute(blocks.at[second], rest, upper, unit);
    }
    gr_tensor *whole = gr_cat((gr_tensors){2, x}, -2);
    gr_pool_end_keeping(mark, (gr_tensors){1, &whole});
    return whole;
}

bool gr_check_right_side(const gr_tensor *a, const gr_tensor *b, gr_ints *shape) {
    if (!gr_check_square(a) || !gr_check_matrices(b) || !gr_check_batches(a, b, shape) ||
        !GR_REQUIRE(gr_size(b, -2) == gr_size(a, -1),
                    "a right-hand side of shape %s does not have the %lld rows of shape %s",
                    gr_shape_text(b), (long long)gr_size(a, -1), gr_shape_text(a)))
        return false;
    gr_ints_push(shape, gr_size(b, -2));
    gr_ints_push(shape, gr_size(b, -1));
    return true;
}

static void solution_infer(gr_call *c) {
    gr_ints shape;
    if (!gr_check_right_side(c->in[0], c->in[1], &shape)) return;
    c->in[1] = gr_contiguous(gr_expand(c->in[1], shape));
    c->in[0] = gr_with_batch(gr_dense_matrices(c->in[0]), gr_batch_of(c->in[1], GR_SCALAR));
    gr_output(c, shape, c->in[1]->dtype);
}

static void solution_decompose(gr_call *c) {
    const gr_triangular_attrs *t = c->attrs;
    gr_tensor *x = substitute(c->in[0], c->in[1], t->upper, t->unit);
    gr_return(c, x->storage == c->in[1]->storage ? gr_clone(x) : x);
}

/* As for any system, but only the triangle that was read has a gradient. */
static void solution_vjp(gr_vjp *v) {
    const gr_triangular_attrs *t = v->attrs;
    gr_tensor *g = gr_solve_triangular(gr_transposed(v->in[0]), v->grad_out[0], !t->upper, t->unit);
    v->grad_in[1] = g;
    if (!v->needs[0]) return;
    gr_tensor *whole = gr_neg(gr_matmul(g, gr_transposed(v->out[0])));
    v->grad_in[0] = t->upper ? gr_transposed(gr_tril(gr_transposed(whole), -t->unit))
                             : gr_tril(whole, -t->unit);
}

GR_OP(triangular_solution, .attrs_size = sizeof(gr_triangular_attrs), .infer = solution_infer,
      .batch = gr_batch_leading, .decompose = solution_decompose, .vjp = solution_vjp,
      .saves = GR_IN(0), .saves_for = {GR_OUT(0)}, .never_faults = true);

gr_tensor *gr_solve_triangular(gr_tensor *a, gr_tensor *b, bool upper, bool unit) {
    return GR_APPLY(triangular_solution, (&(gr_triangular_attrs){upper, unit}), a,
                    gr_cast(b, a->dtype));
}

typedef struct triangular_attrs {
    bool upper, left, unitriangular;
} triangular_attrs;

static void linalg_solve_triangular_decompose(gr_call *c) {
    const triangular_attrs *t = c->attrs;
    gr_dtype dtype = gr_widen_inputs(c, 2);
    gr_tensor *a = c->in[0], *b = c->in[1];
    if (!gr_check_square(a) || !gr_check_matrices(b)) return;
    if (!t->left) a = gr_transposed(a), b = gr_transposed(b);
    gr_tensor *x = gr_solve_triangular(a, b, t->upper == t->left, t->unitriangular);
    gr_return(c, gr_cast(t->left ? x : gr_transposed(x), dtype));
}

GR_COMPOSITE(linalg_solve_triangular,
             "The x of a x = b, or of x a = b unless `left`. It reads one triangle of a.",
             GR_PARAMS_OF(triangular_attrs, GR_INPUT(a, TENSOR), GR_INPUT(b, TENSOR),
                          GR_ATTR(triangular_attrs, upper, BOOL),
                          GR_OPTION(triangular_attrs, left, BOOL, .fallback = true),
                          GR_OPTION(triangular_attrs, unitriangular, BOOL)),
             .autocast = GR_FULL_PRECISION);

static void cholesky_solve_decompose(gr_call *c) {
    gr_dtype dtype = gr_widen_inputs(c, 2);
    if (!gr_check_square(c->in[1])) return;
    gr_tensor *lower = *(const bool *)c->attrs ? gr_transposed(c->in[1]) : c->in[1];
    gr_tensor *half = gr_solve_triangular(lower, c->in[0], false, false);
    gr_return(c, gr_cast(gr_solve_triangular(gr_transposed(lower), half, true, false), dtype));
}

GR_COMPOSITE(cholesky_solve, "The x of a x = b, given the Cholesky factor of a.",
             GR_PARAMS_OF(bool, GR_INPUT(b, TENSOR), GR_INPUT(factor, TENSOR),
                          GR_INPUT(upper, BOOL, .optional = true)),
             .autocast = GR_FULL_PRECISION);
