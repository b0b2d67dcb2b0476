/* Attention and its gradient as cuDNN graphs.
 *
 * cuDNN has no one operation for these. It recognises a certain arrangement of matmuls, pointwise
 * operations and reductions on virtual tensors, and compiles a fused kernel for it. So the steps
 * below cannot be reordered or simplified, even where the mathematics would allow that. */
#include "kernels/cuda/attention_graph.h"

#include <string.h>

enum { MOST_OPERATIONS = 40, ROW_AXIS = 2, COLUMN_AXIS = 3 };

typedef struct graph {
    const gr_attention_problem *p;
    gr_descriptors *d;
    gr_descriptor operations[MOST_OPERATIONS];
    int count, virtual_tensors;
} graph;

/* ---- Tensors ---- */

typedef struct tensor {
    gr_view view;
    gr_descriptor descriptor;
} tensor;

static gr_view dense(gr_dtype dtype, int64_t batch, int64_t heads, int64_t rows, int64_t columns) {
    return (gr_view){NULL,
                     dtype,
                     4,
                     {batch, heads, rows, columns},
                     {heads * rows * columns, rows * columns, columns, 1}};
}

static gr_view like(const gr_view *x, gr_dtype dtype, int64_t columns) {
    return dense(dtype, x->shape[0], x->shape[1], x->shape[2], columns);
}

static gr_view transposed(gr_view x) {
    gr_view t = x;
    t.shape[2] = x.shape[3], t.stride[2] = x.stride[3];
    t.shape[3] = x.shape[2], t.stride[3] = x.stride[2];
    return t;
}

static gr_view view_of(const graph *g, gr_attention_part part) {
    gr_view x = {NULL, g->p->dtype, 4};
    memcpy(x.shape, g->p->shapes[part], sizeof g->p->shapes[part]);
    memcpy(x.stride, g->p->strides[part], sizeof g->p->strides[part]);
    return x;
}

static tensor stored_as(graph *g, gr_attention_part part, gr_view x) {
    return (tensor){x, gr_describe_tensor(g->d, &x, part, GR_ON_DEVICE)};
}

static tensor stored(graph *g, gr_attention_part part) {
    return stored_as(g, part, view_of(g, part));
}

static tensor for_each_query(graph *g, gr_attention_part part) {
    gr_view q = view_of(g, GR_PART_Q);
    return stored_as(g, part, like(&q, GR_FLOAT32, 1));
}

static tensor number(graph *g, gr_attention_part part) {
    gr_view x = dense(GR_FLOAT32, 1, 1, 1, 1);
    return (tensor){x, gr_describe_tensor(g->d, &x, part, GR_BY_VALUE)};
}

static tensor virtual(graph *g, gr_view x) {
    return (tensor){
        x, gr_describe_tensor(g->d, &x, GR_ATTENTION_PARTS + g->virtual_tensors++, GR_VIRTUAL)};
}

static tensor virtual_like(graph *g, tensor x, gr_dtype dtype) {
    return virtual(g, like(&x.view, dtype, x.view.shape[3]));
}

/* ---- Operations. Each returns its result, `y`. ---- */

static tensor add_operation(graph *g, cudnnBackendAttributeName_t result, tensor y) {
    gr_set_part(g->d, result, y.descriptor);
    g->operations[g->count++] = gr_finish_descriptor(g->d);
    return y;
}

