/* Defining an elementwise op. Its kernel is the formula so named in kernels/common/formulas.h. */
#pragma once

#include "kernels/common/constants.h"
#include "runtime/ops/elementwise/math_ops.h"

/* Broadcasts the inputs, and declares a result of `result` that is computed as `compute`. */
void gr_infer_elementwise(gr_call *c, gr_dtype compute, gr_dtype result);

/* The rules for the result's dtype. */
void gr_infer_same(gr_call *c);    /* the inputs' common dtype */
void gr_infer_numeric(gr_call *c); /* the same, but bool is refused */
void gr_infer_float(gr_call *c);   /* the same, but integers give float32 */
void gr_infer_bool(gr_call *c);

/* The gradient of a unary op as `op`(incoming gradient, x), with the same attributes. It reuses the
 * incoming gradient's memory when it may, which halves the traffic on a large activation. */
void gr_unary_vjp(gr_vjp *v, const gr_op *op, gr_tensor *x);

/* Each defines the descriptor and the C function gr_<id>, and must be followed by a semicolon. */
#define GR_UNARY(id, rule, ...)                                                                    \
    extern const gr_op gr_op_##id;                                                                 \
    gr_tensor *gr_##id(gr_tensor *a) { return GR_APPLY(id, NULL, a); }                             \
    GR_OP(id, GR_PARAMS(GR_INPUT(x, TENSOR)), .infer = gr_infer_##rule, .elementwise = true,       \
          .in_place = true, __VA_ARGS__)

#define GR_BINARY(id, rule, ...)                                                                   \
    extern const gr_op gr_op_##id;                                                                 \
    gr_tensor *gr_##id(gr_tensor *a, gr_tensor *b) { return GR_APPLY(id, NULL, a, b); }            \
    GR_OP(id, GR_PARAMS(GR_INPUT(a, OPERAND), GR_INPUT(b, OPERAND)), .infer = gr_infer_##rule,     \
          .elementwise = true, .in_place = true, __VA_ARGS__)

/* The schema and flags of a unary op with gr_constants, each of them a GR_CONSTANT. */
#define GR_CONSTANT(id, field, value)                                                              \
    GR_INPUT(id, NUMBER, .offset = offsetof(gr_constants, field), .optional = true,                \
             .fallback = (value))
#define GR_WITH_CONSTANTS(...)                                                                     \
    GR_PARAMS(GR_INPUT(x, TENSOR), __VA_ARGS__), .attrs_size = sizeof(gr_constants),               \
                                                 .elementwise = true, .in_place = true

/* Defines <id>_grad, the one-pass gradient of an op that saves its input, and <id>_vjp, which
 * applies it. Its second derivative comes from `slope`: the op's derivative, as an expression in x
 * and the call c. */
#define GR_ONE_PASS_GRADIENT(id, size, slope)                                                      \
    static void id##_grad_decompose(gr_call *c) {                                                  \
        gr_tensor *x = c->in[1];                                                                   \
        gr_return(c, gr_mul(c->in[0], slope));                                                     \
    }                                                                                              \
    extern const gr_op gr_op_##id##_grad;                                                          \
    static void id##_vjp(gr_vjp *v) { gr_unary_vjp(v, &gr_op_##id##_grad, v->in[0]); }             \
    GR_OP(id##_grad, .attrs_size = (size), .infer = gr_infer_float,                                \
          .decompose = id##_grad_decompose, .elementwise = true)
