/* ONNX's elementwise operators. */
#include "runtime/io/onnx/operators.h"

/* ONNX never promotes, where grain gives floats for some ops on integers. */
static gr_tensor *like(const gr_tensor *x, gr_tensor *y) {
    return gr_is_float(x->dtype) ? y : gr_onnx_cast(y, x->dtype);
}

/* A known float becomes a number, which needs no copy to a device and has faster kernels. */
static gr_arg operand(const gr_onnx_call *c, int i) {
    const gr_tensor *x = c->given.at[i], *other = c->given.at[1 - i];
    bool is_number = gr_onnx_is_known(c, i) && !gr_onnx_is_known(c, 1 - i) && x->rank == 0 &&
                     gr_is_float(x->dtype) && gr_is_float(other->dtype);
    return is_number ? gr_onnx_of_real(gr_onnx_input_number(c, i, 0)) : gr_onnx_of_tensor(IN(i));
}

static gr_tensor *unary(gr_onnx_call *c) { return like(IN(0), SAME(IN(0))); }
static gr_tensor *test(gr_onnx_call *c) { return SAME(IN(0)); }
static gr_tensor *binary(gr_onnx_call *c) { return SAME(operand(c, 0), operand(c, 1)); }

static gr_tensor *variadic(gr_onnx_call *c) {
    gr_tensor *y = IN(0);
    for (int i = 1; i < c->given.count; i++) y = SAME(y, IN(i));
    return y;
}

static gr_tensor *mean(gr_onnx_call *c) { return OP(div, variadic(c), c->given.count); }

/* Integers round towards zero. */
static gr_tensor *divide(gr_onnx_call *c) {
    if (gr_is_float(c->given.at[0]->dtype)) return OP(div, operand(c, 0), operand(c, 1));
    return OP(floor_divide, OP(sub, IN(0), OP(fmod, IN(0), IN(1))), IN(1));
}

static gr_tensor *power(gr_onnx_call *c) {
    gr_tensor *x = IN(0);
    if (gr_is_float(x->dtype)) return gr_onnx_cast(OP(pow, x, operand(c, 1)), x->dtype);
    return like(x,
                gr_is_float(IN(1)->dtype) ? OP(pow, gr_onnx_widen(x), IN(1)) : OP(pow, x, IN(1)));
}

static gr_tensor *modulo(gr_onnx_call *c) {
    return WHOLE("fmod", 0) ? OP(fmod, IN(0), IN(1)) : OP(remainder, IN(0), IN(1));
}

static gr_tensor *shift(gr_onnx_call *c) {
    return IS("direction", "LEFT") ? OP(bitwise_left_shift, IN(0), IN(1))
                                   : OP(bitwise_right_shift, IN(0), IN(1));
}

static gr_tensor *choose(gr_onnx_call *c) { return OP(where, IN(0), IN(1), IN(2)); }
static gr_tensor *identity(gr_onnx_call *c) { return IN(0); }
static gr_tensor *cast(gr_onnx_call *c) {
    return gr_onnx_cast(IN(0), gr_onnx_dtype_in(c, "to", GR_NO_DTYPE));
}
static gr_tensor *cast_like(gr_onnx_call *c) { return gr_onnx_cast(IN(0), c->given.at[1]->dtype); }

static gr_tensor *is_infinite(gr_onnx_call *c) {
    gr_tensor *high =
        OP(logical_and, OP(eq, IN(0), (double)INFINITY), FLAG(WHOLE("detect_positive", 1)));
    return OP(logical_or, high,
              OP(logical_and, OP(eq, IN(0), -(double)INFINITY), FLAG(WHOLE("detect_negative", 1))));
}

/* The bounds were attributes before opset 11. */
static gr_tensor *clip(gr_onnx_call *c) {
    gr_arg bounds[2];
    for (int i = 0; i < 2; i++) {
        double bound = NUMBER(i ? "max" : "min", NAN);
        if (gr_onnx_is_known(c, i + 1) && gr_is_float(IN(0)->dtype))
            bound = gr_onnx_input_number(c, i + 1, 0);
        bounds[i] = isnan(bound) ? gr_onnx_of_tensor(IN(i + 1)) : gr_onnx_of_real(bound);
    }
    return bounds[0].kind || bounds[1].kind ? OP(clamp, IN(0), bounds[0], bounds[1]) : IN(0);
}

/* ---- Activations ---- */

static gr_tensor *with_alpha(gr_onnx_call *c) { return SAME(IN(0), NUMBER("alpha", 1)); }
static gr_tensor *leaky_relu(gr_onnx_call *c) {
    return OP(leaky_relu, IN(0), NUMBER("alpha", 0.01F));
}
static gr_tensor *prelu(gr_onnx_call *c) {
    return OP(where, OP(lt, IN(0), 0), OP(mul, IN(0), IN(1)), IN(0));
}
static gr_tensor *thresholded_relu(gr_onnx_call *c) {
    return OP(where, OP(gt, IN(0), NUMBER("alpha", 1)), IN(0), 0);
}

static gr_tensor *selu(gr_onnx_call *c) {
    return OP(mul, OP(elu, IN(0), NUMBER("alpha", 1.67326319217681884765625)),
              NUMBER("gamma", 1.05070102214813232421875));
}

static gr_tensor *hard_sigmoid(gr_onnx_call *c) {
    return OP(clamp, OP(add, OP(mul, IN(0), NUMBER("alpha", 0.2F)), NUMBER("beta", 0.5)), 0, 1);
}

