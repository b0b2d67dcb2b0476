/* Losses on pairs that a target of 1 calls alike and one of -1 unlike, and cosine similarity. */
#include <float.h>
#include <math.h>

#include "runtime/ops/loss/loss.h"

typedef struct margin_attrs {
    double margin;
    int reduction;
} margin_attrs;

/* Where the target is 1. Targets of 0 and 1, a common slip, would train on something else. */
static gr_tensor *alike(gr_tensor *target) {
    gr_tensor *signs = gr_cast(gr_detach(target), GR_FLOAT32);
    gr_check_range(signs, -1, 1, "targets must be 1 or -1");
    gr_check_range(gr_abs(signs), 1, 1, "targets must be 1 or -1");
    return gr_gt(signs, gr_number(0));
}

static gr_tensor *hinge(gr_tensor *x, double margin) { return gr_relu(gr_shift(x, margin)); }

/* The last input is the target. */
static void return_loss(gr_call *c, gr_tensor *losses) {
    gr_dtype dtype = gr_common_dtype((gr_tensors){c->n_in - 1, c->in});
    gr_return(c,
              gr_cast(gr_reduce_loss(losses, ((const margin_attrs *)c->attrs)->reduction), dtype));
}

static double margin_of(const gr_call *c) { return ((const margin_attrs *)c->attrs)->margin; }

#define MARGIN_LOSS(id, text, usual_margin, ...)                                                   \
    GR_OP(id, .doc = (text), .autocast = GR_FULL_PRECISION,                                        \
          GR_PARAMS(                                                                               \
              __VA_ARGS__, GR_INPUT(target, TENSOR),                                               \
              GR_ATTR(margin_attrs, margin, NUMBER, .optional = true, .fallback = (usual_margin)), \
              GR_REDUCTION(margin_attrs)),                                                         \
          .attrs_size = sizeof(margin_attrs), .decompose = id##_decompose)

static void hinge_embedding_loss_decompose(gr_call *c) {
    if (!gr_check_pair(c->in[0], c->in[1], "the target")) return;
    gr_tensor *x = gr_widen(c->in[0]);
    return_loss(c, gr_where(alike(c->in[1]), x, hinge(gr_neg(x), margin_of(c))));
}
MARGIN_LOSS(hinge_embedding_loss,
            "A distance where the target is 1, and its shortfall from `margin` where -1.", 1,
            GR_INPUT(x, TENSOR));

static void margin_ranking_loss_decompose(gr_call *c) {
    if (!gr_check_pair(c->in[0], c->in[1], "the second one") ||
        !gr_check_pair(c->in[0], c->in[2], "the target"))
        return;
    gr_tensor *lead = gr_sub(gr_widen(c->in[0]), gr_widen(c->in[1]));
    return_loss(c, hinge(gr_where(alike(c->in[2]), gr_neg(lead), lead), margin_of(c)));
}
MARGIN_LOSS(margin_ranking_loss,
            "How far a is from leading b by `margin` where the target is 1, or b a where -1.", 0,
            GR_INPUT(a, TENSOR), GR_INPUT(b, TENSOR));

/* x / max(|x|, eps). Dividing first by the largest element, or by eps if that is more, keeps the
 * squares in range and turns the floor on the length into 1. */
static gr_tensor *direction(gr_tensor *x, gr_ints axis, double eps) {
    if (gr_numel(x) == 0) return x;
    gr_tensor *floor = gr_number(fmax(eps, x->dtype == GR_FLOAT64 ? DBL_TRUE_MIN : FLT_TRUE_MIN));
    x = gr_div(x, gr_maximum(gr_largest(gr_abs(gr_detach(x)), axis, true), floor));
    gr_tensor *squares = gr_sum(gr_square(x), axis, true), *one = gr_number(1);
    return gr_mul(x, gr_rsqrt(gr_where(gr_lt(squares, one), one, squares)));
}

static gr_tensor *cosine(gr_tensor *a, gr_tensor *b, int axis, double eps) {
    gr_ints shape = gr_shape(a);
    if (!GR_REQUIRE(gr_broadcast(&shape, b), "shapes %s and %s do not broadcast together",
                    gr_shape_text(a), gr_shape_text(b)))
        return gr_poison();
    gr_dtype dtype = gr_compute_dtype(gr_as_float(gr_common_dtype(GR_TENSORS(a, b))));
    a = direction(gr_expand(gr_cast(a, dtype), shape), GR_INTS(axis), eps);
    b = direction(gr_expand(gr_cast(b, dtype), shape), GR_INTS(axis), eps);
    gr_tensor *sum = gr_sum(gr_mul(a, b), GR_INTS(axis), false), *value = gr_detach(sum);
    /* Rounding may carry it past 1 or -1. Taking off the excess leaves the derivatives alone. */
    return gr_sub(sum, gr_sub(value, gr_clamp(value, gr_number(-1), gr_number(1))));
}

#define USUAL_EPS 1e-8

typedef struct cosine_attrs {
    int axis;
    double eps;
} cosine_attrs;

static void cosine_similarity_decompose(gr_call *c) {
    const cosine_attrs *a = c->attrs;
    if (!gr_check_range(gr_number(a->eps), 0, DBL_MAX, "'eps' must be finite and at least 0"))
        return;
    gr_dtype dtype = gr_as_float(gr_common_dtype((gr_tensors){2, c->in}));
    gr_return(c, gr_cast(cosine(c->in[0], c->in[1], a->axis, a->eps), dtype));
}

GR_OP(cosine_similarity,
      .doc = "The cosine of the angle between a and b along an axis, by default the second.",
      GR_PARAMS(GR_INPUT(a, TENSOR), GR_INPUT(b, TENSOR),
                GR_ATTR(cosine_attrs, axis, AXIS, .optional = true, .fallback = 1),
                GR_ATTR(cosine_attrs, eps, NUMBER, .optional = true, .fallback = USUAL_EPS)),
      .attrs_size = sizeof(cosine_attrs), .decompose = cosine_similarity_decompose,
      .autocast = GR_FULL_PRECISION);

static void cosine_embedding_loss_decompose(gr_call *c) {
    if (!gr_check_pair(c->in[0], c->in[1], "the second one")) return;
    gr_tensor *cosines = cosine(c->in[0], c->in[1], -1, USUAL_EPS), *target = c->in[2];
    if (GR_REQUIRE(gr_same_shape(cosines, target),
                   "vectors of shape %s need a target of shape %s, not %s", gr_shape_text(c->in[0]),
                   gr_shape_text(cosines), gr_shape_text(target)))
        return_loss(c,
                    gr_where(alike(target), gr_one_minus(cosines), hinge(cosines, -margin_of(c))));
}
MARGIN_LOSS(cosine_embedding_loss,
            "1 less the cosine where the target is 1, and its excess over `margin` where -1.", 0,
            GR_INPUT(a, TENSOR), GR_INPUT(b, TENSOR));
