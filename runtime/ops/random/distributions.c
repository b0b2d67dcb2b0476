/* Draws from distributions with parameters, made from the standard ones in random.c. */
#include <float.h>

#include "kernels/common/choice.h"
#include "runtime/ops/elementwise/math_ops.h"
#include "runtime/ops/norm/magnitude.h"

/* ---- Uniform and normal. Their two parameters are numbers or tensors. ---- */

typedef gr_tensor *draw_fn(gr_tensor *first, gr_tensor *second, gr_new_attrs settings);

static gr_tensor *uniform(gr_tensor *low, gr_tensor *high, gr_new_attrs a) {
    gr_tensor *width = low->is_number && high->is_number ? gr_number(high->number - low->number)
                                                         : gr_sub(gr_widen(high), gr_widen(low));
    gr_check_range(width, 0, gr_largest_finite(a.dtype),
                   "high - low must be finite and at least 0");
    gr_tensor *units = gr_rand(a.shape, gr_compute_dtype(a.dtype), a.device);
    gr_tensor *x = gr_cast(gr_add(gr_mul(units, width), low), a.dtype);
    /* Rounding can reach the upper bound, which is not part of the range. */
    return gr_cast(gr_where(gr_ge(x, high), low, x), a.dtype);
}

static gr_tensor *normal(gr_tensor *mean, gr_tensor *std, gr_new_attrs a) {
    gr_check_range(std, 0, gr_largest_finite(a.dtype), "'std' must be finite and at least 0");
    return gr_cast(
        gr_add(gr_mul(gr_randn(a.shape, gr_compute_dtype(a.dtype), a.device), std), mean), a.dtype);
}

/* Where the options leave them open, the shape, dtype and device come from the parameters. */
static void draw_new(gr_call *c, draw_fn *draw) {
    gr_new_attrs a = *(const gr_new_attrs *)c->attrs;
    if (a.dtype == GR_NO_DTYPE) a.dtype = gr_as_float(gr_common_dtype((gr_tensors){2, c->in}));
    if (a.device == GR_NO_DEVICE) a.device = c->device;
    if (a.shape.count == 0) {
        a.shape = gr_shape(c->in[0]);
        gr_broadcast(&a.shape, c->in[1]);
    }
    if (!GR_REQUIRE(gr_is_float(a.dtype), "the dtype must be floating-point, not %s",
                    gr_dtype_name(a.dtype)) ||
        !gr_check_broadcast(c->in[0], a.shape) || !gr_check_broadcast(c->in[1], a.shape))
        return;
    gr_tensor *x = draw(c->in[0], c->in[1], a);
    gr_return(c, a.requires_grad ? gr_set_requires_grad(x, true) : x);
}

/* Both distributions have the parameters 0 and 1 unless told. */
static void draw_into(gr_call *c, draw_fn *draw) {
    gr_tensor *x = c->in[0], *first = c->in[1] ? c->in[1] : gr_number(0),
              *second = c->in[2] ? c->in[2] : gr_number(1);
    if (gr_check_float(x, "the tensor"))
        gr_return(c, gr_assign(x, draw(first, second,
                                       (gr_new_attrs){x->dtype, x->device, .shape = gr_shape(x)})));
}

