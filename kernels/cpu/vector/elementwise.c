/* Elementwise kernels: each formula becomes a loop over dense arrays of a compute dtype, and one
 * driver feeds it, converting in tiles whatever is strided, broadcast or of another dtype. */
#include "kernels/cpu/vector/halves.h"
#include "kernels/cpu/vector/planes.h"
/* Last, since its type-generic macros rename the functions of <math.h>. */
#include "kernels/common/formulas.h"

typedef void span_fn(void *out, const void *const *in, int64_t count, gr_constants constants);

/* For a block in which one of two inputs has one value for each row, and the rest are dense. */
typedef void rows_fn(const gr_loop *loop, const gr_block *block);

typedef struct job {
    gr_loop loop;
    int64_t blocks;
    span_fn *span;
    rows_fn *rows; /* or NULL */
    gr_constants constants;
    gr_dtype compute, dtypes[GR_LOOP_OPERANDS];
} job;

/* An input's tile is loaded again only when the block holds other elements. So a number, or a row
 * that is broadcast down a matrix, is loaded once. */
static void map_part(void *context, gr_part part) {
    const job *j = context;
    gr_tile tiles[GR_LOOP_OPERANDS];
    gr_plane loaded[GR_LOOP_OPERANDS] = {0};
    gr_block block;
    for (gr_first_block(&j->loop, gr_share(j->blocks, 1, part), &block); block.left;
         gr_next_block(&j->loop, &block)) {
        if (j->rows) {
            j->rows(&j->loop, &block);
            continue;
        }
        const void *in[GR_LOOP_OPERANDS];
        for (int i = 1; i < j->loop.operands; i++) {
            gr_plane x = gr_plane_of(&j->loop, &block, i, j->dtypes[i]);
            bool direct = gr_is_array(&x, j->compute);
            in[i - 1] = direct ? (void *)x.data : &tiles[i];
            if (direct || (x.data == loaded[i].data && x.columns == loaded[i].columns &&
                           x.rows <= loaded[i].rows))
                continue;
            gr_load_plane(&tiles[i], j->compute, &x);
            loaded[i] = x;
        }
        gr_plane out = gr_plane_of(&j->loop, &block, 0, j->dtypes[0]);
        bool direct = gr_is_array(&out, j->compute);
        j->span(direct ? (void *)out.data : &tiles[0], in, out.rows * out.columns, j->constants);
        if (!direct) gr_store_plane(&out, &tiles[0], j->compute);
    }
}

/* Whether every operand is one dense array, which needs no tile. */
static bool is_plain(const job *j, gr_dtype dtype) {
    bool plain = j->loop.rank == 1;
    for (int i = 0; i < j->loop.operands; i++)
        plain &= j->dtypes[i] == dtype && j->loop.step[0][i] == gr_dtype_size(dtype);
    return plain;
}

static void plain_part(void *context, gr_part part) {
    const job *j = context;
    gr_range share = gr_share(j->loop.count, 4L * LANES, part);
    int64_t skip = share.begin * j->loop.step[0][0];
    const void *in[GR_LOOP_OPERANDS];
    for (int i = 1; i < j->loop.operands; i++) in[i - 1] = j->loop.data[i] + skip;
    j->span(j->loop.data[0] + skip, in, share.end - share.begin, j->constants);
}

static bool suits_rows(const job *j) {
    const int64_t *step = j->loop.step[0], size = gr_dtype_size(j->compute);
    bool suits = j->loop.size[0] >= 4L * LANES && step[0] == size &&
                 gr_min(step[1], step[2]) == 0 && gr_max(step[1], step[2]) == size;
    for (int i = 0; i < j->loop.operands; i++) suits &= j->dtypes[i] == j->compute;
    return suits;
}

typedef struct formula {
    span_fn *span;
    int cost; /* in passes over a float */
    bool has_constants;
    rows_fn *rows;
    span_fn *halves; /* for arrays of bfloat16 */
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
    bool halves = f->halves && is_plain(&j, GR_BFLOAT16), plain = halves || is_plain(&j, j.compute);
    if (halves) j.span = f->halves;
    j.rows = f->rows && suits_rows(&j) ? f->rows : NULL;
    if (!plain) j.blocks = gr_cut_loop(&j.loop, j.rows ? 2 * GR_TILE_SIDE : GR_TILE_SIDE);
    gr_parallel(gr_parts(k, j.loop.count * f->cost), plain ? plain_part : map_part, &j);
}

