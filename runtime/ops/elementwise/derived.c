/* Elementwise functions and tests that are short expressions in the basic ones. */
#include <float.h>
#include <math.h>

#include "runtime/ops/composite.h"

GR_FLOAT_COMPOSITE(exp2, "2 to the power x.", gr_pow(gr_number(2), x));
GR_FLOAT_COMPOSITE(deg2rad, "Degrees as radians.", gr_scale(x, M_PI / 180));
GR_FLOAT_COMPOSITE(rad2deg, "Radians as degrees.", gr_scale(x, 180 / M_PI));
GR_FLOAT_COMPOSITE(frac, "x less its whole part, with the sign of x.",
                   gr_sub(x, gr_trunc(gr_detach(x))));

/* sin(t) / t. Near 0 the quotient's derivatives cancel badly, so Taylor's series serves there. */
static gr_tensor *sine_ratio(gr_tensor *t) {
    gr_tensor *small = gr_lt(gr_abs(gr_detach(t)), gr_number(0.25)), *series = gr_number(1);
    gr_tensor *square = gr_square(gr_only_where(small, t)),
              *large = gr_where(small, gr_number(1), t);
    for (int k = 10; k > 0; k -= 2)
        series = gr_scaled_add(1, gr_number(1), -1.0 / (k * (k + 1)), gr_mul(square, series));
    return gr_where(small, series, gr_div(gr_sin(large), large));
}
GR_FLOAT_COMPOSITE(sinc, "sin(pi x) / (pi x), and 1 at 0.", sine_ratio(gr_scale(x, M_PI)));

/* The reciprocal tells -0 from 0. */
static gr_tensor *is_negative(gr_tensor *x) {
    x = gr_detach(x);
    return gr_logical_or(gr_lt(x, gr_number(0)), gr_lt(gr_div(gr_number(1), x), gr_number(0)));
}

static void copysign_decompose(gr_call *c) {
    gr_dtype dtype = gr_widen_inputs(c, 2);
    gr_tensor *size = gr_abs(c->in[0]);
    gr_return(c, gr_cast(gr_where(is_negative(c->in[1]), gr_neg(size), size), dtype));
}
GR_COMPOSITE(copysign, "The magnitude of a, with the sign of b.",
             GR_PARAMS(GR_INPUT(a, OPERAND), GR_INPUT(b, OPERAND)));

/* x + value (a `combine` b), rounded once. */
static void add_combined(gr_call *c, gr_tensor *(*combine)(gr_tensor *, gr_tensor *)) {
    gr_dtype dtype = gr_common_dtype((gr_tensors){3, c->in});
    if (gr_is_float(dtype)) gr_widen_inputs(c, 3);
    gr_tensor *y =
        gr_scaled_add(1, c->in[0], *(const double *)c->attrs, combine(c->in[1], c->in[2]));
    gr_return(c, gr_is_float(dtype) ? gr_cast(y, dtype) : y);
}

static void addcmul_decompose(gr_call *c) { add_combined(c, gr_mul); }
static void addcdiv_decompose(gr_call *c) { add_combined(c, gr_div); }

#define ADDS_COMBINED                                                                              \
    GR_PARAMS_OF(double, GR_INPUT(x, TENSOR), GR_INPUT(a, TENSOR), GR_INPUT(b, TENSOR),            \
                 GR_INPUT(value, NUMBER, .optional = true, .by_name_only = true, .fallback = 1)),  \
        .in_place = true

GR_COMPOSITE(addcmul, "x + value a b.", ADDS_COMBINED);
GR_COMPOSITE(addcdiv, "x + value a / b.", ADDS_COMBINED);

static void choose(gr_call *c, gr_tensor *(*extreme)(gr_tensor *, gr_tensor *)) {
    gr_tensor *a = c->in[0], *b = c->in[1];
    gr_return(c, extreme(gr_where(gr_is_nan(a), b, a), gr_where(gr_is_nan(b), a, b)));
}

