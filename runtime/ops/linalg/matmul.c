/* Matrix multiplication: matmul, linear and their relatives, which all come down to one GEMM op. */
#include "runtime/ops/kernel_dtype.h"
#include "runtime/ops/linalg/linalg.h"

gr_tensor *gr_dense_matrices(gr_tensor *x) {
    if (x->rank < 2) return x; /* poison */
    int64_t rows = gr_size(x, -2), columns = gr_size(x, -1);
    int64_t down = x->stride[x->rank - 2], across = x->stride[x->rank - 1];
    bool by_rows = (across == 1 || columns == 1) && (down >= columns || rows == 1);
    bool by_columns = (down == 1 || rows == 1) && (across >= rows || columns == 1);
    return by_rows || by_columns ? x : gr_contiguous(x);
}

bool gr_check_batches(const gr_tensor *a, const gr_tensor *b, gr_ints *batch) {
    gr_tensor leading = {.view = b->view};
    leading.rank -= 2;
    *batch = gr_shape(a);
    batch->count -= 2;
    return GR_REQUIRE(gr_broadcast(batch, &leading),
                      "the batch axes of shapes %s and %s do not broadcast together",
                      gr_shape_text(a), gr_shape_text(b));
}

/* ---- product: (..., m, k) by (..., k, n), plus an optional bias of n ---- */

extern const gr_op gr_op_product, gr_op_half_product;

static gr_tensor *in_one_dtype(gr_tensor *a, gr_tensor *b, gr_tensor *bias, gr_dtype dtype) {
    gr_dtype wide = gr_kernel_dtype(&gr_op_product, a, dtype);
    return gr_cast(GR_APPLY(product, NULL, gr_cast(a, wide), gr_cast(b, wide), gr_cast(bias, wide)),
                   dtype);
}

static gr_tensor *product(gr_tensor *a, gr_tensor *b, gr_tensor *bias) {
    gr_dtype dtype = gr_common_dtype(GR_TENSORS(a, b, bias));
    if (dtype == GR_BOOL) return gr_fail("not defined for bool tensors; convert them with `to`");
    if (gr_failed() || !gr_is_half(b->dtype) ||
        !gr_find_kernel(&gr_op_half_product, b->device, dtype))
        return in_one_dtype(a, b, bias, dtype);
    if (bias && !gr_is_half(bias->dtype)) bias = gr_cast(bias, dtype);
    return GR_APPLY(half_product, NULL, gr_cast(a, dtype), b, bias);
}

static void product_infer(gr_call *c) {
    gr_tensor *a = c->in[0], *b = c->in[1];
    gr_ints shape;
    if (!gr_check_batches(a, b, &shape)) return;
    gr_ints_push(&shape, gr_size(a, -2));
    gr_ints_push(&shape, gr_size(b, -1));
    c->in[0] = gr_dense_matrices(a);
    c->in[1] = gr_dense_matrices(b);
    c->in[2] = gr_contiguous(c->in[2]);
    gr_output(c, shape, a->dtype);
}

static void product_vjp(gr_vjp *v) {
    gr_tensor *a = v->in[0], *b = v->in[1], *for_a = v->grad_out[0], *for_b = for_a;
    if (v->needs[0]) {
        gr_join_ended_levels(v->in[0], &for_a, -1, &b, -1);
        v->grad_in[0] = product(for_a, gr_transposed(b), NULL);
    }
    if (v->needs[1]) {
        gr_join_ended_levels(v->in[1], &a, -2, &for_b, -2);
        v->grad_in[1] = product(gr_transposed(a), for_b, NULL);
    }
    v->grad_in[2] = v->grad_out[0];
}

/* A batch of rows against one matrix is a single, larger GEMM. */
static gr_tensor *matmul_as_rows(gr_tensor *x, gr_tensor *matrix, gr_tensor *bias) {
    if (x->rank == 2) return product(x, matrix, bias);
    if (gr_failed()) return gr_poison();
    gr_ints shape = gr_shape(x);
    shape.at[x->rank - 1] = matrix->shape[1];
    return gr_reshape(product(gr_rows(x), matrix, bias), shape);
}

