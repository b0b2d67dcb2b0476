/* Distances between vectors, and the triplet loss on them. */
#include <float.h>
#include <math.h>

#include "runtime/ops/index/index.h"
#include "runtime/ops/linalg/linalg.h"
#include "runtime/ops/loss/loss.h"

typedef struct distance_attrs {
    double p, eps, margin;
    bool keepdim, swap;
    int reduction;
} distance_attrs;

#define ORDER GR_ATTR(distance_attrs, p, NUMBER, .optional = true, .fallback = 2)
#define NUDGE GR_OPTION(distance_attrs, eps, NUMBER, .fallback = 1e-6)
#define OF_TWO GR_INPUT(a, TENSOR), GR_INPUT(b, TENSOR)

static void dist_decompose(gr_call *c) {
    gr_dtype dtype = gr_widen_inputs(c, 2);
    gr_return(c, gr_cast(gr_norm(gr_sub(c->in[0], c->in[1]), GR_ALL_AXES,
                                 ((const distance_attrs *)c->attrs)->p, false),
                         dtype));
}

GR_COMPOSITE(dist, "The p-norm of a - b.", GR_PARAMS_OF(distance_attrs, OF_TWO, ORDER),
             .autocast = GR_FULL_PRECISION);

static gr_tensor *nudged_distance(const distance_attrs *t, gr_tensor *a, gr_tensor *b) {
    return gr_norm(gr_shift(gr_sub(a, b), t->eps), GR_INTS(-1), t->p, t->keepdim);
}

static void pairwise_distance_decompose(gr_call *c) {
    gr_dtype dtype = gr_widen_inputs(c, 2);
    gr_return(c, gr_cast(nudged_distance(c->attrs, c->in[0], c->in[1]), dtype));
}

GR_COMPOSITE(pairwise_distance, "The p-norm of a - b + eps along the last axis.",
             GR_PARAMS_OF(distance_attrs, OF_TWO, ORDER, NUDGE,
                          GR_OPTION(distance_attrs, keepdim, BOOL)),
             .autocast = GR_FULL_PRECISION);

static void triplet_margin_loss_decompose(gr_call *c) {
    const distance_attrs *t = c->attrs;
    if (!gr_check_pair(c->in[0], c->in[1], "'positive'") ||
        !gr_check_pair(c->in[0], c->in[2], "'negative'"))
        return;
    gr_dtype dtype = gr_widen_inputs(c, 3);
    gr_tensor *near = nudged_distance(t, c->in[0], c->in[1]),
              *far = nudged_distance(t, c->in[0], c->in[2]);
    if (t->swap) far = gr_minimum(far, nudged_distance(t, c->in[1], c->in[2]));
    gr_return(c,
              gr_cast(gr_reduce_loss(gr_relu(gr_shift(gr_sub(near, far), t->margin)), t->reduction),
                      dtype));
}

GR_COMPOSITE(
    triplet_margin_loss,
    "How far the negative is from lying `margin` further from the anchor than the positive does.",
    GR_PARAMS_OF(distance_attrs, GR_INPUT(anchor, TENSOR), GR_INPUT(positive, TENSOR),
                 GR_INPUT(negative, TENSOR),
                 GR_ATTR(distance_attrs, margin, NUMBER, .optional = true, .fallback = 1), ORDER,
                 NUDGE, GR_OPTION(distance_attrs, swap, BOOL), GR_REDUCTION(distance_attrs)),
    .autocast = GR_FULL_PRECISION);

/* ---- From every row of one matrix to every row of another ---- */

/* The root of |a|^2 + |b|^2 - 2 a b'. That cancels for close points, so float32 ones go through
 * float64, and what is within its rounding of 0 is 0. */
static gr_tensor *by_matmul(gr_tensor *a, gr_tensor *b) {
    a = gr_cast(a, GR_FLOAT64), b = gr_cast(b, GR_FLOAT64);
    gr_tensor *sizes = gr_add(gr_sum(gr_square(a), GR_INTS(-1), true),
                              gr_as_row(gr_sum(gr_square(b), GR_INTS(-1), false)));
    gr_tensor *squares = gr_scaled_add(1, sizes, -2, gr_matmul(a, gr_transposed(b)));
    double rounding = DBL_EPSILON * (1 + sqrt((double)gr_size(a, -1)));
    /* An infinite square less an infinite size is NaN, which is not 0. */
    gr_tensor *zero =
        gr_le(gr_scaled_add(1, gr_detach(squares), -rounding, gr_detach(sizes)), gr_number(0));
    return gr_where(zero, gr_number(0), gr_sqrt(gr_where(zero, gr_number(1), squares)));
}

