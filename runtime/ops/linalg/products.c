/* Products of vectors, matrices and tensors that come down to matmul or to broadcasting. */
#include "runtime/ops/linalg/linalg.h"

#define OF_TWO GR_INPUT(a, TENSOR), GR_INPUT(b, TENSOR)

typedef struct scaling_attrs {
    double beta, alpha;
} scaling_attrs;

/* With a beta of 0, even a NaN in x is left out. */
static void add_product(gr_call *c, int rank) {
    const scaling_attrs *s = c->attrs;
    gr_tensor *x = c->in[0], *a = c->in[1], *b = c->in[2];
    if (!GR_REQUIRE(a->rank == rank && b->rank == rank,
                    "a and b must have %d axes, not shapes %s and %s", rank, gr_shape_text(a),
                    gr_shape_text(b)))
        return;
    gr_tensor *y = gr_matmul(a, b);
    if (s->beta == 0) x = gr_only_where(gr_full(GR_SCALAR, 0, GR_BOOL, c->device), x);
    if (gr_check_broadcast(x, gr_shape(y))) gr_return(c, gr_scaled_add(s->beta, x, s->alpha, y));
}

static void addmm_decompose(gr_call *c) { add_product(c, 2); }
static void baddbmm_decompose(gr_call *c) { add_product(c, 3); }

#define ADDS_PRODUCT                                                                               \
    GR_PARAMS_OF(scaling_attrs, GR_INPUT(x, TENSOR), OF_TWO,                                       \
                 GR_OPTION(scaling_attrs, beta, NUMBER, .fallback = 1),                            \
                 GR_OPTION(scaling_attrs, alpha, NUMBER, .fallback = 1)),                          \
        .autocast = GR_LOW_PRECISION

GR_COMPOSITE(addmm, "beta x + alpha a b, for matrices a and b.", ADDS_PRODUCT);
GR_COMPOSITE(baddbmm, "beta x + alpha a b, for batches of matrices a and b.", ADDS_PRODUCT);

/* `x` as a matrix whose rows run over its other axes, which are added to `shape`, and whose columns
 * run over `axes`. */
static gr_tensor *against_axes(gr_tensor *x, gr_ints axes, gr_ints *shape) {
    unsigned chosen = 0;
    if (axes.count && (!GR_REQUIRE(x->rank > 0, "a scalar has no axes") ||
                       !gr_check_axes(axes, x->rank, &chosen)))
        return gr_poison();
    gr_ints order = {0};
    for (int axis = 0; axis < x->rank; axis++) {
        if (chosen >> axis & 1) continue;
        gr_ints_push(&order, axis);
        gr_ints_push(shape, x->shape[axis]);
    }
    int others = order.count;
    for (int i = 0; i < axes.count; i++) gr_ints_push(&order, axes.at[i]);
    x = gr_permute(x, order);
    return gr_failed() ? x
                       : gr_reshape(x, GR_INTS(gr_product_of(x->shape, others),
                                               gr_product_of(x->shape + others, axes.count)));
}

static gr_tensor *contracted(gr_tensor *a, gr_ints of_a, gr_tensor *b, gr_ints of_b) {
    gr_ints shape = GR_SCALAR;
    gr_tensor *left = against_axes(a, of_a, &shape), *right = against_axes(b, of_b, &shape);
    for (int i = 0; i < of_a.count && !gr_failed(); i++)
        if (gr_size(a, (int)of_a.at[i]) != gr_size(b, (int)of_b.at[i]))
            gr_fail("axis %lld of shape %s and axis %lld of shape %s differ in size",
                    gr_shown(of_a.at[i]), gr_shape_text(a), gr_shown(of_b.at[i]), gr_shape_text(b));
    return gr_reshape(gr_matmul(left, gr_transposed(right)), shape);
}

typedef struct tensordot_attrs {
    int64_t count;
    gr_ints a_axes, b_axes;
} tensordot_attrs;

static void tensordot_decompose(gr_call *c) {
    tensordot_attrs *t = c->attrs;
    gr_tensor *a = c->in[0], *b = c->in[1];
    long long count = gr_given_or(t->count, t->a_axes.count ? 0 : 2);
    if (!GR_REQUIRE(t->a_axes.count == t->b_axes.count && !(count && t->a_axes.count),
                    "give either a count of axes, or 'a_axes' and 'b_axes' of one length") ||
        !GR_REQUIRE(count >= 0 && count <= gr_min(a->rank, b->rank),
                    "shapes %s and %s cannot share %lld axes", gr_shape_text(a), gr_shape_text(b),
                    count))
        return;
    for (int i = 0; i < count; i++) {
        gr_ints_push(&t->a_axes, i - count);
        gr_ints_push(&t->b_axes, i);
    }
    gr_return(c, contracted(a, t->a_axes, b, t->b_axes));
}

