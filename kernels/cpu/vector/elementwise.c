/* Elementwise kernels: each formula becomes a loop over dense arrays of a compute dtype, and one
 * driver feeds it, converting in tiles whatever is strided, broadcast or of another dtype. */
#include "kernels/cpu/convert.h"
#include "kernels/cpu/loop.h"
#include "kernels/cpu/vector/vec.h"
/* Last, since its type-generic macros rename the functions of <math.h>. */
#include "kernels/common/formulas.h"

typedef void span_fn(void *out, const void *const *in, int64_t count, gr_constants constants);

typedef struct job {
    gr_loop loop;
    span_fn *span;
    gr_constants constants;
    gr_dtype compute, dtypes[GR_LOOP_OPERANDS];
} job;

static void map_part(void *context, gr_part part) {
    const job *j = context;
    const gr_loop *loop = &j->loop;
    const int64_t *step = loop->step[0];
    gr_tile tiles[GR_LOOP_OPERANDS];
    const char *repeated[GR_LOOP_OPERANDS] = {0}; /* the element that a tile is full of */
    bool direct[GR_LOOP_OPERANDS] = {0}, all_direct = true;
    for (int i = 0; i < loop->operands; i++)
        all_direct &= direct[i] =
            j->dtypes[i] == j->compute && step[i] == gr_dtype_size(j->compute);

    for (gr_run run = gr_first_run(loop, gr_share(loop->count, GR_TILE, part)); run.count;
         gr_next_run(loop, &run)) {
        for (int64_t done = 0, count; done < run.count; done += count) {
            count = all_direct ? run.count : gr_min(GR_TILE, run.count - done);
            const void *in[GR_LOOP_OPERANDS];
            for (int i = 1; i < loop->operands; i++) {
                const char *from = run.at[i] + done * step[i];
                in[i - 1] = direct[i] ? (const void *)from : &tiles[i];
                if (direct[i] || repeated[i] == from) continue;
                gr_load_run(&tiles[i], j->compute, from, j->dtypes[i], step[i],
                            step[i] ? count : gr_min(GR_TILE, loop->size[0]));
                repeated[i] = step[i] ? NULL : from;
            }
            char *to = run.at[0] + done * step[0];
            j->span(direct[0] ? (void *)to : &tiles[0], in, count, j->constants);
            if (!direct[0]) gr_store_run(to, j->dtypes[0], step[0], &tiles[0], j->compute, count);
        }
    }
}

typedef struct formula {
    span_fn *span;
    int cost; /* in passes over a float */
    bool has_constants;
} formula;

static void map(const gr_launch *k) {
    const formula *f = k->kernel->data;
    const gr_view *operands[GR_LOOP_OPERANDS] = {k->out[0]};
    job j;
    j.span = f->span;
    j.constants = f->has_constants ? *(const gr_constants *)k->attrs : (gr_constants){0};
    j.compute = k->dtype;
    for (int i = 0; i < k->n_in; i++) operands[i + 1] = k->in[i];
    for (int i = 0; i <= k->n_in; i++) j.dtypes[i] = operands[i]->dtype;
    gr_loop_over(&j.loop, operands, k->n_in + 1);
    gr_parallel(gr_parts(k, j.loop.count * f->cost), map_part, &j);
}

/* add and sub may come with scales as further inputs, and then they decompose. */
static gr_plan only_unscaled(const gr_launch *k) {
    return (gr_plan){.refusal = k->n_in >= GR_LOOP_OPERANDS ? "there are too many operands" : NULL};
}

/* ---- The formulas as loops, which vectorise unless they call the maths library ---- */

/* clang-format off */
#define OPERAND(type, name, place, operands)                                                       \
    const type *name##s = in[(place) < (operands) ? (place) : 0]

