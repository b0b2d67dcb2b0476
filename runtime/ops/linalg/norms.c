/* Norms of vectors and matrices, and what else the singular values tell. */
#include <float.h>
#include <math.h>

#include "runtime/ops/linalg/linalg.h"
#include "runtime/ops/reduce/reduce.h"

enum { FROBENIUS = GR_WORD(0), NUCLEAR = GR_WORD(1) };

typedef struct order_attrs {
    gr_numbers ord; /* none, one number, or a word */
    gr_ints axis;
    bool keepdim;
} order_attrs;

#define ORDER(id) GR_INPUT(id, NUMBERS, .optional = true, GR_CHOICES("fro", "nuc"))
#define OVER_AXES                                                                                  \
    GR_ATTR(order_attrs, axis, AXES, .optional = true),                                            \
        GR_ATTR(order_attrs, keepdim, BOOL, .optional = true)

static gr_tensor *singular_values(gr_tensor *a) {
    return gr_svd(gr_checked_matrices(a, false), false).s;
}

static void linalg_svdvals_decompose(gr_call *c) { gr_return(c, singular_values(c->in[0])); }

GR_COMPOSITE(linalg_svdvals, "The falling singular values.", GR_PARAMS(GR_INPUT(a, TENSOR)));

static bool is_spectral(gr_numbers ord) { return ord.count == 1 && fabs(ord.at[0]) == 2; }

/* Of values that are not negative, along the last axis. Of none, it is 0. */
static gr_tensor *extreme(gr_tensor *x, bool largest) {
    if (gr_size(x, -1) == 0) return gr_sum(x, GR_INTS(-1), false);
    return gr_norm(x, GR_INTS(-1), largest ? INFINITY : -INFINITY, false);
}

/* Over the last two axes. */
static gr_tensor *matrix_norm(gr_tensor *a, gr_numbers ord) {
    double p = ord.at[0];
    if (ord.count == 0 || ord.count == FROBENIUS) return gr_norm(a, GR_INTS(-2, -1), 2, false);
    if (ord.count == NUCLEAR) return gr_sum(singular_values(a), GR_INTS(-1), false);
    if (is_spectral(ord)) return extreme(singular_values(a), p > 0);
    if (ord.count > 1 || (fabs(p) != 1 && !isinf(p)))
        return gr_fail("a matrix's norm is \"fro\", \"nuc\", or plus or minus 1, 2 or math.huge");
    return gr_cast(extreme(gr_norm(gr_widen(a), GR_INTS(isinf(p) ? -1 : -2), 1, false), p > 0),
                   gr_as_float(a->dtype));
}

static void linalg_matrix_norm_decompose(gr_call *c) {
    const order_attrs *t = c->attrs;
    gr_tensor *a = c->in[0];
    gr_ints axes = t->axis.count ? t->axis : GR_INTS(-2, -1), order = {0};
    unsigned reduced;
    if (!gr_check_matrices(a) ||
        !GR_REQUIRE(axes.count == 2, "a matrix has two axes, not %d", axes.count) ||
        !gr_check_axes(axes, a->rank, &reduced))
        return;
    for (int axis = 0; axis < a->rank; axis++)
        if (!(reduced >> axis & 1)) gr_ints_push(&order, axis);
    for (int i = 0; i < 2; i++) gr_ints_push(&order, axes.at[i]);
    gr_return(c, gr_reshape(matrix_norm(gr_permute(a, order), t->ord),
                            gr_reduced_shape(a, reduced, t->keepdim)));
}

static void linalg_vector_norm_decompose(gr_call *c) {
    const order_attrs *t = c->attrs;
    if (GR_REQUIRE(t->ord.count == 0 || t->ord.count == 1, "a vector's 'ord' must be one number"))
        gr_return(c, gr_norm(c->in[0], t->axis, t->ord.count ? t->ord.at[0] : 2, t->keepdim));
}

static void linalg_norm_decompose(gr_call *c) {
    const order_attrs *t = c->attrs;
    int axes = t->axis.count ? t->axis.count : c->in[0]->rank;
    if (t->ord.count == 0 || (t->ord.count > 0 && axes == 1)) linalg_vector_norm_decompose(c);
    else if (GR_REQUIRE(axes == 2, "'ord' needs a vector or a matrix, not %d axes of shape %s",
                        axes, gr_shape_text(c->in[0])))
        linalg_matrix_norm_decompose(c);
}

GR_COMPOSITE(linalg_vector_norm, "The norm of order `ord`, by default 2, over some axes or all.",
             GR_PARAMS_OF(order_attrs, GR_INPUT(x, TENSOR),
                          GR_INPUT(ord, NUMBERS, .optional = true), OVER_AXES),
             .autocast = GR_FULL_PRECISION);
GR_COMPOSITE(linalg_matrix_norm,
             "A norm over two axes, by default the last. `ord` is \"fro\", \"nuc\", or plus or "
             "minus 1, 2 or math.huge.",
             GR_PARAMS_OF(order_attrs, GR_INPUT(a, TENSOR), ORDER(ord), OVER_AXES),
             .autocast = GR_FULL_PRECISION);
GR_COMPOSITE(linalg_norm,
             "`vector_norm` over one axis, or `matrix_norm` over two. Without `ord`, the 2-norm of "
             "the elements.",
             GR_PARAMS_OF(order_attrs, GR_INPUT(a, TENSOR), ORDER(ord), OVER_AXES),
             .autocast = GR_FULL_PRECISION);

static void linalg_cond_decompose(gr_call *c) {
    gr_numbers p = *(const gr_numbers *)c->attrs;
    gr_tensor *a = c->in[0];
    if (p.count == 0) p = (gr_numbers){1, {2}};
    if (is_spectral(p)) {
        gr_tensor *s = singular_values(a);
        gr_return(c, gr_div(extreme(s, p.at[0] > 0), extreme(s, p.at[0] < 0)));
    } else {
        gr_tensor *of_inverse = matrix_norm(gr_inverse(gr_checked_matrices(a, true)), p);
        gr_return(c, gr_mul(matrix_norm(a, p), of_inverse));
    }
}

GR_COMPOSITE(linalg_cond, "The condition number in the matrix norm p, by default 2.",
             GR_PARAMS_OF(gr_numbers, GR_INPUT(a, TENSOR), ORDER(p)));

typedef struct tolerance_attrs {
    double atol, rtol;
} tolerance_attrs;

static void linalg_matrix_rank_decompose(gr_call *c) {
    const tolerance_attrs *t = c->attrs;
    gr_tensor *a = gr_detach(c->in[0]), *s = singular_values(a);
    double usual = (a->dtype == GR_FLOAT32 ? FLT_EPSILON : DBL_EPSILON) *
                   (double)gr_max(gr_size(a, -1), gr_size(a, -2));
    double rtol = !isnan(t->rtol) ? t->rtol : t->atol > 0 ? 0 : usual;
    if (!GR_REQUIRE(t->atol >= 0 && rtol >= 0, "'atol' and 'rtol' must be at least 0")) return;
    gr_tensor *floor =
        gr_maximum(gr_scale(gr_as_column(extreme(s, true)), rtol), gr_number(t->atol));
    gr_return(c, gr_sum(gr_gt(s, floor), GR_INTS(-1), false));
}

GR_COMPOSITE(linalg_matrix_rank,
             "How many singular values are above `atol`, and above `rtol` times the largest.",
             GR_PARAMS_OF(tolerance_attrs, GR_INPUT(a, TENSOR),
                          GR_OPTION(tolerance_attrs, atol, NUMBER),
                          GR_OPTION(tolerance_attrs, rtol, NUMBER, .fallback = NAN)));
