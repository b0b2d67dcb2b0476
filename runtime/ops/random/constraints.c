/* Checking the parameters of grain.distributions without reading them on the host. */
#include <float.h>
#include <math.h>

#include "runtime/ops/elementwise/math_ops.h"

enum { REAL, POSITIVE, NONNEGATIVE, PROBABILITY, LOGIT, COUNT };

static void constraint_decompose(gr_call *c) {
    gr_tensor *x = c->in[0];
    int constraint = *(const int *)c->attrs;
    double least = x->dtype == GR_FLOAT64 ? DBL_MIN : FLT_MIN;
    if (constraint == REAL) gr_check_range(x, -DBL_MAX, DBL_MAX, "a parameter must be finite");
    else if (constraint == POSITIVE)
        gr_check_range(x, least, DBL_MAX, "a parameter must be finite and above 0");
    else if (constraint == PROBABILITY) gr_check_range(x, 0, 1, "a parameter must be from 0 to 1");
    else if (constraint == LOGIT)
        gr_check_range(x, -INFINITY, INFINITY, "a parameter must be a number");
    else gr_check_range(x, 0, DBL_MAX, "a parameter must be finite and at least 0");
    if (constraint == COUNT)
        gr_check_range(gr_remainder(gr_detach(x), gr_number(1)), 0, 0,
                       "a parameter must have a fractional part of 0");
}

GR_OP(check_constraint,
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(constraint, CHOICE,
                                              GR_CHOICES("real", "positive", "nonnegative",
                                                         "probability", "logit", "count"))),
      .attrs_size = sizeof(int), .decompose = constraint_decompose);
