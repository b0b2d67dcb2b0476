/* ONNX's operators that make a tensor from a shape or from a few numbers. */
#include "runtime/io/onnx/operators.h"

/* It is one element in memory, however large. */
static gr_tensor *constant_of_shape(gr_onnx_call *c) {
    gr_tensor *value = c->node->value;
    if (value && gr_numel(value) != 1) return gr_fail("its value must be one number");
    gr_tensor *one = value ? gr_onnx_upload(c, value->data, GR_SCALAR, value->dtype)
                           : gr_onnx_full(GR_SCALAR, 0, GR_FLOAT32, c->device);
    gr_ints shape = gr_onnx_input_ints(c, 0);
    gr_describe(shape, one->dtype, GR_META); /* which refuses a size of -1 */
    return OP(expand, one, shape);
}

/* A double would round the integers past 2^53. */
static gr_tensor *whole_range(gr_onnx_call *c) {
    int64_t numbers[3];
    for (int i = 0; i < 3; i++) {
        gr_onnx_values values = gr_onnx_read_input(c, i, GR_INT64);
        if (values.count != 1) return gr_fail("input %d must be one number", i + 1);
        numbers[i] = values.whole[0];
    }
    __int128 span = (__int128)numbers[1] - numbers[0], step = numbers[2];
    if (step == 0) return gr_fail("a step of 0 never reaches the limit");
    __int128 count = (span + step - (step > 0 ? 1 : -1)) / step;
    if (count > INT64_C(1) << 53) return gr_fail("it has too many steps");
    gr_tensor *steps = gr_onnx_iota(count > 0 ? (int64_t)count : 0, c->device);
    gr_tensor *offsets = OP(mul, steps, gr_onnx_upload(c, &numbers[2], GR_SCALAR, GR_INT64));
    return OP(add, offsets, gr_onnx_upload(c, &numbers[0], GR_SCALAR, GR_INT64));
}

static gr_tensor *real_range(gr_onnx_call *c) {
    double start = gr_onnx_input_number(c, 0, 0), step = gr_onnx_input_number(c, 2, 1);
    double count = fmax(ceil((gr_onnx_input_number(c, 1, 0) - start) / step), 0);
    if (!GR_REQUIRE(step != 0 && count < 0x1p53, "a step of %g never reaches the limit", step))
        return gr_poison();
    gr_tensor *steps = gr_onnx_cast(gr_onnx_iota((int64_t)count, c->device), GR_FLOAT64);
    return OP(add, OP(mul, steps, step), start);
}

static gr_tensor *range(gr_onnx_call *c) {
    gr_dtype dtype = c->given.at[0]->dtype;
    return gr_onnx_cast(gr_is_float(dtype) ? real_range(c) : whole_range(c), dtype);
}

static gr_tensor *eye_like(gr_onnx_call *c) {
    const gr_tensor *x = c->given.at[0];
    if (!GR_REQUIRE(x->rank == 2, "the input must be a matrix")) return gr_poison();
    gr_tensor *rows =
        OP(unsqueeze, OP(add, gr_onnx_iota(x->shape[0], c->device), WHOLE("k", 0)), 1);
    return gr_onnx_cast(OP(eq, rows, gr_onnx_iota(x->shape[1], c->device)),
                        gr_onnx_dtype_in(c, "dtype", x->dtype));
}

/* An index outside the depth gives a row without a one. */
static gr_tensor *one_hot(gr_onnx_call *c) {
    int64_t depth = gr_to_int64(gr_onnx_input_number(c, 1, 0));
    gr_tensor *indices = gr_onnx_indices(gr_onnx_cast(IN(0), GR_INT64), depth), *values = IN(2);
    int rank = indices->rank + 1, axis = gr_onnx_axis(WHOLE("axis", -1), rank);
    gr_tensor *is_on = OP(eq, OP(unsqueeze, indices, axis),
                          gr_onnx_along(gr_onnx_iota(depth, c->device), axis, rank));
    return OP(where, is_on, OP(select, values, 0, 1), OP(select, values, 0, 0));
}