/* The second and third operands are as many as the mode takes. `axis` is only for an index. */
static tensor pointwise(graph *g, cudnnPointwiseMode_t mode, const tensor *operands, int count,
                        int axis, tensor y) {
    static const cudnnBackendAttributeName_t names[] = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                                        CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                                        CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
    gr_begin_descriptor(g->d, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    gr_set_values(g->d, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &mode);
    gr_set_type(g->d, CUDNN_ATTR_POINTWISE_MATH_PREC,
                y.view.dtype == GR_BOOL ? GR_BOOL : GR_FLOAT32);
    if (mode == CUDNN_POINTWISE_GEN_INDEX) gr_set_integer(g->d, CUDNN_ATTR_POINTWISE_AXIS, axis);
    gr_descriptor how = gr_finish_descriptor(g->d);
    gr_begin_descriptor(g->d, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    gr_set_part(g->d, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, how);
    for (int i = 0; i < count; i++) gr_set_part(g->d, names[i], operands[i].descriptor);
    return add_operation(g, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
}

static tensor unary(graph *g, cudnnPointwiseMode_t mode, tensor x) {
    return pointwise(g, mode, &x, 1, 0, virtual_like(g, x, GR_FLOAT32));
}

static tensor binary_into(graph *g, cudnnPointwiseMode_t mode, tensor a, tensor b, tensor y) {
    return pointwise(g, mode, (tensor[]){a, b}, 2, 0, y);
}

static tensor binary(graph *g, cudnnPointwiseMode_t mode, tensor a, tensor b) {
    return binary_into(g, mode, a, b, virtual_like(g, a, GR_FLOAT32));
}

static tensor times(graph *g, tensor a, tensor b) { return binary(g, CUDNN_POINTWISE_MUL, a, b); }

/* Over the axes that are smaller in `y`. */
static tensor reduce(graph *g, cudnnReduceTensorOp_t reducer, tensor x, tensor y) {
    gr_begin_descriptor(g->d, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    gr_set_type(g->d, CUDNN_ATTR_REDUCTION_COMP_TYPE, GR_FLOAT32);
    gr_set_values(g->d, CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1,
                  &reducer);
    gr_descriptor how = gr_finish_descriptor(g->d);
    gr_begin_descriptor(g->d, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
    gr_set_part(g->d, CUDNN_ATTR_OPERATION_REDUCTION_DESC, how);
    gr_set_part(g->d, CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor);
    return add_operation(g, CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y);
}

static tensor reduce_rows(graph *g, cudnnReduceTensorOp_t reducer, tensor x) {
    return reduce(g, reducer, x, virtual(g, like(&x.view, GR_FLOAT32, 1)));
}

/* `b` may have fewer heads than `a`, each of which then serves a group. */
static tensor matmul_into(graph *g, tensor a, tensor b, tensor y) {
    gr_begin_descriptor(g->d, CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    gr_set_type(g->d, CUDNN_ATTR_MATMUL_COMP_TYPE, GR_FLOAT32);
    gr_descriptor how = gr_finish_descriptor(g->d);
    gr_begin_descriptor(g->d, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
    gr_set_part(g->d, CUDNN_ATTR_OPERATION_MATMUL_DESC, how);
    gr_set_part(g->d, CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor);
    gr_set_part(g->d, CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor);
    return add_operation(g, CUDNN_ATTR_OPERATION_MATMUL_CDESC, y);
}

static tensor matmul(graph *g, tensor a, tensor b, gr_dtype dtype) {
    return matmul_into(g, a, b, virtual(g, like(&a.view, dtype, b.view.shape[3])));
}

/* A reshape that swaps the last two axes, and rounds to half precision for a matmul. */
static tensor transpose(graph *g, tensor x) {
    gr_view swapped = transposed(x.view);
    swapped.dtype = g->p->dtype;
    tensor y = virtual(g, swapped);
    gr_begin_descriptor(g->d, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR);
    gr_set_part(g->d, CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.descriptor);
    return add_operation(g, CUDNN_ATTR_OPERATION_RESHAPE_YDESC, y);
}

/* 1 for each weight that dropout keeps, and 0 for the rest. */
static tensor draw(graph *g) {
    const int64_t *q = g->p->shapes[GR_PART_Q];
    tensor seed = stored_as(g, GR_PART_SEED, dense(GR_INT64, 1, 1, 1, 1));
    tensor offset = stored_as(g, GR_PART_OFFSET, seed.view);
    tensor y = virtual(g, dense(GR_FLOAT32, q[0], q[1], q[2], g->p->shapes[GR_PART_K][2]));
    gr_begin_descriptor(g->d, CUDNN_BACKEND_RNG_DESCRIPTOR);
    gr_set_values(g->d, CUDNN_ATTR_RNG_DISTRIBUTION, CUDNN_TYPE_RNG_DISTRIBUTION, 1,
                  &(cudnnRngDistribution_t){CUDNN_RNG_DISTRIBUTION_BERNOULLI});
    gr_set_values(g->d, CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY, CUDNN_TYPE_DOUBLE, 1,
                  &(double){1 - g->p->dropout});
    gr_descriptor how = gr_finish_descriptor(g->d);
    gr_begin_descriptor(g->d, CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR);
    gr_set_part(g->d, CUDNN_ATTR_OPERATION_RNG_DESC, how);
    gr_set_part(g->d, CUDNN_ATTR_OPERATION_RNG_SEED, seed.descriptor);
    gr_set_part(g->d, CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC, offset.descriptor);
    return add_operation(g, CUDNN_ATTR_OPERATION_RNG_YDESC, y);
}

/* ---- The two graphs ---- */

static tensor scores_of(graph *g, tensor q, tensor k_transposed, tensor scale) {
    tensor scores = times(g, matmul(g, q, k_transposed, GR_FLOAT32), scale);
    return g->p->has_bias ? binary(g, CUDNN_POINTWISE_ADD, scores, stored(g, GR_PART_BIAS))
                          : scores;
}

static tensor causally_masked(graph *g, tensor scores) {
    if (!g->p->causal) return scores;
    tensor row = pointwise(g, CUDNN_POINTWISE_GEN_INDEX, &scores, 1, ROW_AXIS,
                           virtual_like(g, scores, GR_INT32));
    tensor column = pointwise(g, CUDNN_POINTWISE_GEN_INDEX, &scores, 1, COLUMN_AXIS,
                              virtual_like(g, scores, GR_INT32));
    tensor seen =
        binary_into(g, CUDNN_POINTWISE_CMP_GE, row, column, virtual_like(g, scores, GR_BOOL));
    tensor operands[] = {scores, number(g, GR_PART_MINUS_INFINITY), seen};
    return pointwise(g, CUDNN_POINTWISE_BINARY_SELECT, operands, 3, 0,
                     virtual_like(g, scores, GR_FLOAT32));
}

static tensor stored_transposed(graph *g, gr_attention_part part) {
    return stored_as(g, part, transposed(view_of(g, part)));
}

static void describe_forward(graph *g) {
    tensor q = stored(g, GR_PART_Q), k = stored_transposed(g, GR_PART_K), v = stored(g, GR_PART_V);
    tensor scores = causally_masked(g, scores_of(g, q, k, number(g, GR_PART_SCALE)));
    tensor peaks = reduce_rows(g, CUDNN_REDUCE_TENSOR_MAX, scores);
    tensor powers = unary(g, CUDNN_POINTWISE_EXP, binary(g, CUDNN_POINTWISE_SUB, scores, peaks));
    tensor sums = reduce_rows(g, CUDNN_REDUCE_TENSOR_ADD, powers),
           logs = unary(g, CUDNN_POINTWISE_LOG, sums);
    binary_into(g, CUDNN_POINTWISE_ADD, peaks, logs, for_each_query(g, GR_PART_LOG_SUMS));
    tensor weights = virtual_like(g, scores, g->p->dtype);
    if (g->p->dropout > 0) {
        tensor all = binary(g, CUDNN_POINTWISE_DIV, powers, sums), kept = times(g, all, draw(g));
        binary_into(g, CUDNN_POINTWISE_MUL, kept, number(g, GR_PART_KEPT_FACTOR), weights);
    } else {
        binary_into(g, CUDNN_POINTWISE_DIV, powers, sums, weights);
    }
    matmul_into(g, weights, v, stored(g, GR_PART_Y));
}

/* x^T rows, as the gradient of the keys or the values. Heads that share those are added up. */
static void gradient_for_keys(graph *g, tensor x, tensor rows, gr_attention_part part) {
    tensor swapped = transpose(g, x), y = stored(g, part);
    if (y.view.shape[1] == x.view.shape[1]) matmul_into(g, swapped, rows, y);
    else reduce(g, CUDNN_REDUCE_TENSOR_ADD, matmul(g, swapped, rows, g->p->dtype), y);
}

/* With weights p and dp = dy v^T, the gradient of the scores is p (dp - sum(dy y)). */
static void describe_backward(graph *g) {
    tensor q = stored(g, GR_PART_Q), k = stored_transposed(g, GR_PART_K),
           v = stored_transposed(g, GR_PART_V);
    tensor dy = stored(g, GR_PART_DY), scale = number(g, GR_PART_SCALE), kept = {0}, factor = {0};
    bool drops = g->p->dropout > 0;
    if (drops) kept = draw(g), factor = number(g, GR_PART_KEPT_FACTOR);
    tensor sums = reduce_rows(g, CUDNN_REDUCE_TENSOR_ADD, times(g, dy, stored(g, GR_PART_Y)));
    tensor share = number(g, GR_PART_KEPT_SHARE);
    sums = binary_into(g, CUDNN_POINTWISE_MUL, sums, share, for_each_query(g, GR_PART_ROW_SUMS));

    tensor scores = scores_of(g, q, k, scale);
    scores = binary(g, CUDNN_POINTWISE_SUB, scores, for_each_query(g, GR_PART_LOG_SUMS));
    tensor weights = unary(g, CUDNN_POINTWISE_EXP, causally_masked(g, scores));
    gradient_for_keys(g, drops ? times(g, times(g, weights, kept), factor) : weights, dy,
                      GR_PART_DV);

    tensor dp = matmul(g, dy, v, GR_FLOAT32);
    tensor ds =
        times(g, binary(g, CUDNN_POINTWISE_SUB, drops ? times(g, dp, kept) : dp, sums), weights);
    ds = times(g, drops ? times(g, ds, factor) : ds, scale);
    gradient_for_keys(g, ds, q, GR_PART_DK);
    tensor keys = transpose(g, k);
    tensor dq = stored(g, GR_PART_DQ);
    if (!g->p->accumulates) {
        matmul_into(g, ds, keys, dq);
        return;
    }
    tensor total = stored_as(g, GR_PART_DQ_SUMS, like(&dq.view, GR_FLOAT32, dq.view.shape[3]));
    matmul_into(g, ds, keys, total);
    pointwise(g, CUDNN_POINTWISE_IDENTITY, &total, 1, 0, dq);
}

void gr_plan_attention(gr_cudnn_plan *plan, gr_cudnn_target target, const void *problem) {
    graph g = {problem, &plan->parts};
    /* NVIDIA's own front end avoids these two faults. */
    if (cudnnGetVersion() == 91000 || cudnnGetVersion() == 91001) {
        plan->refusal = "attention is faulty in cuDNN 9.10.0 and 9.10.1";
        return;
    }
    if (g.p->backward && g.p->shapes[GR_PART_K][2] % 128 != 0 && cudnnGetVersion() <= 91500) {
        plan->refusal = "before 9.15.1, cuDNN's gradient needs the keys to be a multiple of 128";
        return;
    }
    (g.p->backward ? describe_backward : describe_forward)(&g);
    gr_choose_engine(plan, target, g.operations, g.count,
                     (gr_engine_rules){true, INT64_MAX, g.p->accumulates});
}
