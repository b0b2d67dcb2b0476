/* Views that rearrange axes: reshape, permute and expand, and the ops spelled with them. */
#include "runtime/dispatch/interceptor.h"
#include "runtime/ops/ops.h"

typedef struct shape_attrs {
    gr_ints shape;
} shape_attrs;

typedef struct axes_attrs {
    gr_ints axes;
} axes_attrs;

typedef struct pair_attrs {
    int first, second;
} pair_attrs;

/* Works out the one size that may be -1. */
static bool resolve_shape(const gr_tensor *x, gr_ints *shape) {
    gr_ints asked = *shape;
    double known = 1, count = (double)gr_numel(x);
    int open = -1;
    for (int i = 0; i < shape->count; i++) {
        if (shape->at[i] >= 0) known *= (double)shape->at[i];
        else if (GR_REQUIRE(shape->at[i] == -1 && open < 0,
                            "only one size may be -1, and none other negative, in shape %s",
                            gr_ints_text(asked)))
            open = i;
        else return false;
    }
    if (open >= 0 &&
        !GR_REQUIRE(known > 0, "-1 could be any size in the empty shape %s", gr_ints_text(asked)))
        return false;
    if (open >= 0) known *= (double)(shape->at[open] = (int64_t)(count / known));
    return GR_REQUIRE(known == count, "the %.0f elements of shape %s do not fit shape %s", count,
                      gr_shape_text(x), gr_ints_text(asked));
}

/* From the inside out, each new axis must be cut from a run of old ones that step evenly. */
static bool find_strides(const gr_tensor *x, gr_ints shape, int64_t *stride) {
    int64_t step = 1, left = 1; /* the run in hand: its step, and the length not yet handed out */
    int old = x->rank;
    for (int i = shape.count - 1; i >= 0; i--) {
        while (left % shape.at[i] != 0) {
            old--;
            if (x->shape[old] == 1) continue;
            if (left == 1) step = x->stride[old];
            else if (x->stride[old] != step * left) return false;
            left *= x->shape[old];
        }
        stride[i] = step;
        step *= shape.at[i];
        left /= shape.at[i];
    }
    return true;
}

static void reshape_infer(gr_call *c) {
    gr_ints *shape = &((shape_attrs *)c->attrs)->shape;
    if (!resolve_shape(c->in[0], shape)) return;
    int64_t stride[GR_MAX_RANK] = {0};
    if (gr_numel(c->in[0]) > 0 && !find_strides(c->in[0], *shape, stride)) {
        c->in[0] = gr_contiguous(c->in[0]);
        if (!gr_failed()) find_strides(c->in[0], *shape, stride);
    }
    gr_output_view(c, *shape, stride, 0);
}

static void reshape_vjp(gr_vjp *v) {
    v->grad_in[0] = gr_reshape(v->grad_out[0], gr_shape(v->in[0]));
}

#define RESHAPE(id)                                                                                \
    GR_OP(id,                                                                                      \
          .doc =                                                                                   \
              "The elements in another shape, one size of which may be -1; a view if it can be.",  \
          GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(shape_attrs, shape, INTS, .spread = true)),       \
          .attrs_size = sizeof(shape_attrs), .infer = reshape_infer, .vjp = reshape_vjp)
RESHAPE(reshape);
RESHAPE(view);

static bool needs_no_view(const gr_tensor *x, gr_ints shape) {
    return gr_has_shape(x, shape) && (x->is_number || !gr_interceptor);
}

gr_tensor *gr_reshape(gr_tensor *x, gr_ints shape) {
    return x && needs_no_view(x, shape) ? x : GR_APPLY(reshape, &shape, x);
}

gr_tensor *gr_rows(gr_tensor *x) {
    return gr_reshape(x, GR_INTS(gr_product_of(x->shape, x->rank - 1), gr_size(x, -1)));
}

static void flatten_decompose(gr_call *c) {
    pair_attrs *a = c->attrs;
    gr_tensor *x = c->in[0];
    if (!gr_check_axis(&a->first, x->rank) || !gr_check_axis(&a->second, x->rank) ||
        !GR_REQUIRE(a->first <= a->second, "the first axis, %lld, comes after the last, %lld",
                    gr_shown(a->first), gr_shown(a->second)))
        return;
    gr_ints shape = x->rank ? gr_shape(x) : GR_INTS(1);
    for (int axis = a->second; axis > a->first; axis--) {
        shape.at[axis - 1] *= shape.at[axis];
        gr_ints_remove(&shape, axis);
    }
    gr_return(c, gr_reshape(x, shape));
}

#define NAMED_AXIS(id, field, ...)                                                                 \
    GR_INPUT(id, AXIS, .offset = offsetof(pair_attrs, field), __VA_ARGS__)