#define DISTRIBUTION(id, first, second, text)                                                      \
    static void id##_decompose(gr_call *c) { draw_new(c, id); }                                    \
    static void id##_fill_decompose(gr_call *c) { draw_into(c, id); }                              \
    GR_OP(id, .doc = "Draws " text,                                                                \
          GR_PARAMS(GR_INPUT(first, OPERAND), GR_INPUT(second, OPERAND), GR_NEW_SHAPE,             \
                    GR_NEW_OPTIONS(GR_NO_DTYPE, GR_NO_DEVICE)),                                    \
          .attrs_size = sizeof(gr_new_attrs), .decompose = id##_decompose);                        \
    GR_OP(id##_, .doc = "Fills the tensor with " text,                                             \
          GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(first, OPERAND, .optional = true),               \
                    GR_INPUT(second, OPERAND, .optional = true)),                                  \
          .decompose = id##_fill_decompose)

DISTRIBUTION(uniform, low, high,
             "uniform random numbers from `low` up to but not including `high`.");
DISTRIBUTION(normal, mean, std, "normal random numbers of a mean and a standard deviation.");

/* The draws are float64, since float32 ones are 0 once in 2^24, and then below any probability. */
static gr_tensor *coins(const gr_tensor *model, gr_tensor *p) {
    if (!gr_check_broadcast(p, gr_shape(model)) ||
        !gr_check_range(p, 0, 1, "probabilities must be from 0 to 1"))
        return gr_poison();
    return gr_lt(gr_rand(gr_shape(model), GR_FLOAT64, model->device), p);
}

static void bernoulli_decompose(gr_call *c) {
    gr_return(c, gr_cast(coins(c->in[0], c->in[0]), c->in[0]->dtype));
}

GR_OP(bernoulli, .doc = "1 with each probability in `p`, and otherwise 0.",
      GR_PARAMS(GR_INPUT(p, TENSOR)), .decompose = bernoulli_decompose);

static void bernoulli_fill_decompose(gr_call *c) {
    gr_return(c, gr_assign(c->in[0], coins(c->in[0], c->in[1] ? c->in[1] : gr_number(0.5))));
}

GR_OP(bernoulli_,
      .doc = "Sets each element to 1 with probability `p`, a half unless told, and otherwise to 0.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(p, OPERAND, .optional = true)),
      .decompose = bernoulli_fill_decompose);

static void weighted_choice_infer(gr_call *c) {
    c->in[0] = gr_contiguous(c->in[0]);
    gr_output(c, gr_shape(c->in[1]), GR_INT64);
}

GR_OP(weighted_choice, .attrs_size = sizeof(gr_choice_attrs), .infer = weighted_choice_infer,
      .batch = gr_batch_leading);

static void multinomial_decompose(gr_call *c) {
    const gr_choice_attrs *a = c->attrs;
    gr_tensor *weights = c->in[0];
    if (!GR_REQUIRE(weights->rank > 0 && gr_size(weights, -1) > 0,
                    "weights of shape %s have no categories", gr_shape_text(weights)) ||
        !GR_REQUIRE(a->num_samples > 0, "'num_samples' must be at least 1, not %lld",
                    (long long)a->num_samples) ||
        !GR_REQUIRE(a->replacement || a->num_samples <= gr_size(weights, -1),
                    "cannot draw %lld of %lld categories without replacement",
                    (long long)a->num_samples, (long long)gr_size(weights, -1)) ||
        !gr_check_range(weights, 0, DBL_MAX, "weights must be finite and at least 0"))
        return;
    gr_ints shape = gr_shape(weights), last = GR_INTS(-1);
    shape.at[shape.count - 1] = a->num_samples;
    weights = gr_cast(gr_detach(weights), GR_FLOAT64);
    /* With a largest weight of 1, no sum overflows. */
    weights = gr_div(weights, gr_maximum(gr_largest(weights, last, true), gr_number(DBL_MIN)));
    gr_check_range(gr_sum(gr_gt(weights, gr_number(0)), last, false),
                   a->replacement ? 1 : (double)a->num_samples, DBL_MAX,
                   a->replacement || a->num_samples == 1
                       ? "each row's count of weights above 0 must be at least 1"
                       : "without replacement, each row's count of weights above 0 must be at "
                         "least 'num_samples'");
    gr_return(c, GR_APPLY(weighted_choice, a, weights, gr_rand(shape, GR_FLOAT64, c->device)));
}

GR_OP(multinomial,
      .doc = "Indices along the last axis, from 0, drawn in proportion to the weights there.",
      GR_PARAMS(GR_INPUT(weights, TENSOR), GR_ATTR(gr_choice_attrs, num_samples, INT),
                GR_ATTR(gr_choice_attrs, replacement, BOOL, .optional = true)),
      .attrs_size = sizeof(gr_choice_attrs), .decompose = multinomial_decompose);
