/* Comparisons, logic, and the ops that choose between their operands. */
#include <math.h>

#include "runtime/ops/elementwise/elementwise.h"

GR_BINARY(eq, bool, .doc = "Whether a equals b, element by element.");
GR_BINARY(ne, bool, .doc = "Whether a differs from b, element by element.");
GR_BINARY(lt, bool, .doc = "a < b, element by element.");
GR_BINARY(le, bool, .doc = "a <= b, element by element.");
GR_BINARY(gt, bool, .doc = "a > b, element by element.");
GR_BINARY(ge, bool, .doc = "a >= b, element by element.");

GR_BINARY(logical_and, bool, .doc = "Whether a and b are both nonzero.");
GR_BINARY(logical_or, bool, .doc = "Whether a or b is nonzero.");
GR_BINARY(logical_xor, bool, .doc = "Whether exactly one of a and b is nonzero.");
GR_UNARY(logical_not, bool, .doc = "Whether x is zero or false.");

static gr_tensor *magnitude(gr_tensor *x) { return x->dtype == GR_BOOL ? x : gr_abs(gr_detach(x)); }

/* An op whose result is `truth`, an expression in its input x. */
#define TEST(id, text, truth)                                                                      \
    static void id##_decompose(gr_call *c) {                                                       \
        gr_tensor *x = c->in[0];                                                                   \
        gr_return(c, truth);                                                                       \
    }                                                                                              \
    GR_OP(id, .doc = (text), GR_PARAMS(GR_INPUT(x, TENSOR)), .decompose = id##_decompose)
TEST(isnan, "Whether x is NaN, element by element.", gr_ne(x, x));
TEST(isinf, "Whether x is infinite, element by element.", gr_eq(magnitude(x), gr_number(INFINITY)));
TEST(isfinite, "Whether x is neither NaN nor infinite, element by element.",
     gr_lt(magnitude(x), gr_number(INFINITY)));

typedef gr_tensor *comparison(gr_tensor *a, gr_tensor *b);

/* The part of g that goes to a rather than b: all if a wins, and half if they tie. */
static gr_tensor *share(gr_tensor *g, gr_tensor *a, gr_tensor *b, comparison *loses) {
    return gr_where(loses(a, b), gr_number(0), gr_where(gr_eq(a, b), gr_scale(g, 0.5), g));
}

static void share_gradient(gr_vjp *v, comparison *loses) {
    for (int i = 0; i < 2; i++)
        if (v->needs[i]) v->grad_in[i] = share(v->grad_out[0], v->in[i], v->in[1 - i], loses);
}

/* A bound may lie beyond an integer dtype's range, but not on the side where it always wins. */
static bool check_bound(gr_dtype dtype, const gr_tensor *bound, int side) {
    return !bound->is_number || side * bound->number < 0 || gr_check_holds(dtype, bound);
}

static void infer_extreme(gr_call *c, int side) {
    gr_dtype dtype = gr_common_dtype((gr_tensors){2, c->in});
    if (check_bound(dtype, c->in[0], side) && check_bound(dtype, c->in[1], side))
        gr_infer_elementwise(c, dtype, dtype);
}

static void gr_infer_larger(gr_call *c) { infer_extreme(c, 1); }
static void gr_infer_smaller(gr_call *c) { infer_extreme(c, -1); }

static void maximum_vjp(gr_vjp *v) { share_gradient(v, gr_lt); }
static void minimum_vjp(gr_vjp *v) { share_gradient(v, gr_gt); }
GR_BINARY(maximum, larger, .doc = "The larger of a and b, element by element.", .vjp = maximum_vjp,
          .saves = GR_ALL_IN);
GR_BINARY(minimum, smaller, .doc = "The smaller of a and b, element by element.",
          .vjp = minimum_vjp, .saves = GR_ALL_IN);

static void where_infer(gr_call *c) {
    gr_dtype dtype = gr_common_dtype((gr_tensors){2, c->in + 1});
    if (GR_REQUIRE(c->in[0]->dtype == GR_BOOL, "the condition must be bool, not %s",
                   gr_dtype_name(c->in[0]->dtype)) &&
        gr_check_holds(dtype, c->in[1]) && gr_check_holds(dtype, c->in[2]))
        gr_infer_elementwise(c, dtype, dtype);
}

static void where_vjp(gr_vjp *v) {
    if (v->needs[1]) v->grad_in[1] = gr_where(v->in[0], v->grad_out[0], gr_number(0));
    if (v->needs[2]) v->grad_in[2] = gr_where(v->in[0], gr_number(0), v->grad_out[0]);
}

GR_OP(where, .doc = "a where the condition holds, and b elsewhere.",
      GR_PARAMS(GR_INPUT(condition, TENSOR), GR_INPUT(a, OPERAND), GR_INPUT(b, OPERAND)),
      .infer = where_infer, .vjp = where_vjp, .saves = GR_IN(0), .elementwise = true);

gr_tensor *gr_where(gr_tensor *condition, gr_tensor *a, gr_tensor *b) {
    return GR_APPLY(where, NULL, condition, a, b);
}

/* Unlike `where`, this keeps the dtype of x. */
static gr_tensor *masked_fill(gr_tensor *x, gr_tensor *mask, gr_tensor *value) {
    if (mask->dtype != GR_BOOL)
        return gr_fail("the mask must be bool, not %s", gr_dtype_name(mask->dtype));
    if (!value->is_number) return gr_where(mask, gr_cast(value, x->dtype), x);
    if (!gr_is_float(x->dtype) && gr_is_float(gr_common_dtype(GR_TENSORS(x, value))))
        return gr_fail("a tensor of %s cannot hold %g", gr_dtype_name(x->dtype), value->number);
    return gr_cast(gr_where(mask, value, x), x->dtype);
}

static void masked_fill_decompose(gr_call *c) {
    gr_return(c, masked_fill(c->in[0], c->in[1], c->in[2]));
}
GR_OP(masked_fill, .doc = "x with `value` wherever the mask holds.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(mask, TENSOR), GR_INPUT(value, OPERAND)),
      .decompose = masked_fill_decompose, .in_place = true, .moves = GR_KEEPS_PLACES);

/* A missing bound is infinite, but does not make an integer result floating-point. */
static void clamp_infer(gr_call *c) {
    if (!GR_REQUIRE(c->in[1] || c->in[2], "give 'min', 'max' or both")) return;
    gr_dtype dtype = gr_common_dtype((gr_tensors){3, c->in});
    if (!c->in[1]) c->in[1] = gr_number(-INFINITY);
    if (!c->in[2]) c->in[2] = gr_number(INFINITY);
    if (check_bound(dtype, c->in[1], 1) && check_bound(dtype, c->in[2], -1))
        gr_infer_elementwise(c, dtype, dtype);
}

/* (g, x) to g where x is off both bounds. It selects, since an infinite g times 0 would be NaN. */
static void by_numbers_decompose(gr_call *c) {
    const gr_constants *k = c->attrs;
    gr_tensor *x = c->in[1];
    gr_tensor *bound = gr_logical_or(gr_le(x, gr_number(k->p)), gr_ge(x, gr_number(k->q)));
    gr_return(c, gr_where(bound, gr_number(0), c->in[0]));
}
GR_OP(clamp_by_numbers_grad, .attrs_size = sizeof(gr_constants), .infer = gr_infer_float,
      .decompose = by_numbers_decompose, .elementwise = true);

/* A missing bound becomes NaN, which nothing ties with, not even an infinity. */
static gr_tensor *unless_missing(gr_tensor *bound, double missing) {
    return bound->is_number && bound->number == missing ? gr_number(NAN) : bound;
}

/* As in PyTorch, x has no gradient on a bound that is a number, and shares it with a tensor. */
static void clamp_vjp(gr_vjp *v) {
    gr_tensor *g = v->grad_out[0], *x = v->in[0];
    gr_tensor *low = unless_missing(v->in[1], -INFINITY);
    gr_tensor *high = unless_missing(v->in[2], INFINITY);
    if (low->is_number && high->is_number) {
        gr_vjp by_numbers = *v;
        by_numbers.attrs = &(gr_constants){low->number, high->number};
        gr_unary_vjp(&by_numbers, &gr_op_clamp_by_numbers_grad, x);
        return;
    }
    gr_tensor *raised = gr_maximum(x, v->in[1]), *kept = share(g, raised, high, gr_gt);
    if (v->needs[0]) v->grad_in[0] = share(kept, x, low, gr_lt);
    if (v->needs[1]) v->grad_in[1] = share(kept, low, x, gr_lt);
    if (v->needs[2]) v->grad_in[2] = share(g, high, raised, gr_gt);
}

GR_OP(clamp, .doc = "x, raised to at least `min` and then lowered to at most `max`.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(min, OPERAND, .optional = true),
                GR_INPUT(max, OPERAND, .optional = true)),
      .infer = clamp_infer, .vjp = clamp_vjp, .saves = GR_ALL_IN, .elementwise = true,
      .in_place = true);

gr_tensor *gr_clamp(gr_tensor *x, gr_tensor *low, gr_tensor *high) {
    return GR_APPLY(clamp, NULL, x, low, high);
}
