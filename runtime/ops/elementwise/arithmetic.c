/* Arithmetic and rounding. */
#include "runtime/ops/elementwise/elementwise.h"
#include "runtime/ops/elementwise/math_ops.h"

static gr_tensor *scaled_by(gr_tensor *x, double factor) {
    return factor == 1 ? x : gr_scale(x, factor);
}

/* A fractional scale makes floats of integers, as any other number does. */
static void add_scaled_infer(gr_call *c) {
    const gr_constants *k = c->attrs;
    gr_dtype dtype =
        gr_common_dtype(GR_TENSORS(c->in[0], c->in[1], gr_number(k->p), gr_number(k->q)));
    gr_infer_elementwise(c, dtype, dtype);
}

static void add_scaled_vjp(gr_vjp *v) {
    const gr_constants *k = v->attrs;
    if (v->needs[0]) v->grad_in[0] = scaled_by(v->grad_out[0], k->p);
    if (v->needs[1]) v->grad_in[1] = scaled_by(v->grad_out[0], k->q);
}
GR_OP(add_scaled, .attrs_size = sizeof(gr_constants), .infer = add_scaled_infer,
      .vjp = add_scaled_vjp, .elementwise = true);

gr_tensor *gr_scaled_add(double beta, gr_tensor *a, double alpha, gr_tensor *b) {
    return GR_APPLY(add_scaled, (&(gr_constants){beta, alpha}), a, b);
}

/* add and sub are plain primitives on (a, b). Given scales, they have the inputs (a, b, alpha,
 * beta), which no kernel serves, and so they decompose. */
static void settle_scales(gr_call *c) {
    if (c->n_in > 2 && !c->in[2] && !c->in[3]) c->n_in = 2;
    for (int i = 2; i < c->n_in; i++) {
        if (!c->in[i]) c->in[i] = gr_number(1);
        if (!c->in[i]->is_number)
            gr_fail("'%s' must be a number, not a tensor", c->op->params[i].name);
    }
}

static void return_scaled(gr_call *c, double sign) {
    gr_constants k = {1, sign};
    if (c->n_in > 2) k = (gr_constants){c->in[3]->number, sign * c->in[2]->number};
    gr_return(c, gr_apply_into(c->target, &gr_op_add_scaled, &k, (gr_tensors){2, c->in}));
}

#define SUM(id, text)                                                                              \
    GR_OP(id, .doc = (text),                                                                       \
          GR_PARAMS(GR_INPUT(a, OPERAND), GR_INPUT(b, OPERAND),                                    \
                    GR_INPUT(alpha, OPERAND, .optional = true, .by_name_only = true),              \
                    GR_INPUT(beta, OPERAND, .optional = true, .by_name_only = true)),              \
          .infer = id##_infer, .decompose = id##_decompose, .vjp = id##_vjp, .elementwise = true,  \
          .in_place = true)

static void add_infer(gr_call *c) {
    settle_scales(c);
    gr_infer_same(c);
}
static void add_decompose(gr_call *c) { return_scaled(c, 1); }
static void add_vjp(gr_vjp *v) { v->grad_in[0] = v->grad_in[1] = v->grad_out[0]; }
SUM(add, "a + b; or beta a + alpha b.");
gr_tensor *gr_add(gr_tensor *a, gr_tensor *b) { return GR_APPLY(add, NULL, a, b); }

static void sub_infer(gr_call *c) {
    settle_scales(c);
    gr_infer_numeric(c);
}
static void sub_decompose(gr_call *c) { return_scaled(c, -1); }
static void sub_vjp(gr_vjp *v) {
    v->grad_in[0] = v->grad_out[0];
    if (v->needs[1]) v->grad_in[1] = gr_neg(v->grad_out[0]);
}
SUM(sub, "a - b; or beta a - alpha b.");
gr_tensor *gr_sub(gr_tensor *a, gr_tensor *b) { return GR_APPLY(sub, NULL, a, b); }

static void mul_vjp(gr_vjp *v) {
    if (v->needs[0]) v->grad_in[0] = gr_mul(v->grad_out[0], v->in[1]);
    if (v->needs[1]) v->grad_in[1] = gr_mul(v->grad_out[0], v->in[0]);
}
GR_BINARY(mul, same, .doc = "a * b, element by element.", .vjp = mul_vjp,
          .saves_for = {GR_IN(1), GR_IN(0)});

/* d/db a/b = -(a/b) / b, which overflows later than -a / b^2 does. */
static void div_vjp(gr_vjp *v) {
    gr_tensor *share = gr_div(v->grad_out[0], v->in[1]);
    v->grad_in[0] = share;
    if (v->needs[1]) v->grad_in[1] = gr_neg(gr_mul(share, gr_div(v->in[0], v->in[1])));
}
GR_BINARY(div, float, .doc = "a / b, in floating point.", .vjp = div_vjp, .saves = GR_IN(1),
          .saves_for = {0, GR_IN(0)});