/* ---- Random numbers, which follow grain.seed ---- */

static gr_tensor *draw(const gr_onnx_call *c) {
    const gr_tensor *like = gr_onnx_has(c, 0) ? c->given.at[0] : NULL;
    gr_dtype dtype = gr_onnx_dtype_in(c, "dtype", like ? like->dtype : GR_FLOAT32);
    return SAME(like ? gr_shape(like) : gr_onnx_list(c, "shape", -1),
                NAMED(dtype, gr_dtype_name(dtype)), NAMED(device, gr_device_name(c->device)));
}

static gr_tensor *normal(gr_onnx_call *c) {
    return OP(add, OP(mul, draw(c), NUMBER("scale", 1)), NUMBER("mean", 0));
}

static gr_tensor *uniform(gr_onnx_call *c) {
    return OP(add, OP(mul, draw(c), NUMBER("high", 1) - NUMBER("low", 0)), NUMBER("low", 0));
}

static gr_tensor *bernoulli(gr_onnx_call *c) {
    return gr_onnx_cast(OP(bernoulli, IN(0)), gr_onnx_dtype_in(c, "dtype", IN(0)->dtype));
}

static gr_tensor *multinomial(gr_onnx_call *c) {
    return gr_onnx_cast(
        OP(multinomial, OP(softmax, IN(0), -1), WHOLE("sample_size", 1), FLAG(true)),
        gr_onnx_dtype_in(c, "dtype", GR_INT32));
}

/* A seed matters only where something is dropped. */
static gr_tensor *dropout(gr_onnx_call *c) {
    gr_tensor *x = IN(0);
    double ratio = gr_onnx_input_number(c, 2, 0) != 0 ? gr_onnx_input_number(c, 1, 0.5) : 0;
    if (!GR_REQUIRE(ratio >= 0 && ratio < 1, "the ratio must be at least 0 and below 1") ||
        !GR_REQUIRE(ratio == 0 || isnan(NUMBER("seed", NAN)),
                    "it has a seed, but grain's random numbers follow grain.seed"))
        return gr_poison();
    gr_tensor *kept = ratio > 0 ? OP(ge, OP(rand_like, x), ratio) : NULL;
    if (gr_onnx_wants(c, 1))
        c->out.at[1] = kept ? kept
                            : gr_onnx_full(gr_shape(x), 1, c->node->opset < 10 ? x->dtype : GR_BOOL,
                                           c->device);
    return kept ? OP(where, kept, OP(div, x, 1 - ratio), 0) : x;
}

enum { RANDOM = GR_ONNX_RANDOM, GROWS = GR_ONNX_GROWS };

const gr_onnx_operator gr_onnx_creation[] = {
    {"Constant", .traits = GR_ONNX_HAS_VALUE},
    {"ConstantOfShape", constant_of_shape, 1, .fixed = AT(0), .traits = GR_ONNX_HAS_VALUE | GROWS},
    {"Range", range, 3, 3, "stash_type", .fixed = FROM(0), .traits = GROWS},
    {"EyeLike", eye_like, 1, 1, "dtype k", .traits = GR_ONNX_OF_SHAPE | GROWS},
    {"OneHot", one_hot, 3, 3, "axis", .fixed = FROM(1), .traits = GROWS},
    {"RandomNormal", normal, 0, 0, "dtype mean scale shape", "randn", .traits = RANDOM},
    {"RandomNormalLike", normal, 1, 1, "dtype mean scale", "randn", .traits = RANDOM},
    {"RandomUniform", uniform, 0, 0, "dtype low high shape", "rand", .traits = RANDOM},
    {"RandomUniformLike", uniform, 1, 1, "dtype low high", "rand", .traits = RANDOM},
    {"Bernoulli", bernoulli, 1, 1, "dtype", .traits = RANDOM},
    {"Multinomial", multinomial, 1, 1, "dtype sample_size", .traits = RANDOM},
    {"Dropout", dropout, 1, 3, "ratio seed", .outputs = 2, .fixed = FROM(1), .traits = RANDOM,
     .oldest = 7},
    {0},
};