/* add and sub may come with scales as further inputs, and then they decompose. */
static gr_kernel_needs only_unscaled(const gr_launch *k) {
    return (gr_kernel_needs){.refusal = k->n_in >= GR_LOOP_OPERANDS ? "there are too many operands"
                                                                    : NULL};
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

/* As GR_CLAMP, whose tests the compiler turns into branches. */
static void clamp_span(void *out, const void *const *in, int64_t count, gr_constants unused) {
    const float *xs = in[0], *lows = in[1], *highs = in[2];
    (void)unused;
    EACH_VECTOR(0, count, {
        vec x = vec_load_upto(xs + c, left);
        vec raised = vec_where(x == x, vec_max(x, vec_load_upto(lows + c, left)), x);
        vec lowered = vec_min(raised, vec_load_upto(highs + c, left));
        vec_store_upto((float *)out + c, vec_where(raised == raised, lowered, raised), left);
    });
}

GR_CPU_KERNEL(clamp, GR_ONLY(GR_FLOAT32), map, .tuned = true,
              .data = &(const formula){clamp_span, 1});

/* ---- Plain arithmetic, which is so cheap that going through tiles would double its cost ---- */

GR_INLINE vec apply(char op, vec a, vec b) {
    return op == '+' ? a + b : op == '-' ? a - b : op == '*' ? a * b : a / b;
}

/* Each lane holds two bfloat16s, and either is a float once it is alone in the upper half. */
GR_INLINE void combine_pairs(char op, char *y, const char *as, const char *bs, size_t bytes) {
    vec_bits a = {0}, b = {0};
    memcpy(&a, as, bytes);
    memcpy(&b, bs, bytes);
    vec_bits low = round_to_bfloat16(apply(op, (vec)(a << 16), (vec)(b << 16)));
    vec_bits high = round_to_bfloat16(apply(op, (vec)(a & 0xffff0000), (vec)(b & 0xffff0000)));
    vec_bits both = low >> 16 | (high & 0xffff0000);
    memcpy(y, &both, bytes);
}

GR_INLINE void combine_halves(char op, char *y, const char *a, const char *b, size_t bytes) {
    size_t at = 0;
    for (; at + sizeof(vec) <= bytes; at += sizeof(vec))
        combine_pairs(op, y + at, a + at, b + at, sizeof(vec));
    if (at < bytes) combine_pairs(op, y + at, a + at, b + at, bytes % sizeof(vec));
}

GR_INLINE void combine(char op, bool swapped, float *y, const float *x, vec value, int64_t left) {
    vec a = swapped ? value : vec_load_upto(x, left), b = swapped ? vec_load_upto(x, left) : value;
    vec_store_upto(y, apply(op, a, b), left);
}

/* A first ragged vector aligns the stores of the others. */
GR_INLINE void combine_rows(char op, bool swapped, const gr_loop *loop, const gr_block *block) {
    int dense = swapped ? 2 : 1, single = swapped ? 1 : 2;
    for (int64_t row = 0, count = block->columns; row < block->rows; row++) {
        float *y = (float *)(block->at[0] + row * loop->step[1][0]);
        const float *x = (float *)(block->at[dense] + row * loop->step[1][dense]);
        vec value = vec_of(*(float *)(block->at[single] + row * loop->step[1][single]));
        int64_t i = gr_min(count, (int64_t)(-(uintptr_t)y / sizeof *y % LANES));
        if (i > 0) combine(op, swapped, y, x, value, i);
        for (; i + 4L * LANES <= count; i += 4L * LANES)
            for (int64_t v = 0; v < 4; v++)
                combine(op, swapped, y + i + v * LANES, x + i + v * LANES, value, LANES);
        for (; i < count; i += LANES) combine(op, swapped, y + i, x + i, value, count - i);
    }
}

#define ARITHMETIC(name, op)                                                                       \
    static void name##_rows(const gr_loop *loop, const gr_block *block) {                          \
        if (loop->step[0][1] == 0) combine_rows(op, true, loop, block);                            \
        else combine_rows(op, false, loop, block);                                                 \
    }                                                                                              \
    static void name##_halves(void *out, const void *const *in, int64_t count,                     \
                              __attribute__((unused)) gr_constants k) {                            \
        combine_halves(op, out, in[0], in[1], 2 * (size_t)count);                                  \
    }                                                                                              \
    GR_CPU_KERNEL_AS(                                                                              \
        name##_arithmetic, name, GR_ONLY(GR_FLOAT32), map, only_unscaled, .tuned = true,           \
        .data = &(const formula){name##_f32_span, 1, false, name##_rows, name##_halves})

ARITHMETIC(add, '+');
ARITHMETIC(sub, '-');
ARITHMETIC(mul, '*');
ARITHMETIC(div, '/');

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

/* As GR_FINITE_LOG. */
GR_INLINE vec floored(vec x) { return vec_where(x == -INFINITY, vec_of(-100), x); }

/* -t log(sigmoid(x)) - (1 - t) log(sigmoid(-x)), in which a term that weighs nothing is zero. */
GR_INLINE vec logistic_loss(vec x, vec t) {
    vec size = vec_where(x > 0, x, -x), wrong = vec_where(x > 0, 1 - t, t);
    return vec_where(wrong == 0, wrong, wrong * size) + vec_log1p(vec_exp(-size));
}

GR_INLINE vec logistic_slope(vec x, vec t) {
    vec lesser = vec_full_sigmoid(vec_where(x > 0, -x, x));
    return vec_where(x > 0, (1 - t) - lesser, lesser - t);
}

VEC_MATH(log2, u10)
VEC_MATH(log10, u10)
VEC_MATH(tan, u35)
VEC_MATH(asin, u35)
VEC_MATH(acos, u35)
VEC_MATH(atan, u35)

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
        OPERAND(float, c, 2, operands);                                                            \
        for (int64_t i = 0; i < count; i += LANES) {                                               \
            __attribute__((unused)) vec a = vec_load_upto(as + i, count - i),                      \
                                        b = vec_load_upto(bs + i, count - i),                      \
                                        c = vec_load_upto(cs + i, count - i);                      \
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
VECTOR_SPAN(log2, 1, vec_log2(a));
VECTOR_SPAN(log10, 1, vec_log10(a));
VECTOR_SPAN(log1p, 1, log1p_of_any(a));
VECTOR_SPAN(log_loss, 2, (b - 1) * floored(vec_log1p(-a)) - b * floored(vec_log(a)));
VECTOR_SPAN(logistic_loss, 2, logistic_loss(a, b));
VECTOR_SPAN(logistic_loss_grad, 3, a * logistic_slope(b, c));
VECTOR_SPAN(power, 2, vec_pow(a, b));
VECTOR_SPAN(erf, 1, vec_erf(a));
VECTOR_SPAN(sin, 1, vec_sin(a));
VECTOR_SPAN(cos, 1, vec_cos(a));
VECTOR_SPAN(tan, 1, vec_tan(a));
VECTOR_SPAN(asin, 1, vec_asin(a));
VECTOR_SPAN(acos, 1, vec_acos(a));
VECTOR_SPAN(atan, 1, vec_atan(a));
VECTOR_SPAN(tanh, 1, vec_tanh(a));
VECTOR_SPAN(sigmoid, 1, vec_full_sigmoid(a));
VECTOR_SPAN(silu, 1, a / (1 + vec_exp(-a)));
VECTOR_SPAN(silu_grad, 2, a * silu_slope(b));
VECTOR_SPAN(swiglu, 2, a / (1 + vec_exp(-a)) * b);
VECTOR_SPAN(swiglu_grad, 3, (a * c) * silu_slope(b));
VECTOR_SPAN(gelu_erf, 1, a * vec_normal_at(a).below);
VECTOR_SPAN(gelu_erf_grad, 2, a * gelu_erf_slope(b));
VECTOR_SPAN(gelu_tanh, 1, a * gelu_gate(a));
VECTOR_SPAN(gelu_tanh_grad, 2, a * gelu_tanh_slope(b));
VECTOR_SPAN_WITH_CONSTANTS(elu, 1, vec_where(a > 0, a, p * vec_expm1(a)));
VECTOR_SPAN_WITH_CONSTANTS(elu_grad, 2, vec_where(b > 0, a, a * p * vec_exp(b)));
VECTOR_SPAN_WITH_CONSTANTS(softplus, 1, vec_where(p * a > q, a, softplus(a, p)));
VECTOR_SPAN_WITH_CONSTANTS(softplus_grad, 2, vec_where(p * b > q, a, a * vec_full_sigmoid(p * b)));
/* clang-format on */
