/* The scalar formula of every elementwise kernel, shared by all back ends.
 *
 * A row is X(name, operands, formula). The operands are a, b and c, of type T: float or double in
 * the floating lists, where the type picks each function, and int64_t in the integer ones. */
#pragma once

#include <stdint.h>
#ifdef __cplusplus
#include <math.h>
#else
#include <tgmath.h>
#endif

#include "kernels/common/constants.h"
#include "kernels/common/host_device.h"
#include "kernels/common/special_functions.h"

/* By squaring. A negative power is 1 / base^n, rounded towards zero. */
GR_HOST_DEVICE int64_t gr_integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
    uint64_t result = 1, factor = (uint64_t)base;
    for (; exponent; exponent >>= 1, factor *= factor)
        if (exponent & 1) result *= factor;
    return (int64_t)result;
}

/* A remainder takes the sign of the divisor, as Lua's does; C's takes that of the dividend. */
#define GR_OPPOSES(rest, b) ((rest) != 0 && ((rest) < 0) != ((b) < 0))
#define GR_FLOORED(rest, b) (GR_OPPOSES(rest, b) ? (rest) + (b) : (rest))

/* These pass on a NaN in any operand. */
#define GR_LARGER(x, y) ((x) > (y) || (x) != (x) ? (x) : (y))
#define GR_SMALLER(x, y) ((x) < (y) || (x) != (x) ? (x) : (y))
#define GR_CLAMP(x, low, high) GR_SMALLER(GR_LARGER(x, low), high)

/* The logarithm of a probability of 0 counts as -100, as in PyTorch. */
#define GR_FINITE_LOG(x) ((x) == -(T)INFINITY ? -100 : (x))

/* Far to the left, e^-x would overflow where the result is still a denormal. */
#define GR_SIGMOID(x) ((x) < -80 ? exp(x) : 1 / (1 + exp(-(x))))
#define GR_NORMAL_CDF(x) ((1 + erf((T)M_SQRT1_2 * (x))) / 2)
#define GR_GELU_GATE(x) GR_SIGMOID((x) * ((T)GR_GELU_LINEAR + (T)GR_GELU_CUBIC * (x) * (x)))
/* The slope of x s, where s is the sigmoid of something whose slope is `rate`. */
#define GR_GATED_SLOPE(x, s, rate) ((s) * (1 + (x) * (1 - (s)) * (rate)))
#define GR_GELU_SLOPE(x)                                                                           \
    GR_GATED_SLOPE(x, GR_GELU_GATE(x), (T)GR_GELU_LINEAR + (T)(3 * GR_GELU_CUBIC) * (x) * (x))

/* clang-format off */

/* The same for integers and floats. */
#define GR_COMMON_FORMULAS(X)                                                               \
    X(add, 2, a + b)                                                                        \
    X(sub, 2, a - b)                                                                        \
    X(mul, 2, a * b)                                                                        \
    X(neg, 1, -a)                                                                           \
    X(square, 1, a * a)                                                                     \
    X(sign, 1, (a > 0) - (a < 0))                                                           \
    X(relu, 1, a < 0 ? 0 : a)                                                               \
    X(maximum, 2, GR_LARGER(a, b))                                                          \
    X(minimum, 2, GR_SMALLER(a, b))                                                         \
    X(clamp, 3, GR_CLAMP(a, b, c))                                                          \
    X(eq, 2, a == b)                                                                        \
    X(ne, 2, a != b)                                                                        \
    X(lt, 2, a < b)                                                                         \
    X(le, 2, a <= b)                                                                        \
    X(gt, 2, a > b)                                                                         \
    X(ge, 2, a >= b)                                                                        \
    X(logical_and, 2, (a != 0) & (b != 0))                                                  \
    X(logical_or, 2, (a != 0) | (b != 0))                                                   \
    X(logical_xor, 2, (a != 0) ^ (b != 0))                                                  \
    X(logical_not, 1, a == 0)                                                               \
    X(where, 3, a != 0 ? b : c)

#define GR_INTEGER_FORMULAS(X)                                                              \
    X(abs, 1, a < 0 ? -a : a)                                                               \
    X(power, 2, gr_integer_power(a, b))                                                     \
    X(remainder, 2, b == 0 || b == -1 ? 0 : GR_FLOORED(a % b, b))                           \
    X(fmod, 2, b == 0 || b == -1 ? 0 : a % b)                                               \
    X(floor_divide, 2, b == 0 || b == -1 ? a * b : a / b - GR_OPPOSES(a % b, b))            \
    X(bitwise_and, 2, a & b)                                                                \
    X(bitwise_or, 2, a | b)                                                                 \
    X(bitwise_xor, 2, a ^ b)                                                                \
    X(bitwise_left_shift, 2, b < 0 || b > 63 ? 0 : (uint64_t)a << b)                        \
    X(bitwise_right_shift, 2, a >> (b < 0 || b > 63 ? 63 : b))                              \
    X(floor, 1, a)                                                                          \
    X(ceil, 1, a)                                                                           \
    X(round, 1, a)                                                                          \
    X(trunc, 1, a)