#define SPAN(tag, type, dtype, constants, name, operands, expression)                              \
    static void tag##_span(void *out, const void *const *in, int64_t count, gr_constants k) {      \
        typedef type T;                                                                            \
        __attribute__((unused)) T p = (T)k.p, q = (T)k.q;                                          \
        OPERAND(T, a, 0, operands); OPERAND(T, b, 1, operands); OPERAND(T, c, 2, operands);        \
        _Pragma("omp simd") for (int64_t i = 0; i < count; i++) {                                  \
            __attribute__((unused)) T a = as[i], b = bs[i], c = cs[i];                             \
            ((T *)out)[i] = (T)(expression);                                                       \
        }                                                                                          \
    }                                                                                              \
    GR_CPU_KERNEL_AS(tag, name, GR_ONLY(dtype), map, only_unscaled,                                \
                     .data = &(const formula){tag##_span, 1, constants});

#define FLOAT_SPANS(constants, name, ...)                                                          \
    SPAN(name##_f32, float, GR_FLOAT32, constants, name, __VA_ARGS__)                              \
    SPAN(name##_f64, double, GR_FLOAT64, constants, name, __VA_ARGS__)
#define FLOATS(...) FLOAT_SPANS(false, __VA_ARGS__)
#define FLOATS_WITH_CONSTANTS(...) FLOAT_SPANS(true, __VA_ARGS__)
#define INTEGERS(name, ...) SPAN(name##_i64, int64_t, GR_INT64, false, name, __VA_ARGS__)
#define INTEGERS_WITH_CONSTANTS(name, ...) SPAN(name##_i64, int64_t, GR_INT64, true, name, __VA_ARGS__)

GR_COMMON_FORMULAS(FLOATS)
GR_COMMON_FORMULAS(INTEGERS)
GR_FLOAT_FORMULAS(FLOATS)
GR_INTEGER_FORMULAS(INTEGERS)
GR_COMMON_FORMULAS_WITH_CONSTANTS(FLOATS_WITH_CONSTANTS)
GR_COMMON_FORMULAS_WITH_CONSTANTS(INTEGERS_WITH_CONSTANTS)
GR_FLOAT_FORMULAS_WITH_CONSTANTS(FLOATS_WITH_CONSTANTS)
/* clang-format on */

/* ---- The float32 formulas that do call it, again on vectors ---- */

GR_INLINE vec gelu_erf_slope(vec x) {
    vec_normal at = vec_normal_at(x);
    return vec_fma((float)GR_NORMAL_PEAK * x, at.bell, at.below);
}

GR_INLINE vec gelu_gate(vec x) {
    return vec_sigmoid(x * ((float)GR_GELU_LINEAR + (float)GR_GELU_CUBIC * x * x));
}

GR_INLINE vec gelu_tanh_slope(vec x) {
    vec flat = vec_of(GR_GELU_FLAT);
    x = vec_where(x > flat, flat, vec_where(x < -flat, -flat, x));
    vec gate = gelu_gate(x);
    return GR_GATED_SLOPE(x, gate, (float)GR_GELU_LINEAR + (float)(3 * GR_GELU_CUBIC) * x * x);
}

GR_INLINE vec silu_slope(vec x) {
    vec gate = vec_sigmoid(x);
    return GR_GATED_SLOPE(x, gate, 1);
}

GR_INLINE vec softplus(vec x, float beta) {
    vec z = beta * x;
    return vec_where(z > 0, x, vec_of(0)) + vec_log1p(vec_exp(vec_where(z > 0, -z, z))) / beta;
}

GR_INLINE vec floored(vec logarithm) { return vec_raise(vec_of(-100), logarithm); }

/* SLEEF's NaN has every bit set, which LuaJIT reads as nil. */
GR_INLINE vec with_plain_nans(vec x) { return vec_where(x == x, x, vec_of(NAN)); }

/* SLEEF's log1p overflows above 1e38, where adding 1 changes nothing. */
GR_INLINE vec log1p_of_any(vec x) {
    ivec huge = x > 0x1p120F;
    return vec_log1p(vec_where(huge, x * 0x1p-8F, x)) +
           vec_where(huge, vec_of((float)(8 * M_LN2)), vec_of(-0.0F));
}

/* clang-format off */
#define VECTOR_SPAN_OF(constants, name, operands, expression)                                      \
    static void name##_vector_span(void *out, const void *const *in, int64_t count,                \
                                   gr_constants k) {                                               \
        __attribute__((unused)) float p = (float)k.p, q = (float)k.q;                              \
        OPERAND(float, a, 0, operands); OPERAND(float, b, 1, operands);                            \
        for (int64_t i = 0; i < count; i += LANES) {                                               \
            __attribute__((unused)) vec a = vec_load_upto(as + i, count - i),                      \
                                        b = vec_load_upto(bs + i, count - i);                      \
            vec_store_upto((float *)out + i, with_plain_nans(expression), count - i);              \
        }                                                                                          \
    }                                                                                              \
    GR_CPU_KERNEL_AS(name##_vector, name, GR_ONLY(GR_FLOAT32), map, .tuned = true,                 \
                     .data = &(const formula){name##_vector_span, 4, constants})
#define VECTOR_SPAN(...) VECTOR_SPAN_OF(false, __VA_ARGS__)
#define VECTOR_SPAN_WITH_CONSTANTS(...) VECTOR_SPAN_OF(true, __VA_ARGS__)

VECTOR_SPAN(exp, 1, vec_exp(a));
VECTOR_SPAN(expm1, 1, vec_expm1(a));
VECTOR_SPAN(log, 1, vec_log(a));
VECTOR_SPAN(log1p, 1, log1p_of_any(a));
VECTOR_SPAN(log_loss, 2, (b - 1) * floored(vec_log1p(-a)) - b * floored(vec_log(a)));
VECTOR_SPAN(power, 2, vec_pow(a, b));
VECTOR_SPAN(erf, 1, vec_erf(a));
VECTOR_SPAN(sin, 1, vec_sin(a));
VECTOR_SPAN(cos, 1, vec_cos(a));
VECTOR_SPAN(tanh, 1, vec_tanh(a));
VECTOR_SPAN(sigmoid, 1, vec_sigmoid(a));
VECTOR_SPAN(silu, 1, a / (1 + vec_exp(-a)));
VECTOR_SPAN(silu_grad, 2, a * silu_slope(b));
VECTOR_SPAN(gelu_erf, 1, a * vec_normal_at(a).below);
VECTOR_SPAN(gelu_erf_grad, 2, a * gelu_erf_slope(b));
VECTOR_SPAN(gelu_tanh, 1, a * gelu_gate(a));
VECTOR_SPAN(gelu_tanh_grad, 2, a * gelu_tanh_slope(b));
VECTOR_SPAN_WITH_CONSTANTS(elu, 1, vec_where(a > 0, a, p * vec_expm1(a)));
VECTOR_SPAN_WITH_CONSTANTS(elu_grad, 2, vec_where(b > 0, a, a * p * vec_exp(b)));
VECTOR_SPAN_WITH_CONSTANTS(softplus, 1, vec_where(p * a > q, a, softplus(a, p)));
VECTOR_SPAN_WITH_CONSTANTS(softplus_grad, 2, vec_where(p * b > q, a, a * vec_sigmoid(p * b)));
/* clang-format on */
