/* What many composite ops share: bringing their inputs to one dtype and one shape. */
#pragma once

#include "runtime/ops/elementwise/math_ops.h"

/* Defines an op that decomposes by the function <id>_decompose. */
#define GR_COMPOSITE(id, text, ...)                                                                \
    GR_OP(id, .doc = (text), .decompose = id##_decompose, __VA_ARGS__)
/* The parameters of an op whose attributes are of the given type. */
#define GR_PARAMS_OF(attrs, ...) GR_PARAMS(__VA_ARGS__), .attrs_size = sizeof(attrs)

/* An elementwise op of one floating-point input. `formula` is an expression in that, x. */
#define GR_FLOAT_COMPOSITE(id, text, formula)                                                      \
    static void id##_decompose(gr_call *c) {                                                       \
        gr_dtype dtype = gr_widen_inputs(c, 1);                                                    \
        gr_tensor *x = c->in[0];                                                                   \
        gr_return(c, gr_cast(formula, dtype));                                                     \
    }                                                                                              \
    GR_COMPOSITE(id, text, GR_PARAMS(GR_INPUT(x, TENSOR)), .in_place = true)

/* The fallback of a whole number that may be left out. No argument is this large. */
#define GR_LEFT_OUT (-0x1p62)
static inline int64_t gr_given_or(int64_t value, int64_t otherwise) {
    return value == (int64_t)GR_LEFT_OUT ? otherwise : value;
}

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
/* `x` with this size along an axis that it has, by cropping or by zeros at the end. */
gr_tensor *gr_with_size(gr_tensor *x, int axis, int64_t size);
/* 0, 1, ..., count - 1 as float64. */
gr_tensor *gr_ramp(int64_t count, gr_device device);
