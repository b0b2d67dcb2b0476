/* Cutting a tensor into views. They share one node, so their gradients are joined in one pass. */
#include "runtime/ops/shape/split.h"

enum { MAX_PIECES = 1 << 20 };

static void pieces_infer(gr_call *c) {
    const gr_pieces_attrs *a = c->attrs;
    const gr_tensor *x = c->in[0];
    gr_ints stride = {x->rank, {0}};
    for (int i = 0; i < x->rank; i++) stride.at[i] = x->stride[i];
    if (a->drops_axis) gr_ints_remove(&stride, a->axis);
    for (int64_t i = 0, start = 0; i < a->chunks && !gr_failed(); i++) {
        gr_ints shape = gr_shape(x);
        int64_t size = gr_min(a->sizes.at[a->sizes.count > 1 ? i : 0], x->shape[a->axis] - start);
        shape.at[a->axis] = size;
        if (a->drops_axis) gr_ints_remove(&shape, a->axis);
        gr_output_view(c, shape, stride.at, start * x->stride[a->axis]);
        start += size;
    }
}

static void pieces_vjp(gr_vjp *v) {
    const gr_pieces_attrs *a = v->attrs;
    gr_tensor *zero = gr_full(GR_SCALAR, 0, v->in[0]->dtype, v->in[0]->device);
    gr_tensors grads = gr_list(v->n_out);
    for (int i = 0; i < grads.count; i++)
        grads.at[i] = v->grad_out[i] ? v->grad_out[i] : gr_expand(zero, gr_shape(v->out[i]));
    v->grad_in[0] = a->drops_axis ? gr_stack(grads, a->axis) : gr_cat(grads, a->axis);
}

GR_OP(pieces, .attrs_size = sizeof(gr_pieces_attrs), .infer = pieces_infer, .vjp = pieces_vjp);

static bool check_count(int64_t count, int most) {
    return GR_REQUIRE(count <= most, "%lld pieces are too many; the most is %d", (long long)count,
                      most);
}

static gr_tensors cut(gr_tensor *x, gr_pieces_attrs a) {
    return check_count(a.chunks, MAX_PIECES) ? gr_apply_all(&gr_op_pieces, &a, GR_TENSORS(x))
                                             : GR_NO_INPUTS;
}

gr_tensors gr_split(gr_tensor *x, gr_ints sizes, int axis) {
    if (!gr_check_real_axis(&axis, x)) return GR_NO_INPUTS;
    int64_t length = x->shape[axis], total = 0;
    for (int i = 0; i < sizes.count; total += sizes.at[i++])
        if (sizes.at[i] < 0)
            gr_fail("a size must not be negative, but one is %lld", (long long)sizes.at[i]);
    if (sizes.count == 1 && total > 0)
        return cut(x, (gr_pieces_attrs){sizes, gr_max(gr_ceil_div(length, total), 1), axis});
    if (total != length)
        gr_fail("the sizes add up to %lld, but axis %lld of shape %s has %lld", (long long)total,
                gr_shown(axis), gr_shape_text(x), (long long)length);
    return cut(x, (gr_pieces_attrs){sizes, sizes.count, axis});
}

static gr_tensors chunked(gr_tensor *x, int64_t chunks, int axis) {
    if (!gr_check_real_axis(&axis, x) ||
        !GR_REQUIRE(chunks > 0, "'chunks' must be positive, not %lld", (long long)chunks))
        return GR_NO_INPUTS;
    if (x->shape[axis] == 0) return cut(x, (gr_pieces_attrs){GR_INTS(0), chunks, axis});
    return gr_split(x, GR_INTS(gr_ceil_div(x->shape[axis], chunks)), axis);
}

gr_tensors gr_unbind(gr_tensor *x, int axis) {
    if (!gr_check_real_axis(&axis, x)) return GR_NO_INPUTS;
    return cut(x, (gr_pieces_attrs){GR_INTS(1), x->shape[axis], axis, .drops_axis = true});
}

static void return_each(gr_call *c, gr_tensors pieces) {
    if (!check_count(pieces.count, GR_MAX_RESULTS)) return;
    for (int i = 0; i < pieces.count; i++) gr_return(c, pieces.at[i]);
}

static void split_decompose(gr_call *c) {
    const gr_pieces_attrs *a = c->attrs;
    return_each(c, gr_split(c->in[0], a->sizes, a->axis));
}

static void chunk_decompose(gr_call *c) {
    const gr_pieces_attrs *a = c->attrs;
    return_each(c, chunked(c->in[0], a->chunks, a->axis));
}

static void unbind_decompose(gr_call *c) {
    return_each(c, gr_unbind(c->in[0], ((const gr_pieces_attrs *)c->attrs)->axis));
}

#define CUTTING(...)                                                                               \
    GR_PARAMS(__VA_ARGS__, GR_ATTR(gr_pieces_attrs, axis, AXIS, .optional = true)),                \
        .attrs_size = sizeof(gr_pieces_attrs)

GR_OP(split,
      .doc = "Views along an axis: of one size, the last perhaps less, or of the listed sizes.",
      CUTTING(GR_INPUT(x, TENSOR), GR_ATTR(gr_pieces_attrs, sizes, INTS)),
      .decompose = split_decompose);
GR_OP(chunk, .doc = "At most `chunks` views along an axis, of equal size but for the last.",
      CUTTING(GR_INPUT(x, TENSOR), GR_ATTR(gr_pieces_attrs, chunks, INT)),
      .decompose = chunk_decompose);
GR_OP(unbind, .doc = "A view of each position along an axis, without that axis.",
      CUTTING(GR_INPUT(x, TENSOR)), .decompose = unbind_decompose);