GR_COMPOSITE(tensordot,
             "Sums products over the last `count` axes of a and the first of b, by default 2; or "
             "over those listed.",
             GR_PARAMS_OF(tensordot_attrs, OF_TWO,
                          GR_ATTR(tensordot_attrs, count, INT, .optional = true,
                                  .fallback = GR_LEFT_OUT),
                          GR_OPTION(tensordot_attrs, a_axes, AXES),
                          GR_OPTION(tensordot_attrs, b_axes, AXES)),
             .autocast = GR_LOW_PRECISION);

static void inner_decompose(gr_call *c) {
    gr_tensor *a = c->in[0], *b = c->in[1];
    gr_return(c, a->rank && b->rank ? contracted(a, GR_INTS(-1), b, GR_INTS(-1)) : gr_mul(a, b));
}

GR_COMPOSITE(inner, "The dot product of each vector along the last axis of a with each of b.",
             GR_PARAMS(OF_TWO), .autocast = GR_LOW_PRECISION);

static void bilinear_decompose(gr_call *c) {
    gr_tensor *a = c->in[0], *b = c->in[1], *weight = c->in[2], *bias = c->in[3];
    bool fit = weight->rank == 3 && a->rank > 0 && a->rank == b->rank &&
               gr_size(a, -1) == weight->shape[1] && gr_size(b, -1) == weight->shape[2];
    for (int i = 0; fit && i < a->rank - 1; i++) fit = a->shape[i] == b->shape[i];
    if (!GR_REQUIRE(fit, "inputs of shapes %s and %s do not fit a weight of shape %s",
                    gr_shape_text(a), gr_shape_text(b), gr_shape_text(weight)) ||
        !GR_REQUIRE(!bias || gr_has_shape(bias, GR_INTS(weight->shape[0])),
                    "the bias has shape %s but the weight has shape %s", gr_shape_text(bias),
                    gr_shape_text(weight)))
        return;
    gr_tensor *y = gr_select(
        gr_matmul(contracted(a, GR_INTS(-1), weight, GR_INTS(1)), gr_as_column(b)), -1, 0);
    gr_return(c, bias ? gr_add(y, bias) : y);
}

GR_COMPOSITE(
    bilinear,
    "a' W b + bias, for each matrix W of a weight that is outputs x size of a x size of b.",
    GR_PARAMS(OF_TWO, GR_INPUT(weight, TENSOR), GR_INPUT(bias, TENSOR, .optional = true)),
    .autocast = GR_LOW_PRECISION);

static void kron_decompose(gr_call *c) {
    gr_tensor *a = c->in[0], *b = c->in[1];
    gr_ints outer = {0}, inner = {0}, shape = {0};
    for (int axis = -(int)gr_max(a->rank, b->rank); axis < 0; axis++) {
        gr_ints_push(&outer, gr_size(a, axis)), gr_ints_push(&outer, 1);
        gr_ints_push(&inner, 1), gr_ints_push(&inner, gr_size(b, axis));
        gr_ints_push(&shape, gr_size(a, axis) * gr_size(b, axis));
    }
    gr_return(c, gr_reshape(gr_mul(gr_reshape(a, outer), gr_reshape(b, inner)), shape));
}

GR_COMPOSITE(kron, "The Kronecker product: a copy of b, scaled, in place of each element of a.",
             GR_PARAMS(OF_TWO));

#define ALONG_AXIS                                                                                 \
    GR_PARAMS_OF(gr_axis_attrs, OF_TWO,                                                            \
                 GR_ATTR(gr_axis_attrs, axis, AXIS, .optional = true, .fallback = -1))