static gr_tensor *by_differences(gr_tensor *a, gr_tensor *b, double p) {
    return gr_norm(gr_sub(gr_unsqueeze(a, -2), gr_unsqueeze(b, -3)), GR_INTS(-1), p, false);
}

/* A chunk of the rows of a at a time, so that only the result is large unless a gradient is wanted.
 */
static gr_tensor *in_chunks(gr_tensor *a, gr_tensor *b, double p) {
    enum { FEW_ROWS = 25, CHUNK_ELEMENTS = 1 << 20 };
    if (gr_failed()) return gr_poison();
    bool multiplies =
        p == 2 && a->dtype == GR_FLOAT32 && gr_max(gr_size(a, -2), gr_size(b, -2)) > FEW_ROWS;
    int64_t per_row =
        gr_product_of(a->shape, a->rank - 2) * gr_size(b, -2) * (multiplies ? 1 : gr_size(b, -1));
    gr_tensors chunks = gr_split(
        a, GR_INTS(gr_max(CHUNK_ELEMENTS / gr_max(per_row, 1), multiplies ? 4 * FEW_ROWS : 1)), -2);
    for (int i = 0; i < chunks.count && !gr_failed(); i++) {
        size_t mark = gr_pool_begin();
        chunks.at[i] = multiplies ? gr_cast(by_matmul(chunks.at[i], b), GR_FLOAT32)
                                  : by_differences(chunks.at[i], b, p);
        gr_pool_end_keeping(mark, (gr_tensors){1, &chunks.at[i]});
    }
    return chunks.count == 1 ? chunks.at[0] : gr_cat(chunks, -2);
}

static void euclidean_infer(gr_call *c) {
    for (int i = 0; i < 2; i++) c->in[i] = gr_contiguous(c->in[i]);
    gr_tensor *a = c->in[0];
    gr_output(c, gr_batch_of(a, GR_INTS(gr_size(a, -2), gr_size(c->in[1], -2))), a->dtype);
}

static void euclidean_decompose(gr_call *c) { gr_return(c, in_chunks(c->in[0], c->in[1], 2)); }

GR_OP(euclidean_distances, .infer = euclidean_infer, .batch = gr_batch_leading,
      .decompose = euclidean_decompose, .never_faults = true);

static gr_tensor *all_distances(gr_tensor *a, gr_tensor *b, double p) {
    gr_ints batch;
    if (!gr_check_matrices(a) || !gr_check_matrices(b) || !gr_check_batches(a, b, &batch) ||
        !GR_REQUIRE(gr_size(a, -1) == gr_size(b, -1),
                    "the rows of shapes %s and %s differ in length", gr_shape_text(a),
                    gr_shape_text(b)) ||
        !GR_REQUIRE(p >= 0, "'p' must be at least 0, not %g", p))
        return gr_poison();
    a = gr_with_batch(a, batch), b = gr_with_batch(b, batch);
    return p == 2 ? GR_APPLY(euclidean_distances, NULL, a, b) : in_chunks(a, b, p);
}

static void cdist_decompose(gr_call *c) {
    gr_dtype dtype = gr_widen_inputs(c, 2);
    gr_return(c, gr_cast(all_distances(c->in[0], c->in[1], ((const distance_attrs *)c->attrs)->p),
                         dtype));
}

GR_COMPOSITE(cdist, "The p-norm distance from each row of a to each row of b.",
             GR_PARAMS_OF(distance_attrs, OF_TWO, ORDER), .autocast = GR_FULL_PRECISION);

static void pdist_decompose(gr_call *c) {
    gr_dtype dtype = gr_widen_inputs(c, 1);
    gr_tensor *x = c->in[0];
    if (!GR_REQUIRE(x->rank == 2, "expected a matrix, not shape %s", gr_shape_text(x))) return;
    gr_tensor *all = gr_flat(all_distances(x, x, ((const distance_attrs *)c->attrs)->p));
    gr_tensor *pairs = gr_triangle_indices(x->shape[0], x->shape[0], 1, true, c->device);
    gr_tensor *places =
        gr_scaled_add((double)x->shape[0], gr_select(pairs, 0, 0), 1, gr_select(pairs, 0, 1));
    gr_return(c, gr_cast(gr_gather(all, 0, places), dtype));
}

GR_COMPOSITE(pdist, "The p-norm distance from each row to each later one, as a vector.",
             GR_PARAMS_OF(distance_attrs, GR_INPUT(x, TENSOR), ORDER),
             .autocast = GR_FULL_PRECISION);
