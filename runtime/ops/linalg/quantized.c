/* Matrices of 8-bit or 4-bit codes: making one, reading its rows, and multiplying by it. */
#include "kernels/attrs/quantized.h"

#include "runtime/core/gpu.h"
#include "runtime/ops/ops.h"

extern const gr_op gr_op_quantize_weight, gr_op_quantized_embedding;

static gr_ints scales_shape(int64_t outputs, int64_t inputs) {
    return GR_INTS((outputs - 1) / GR_GROUP_OUTPUTS + 1, (inputs - 1) / GR_BLOCK_INPUTS + 1,
                   GR_GROUP_OUTPUTS);
}

static gr_ints codes_shape(int64_t outputs, int64_t inputs, int bits) {
    gr_ints tiles = scales_shape(outputs, inputs);
    return GR_INTS(tiles.at[0], tiles.at[1], bits, GR_GROUP_OUTPUTS, GR_STEP_INPUTS);
}

/* ---- quantize_weight ---- */

typedef struct quantize_attrs {
    int format;
} quantize_attrs;

static void quantize_infer(gr_call *c) {
    gr_tensor *w = c->in[0];
    if (!gr_check_float(w, "the weight") ||
        !GR_REQUIRE(w->rank == 2 && gr_numel(w) > 0, "the weight must be outputs x inputs, not %s",
                    gr_shape_text(w)))
        return;
    int bits = ((const quantize_attrs *)c->attrs)->format == 0 ? 8 : 4;
    c->in[0] = gr_contiguous(gr_cast(gr_detach(w), GR_FLOAT32));
    c->dtype = GR_FLOAT32;
    gr_output(c, codes_shape(w->shape[0], w->shape[1], bits), GR_UINT8);
    gr_output(c, scales_shape(w->shape[0], w->shape[1]), GR_BFLOAT16);
}

/* It happens once for each weight, so another device borrows the CPU's kernel. */
static void quantize_decompose(gr_call *c) {
    if (!GR_REQUIRE(c->device != GR_CPU, "%s", gr_backend_of(GR_CPU)->problem())) return;
    gr_tensors parts =
        gr_apply_all(&gr_op_quantize_weight, c->attrs, GR_TENSORS(gr_to_device(c->in[0], GR_CPU)));
    for (int i = 0; i < parts.count; i++) gr_return(c, gr_to_device(parts.at[i], c->device));
}

GR_OP(quantize_weight,
      .doc = "The codes and the scales that stand for a matrix of outputs x inputs.",
      GR_PARAMS(GR_INPUT(weight, TENSOR),
                GR_ATTR(quantize_attrs, format, CHOICE, GR_CHOICES("int8", "int4"))),
      .attrs_size = sizeof(quantize_attrs), .infer = quantize_infer,
      .decompose = quantize_decompose);

/* ---- What the two ops that read a quantised matrix share. It is their inputs 1 and 2. ---- */

#define MATRIX_PARAMS                                                                              \
    GR_INPUT(codes, TENSOR), GR_INPUT(scales, TENSOR), GR_ATTR(gr_quantized_attrs, shape, INTS)

static bool check_matrix(gr_call *c) {
    gr_ints shape = ((const gr_quantized_attrs *)c->attrs)->shape;
    gr_tensor *codes = c->in[1], *scales = c->in[2];
    if (!GR_REQUIRE(shape.count == 2 && shape.at[0] > 0 && shape.at[1] > 0,
                    "'shape' must be the matrix's outputs and inputs, not %s",
                    gr_ints_text(shape)) ||
        !GR_REQUIRE(codes->dtype == GR_UINT8, "the codes must be uint8, not %s",
                    gr_dtype_name(codes->dtype)) ||
        !gr_check_float(scales, "the scales"))
        return false;
    int bits = codes->rank == 5 && codes->shape[2] == 4 ? 4 : 8;
    if (!GR_REQUIRE(gr_has_shape(codes, codes_shape(shape.at[0], shape.at[1], bits)) &&
                        gr_has_shape(scales, scales_shape(shape.at[0], shape.at[1])),
                    "codes of shape %s and scales of shape %s are not those of a %s matrix",
                    gr_shape_text(codes), gr_shape_text(scales), gr_ints_text(shape)))
        return false;
    c->in[1] = gr_contiguous(codes);
    c->in[2] =
        gr_contiguous(gr_cast(scales->requires_grad ? gr_detach(scales) : scales, GR_BFLOAT16));
    return !gr_failed();
}

