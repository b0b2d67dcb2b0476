/* Random tensors, and dropout. */
#include "runtime/core/context.h"
#include "runtime/core/generator.h"
#include "runtime/ops/ops.h"

static void random_infer(gr_call *c) {
    const gr_random_attrs *a = c->attrs;
    gr_output(c, a->shape, a->dtype);
    gr_return(c, c->in[0]);
}

#define RANDOM(id)                                                                                 \
    GR_OP(id, .attrs_size = sizeof(gr_random_attrs), .infer = random_infer, .hidden = 1)
RANDOM(random_uniform);
RANDOM(random_normal);
RANDOM(random_integers);
RANDOM(random_permutation);
RANDOM(dropout_mask);

/* A recomputed block that runs again inside a vmap must draw what it drew outside. */
static bool samples_draw_apart(const gr_context *c, int i) {
    return !c->levels[i].samples_draw_alike && c->levels[i].region == c->region;
}

/* Draws for each sample of the vmaps from the `first` inwards. */
static gr_tensor *draw_from_level(const gr_op *op, gr_random_attrs a, int first) {
    const gr_context *c = gr_current_context();
    while (first < c->n_levels && !samples_draw_apart(c, first)) first++;
    if (first == c->n_levels) return gr_apply(op, &a, GR_TENSORS(gr_generator(a.device)));
    gr_level level = c->levels[first];
    if (op != &gr_op_random_permutation || level.size == 0) {
        gr_ints_insert(&a.shape, 0, level.size);
        return gr_hide(draw_from_level(op, a, first + 1), level.number);
    }
    gr_tensors each = gr_list((int)gr_min(level.size, INT_MAX));
    for (int i = 0; i < each.count; i++) each.at[i] = draw_from_level(op, a, first + 1);
    return gr_hide(gr_stack(each, 0), level.number);
}

static gr_tensor *draw(const gr_op *op, gr_random_attrs a) { return draw_from_level(op, a, 0); }

static gr_tensor *draw_floats(const gr_op *op, gr_ints shape, gr_dtype dtype, gr_device device) {
    if (!gr_is_float(dtype))
        return gr_fail("the dtype must be floating-point, not %s", gr_dtype_name(dtype));
    return draw(op, (gr_random_attrs){shape, dtype, .device = device});
}

gr_tensor *gr_rand(gr_ints shape, gr_dtype dtype, gr_device device) {
    return draw_floats(&gr_op_random_uniform, shape, dtype, device);
}

gr_tensor *gr_randn(gr_ints shape, gr_dtype dtype, gr_device device) {
    return draw_floats(&gr_op_random_normal, shape, dtype, device);
}

static gr_tensor *draw_integers(gr_ints shape, int64_t low, int64_t high, gr_device device) {
    if (low >= high)
        return gr_fail("there are no integers from %lld to below %lld", (long long)low,
                       (long long)high);
    return draw(&gr_op_random_integers,
                (gr_random_attrs){shape, GR_INT64, device, .low = low, .high = high});
}

static void rand_decompose(gr_call *c) {
    gr_new_attrs a = gr_new_settings(c);
    gr_return_new(c, gr_rand(a.shape, a.dtype, a.device));
}

static void randn_decompose(gr_call *c) {
    gr_new_attrs a = gr_new_settings(c);
    gr_return_new(c, gr_randn(a.shape, a.dtype, a.device));
}

GR_OP(rand, .doc = "Uniform random numbers in [0, 1).",
      GR_PARAMS(GR_NEW_SHAPE, GR_NEW_OPTIONS(GR_FLOAT32, GR_CPU)),
      .attrs_size = sizeof(gr_new_attrs), .decompose = rand_decompose);
GR_OP(randn, .doc = "Standard normal random numbers.",
      GR_PARAMS(GR_NEW_SHAPE, GR_NEW_OPTIONS(GR_FLOAT32, GR_CPU)),
      .attrs_size = sizeof(gr_new_attrs), .decompose = randn_decompose);
GR_OP(rand_like, .doc = "Uniform random numbers in the shape and dtype of `x`.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_NEW_OPTIONS(GR_NO_DTYPE, GR_NO_DEVICE)),
      .attrs_size = sizeof(gr_new_attrs), .decompose = rand_decompose);