static gr_tensor *shrink(gr_onnx_call *c) {
    gr_tensor *x = IN(0), *moved = OP(sub, x, OP(mul, OP(sign, x), NUMBER("bias", 0)));
    return like(x, OP(where, OP(gt, OP(abs, x), NUMBER("lambd", 0.5)), moved, 0));
}

/* These two also serve GeGLU and SwiGLU, which multiply by a second input. */
static gr_tensor *gate(const gr_onnx_call *c, gr_tensor *y) {
    return gr_onnx_has(c, 1) ? gr_onnx_cast(OP(mul, y, IN(1)), IN(0)->dtype) : y;
}

static gr_tensor *gelu(gr_onnx_call *c) {
    return gate(c, OP(gelu, gr_onnx_has(c, 1) ? gr_onnx_widen(IN(0)) : IN(0),
                      IS("approximate", "tanh") ? "tanh" : "none"));
}

static gr_tensor *swish(gr_onnx_call *c) {
    double alpha = NUMBER("alpha", 1);
    return gate(c,
                alpha == 1 ? OP(silu, IN(0)) : OP(mul, IN(0), OP(sigmoid, OP(mul, IN(0), alpha))));
}

#define UNARY(name, op)                                                                            \
    { #name, unary, 1, .same = #op }
#define BINARY(name, op)                                                                           \
    { #name, binary, 2, .same = #op }
/* These concern only the 8-bit floats, which are refused. */
#define OF_FLOAT8 "saturate round_mode"

const gr_onnx_operator gr_onnx_elementwise[] = {
    UNARY(Abs, abs),
    UNARY(Acos, acos),
    UNARY(Acosh, acosh),
    UNARY(Asin, asin),
    UNARY(Asinh, asinh),
    UNARY(Atan, atan),
    UNARY(Atanh, atanh),
    UNARY(BitwiseNot, bitwise_not),
    UNARY(Ceil, ceil),
    UNARY(Cos, cos),
    UNARY(Cosh, cosh),
    UNARY(Erf, erf),
    UNARY(Exp, exp),
    UNARY(Expm1, expm1),
    UNARY(Floor, floor),
    UNARY(HardSwish, hardswish),
    UNARY(Log, log),
    UNARY(Log1p, log1p),
    UNARY(Mish, mish),
    UNARY(Neg, neg),
    UNARY(Not, logical_not),
    UNARY(Reciprocal, reciprocal),
    UNARY(Relu, relu),
    UNARY(Round, round),
    UNARY(Sigmoid, sigmoid),
    UNARY(Sign, sign),
    UNARY(Sin, sin),
    UNARY(Sinh, sinh),
    UNARY(Softplus, softplus),
    UNARY(Softsign, softsign),
    UNARY(Sqrt, sqrt),
    UNARY(Tan, tan),
    UNARY(Tanh, tanh),
    BINARY(Add, add),
    BINARY(Sub, sub),
    BINARY(Mul, mul),
    BINARY(And, logical_and),
    BINARY(Or, logical_or),
    BINARY(Xor, logical_xor),
    BINARY(BitwiseAnd, bitwise_and),
    BINARY(BitwiseOr, bitwise_or),
    BINARY(BitwiseXor, bitwise_xor),
    BINARY(Equal, eq),
    BINARY(Less, lt),
    BINARY(LessOrEqual, le),
    BINARY(Greater, gt),
    BINARY(GreaterOrEqual, ge),
    {"Div", divide, 2},
    {"Pow", power, 2},
    {"Mod", modulo, 2, .attributes = "fmod=0|1"},
    {"BitShift", shift, 2, .attributes = "direction=RIGHT|LEFT"},
    {"Max", variadic, 1, GR_ONNX_MANY, .same = "maximum"},
    {"Min", variadic, 1, GR_ONNX_MANY, .same = "minimum"},
    {"Sum", variadic, 1, GR_ONNX_MANY, .same = "add"},
    {"Mean", mean, 1, GR_ONNX_MANY, .same = "add"},
    {"Where", choose, 3},
    {"Identity", identity, 1},
    {"IsNaN", test, 1, .same = "isnan"},
    {"IsInf", is_infinite, 1, .attributes = "detect_negative detect_positive"},
    {"Cast", cast, 1, .attributes = "to " OF_FLOAT8, .oldest = 6},
    {"CastLike", cast_like, 2, .attributes = OF_FLOAT8},
    {"Clip", clip, 1, 3, "min max", .fixed = FROM(1)},
    {"Elu", with_alpha, 1, 1, "alpha", "elu"},
    {"Celu", with_alpha, 1, 1, "alpha", "celu"},
    {"LeakyRelu", leaky_relu, 1, 1, "alpha"},
    {"PRelu", prelu, 2, .oldest = 7},
    {"ThresholdedRelu", thresholded_relu, 1, 1, "alpha"},
    {"Selu", selu, 1, 1, "alpha gamma"},
    {"HardSigmoid", hard_sigmoid, 1, 1, "alpha beta"},
    {"Shrink", shrink, 1, 1, "bias lambd"},
    {"Gelu", gelu, 1, 1, "approximate=none|tanh"},
    {"GeGLU", gelu, 2, 2, "approximate=none|tanh"},
    {"Swish", swish, 1, 1, "alpha"},
    {"SwiGLU", swish, 2, 2, "alpha"},
    {0},
};