/* The rows that the vector `ids` names, or all of them, in float32. */
static gr_tensor *dequantized(const gr_call *c, gr_tensor *ids) {
    const int64_t *shape = ((const gr_quantized_attrs *)c->attrs)->shape.at;
    int64_t padded = c->in[1]->shape[0] * GR_GROUP_OUTPUTS, blocks = c->in[1]->shape[1];
    int bits = gr_code_bits(&c->in[1]->view);
    gr_tensor *codes = gr_reshape(gr_move_axis(c->in[1], 3, 1),
                                  GR_INTS(padded, blocks, (int64_t)bits * GR_STEP_INPUTS));
    gr_tensor *scales = gr_reshape(gr_move_axis(c->in[2], 2, 1), GR_INTS(padded, blocks, 1));
    codes = gr_narrow(codes, 0, 0, shape[0]);
    scales = gr_narrow(scales, 0, 0, shape[0]);
    if (ids) codes = gr_index_select(codes, 0, ids), scales = gr_index_select(scales, 0, ids);
    codes = gr_cast(codes, GR_FLOAT32);
    if (bits == 4) {
        gr_tensor *high = gr_floor(gr_scale(codes, 1.0 / 16));
        codes = gr_cat(GR_TENSORS(gr_sub(codes, gr_scale(high, 16)), high), 2);
    }
    gr_tensor *rows = gr_mul(gr_shift(codes, -gr_zero_code(bits)), gr_cast(scales, GR_FLOAT32));
    rows = gr_reshape(rows, GR_INTS(ids ? gr_numel(ids) : shape[0], blocks * GR_BLOCK_INPUTS));
    return gr_narrow(rows, 1, 0, shape[1]);
}

/* Under vmap the samples are more rows for the kernel, unless each has its own matrix or bias. */
static bool batch_rows(gr_call *c) {
    gr_mapped_axis axis = gr_batch_axis(c);
    gr_tensors in = gr_list(c->n_in);
    for (int i = 0; i < in.count; i++) {
        if (i > 0 && gr_find_mapped(c->in[i], axis.level)) return false;
        in.at[i] = i == 0 ? gr_expose(c->in[i], axis) : c->in[i];
    }
    return gr_batch_return(c, axis, gr_apply_with_hidden(c->op, c->attrs, in));
}

/* ---- quantized_embedding ---- */

static gr_ints embedded_shape(const gr_call *c) {
    gr_ints shape = gr_shape(c->in[0]);
    gr_ints_push(&shape, ((const gr_quantized_attrs *)c->attrs)->shape.at[1]);
    return shape;
}

static void embedding_infer(gr_call *c) {
    if (!check_matrix(c)) return;
    c->in[0] = gr_contiguous(gr_as_indices(c->in[0]));
    gr_output(c, embedded_shape(c), GR_FLOAT32);
}

static void embedding_decompose(gr_call *c) {
    gr_return(c, gr_reshape(dequantized(c, gr_flat(c->in[0])), embedded_shape(c)));
}

GR_OP(quantized_embedding, .doc = "The rows of a quantised matrix for each id, in float32.",
      GR_PARAMS(GR_INPUT(ids, TENSOR), MATRIX_PARAMS), .attrs_size = sizeof(gr_quantized_attrs),
      .infer = embedding_infer, .decompose = embedding_decompose, .batch = batch_rows);

/* ---- quantized_linear ---- */