static void reciprocal_decompose(gr_call *c) { gr_return(c, gr_div(gr_number(1), c->in[0])); }
GR_OP(reciprocal, .doc = "1 / x.", GR_PARAMS(GR_INPUT(x, TENSOR)),
      .decompose = reciprocal_decompose, .in_place = true, .autocast = GR_FULL_PRECISION);

static void gr_infer_division(gr_call *c) {
    gr_tensor *b = c->in[1];
    gr_infer_numeric(c);
    if (gr_failed() || gr_is_float(c->dtype) || gr_numel(c->out[0]) == 0) return;
    gr_check_range(b->is_number ? gr_number(b->number != 0) : gr_cast(b, GR_BOOL), 1, 1,
                   "the divisor of an integer must be nonzero");
}

/* d/db = -floor(a / b), found from the remainder: a / b may round up to a whole number. */
static void remainder_vjp(gr_vjp *v) {
    gr_tensor *g = v->grad_in[0] = v->grad_out[0];
    if (!v->needs[1]) return;
    gr_tensor *a = gr_detach(v->in[0]), *b = gr_widen(gr_cast(gr_detach(v->in[1]), g->dtype));
    if (!a->is_number) a = gr_widen(gr_cast(a, g->dtype));
    gr_tensor *rest = gr_remainder(a, b), *slope = gr_round(gr_div(gr_sub(rest, a), b));
    /* The remainder is b itself if a has the other sign and vanishes beside it, as beside infinity.
     */
    v->grad_in[1] = gr_mul(g, gr_where(gr_eq(rest, b), gr_number(1), slope));
}
GR_BINARY(remainder, division, .doc = "a % b, with the sign of b.", .vjp = remainder_vjp,
          .saves_for = {0, GR_ALL_IN});

static void fmod_vjp(gr_vjp *v) {
    gr_tensor *g = v->grad_in[0] = v->grad_out[0];
    if (!v->needs[1]) return;
    gr_tensor *a = gr_detach(v->in[0]), *b = gr_widen(gr_cast(gr_detach(v->in[1]), g->dtype));
    v->grad_in[1] = gr_mul(g, gr_round(gr_div(gr_sub(gr_fmod(a, b), a), b)));
}
GR_BINARY(fmod, division, .doc = "The remainder of a / b, with the sign of a.", .vjp = fmod_vjp,
          .saves_for = {0, GR_ALL_IN});

static void floor_divide_vjp(gr_vjp *v) {
    v->grad_in[0] = v->grad_in[1] = gr_constant_like(v->grad_out[0], 0);
}
GR_BINARY(floor_divide, division, .doc = "a / b, rounded down. Integers stay integers.",
          .vjp = floor_divide_vjp);

static void neg_vjp(gr_vjp *v) { v->grad_in[0] = gr_neg(v->grad_out[0]); }
GR_UNARY(neg, numeric, .doc = "-x.", .vjp = neg_vjp);

static void abs_vjp(gr_vjp *v) { v->grad_in[0] = gr_mul(v->grad_out[0], gr_sign(v->in[0])); }
GR_UNARY(abs, numeric, .doc = "|x|.", .vjp = abs_vjp, .saves = GR_IN(0));

static void flat_vjp(gr_vjp *v) { v->grad_in[0] = gr_constant_like(v->in[0], 0); }
GR_UNARY(sign, same, .doc = "-1, 0 or 1.", .vjp = flat_vjp);
GR_UNARY(floor, numeric, .doc = "The largest whole number not above x.", .vjp = flat_vjp);
GR_UNARY(ceil, numeric, .doc = "The smallest whole number not below x.", .vjp = flat_vjp);
GR_UNARY(round, numeric, .doc = "The nearest whole number; a tie goes to the even one.",
         .vjp = flat_vjp);
GR_UNARY(trunc, numeric, .doc = "x without its fraction.", .vjp = flat_vjp);

static void lerp_vjp(gr_vjp *v) {
    gr_tensor *g = v->grad_out[0], *weight = v->in[2];
    if (v->needs[0])
        v->grad_in[0] = gr_mul(g, weight->is_number ? gr_number(1 - weight->number)
                                                    : gr_one_minus(gr_cast(weight, g->dtype)));
    if (v->needs[1]) v->grad_in[1] = gr_mul(g, weight);
    if (v->needs[2]) v->grad_in[2] = gr_mul(g, gr_sub(v->in[1], gr_cast(v->in[0], g->dtype)));
}
GR_OP(lerp, .doc = "a + weight (b - a), exact at both ends.",
      GR_PARAMS(GR_INPUT(a, TENSOR), GR_INPUT(b, OPERAND), GR_INPUT(weight, OPERAND)),
      .infer = gr_infer_float, .vjp = lerp_vjp, .saves = GR_IN(2),
      .saves_for = {0, 0, GR_IN(0) | GR_IN(1)}, .elementwise = true, .in_place = true);

gr_tensor *gr_lerp(gr_tensor *a, gr_tensor *b, gr_tensor *weight) {
    return GR_APPLY(lerp, NULL, a, b, weight);
}
