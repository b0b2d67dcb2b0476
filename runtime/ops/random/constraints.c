/* Checking the parameters of grain.distributions without reading them on the host. */
#include <float.h>
#include <math.h>

#include "runtime/ops/elementwise/math_ops.h"

enum { REAL, POSITIVE, NONNEGATIVE, PROBABILITY, LOGIT, COUNT, SYMMETRIC, LOWER_TRIANGULAR };

/* Rounding may leave a symmetric matrix a little uneven. The caller refuses one that is not square.
 */
static void check_matrices(gr_tensor *x, int constraint) {
    if (x->rank < 2 || gr_size(x, -1) != gr_size(x, -2) || gr_numel(x) == 0) return;
    x = gr_widen(gr_detach(x));
    if (constraint == LOWER_TRIANGULAR) {
        gr_check_range(gr_sub(x, gr_tril(x, 0)), 0, 0, "a parameter must be 0 above its diagonal");
        return;
    }
    gr_tensor *size = gr_maximum(gr_largest(gr_abs(x), GR_INTS(-2, -1), true), gr_number(FLT_MIN));
    gr_check_range(gr_div(gr_abs(gr_sub(x, gr_transposed(x))), size), 0, 0.01,
                   "a parameter must be symmetric, to within 0.01 of its largest element");
}

static void constraint_decompose(gr_call *c) {
    gr_tensor *x = c->in[0];
    int constraint = *(const int *)c->attrs;
    double least = x->dtype == GR_FLOAT64 ? DBL_MIN : FLT_MIN;
    bool is_matrix = constraint == SYMMETRIC || constraint == LOWER_TRIANGULAR;
    if (constraint == REAL || is_matrix)
        gr_check_range(x, -DBL_MAX, DBL_MAX, "a parameter must be finite");
    else if (constraint == POSITIVE)
        gr_check_range(x, least, DBL_MAX, "a parameter must be finite and above 0");
    else if (constraint == PROBABILITY) gr_check_range(x, 0, 1, "a parameter must be from 0 to 1");
    else if (constraint == LOGIT)
        gr_check_range(x, -INFINITY, INFINITY, "a parameter must be a number");
    else gr_check_range(x, 0, DBL_MAX, "a parameter must be finite and at least 0");
    if (is_matrix) check_matrices(x, constraint);
    if (constraint == COUNT)
        gr_check_range(gr_remainder(gr_detach(x), gr_number(1)), 0, 0,
                       "a parameter must have a fractional part of 0");
}

GR_OP(check_constraint,
      GR_PARAMS(GR_INPUT(x, TENSOR),
                GR_INPUT(constraint, CHOICE,
                         GR_CHOICES("real", "positive", "nonnegative", "probability", "logit",
                                    "count", "symmetric", "lower_triangular"))),
      .attrs_size = sizeof(int), .decompose = constraint_decompose);