/* `x` with its samples as the first of `rank` + 1 axes, if it has any. */
static gr_tensor *with_samples(gr_tensor *x, gr_mapped_axis axis, int rank) {
    if (!gr_find_mapped(x, axis.level)) return x;
    while (x->rank < rank && !gr_failed()) x = gr_unsqueeze(x, 0);
    return gr_expose(x, axis);
}

/* Samples that share a matrix make one GEMM. An inner size of 1, as in the gradient of one sample's
 * weights, is an elementwise product. */
static bool product_batch(gr_call *c) {
    gr_mapped_axis axis = gr_batch_axis(c);
    int rank = c->out[0]->rank;
    gr_tensor *a = with_samples(c->in[0], axis, rank), *b = with_samples(c->in[1], axis, rank);
    gr_tensor *bias = with_samples(c->in[2], axis, rank), *y;
    gr_tensor *shared = bias == c->in[2] ? bias : NULL;
    if (gr_failed()) return true;
    if (b->rank == 2) y = matmul_as_rows(a, b, shared);
    else if (a->rank == 2 && gr_size(b, -1) == 1 && !bias)
        y = gr_transposed(matmul_as_rows(gr_transposed(b), gr_transposed(a), NULL));
    else if (gr_size(a, -1) == 1 && !bias) y = gr_mul(a, b);
    else y = product(a, b, shared);
    return gr_batch_return(c, axis, GR_TENSORS(bias == shared ? y : gr_add(y, bias)));
}

static double product_arithmetic(const gr_launch *k) {
    return 2 * (double)gr_count(k->out[0]) * (double)k->in[0]->shape[k->in[0]->rank - 1];
}

GR_OP(product, .infer = product_infer, .batch = product_batch, .arithmetic = product_arithmetic,
      .vjp = product_vjp, .saves_for = {GR_IN(1), GR_IN(0)}, .never_faults = true);

/* The same, for a kernel that reads a half-precision b as it lies. The result has the dtype of a,
 * which is that of b or float32. */
static void half_product_decompose(gr_call *c) {
    gr_return(c, in_one_dtype(c->in[0], c->in[1], c->in[2], c->in[0]->dtype));
}

GR_OP(half_product, .infer = product_infer, .batch = product_batch,
      .decompose = half_product_decompose, .arithmetic = product_arithmetic, .vjp = product_vjp,
      .saves_for = {GR_IN(1), GR_IN(0)}, .never_faults = true);

static void matmul_decompose(gr_call *c) {
    gr_tensor *a = c->in[0], *b = c->in[1];
    if (!GR_REQUIRE(a->rank > 0 && b->rank > 0, "a scalar is not a matrix; use * to scale")) return;
    int64_t columns = gr_size(a, -1), rows = gr_size(b, b->rank == 1 ? 0 : -2);
    if (!GR_REQUIRE(columns == rows, "shape %s has %lld columns but shape %s has %lld rows",
                    gr_shape_text(a), (long long)columns, gr_shape_text(b), (long long)rows))
        return;
    gr_tensor *right = b->rank == 1 ? gr_unsqueeze(b, 1) : b;
    gr_tensor *left = a->rank == 1 && b->rank > 2 ? gr_unsqueeze(a, 0) : a;
    if (gr_failed()) return;
    gr_tensor *y =
        right->rank == 2 ? matmul_as_rows(left, right, NULL) : product(left, right, NULL);
    gr_ints shape = gr_shape(y);
    if (right != b) gr_ints_remove(&shape, y->rank - 1);
    if (left != a) gr_ints_remove(&shape, y->rank - 2);
    gr_return(c, gr_reshape(y, shape));
}

GR_OP(matmul, .doc = "The matrix product. Leading axes are batches, and broadcast.",
      GR_PARAMS(GR_INPUT(a, TENSOR), GR_INPUT(b, TENSOR)), .decompose = matmul_decompose,
      .autocast = GR_LOW_PRECISION);

gr_tensor *gr_matmul(gr_tensor *a, gr_tensor *b) { return GR_APPLY(matmul, NULL, a, b); }

