/* What the reductions share: their parameters, and the arithmetic of a set of axes. */
#pragma once

#include "runtime/ops/ops.h"

typedef struct gr_reduce_attrs {
    gr_ints axis;
    bool keepdim;
    bool ties_share; /* equal extremes share the gradient, even along one axis */
    int mode;
    unsigned reduced; /* `axis` as a set of bits, once checked */
} gr_reduce_attrs;

#define GR_REDUCE_PARAMS                                                                           \
    GR_INPUT(x, TENSOR), GR_ATTR(gr_reduce_attrs, axis, AXES, .optional = true),                   \
        GR_ATTR(gr_reduce_attrs, keepdim, BOOL, .optional = true)

/* For a reduction along one axis, or over all when that is GR_NO_AXIS. */
typedef struct gr_one_axis_attrs {
    int axis;
    bool keepdim;
} gr_one_axis_attrs;

#define GR_ONE_AXIS_PARAMS                                                                         \
    GR_PARAMS(GR_INPUT(x, TENSOR),                                                                 \
              GR_ATTR(gr_one_axis_attrs, axis, AXIS, .optional = true, .fallback = GR_NO_AXIS),    \
              GR_ATTR(gr_one_axis_attrs, keepdim, BOOL, .optional = true)),                        \
        .attrs_size = sizeof(gr_one_axis_attrs)

extern const gr_op gr_op_max, gr_op_min;

gr_ints gr_reduced_shape(const gr_tensor *x, unsigned reduced, bool keepdim);
/* How many elements of `x` go into each result. */
int64_t gr_reduced_count(const gr_tensor *x, unsigned reduced);
bool gr_check_not_empty(const gr_tensor *x, int64_t count);
/* For each element, the product of all the others along an axis (scan.c). */
gr_tensor *gr_product_of_others(gr_tensor *x, int axis);
