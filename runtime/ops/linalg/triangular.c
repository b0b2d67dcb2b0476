/* Triangular systems. Substitution by halves is nearly all matmuls, so it runs on any device. */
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

gr_tensor *gr_solve_triangular(gr_tensor *a, gr_tensor *b, bool upper, bool unit) {
    gr_ints shape;
    if (!gr_check_right_side(a, b, &shape)) return gr_poison();
    gr_tensor *x = substitute(a, gr_expand(b, shape), upper, unit);
    return x->storage == b->storage ? gr_clone(x) : x;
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
