/* What many composite ops share: bringing their inputs to one dtype and one shape. */
#pragma once

#include "runtime/ops/elementwise/math_ops.h"

/* Defines an op that decomposes by the function <id>_decompose. */
#define GR_COMPOSITE(id, text, ...)                                                                \
    GR_OP(id, .doc = (text), .decompose = id##_decompose, __VA_ARGS__)
/* The parameters of an op whose attributes are of the given type. */
#define GR_PARAMS_OF(attrs, ...) GR_PARAMS(__VA_ARGS__), .attrs_size = sizeof(attrs)

/* Converts the first `count` inputs to `dtype`. A number becomes a scalar, and NULL stays. */
void gr_cast_inputs(gr_call *c, int count, gr_dtype dtype);
/* Converts them to the floating dtype that arithmetic on them runs in. Returns the dtype to which
 * the result is then rounded, once. */
gr_dtype gr_widen_inputs(gr_call *c, int count);
/* Expands the first `count` inputs, which are tensors, to one shape. */
bool gr_broadcast_inputs(gr_call *c, int count);
/* Returns a result that must not share memory with the first input. */
void gr_return_copy(gr_call *c, gr_tensor *y);

static inline gr_tensor *gr_is_zero(gr_tensor *x) { return gr_eq(x, gr_number(0)); }
static inline gr_tensor *gr_is_nan(gr_tensor *x) { return gr_ne(x, x); }
gr_tensor *gr_is_finite(gr_tensor *x);
/* A constant of any shape, whose elements are all the same one in memory. */
gr_tensor *gr_constant(gr_ints shape, double value, gr_dtype dtype, gr_device device);
/* 0, 1, ..., count - 1 as float64. */
gr_tensor *gr_ramp(int64_t count, gr_device device);