GR_OP(flatten, .doc = "Joins a range of axes into one; by default, all of them.",
      GR_PARAMS(GR_INPUT(x, TENSOR), NAMED_AXIS(first_axis, first, .optional = true),
                NAMED_AXIS(last_axis, second, .optional = true, .fallback = -1)),
      .attrs_size = sizeof(pair_attrs), .decompose = flatten_decompose);

typedef struct unflatten_attrs {
    int axis;
    gr_ints sizes;
} unflatten_attrs;

/* A size of -1 is worked out from the one axis, so that the others may be empty. */
static void unflatten_decompose(gr_call *c) {
    unflatten_attrs *a = c->attrs;
    gr_tensor *x = c->in[0];
    if (!gr_check_real_axis(&a->axis, x) || !GR_REQUIRE(a->sizes.count, "'sizes' is empty") ||
        !resolve_shape(gr_describe(GR_INTS(x->shape[a->axis]), x->dtype, x->device), &a->sizes))
        return;
    gr_ints shape = gr_shape(x);
    gr_ints_remove(&shape, a->axis);
    for (int i = 0; i < a->sizes.count; i++) gr_ints_insert(&shape, a->axis + i, a->sizes.at[i]);
    gr_return(c, gr_reshape(x, shape));
}

GR_OP(unflatten, .doc = "Splits one axis into several, one size of which may be -1.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(unflatten_attrs, axis, AXIS),
                GR_ATTR(unflatten_attrs, sizes, INTS)),
      .attrs_size = sizeof(unflatten_attrs), .decompose = unflatten_decompose);

static void squeeze_decompose(gr_call *c) {
    gr_ints shape = gr_shape(c->in[0]);
    unsigned chosen;
    if (!gr_check_axes(((const axes_attrs *)c->attrs)->axes, shape.count, &chosen)) return;
    for (int axis = shape.count - 1; axis >= 0; axis--)
        if (shape.at[axis] == 1 && chosen >> axis & 1) gr_ints_remove(&shape, axis);
    gr_return(c, gr_reshape(c->in[0], shape));
}

GR_OP(squeeze, .doc = "Drops axes of size 1: all of them, or those among `axis`.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(axis, AXES, .optional = true, .spread = true)),
      .attrs_size = sizeof(axes_attrs), .decompose = squeeze_decompose);

gr_tensor *gr_unsqueeze(gr_tensor *x, int axis) {
    gr_ints shape = gr_shape(x);
    if (gr_check_axis(&axis, x->rank + 1)) gr_ints_insert(&shape, axis, 1);
    return gr_reshape(x, shape);
}

static void unsqueeze_decompose(gr_call *c) {
    gr_return(c, gr_unsqueeze(c->in[0], ((const gr_axis_attrs *)c->attrs)->axis));
}

GR_OP(unsqueeze, .doc = "Adds an axis of size 1, which becomes axis number `axis`.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(gr_axis_attrs, axis, AXIS)),
      .attrs_size = sizeof(gr_axis_attrs), .decompose = unsqueeze_decompose);

static void permute_infer(gr_call *c) {
    gr_ints *axes = &((axes_attrs *)c->attrs)->axes, shape = *axes;
    const gr_tensor *x = c->in[0];
    unsigned distinct;
    if (!GR_REQUIRE(axes->count == x->rank, "shape %s needs %d axes in a new order, not %d",
                    gr_shape_text(x), x->rank, axes->count) ||
        !gr_check_axes(*axes, x->rank, &distinct))
        return;
    int64_t stride[GR_MAX_RANK];
    for (int i = 0; i < x->rank; i++) {
        if (axes->at[i] < 0) axes->at[i] += x->rank;
        shape.at[i] = x->shape[axes->at[i]];
        stride[i] = x->stride[axes->at[i]];
    }
    gr_output_view(c, shape, stride, 0);
}

static void permute_vjp(gr_vjp *v) {
    v->grad_in[0] = gr_unpermute(v->grad_out[0], ((const axes_attrs *)v->attrs)->axes);
}

GR_OP(permute, .doc = "A view with the axes in the given order.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(axes_attrs, axes, AXES, .spread = true)),
      .attrs_size = sizeof(axes_attrs), .infer = permute_infer, .vjp = permute_vjp,
      .moves = GR_PERMUTES_AXES);

gr_tensor *gr_permute(gr_tensor *x, gr_ints order) {
    bool moves = order.count != x->rank;
    for (int i = 0; i < order.count; i++) moves |= order.at[i] != i;
    return moves ? GR_APPLY(permute, &order, x) : x;
}

gr_tensor *gr_unpermute(gr_tensor *x, gr_ints order) {
    gr_ints inverse = order;
    for (int i = 0; i < order.count; i++) inverse.at[order.at[i]] = i;
    return gr_permute(x, inverse);
}

gr_tensor *gr_transpose(gr_tensor *x, int a, int b) {
    if (!gr_check_axis(&a, x->rank) || !gr_check_axis(&b, x->rank)) return gr_poison();
    gr_ints order = gr_row_major_order(x->rank);
    order.at[a] = b;
    order.at[b] = a;
    return gr_permute(x, order);
}