#define GR_FLOAT_FORMULAS(X)                                                                \
    X(abs, 1, fabs(a))                                                                      \
    X(power, 2, pow(a, b))                                                                  \
    X(remainder, 2, GR_FLOORED(fmod(a, b), b))                                              \
    X(fmod, 2, fmod(a, b))                                                                  \
    X(floor_divide, 2,                                                                      \
      b == 0 ? a / b : rint((a - fmod(a, b)) / b) - GR_OPPOSES(fmod(a, b), b))              \
    X(round, 1, rint(a))                                                                    \
    X(div, 2, a / b)                                                                        \
    X(lerp, 3, fabs(c) < (T)0.5 ? a + c * (b - a) : b - (1 - c) * (b - a))                  \
    X(rsqrt, 1, 1 / sqrt(a))                                                                \
    X(binade, 1, a > 0 && a < (T)INFINITY ? ldexp((T)1, ilogb(a)) : 1)                      \
    X(mul_twice, 3, a * b * c)                                                              \
    X(atan2, 2, atan2(a, b))                                                                \
    X(floor, 1, floor(a))                                                                   \
    X(ceil, 1, ceil(a))                                                                     \
    X(trunc, 1, trunc(a))                                                                   \
    X(sqrt, 1, sqrt(a))                                                                     \
    X(exp, 1, exp(a))                                                                       \
    X(expm1, 1, expm1(a))                                                                   \
    X(log, 1, log(a))                                                                       \
    X(log1p, 1, log1p(a))                                                                   \
    X(log2, 1, log2(a))                                                                     \
    X(log10, 1, log10(a))                                                                   \
    X(erf, 1, erf(a))                                                                       \
    X(erfc, 1, erfc(a))                                                                     \
    X(erfinv, 1, gr_inverse_erf(a))                                                         \
    X(lgamma, 1, lgamma(a))                                                                 \
    X(sin, 1, sin(a))                                                                       \
    X(cos, 1, cos(a))                                                                       \
    X(tan, 1, tan(a))                                                                       \
    X(asin, 1, asin(a))                                                                     \
    X(acos, 1, acos(a))                                                                     \
    X(atan, 1, atan(a))                                                                     \
    X(sinh, 1, sinh(a))                                                                     \
    X(cosh, 1, cosh(a))                                                                     \
    X(tanh, 1, tanh(a))                                                                     \
    X(asinh, 1, asinh(a))                                                                   \
    X(acosh, 1, acosh(a))                                                                   \
    X(atanh, 1, atanh(a))                                                                   \
    X(sigmoid, 1, GR_SIGMOID(a))                                                            \
    X(silu, 1, a / (1 + exp(-a)))                                                           \
    X(gelu_erf, 1, a * GR_NORMAL_CDF(a))                                                    \
    X(gelu_tanh, 1, a * GR_GELU_GATE(a))                                                    \
    X(log_loss, 2, (b - 1) * GR_FINITE_LOG(log1p(-a)) - b * GR_FINITE_LOG(log(a)))          \
    /* Gradients in one pass: a is the incoming gradient, and b the op's result... */       \
    X(relu_grad, 2, b <= 0 ? 0 : a)                                                         \
    X(tanh_grad, 2, a * (1 - b * b))                                                        \
    X(sigmoid_grad, 2, a * b * (1 - b))                                                     \
    /* ...or its input. */                                                                  \
    X(silu_grad, 2, a * GR_GATED_SLOPE(b, GR_SIGMOID(b), 1))                                \
    X(gelu_erf_grad, 2, a * (GR_NORMAL_CDF(b) + (T)GR_NORMAL_PEAK * b * exp(-b * b / 2)))   \
    X(gelu_tanh_grad, 2, a * GR_GELU_SLOPE(GR_CLAMP(b, -GR_GELU_FLAT, GR_GELU_FLAT)))

/* These ops have gr_constants as attributes, which give p and q, also of type T. */
#define GR_COMMON_FORMULAS_WITH_CONSTANTS(X)                                                \
    X(add_scaled, 2, p * a + q * b)

#define GR_FLOAT_FORMULAS_WITH_CONSTANTS(X)                                                 \
    X(leaky_relu, 1, a > 0 ? a : p * a)                                                     \
    X(elu, 1, a > 0 ? a : p * expm1(a))                                                     \
    X(softplus, 1, p * a > q ? a : (p * a > 0 ? a : 0) + log1p(exp(-fabs(p * a))) / p)      \
    X(digamma_derivative, 1, gr_digamma_derivative((int)p, a))                              \
    X(clamp_by_numbers_grad, 2, b <= p || b >= q ? 0 : a)                                   \
    X(leaky_relu_grad, 2, b > 0 ? a : p * a)                                                \
    X(elu_grad, 2, b > 0 ? a : a * p * exp(b))                                              \
    X(softplus_grad, 2, p * b > q ? a : a * GR_SIGMOID(p * b))

/* clang-format on */