static void linalg_cross_decompose(gr_call *c) {
    int axis = ((const gr_axis_attrs *)c->attrs)->axis;
    gr_dtype dtype = gr_common_dtype((gr_tensors){2, c->in});
    if (!GR_REQUIRE(gr_size(c->in[0], axis) == 3 && gr_size(c->in[1], axis) == 3,
                    "axis %lld must have size 3 in both shapes, %s and %s", gr_shown(axis),
                    gr_shape_text(c->in[0]), gr_shape_text(c->in[1])) ||
        !gr_broadcast_inputs(c, 2))
        return;
    gr_tensors a = gr_unbind(gr_widen(c->in[0]), axis), b = gr_unbind(gr_widen(c->in[1]), axis);
    if (!GR_REQUIRE(a.count == 3 && b.count == 3, "the two must have as many axes")) return;
    gr_tensor *parts[3];
    for (int i = 0; i < 3; i++) {
        int j = (i + 1) % 3, k = (i + 2) % 3;
        parts[i] = gr_sub(gr_mul(a.at[j], b.at[k]), gr_mul(a.at[k], b.at[j]));
    }
    gr_return(c, gr_cast(gr_stack((gr_tensors){3, parts}, axis), dtype));
}

GR_COMPOSITE(linalg_cross, "The cross product of vectors of size 3 along an axis.", ALONG_AXIS);

static void linalg_vecdot_decompose(gr_call *c) {
    gr_dtype dtype = gr_widen_inputs(c, 2);
    gr_ints axis = GR_INTS(((const gr_axis_attrs *)c->attrs)->axis);
    gr_return(c, gr_cast(gr_sum(gr_mul(c->in[0], c->in[1]), axis, false), dtype));
}

GR_COMPOSITE(linalg_vecdot, "The dot product of vectors along an axis. The other axes broadcast.",
             ALONG_AXIS);

static void trace_decompose(gr_call *c) {
    gr_tensor *a = c->in[0];
    if (GR_REQUIRE(a->rank == 2, "expected a matrix, not shape %s", gr_shape_text(a)))
        gr_return(c, gr_sum(gr_diagonal(a, 0, 0, 1), GR_ALL_AXES, false));
}

GR_COMPOSITE(trace, "The sum of a matrix's diagonal.", GR_PARAMS(GR_INPUT(a, TENSOR)));

/* ---- A chain of matrices, in the order that takes the fewest operations ---- */

enum { LONGEST_CHAIN = 64 };

typedef uint8_t chain_cuts[LONGEST_CHAIN][LONGEST_CHAIN];

/* The product from matrix i to matrix j is best cut after cuts[i][j]. */
static void find_cuts(gr_tensor **matrices, int count, chain_cuts cuts) {
    double costs[LONGEST_CHAIN][LONGEST_CHAIN] = {{0}};
    for (int i = count - 2; i >= 0; i--)
        for (int j = i + 1; j < count; j++)
            for (int cut = i; cut < j; cut++) {
                double cost = costs[i][cut] + costs[cut + 1][j] +
                              (double)gr_size(matrices[i], 0) * (double)gr_size(matrices[cut], 1) *
                                  (double)gr_size(matrices[j], 1);
                if (cut == i || cost < costs[i][j]) costs[i][j] = cost, cuts[i][j] = (uint8_t)cut;
            }
}

static gr_tensor *chain_product(gr_tensor **matrices, chain_cuts cuts, int i, int j) {
    if (i == j) return matrices[i];
    gr_tensor *left = chain_product(matrices, cuts, i, cuts[i][j]);
    return gr_matmul(left, chain_product(matrices, cuts, cuts[i][j] + 1, j));
}

static void linalg_multi_dot_decompose(gr_call *c) {
    int count = c->n_in;
    if (!GR_REQUIRE(count >= 2 && count <= LONGEST_CHAIN,
                    "the list must hold 2 to %d tensors, not %d", LONGEST_CHAIN, count))
        return;
    gr_ints shape = GR_SCALAR;
    for (int i = 0; i < count; i++) {
        gr_tensor *x = c->in[i];
        bool at_end = i == 0 || i == count - 1;
        if (at_end && x->rank == 1) c->in[i] = gr_unsqueeze(x, i > 0);
        else if (!GR_REQUIRE(x->rank == 2, "tensor %lld has shape %s, which is not a matrix",
                             gr_shown(i), gr_shape_text(x)))
            return;
        else if (at_end) gr_ints_push(&shape, x->shape[i > 0]);
    }
    chain_cuts cuts = {{0}};
    find_cuts(c->in, count, cuts);
    gr_return(c, gr_reshape(chain_product(c->in, cuts, 0, count - 1), shape));
}

GR_COMPOSITE(linalg_multi_dot,
             "The product of a list of matrices, in the cheapest order. Each end may be a vector.",
             GR_PARAMS(GR_INPUT(tensors, TENSORS)), .autocast = GR_LOW_PRECISION);