static void linear_infer(gr_call *c) {
    gr_ints matrix = ((const gr_quantized_attrs *)c->attrs)->shape;
    gr_tensor *x = c->in[0], *bias = c->in[3];
    if (!check_matrix(c) ||
        !GR_REQUIRE(x->rank > 0, "the input is a scalar, but needs an axis of features") ||
        !GR_REQUIRE(gr_size(x, -1) == matrix.at[1],
                    "the input has %lld features (shape %s) but the weight expects %lld",
                    (long long)gr_size(x, -1), gr_shape_text(x), (long long)matrix.at[1]) ||
        !GR_REQUIRE(!bias || gr_has_shape(bias, GR_INTS(matrix.at[0])),
                    "the bias has shape %s but the weight has %lld outputs", gr_shape_text(bias),
                    (long long)matrix.at[0]))
        return;
    gr_dtype dtype = x->dtype == GR_FLOAT64 ? GR_FLOAT64 : GR_FLOAT32;
    gr_ints shape = gr_shape(x);
    shape.at[x->rank - 1] = matrix.at[0];
    c->in[0] = gr_contiguous(gr_cast(x, dtype));
    c->in[3] = gr_contiguous(gr_cast(bias, dtype));
    gr_output(c, shape, dtype);
}

/* A GPU comes here for all but a few rows, so there one kernel unpacks the matrix. */
static void linear_decompose(gr_call *c) {
    int64_t outputs = ((const gr_quantized_attrs *)c->attrs)->shape.at[0];
    gr_tensor *weight = gr_is_gpu(c->device)
                            ? GR_APPLY(quantized_embedding, c->attrs, gr_iota(outputs, c->device),
                                       c->in[1], c->in[2])
                            : dequantized(c, NULL);
    gr_return(c, gr_linear(c->in[0], gr_transposed(weight), c->in[3]));
}

/* The gradient ignores the kernel's rounding of the input. It dequantises a slab of outputs at a
 * time, so that a large vocabulary never exists in float32. */
static void linear_vjp(gr_vjp *v) {
    enum { SLAB_WEIGHTS = 1 << 21, LEAST_SLAB_OUTPUTS = 512 };
    const int64_t *shape = ((const gr_quantized_attrs *)v->attrs)->shape.at;
    gr_tensor *g = v->grad_in[3] = v->grad_out[0];
    if (!v->needs[0]) return;
    gr_tensor *ids = gr_iota(shape[0], g->device), *rows = gr_rows(g), *sum = NULL;
    int64_t slab = gr_max(LEAST_SLAB_OUTPUTS, SLAB_WEIGHTS / shape[1]);
    if (!gr_find_kernel(&gr_op_quantized_embedding, g->device, GR_FLOAT32)) slab = shape[0];
    size_t mark = gr_pool_begin();
    for (int64_t first = 0; first < shape[0] && !gr_failed(); first += slab) {
        int64_t count = gr_min(slab, shape[0] - first);
        gr_tensor *w = GR_APPLY(quantized_embedding, v->attrs, gr_narrow(ids, 0, first, count),
                                v->in[1], v->in[2]);
        gr_tensor *term = gr_matmul(gr_narrow(rows, 1, first, count), w);
        sum = sum ? gr_add(sum, term) : term;
        gr_pool_end_keeping(mark, (gr_tensors){1, &sum});
    }
    if (sum) v->grad_in[0] = gr_reshape(sum, gr_shape(v->in[0]));
}

static double linear_arithmetic(const gr_launch *k) {
    return 2 * (double)gr_count(k->out[0]) * (double)k->in[0]->shape[k->in[0]->rank - 1];
}

GR_OP(quantized_linear,
      .doc = "x W' + b over the last axis, for a quantised W of outputs x inputs.",
      GR_PARAMS(GR_INPUT(x, TENSOR), MATRIX_PARAMS, GR_INPUT(bias, TENSOR, .optional = true)),
      .attrs_size = sizeof(gr_quantized_attrs), .infer = linear_infer,
      .decompose = linear_decompose, .vjp = linear_vjp, .batch = batch_rows,
      .arithmetic = linear_arithmetic, .saves_for = {GR_IN(1) | GR_IN(2)}, .never_faults = true);