static bool check_ranks(const gr_call *c, int first, int second, const char *wanted) {
    return GR_REQUIRE(c->in[0]->rank == first && c->in[1]->rank == second,
                      "expected %s, not shapes %s and %s", wanted, gr_shape_text(c->in[0]),
                      gr_shape_text(c->in[1]));
}

static void dot_decompose(gr_call *c) {
    if (check_ranks(c, 1, 1, "two vectors") &&
        GR_REQUIRE(gr_same_shape(c->in[0], c->in[1]),
                   "the vectors have different lengths, %s and %s", gr_shape_text(c->in[0]),
                   gr_shape_text(c->in[1])))
        matmul_decompose(c);
}

static void mv_decompose(gr_call *c) {
    if (check_ranks(c, 2, 1, "a matrix and a vector")) matmul_decompose(c);
}

static void mm_decompose(gr_call *c) {
    if (check_ranks(c, 2, 2, "two matrices")) matmul_decompose(c);
}

static void bmm_decompose(gr_call *c) {
    if (check_ranks(c, 3, 3, "two batches of matrices") &&
        GR_REQUIRE(c->in[0]->shape[0] == c->in[1]->shape[0],
                   "shapes %s and %s have different batch sizes; matmul broadcasts",
                   gr_shape_text(c->in[0]), gr_shape_text(c->in[1])))
        matmul_decompose(c);
}

static void outer_decompose(gr_call *c) {
    if (check_ranks(c, 1, 1, "two vectors"))
        gr_return(c, gr_mul(gr_unsqueeze(c->in[0], 1), c->in[1]));
}

#define PRODUCT(id, text, policy)                                                                  \
    GR_OP(id, .doc = (text), .autocast = (policy),                                                 \
          GR_PARAMS(GR_INPUT(a, TENSOR), GR_INPUT(b, TENSOR)), .decompose = id##_decompose)
PRODUCT(dot, "The inner product of two vectors.", GR_FOLLOWS_INPUTS);
PRODUCT(mv, "A matrix times a vector.", GR_LOW_PRECISION);
PRODUCT(mm, "The product of two matrices.", GR_LOW_PRECISION);
PRODUCT(bmm, "The products of two equally long batches of matrices.", GR_LOW_PRECISION);
PRODUCT(outer, "The matrix of each element of one vector times each of another.",
        GR_FOLLOWS_INPUTS);

bool gr_check_linear(const gr_tensor *x, const gr_tensor *weight, const gr_tensor *bias) {
    return GR_REQUIRE(weight->rank == 2, "the weight must be inputs x outputs, not %s",
                      gr_shape_text(weight)) &&
           GR_REQUIRE(x->rank > 0, "the input is a scalar, but needs an axis of features") &&
           GR_REQUIRE(
               gr_size(x, -1) == weight->shape[0],
               "the input has %lld features (shape %s) but the weight expects %lld (shape %s)",
               (long long)gr_size(x, -1), gr_shape_text(x), (long long)weight->shape[0],
               gr_shape_text(weight)) &&
           GR_REQUIRE(!bias || gr_has_shape(bias, GR_INTS(weight->shape[1])),
                      "the bias has shape %s but the weight has %lld outputs (shape %s)",
                      gr_shape_text(bias), (long long)weight->shape[1], gr_shape_text(weight));
}

static void linear_decompose(gr_call *c) {
    gr_tensor *x = c->in[0], *weight = c->in[1], *bias = c->in[2];
    if (gr_check_linear(x, weight, bias)) gr_return(c, matmul_as_rows(x, weight, bias));
}

GR_OP(linear, .doc = "x W + b over the last axis. The weight is inputs x outputs.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(weight, TENSOR),
                GR_INPUT(bias, TENSOR, .optional = true)),
      .decompose = linear_decompose, .autocast = GR_LOW_PRECISION);

gr_tensor *gr_linear(gr_tensor *x, gr_tensor *weight, gr_tensor *bias) {
    return GR_APPLY(linear, NULL, x, weight, bias);
}
