/* The elementwise formulas as device functions, chosen by number.
 *
 * These kernels wait for memory, not for arithmetic, so a switch that all threads take alike costs
 * little. A kernel for each formula and dtype would take minutes to compile. */
#pragma once

#include "kernels/common/formulas.h"
#include "kernels/cuda/launch.cuh"

/* clang-format off */
#define FLOAT_FORMULAS(X) GR_COMMON_FORMULAS(X) GR_FLOAT_FORMULAS(X)
#define INTEGER_FORMULAS(X) GR_COMMON_FORMULAS(X) GR_INTEGER_FORMULAS(X)
#define FLOAT_FORMULAS_WITH_CONSTANTS(X)                                                           \
    GR_COMMON_FORMULAS_WITH_CONSTANTS(X) GR_FLOAT_FORMULAS_WITH_CONSTANTS(X)

#define FLOAT_ID(name, ...) float_##name,
#define INTEGER_ID(name, ...) integer_##name,
enum gr_formula_id {
    GR_IDENTITY,
    FLOAT_FORMULAS(FLOAT_ID) FLOAT_FORMULAS_WITH_CONSTANTS(FLOAT_ID)
    INTEGER_FORMULAS(INTEGER_ID) GR_COMMON_FORMULAS_WITH_CONSTANTS(INTEGER_ID)
};

#define UNUSED_OPERANDS [[maybe_unused]] T a, [[maybe_unused]] T b, [[maybe_unused]] T c, [[maybe_unused]] T p, [[maybe_unused]] T q
#define FLOAT_FUNCTION(name, operands, expression)                                                 \
    template <class T> GR_DEVICE T gr_formula_##name(UNUSED_OPERANDS) { return (T)(expression); }
FLOAT_FORMULAS(FLOAT_FUNCTION)
FLOAT_FORMULAS_WITH_CONSTANTS(FLOAT_FUNCTION)

#define FLOAT_CASE(name, ...) case float_##name: return gr_formula_##name(a, b, c, p, q);
#define INTEGER_CASE(name, operands, expression) case integer_##name: return (T)(expression);
template <class T>
static __device__ __attribute__((noinline)) T gr_evaluate(gr_formula_id id, T a, T b, T c, T p, T q) {
    if constexpr (std::is_integral_v<T>) switch (id) {
        INTEGER_FORMULAS(INTEGER_CASE) GR_COMMON_FORMULAS_WITH_CONSTANTS(INTEGER_CASE)
        default: break;
    } else switch (id) {
        FLOAT_FORMULAS(FLOAT_CASE) FLOAT_FORMULAS_WITH_CONSTANTS(FLOAT_CASE)
        default: break;
    }
    return a;
}
/* clang-format on */

/* The `data` of an elementwise kernel. */
struct gr_formula {
    gr_formula_id id;
    bool has_constants;
};

/* Runs one op in float32 a packet at a time, if its operands lie so that this pays (chain.cu). */
bool gr_try_packets(const gr_launch *k, gr_formula_id id, gr_constants constants);