GR_OP(randn_like, .doc = "Standard normal random numbers in the shape and dtype of `x`.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_NEW_OPTIONS(GR_NO_DTYPE, GR_NO_DEVICE)),
      .attrs_size = sizeof(gr_new_attrs), .decompose = randn_decompose);

typedef struct integer_attrs {
    gr_new_attrs new;
    int64_t low, high, count;
} integer_attrs;

static bool check_holds(gr_dtype dtype, int64_t low, int64_t high) {
    static const int8_t bits[GR_DTYPE_COUNT] = {1, 8, 7, 15, 31, 62, 11, 8, 24, 53};
    int64_t limit = (int64_t)1 << bits[dtype];
    return GR_REQUIRE(high <= limit && low >= (dtype <= GR_UINT8 ? 0 : -limit),
                      "%s cannot hold every integer from %lld to %lld", gr_dtype_name(dtype),
                      (long long)low, (long long)high - 1);
}

static void randint_decompose(gr_call *c) {
    const integer_attrs *a = c->attrs;
    if (!check_holds(a->new.dtype, a->low, a->high)) return;
    gr_return_new(
        c, gr_cast(draw_integers(a->new.shape, a->low, a->high, a->new.device), a->new.dtype));
}

GR_OP(randint, .doc = "Random integers from `low` up to but not including `high`.",
      GR_PARAMS(GR_ATTR(integer_attrs, low, INT), GR_ATTR(integer_attrs, high, INT), GR_NEW_SHAPE,
                GR_NEW_OPTIONS(GR_INT64, GR_CPU)),
      .attrs_size = sizeof(integer_attrs), .decompose = randint_decompose);

static void randperm_decompose(gr_call *c) {
    const integer_attrs *a = c->attrs;
    if (!check_holds(a->new.dtype, 0, a->count)) return;
    gr_random_attrs order = {GR_INTS(a->count), GR_INT64, .device = a->new.device};
    gr_return_new(c, gr_cast(draw(&gr_op_random_permutation, order), a->new.dtype));
}

GR_OP(randperm, .doc = "The integers from 0 to `count` - 1 in random order.",
      GR_PARAMS(GR_ATTR(integer_attrs, count, INT), GR_NEW_OPTIONS(GR_INT64, GR_CPU)),
      .attrs_size = sizeof(integer_attrs), .decompose = randperm_decompose);

gr_tensor *gr_reserve_draw(gr_device device) {
    const gr_context *c = gr_current_context();
    for (int i = 0; i < c->n_levels; i++) /* each sample gets a stream of its own */
        if (samples_draw_apart(c, i)) return draw_integers(GR_INTS(2), 0, (int64_t)1 << 53, device);
    gr_tensor *reserved = gr_clone(gr_generator(device));
    gr_rand(GR_SCALAR, GR_FLOAT32, device);
    return reserved;
}

gr_tensor *gr_dropout_mask(gr_tensor *reserved, gr_ints shape, double p) {
    gr_random_attrs a = {shape, GR_FLOAT32, reserved->device, .p = p};
    return GR_APPLY(dropout_mask, &a, gr_clone(reserved));
}

typedef struct dropout_attrs {
    double p;
    bool training;
} dropout_attrs;

static void dropout_decompose(gr_call *c) {
    const dropout_attrs *a = c->attrs;
    gr_tensor *x = c->in[0];
    if (!GR_REQUIRE(a->p >= 0 && a->p <= 1, "'p' must be from 0 to 1, not %g", a->p) ||
        !gr_check_float(x, "the input"))
        return;
    if (a->training && a->p > 0) {
        /* The mask is drawn in the memory order of x, so that the product is one straight pass. */
        gr_ints order = gr_order_of(x);
        gr_random_attrs mask = {gr_shape(gr_permute(x, order)), x->dtype, x->device, .p = a->p};
        x = gr_mul(x, gr_unpermute(draw(&gr_op_dropout_mask, mask), order));
    }
    gr_return(c, x);
}

GR_OP(dropout,
      .doc = "Zeroes each element with probability `p`, and scales the rest by 1 / (1 - p).",
      GR_PARAMS(GR_INPUT(x, TENSOR),
                GR_ATTR(dropout_attrs, p, NUMBER, .optional = true, .fallback = 0.5),
                GR_ATTR(dropout_attrs, training, BOOL, .optional = true, .fallback = true)),
      .attrs_size = sizeof(dropout_attrs), .decompose = dropout_decompose, .in_place = true);