gr_tensor *gr_move_axis(gr_tensor *x, int from, int to) {
    if (!gr_check_axis(&from, x->rank) || !gr_check_axis(&to, x->rank)) return gr_poison();
    if (from == to) return x;
    gr_ints order = gr_row_major_order(x->rank);
    gr_ints_remove(&order, from);
    gr_ints_insert(&order, to, from);
    return gr_permute(x, order);
}

static void transpose_decompose(gr_call *c) {
    const pair_attrs *a = c->attrs;
    gr_return(c, gr_transpose(c->in[0], a->first, a->second));
}

GR_OP(transpose, .doc = "A view with two axes swapped.",
      GR_PARAMS(GR_INPUT(x, TENSOR), NAMED_AXIS(axis1, first, ), NAMED_AXIS(axis2, second, )),
      .attrs_size = sizeof(pair_attrs), .decompose = transpose_decompose,
      .moves = GR_PERMUTES_AXES);

typedef struct move_attrs {
    gr_ints source, destination;
} move_attrs;

static void movedim_decompose(gr_call *c) {
    const move_attrs *a = c->attrs;
    gr_tensor *x = c->in[0];
    unsigned moved, filled;
    if (!GR_REQUIRE(a->source.count > 0 && a->source.count == a->destination.count,
                    "each axis needs one destination, but there are %d and %d", a->source.count,
                    a->destination.count) ||
        !gr_check_axes(a->source, x->rank, &moved) ||
        !gr_check_axes(a->destination, x->rank, &filled))
        return;
    gr_ints order = gr_row_major_order(x->rank);
    for (int i = 0; i < a->source.count && x->rank > 0; i++)
        order.at[(a->destination.at[i] + x->rank) % x->rank] = a->source.at[i];
    for (int to = 0, from = 0; to < x->rank; to++) {
        if (filled >> to & 1) continue;
        while (moved >> from & 1) from++;
        order.at[to] = from++;
    }
    gr_return(c, gr_permute(x, order));
}

GR_OP(movedim, .doc = "A view with some axes moved to new places, and the others in their order.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(move_attrs, source, AXES),
                GR_ATTR(move_attrs, destination, AXES)),
      .attrs_size = sizeof(move_attrs), .decompose = movedim_decompose, .moves = GR_PERMUTES_AXES);

static void t_decompose(gr_call *c) {
    if (GR_REQUIRE(c->in[0]->rank <= 2, "shape %s is not a matrix; use transpose",
                   gr_shape_text(c->in[0])))
        gr_return(c, gr_transpose(c->in[0], 0, -1));
}

GR_OP(t, .doc = "The transpose of a matrix, as a view.", GR_PARAMS(GR_INPUT(x, TENSOR)),
      .decompose = t_decompose, .moves = GR_PERMUTES_AXES);

static void expand_infer(gr_call *c) {
    gr_ints shape = ((const shape_attrs *)c->attrs)->shape;
    const gr_tensor *x = c->in[0];
    int64_t stride[GR_MAX_RANK] = {0};
    for (int i = shape.count - 1, axis = x->rank - 1; i >= 0 && axis >= 0; i--, axis--) {
        if (shape.at[i] == -1) shape.at[i] = x->shape[axis];
        if (shape.at[i] == x->shape[axis]) stride[i] = x->stride[axis];
    }
    if (gr_check_broadcast(x, shape)) gr_output_view(c, shape, stride, 0);
}

static void expand_vjp(gr_vjp *v) { v->grad_in[0] = v->grad_out[0]; }

GR_OP(expand, .doc = "A view that repeats axes of size 1 without copying; -1 keeps a size.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(shape_attrs, shape, INTS, .spread = true)),
      .attrs_size = sizeof(shape_attrs), .infer = expand_infer, .vjp = expand_vjp);

gr_tensor *gr_expand(gr_tensor *x, gr_ints shape) {
    return needs_no_view(x, shape) ? x : GR_APPLY(expand, &shape, x);
}

static void view_as_decompose(gr_call *c) {
    gr_return(c, gr_reshape(c->in[0], gr_shape(c->in[1])));
}
static void expand_as_decompose(gr_call *c) {
    gr_return(c, gr_expand(c->in[0], gr_shape(c->in[1])));
}

#define LIKE_OTHER GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(other, TENSOR))
GR_OP(view_as, .doc = "`view`, to the shape of `other`.", LIKE_OTHER,
      .decompose = view_as_decompose);
GR_OP(reshape_as, .doc = "`reshape`, to the shape of `other`.", LIKE_OTHER,
      .decompose = view_as_decompose);
GR_OP(expand_as, .doc = "`expand`, to the shape of `other`.", LIKE_OTHER,
      .decompose = expand_as_decompose);