static void fmax_decompose(gr_call *c) { choose(c, gr_maximum); }
static void fmin_decompose(gr_call *c) { choose(c, gr_minimum); }

GR_COMPOSITE(fmax, "As `maximum`, but any number wins over a NaN.",
             GR_PARAMS(GR_INPUT(a, TENSOR), GR_INPUT(b, TENSOR)));
GR_COMPOSITE(fmin, "As `minimum`, but any number wins over a NaN.",
             GR_PARAMS(GR_INPUT(a, TENSOR), GR_INPUT(b, TENSOR)));

typedef struct replacement_attrs {
    double nan, posinf, neginf;
} replacement_attrs;

static void nan_to_num_decompose(gr_call *c) {
    static const double largest[GR_DTYPE_COUNT] = {[GR_FLOAT16] = 65504,
                                                   [GR_BFLOAT16] = 0x1.fep127,
                                                   [GR_FLOAT32] = FLT_MAX,
                                                   [GR_FLOAT64] = DBL_MAX};
    const replacement_attrs *a = c->attrs;
    gr_tensor *x = c->in[0], *y = x;
    if (gr_is_float(x->dtype)) {
        double high = isnan(a->posinf) ? largest[x->dtype] : a->posinf;
        double low = isnan(a->neginf) ? -largest[x->dtype] : a->neginf;
        y = gr_where(gr_is_nan(x), gr_number(a->nan), y);
        y = gr_where(gr_eq(x, gr_number(INFINITY)), gr_number(high), y);
        y = gr_where(gr_eq(x, gr_number(-INFINITY)), gr_number(low), y);
    }
    gr_return_copy(c, y);
}

GR_COMPOSITE(
    nan_to_num, "Replaces NaN, and infinities: by default with the dtype's largest numbers.",
    GR_PARAMS_OF(replacement_attrs, GR_INPUT(x, TENSOR),
                 GR_ATTR(replacement_attrs, nan, NUMBER, .optional = true),
                 GR_ATTR(replacement_attrs, posinf, NUMBER, .optional = true, .fallback = NAN),
                 GR_ATTR(replacement_attrs, neginf, NUMBER, .optional = true, .fallback = NAN)),
    .in_place = true);

typedef struct closeness_attrs {
    double rtol, atol;
    bool equal_nan;
} closeness_attrs;

static void isclose_decompose(gr_call *c) {
    const closeness_attrs *t = c->attrs;
    if (!GR_REQUIRE(t->rtol >= 0 && t->atol >= 0,
                    "'rtol' and 'atol' must be at least 0, not %g and %g", t->rtol, t->atol))
        return;
    gr_tensor *a = gr_cast(gr_detach(c->in[0]), GR_FLOAT64),
              *b = gr_cast(gr_detach(c->in[1]), GR_FLOAT64);
    gr_tensor *gap = gr_abs(gr_sub(a, b)),
              *allowed = gr_shift(gr_scale(gr_abs(b), t->rtol), t->atol);
    gr_tensor *close =
        gr_logical_or(gr_eq(a, b), gr_logical_and(gr_le(gap, allowed), gr_is_finite(gap)));
    gr_return(c, t->equal_nan ? gr_logical_or(close, gr_logical_and(gr_is_nan(a), gr_is_nan(b)))
                              : close);
}

GR_COMPOSITE(isclose, "Whether |a - b| <= atol + rtol |b|, element by element.",
             GR_PARAMS_OF(closeness_attrs, GR_INPUT(a, TENSOR), GR_INPUT(b, TENSOR),
                          GR_OPTION(closeness_attrs, rtol, NUMBER, .fallback = 1e-5),
                          GR_OPTION(closeness_attrs, atol, NUMBER, .fallback = 1e-8),
                          GR_OPTION(closeness_attrs, equal_nan, BOOL)));
