/* Rotary position embedding (Su et al., "RoFormer", 2021). It turns pair i of each row by the angle
 * position * frequencies[i], so that the product of a query and a key depends on their distance. */
#include "kernels/attrs/attention.h"
#include "runtime/dispatch/node.h"
#include "runtime/ops/elementwise/math_ops.h"

enum { X, POSITIONS, FREQUENCIES };

extern const gr_op gr_op_rotate_pairs;

/* The result keeps the memory order of x, so heads that were split from a tensor stay together. */
static void rotate_infer(gr_call *c) {
    const gr_tensor *x = c->in[X];
    gr_ints order = gr_order_of(x);
    gr_tensor *out = gr_output(c, gr_shape(x), x->dtype);
    if (order.at[x->rank - 1] == x->rank - 1) gr_set_order(out, order);
}

/* The first or the second member of each pair. */
static gr_tensor *members(gr_tensor *x, int64_t pairs, bool interleaved, int which) {
    gr_region region = gr_whole(x);
    int last = x->rank - 1;
    region.start.at[last] = interleaved ? which : which * pairs;
    region.count.at[last] = pairs;
    region.step.at[last] = interleaved ? 2 : 1;
    return gr_slice(x, &region);
}

static void rotate_decompose(gr_call *c) {
    const gr_rope_attrs *a = c->attrs;
    gr_tensor *x = gr_widen(c->in[X]);
    if (gr_failed()) return;
    int64_t pairs = c->in[FREQUENCIES]->shape[0], rest = gr_size(x, -1) - 2 * pairs;
    gr_tensor *positions = gr_unsqueeze(gr_cast(c->in[POSITIONS], GR_FLOAT32), -1);
    gr_tensor *angles = gr_cast(gr_mul(positions, c->in[FREQUENCIES]), x->dtype);
    gr_tensor *cosines = gr_scale(gr_cos(angles), a->scale);
    gr_tensor *sines = gr_scale(gr_sin(angles), a->reversed ? -a->scale : a->scale);
    gr_tensor *first = members(x, pairs, a->interleaved, 0);
    gr_tensor *second = members(x, pairs, a->interleaved, 1);
    gr_tensors turned = GR_TENSORS(gr_sub(gr_mul(first, cosines), gr_mul(second, sines)),
                                   gr_add(gr_mul(second, cosines), gr_mul(first, sines)));
    gr_ints shape = gr_shape(x);
    shape.at[x->rank - 1] = 2 * pairs;
    gr_tensor *y = a->interleaved ? gr_reshape(gr_stack(turned, -1), shape) : gr_cat(turned, -1);
    if (rest > 0) y = gr_cat(GR_TENSORS(y, gr_narrow(x, -1, 2 * pairs, rest)), -1);
    gr_return(c, gr_cast(y, c->in[X]->dtype));
}

/* The transpose of a rotation is the rotation back. */
static void rotate_vjp(gr_vjp *v) {
    gr_rope_attrs back = *(const gr_rope_attrs *)v->attrs;
    back.reversed = !back.reversed;
    v->grad_in[X] =
        GR_APPLY(rotate_pairs, &back, v->grad_out[0], v->in[POSITIONS], v->in[FREQUENCIES]);
}

GR_OP(rotate_pairs, .attrs_size = sizeof(gr_rope_attrs), .infer = rotate_infer,
      .decompose = rotate_decompose, .vjp = rotate_vjp,
      .saves = GR_IN(POSITIONS) | GR_IN(FREQUENCIES), .never_faults = true);

static bool check_arguments(const gr_tensor *x, const gr_tensor *positions,
                            const gr_tensor *frequencies) {
    gr_ints rows = gr_shape(x);
    rows.count--;
    return gr_check_float(x, "the input") && GR_REQUIRE(x->rank > 0, "a scalar has no pairs") &&
           gr_check_float(frequencies, "the frequencies") &&
           GR_REQUIRE(frequencies->rank == 1, "the frequencies must be a vector, not of shape %s",
                      gr_shape_text(frequencies)) &&
           GR_REQUIRE(frequencies->shape[0] <= gr_size(x, -1) / 2,
                      "%lld frequencies turn a pair each, but the input (shape %s) is %lld wide",
                      (long long)frequencies->shape[0], gr_shape_text(x),
                      (long long)gr_size(x, -1)) &&
           GR_REQUIRE(gr_broadcasts_to(positions, rows),
                      "positions of shape %s do not broadcast to the input's shape, %s, without "
                      "its last axis",
                      gr_shape_text(positions), gr_shape_text(x));
}

static void rope_decompose(gr_call *c) {
    gr_tensor **in = c->in;
    if (!check_arguments(in[X], in[POSITIONS], in[FREQUENCIES])) return;
    if (in[FREQUENCIES]->shape[0] == 0) {
        gr_return(c, gr_clone(in[X]));
        return;
    }
    in[POSITIONS] = gr_as_indices(in[POSITIONS]);
    in[FREQUENCIES] = gr_contiguous(gr_cast(in[FREQUENCIES], GR_FLOAT32));
    /* The fused op has no gradient for frequencies that are being learned. */
    if (gr_wants_grad(GR_TENSORS(in[FREQUENCIES]))) rotate_decompose(c);
    else gr_return(c, GR_APPLY(rotate_pairs, c->attrs, in[X], in[POSITIONS], in[FREQUENCIES]));
}

GR_OP(rope,
      .doc = "Rotary position embedding: turns pair i of each row by position * frequencies[i].",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(positions, TENSOR), GR_INPUT(frequencies, TENSOR),
                GR_OPTION(gr_rope_attrs, interleaved, BOOL),
                GR_OPTION(gr_rope_attrs, scale, NUMBER, .fallback = 1)),
      .attrs_size = sizeof(gr_rope_attrs), .decompose = rope_decompose);
