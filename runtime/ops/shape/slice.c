/* Rectangular parts of tensors: viewing them, replacing them, and joining them. */
#include "runtime/dispatch/node.h"
#include "runtime/ops/ops.h"

/* ---- The primitives. Their callers have checked the region. ---- */

gr_region gr_whole(const gr_tensor *x) {
    gr_region region = {{x->rank, {0}}, gr_shape(x), {x->rank, {0}}};
    for (int i = 0; i < x->rank; i++) region.step.at[i] = 1;
    return region;
}

static void slice_infer(gr_call *c) {
    const gr_region *region = c->attrs;
    const gr_tensor *x = c->in[0];
    int64_t stride[GR_MAX_RANK], skip = 0;
    for (int i = 0; i < x->rank; i++) {
        skip += region->start.at[i] * x->stride[i];
        stride[i] = x->stride[i] * (region->count.at[i] > 1 ? region->step.at[i] : 1);
    }
    gr_output_view(c, region->count, stride, skip);
}

static void slice_vjp(gr_vjp *v) {
    v->grad_in[0] = gr_put_slice(gr_constant_like(v->in[0], 0), v->attrs, v->grad_out[0]);
}

GR_OP(slice, .attrs_size = sizeof(gr_region), .infer = slice_infer, .vjp = slice_vjp);

gr_tensor *gr_slice(gr_tensor *x, const gr_region *region) { return GR_APPLY(slice, region, x); }

static void put_slice_infer(gr_call *c) { gr_output_like(c, c->in[0], c->in[0]->dtype); }

static void put_slice_fill(gr_call *c) {
    gr_write(gr_slice(gr_write(c->out[0], c->in[0]), c->attrs), c->in[1]);
}

static void put_slice_vjp(gr_vjp *v) {
    if (v->needs[0]) v->grad_in[0] = gr_put_slice(v->grad_out[0], v->attrs, gr_number(0));
    if (v->needs[1]) v->grad_in[1] = gr_slice(v->grad_out[0], v->attrs);
}

GR_OP(put_slice, .attrs_size = sizeof(gr_region), .infer = put_slice_infer,
      .batch = gr_batch_by_fill, .fill = put_slice_fill, .vjp = put_slice_vjp);

gr_tensor *gr_put_slice(gr_tensor *x, const gr_region *region, gr_tensor *values) {
    return GR_APPLY(put_slice, region, x, values);
}

/* ---- Along one axis ---- */

typedef struct narrow_attrs {
    int axis;
    int64_t first, count, position;
} narrow_attrs;

gr_tensor *gr_narrow(gr_tensor *x, int axis, int64_t first, int64_t count) {
    if (!gr_check_real_axis(&axis, x)) return gr_poison();
    int64_t size = x->shape[axis], start = first < 0 ? first + size : first;
    if (start < 0 || count < 0 || start + count > size)
        return gr_fail("%lld elements from position %lld do not lie within axis %lld of shape %s",
                       (long long)count, gr_shown(first), gr_shown(axis), gr_shape_text(x));
    gr_region region = gr_whole(x);
    region.start.at[axis] = start;
    region.count.at[axis] = count;
    return gr_slice(x, &region);
}

static void narrow_decompose(gr_call *c) {
    const narrow_attrs *a = c->attrs;
    gr_return(c, gr_narrow(c->in[0], a->axis, a->first, a->count));
}

GR_OP(narrow, .doc = "A view of `count` positions along an axis, from `first`.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(narrow_attrs, axis, AXIS),
                GR_ATTR(narrow_attrs, first, POSITION), GR_ATTR(narrow_attrs, count, INT)),
      .attrs_size = sizeof(narrow_attrs), .decompose = narrow_decompose);

gr_tensor *gr_select(gr_tensor *x, int axis, int64_t position) {
    if (!gr_check_axis(&axis, x->rank) || !gr_check_position(&position, x, axis))
        return gr_poison();
    gr_ints shape = gr_shape(x);
    gr_ints_remove(&shape, axis);
    return gr_reshape(gr_narrow(x, axis, position, 1), shape);
}

static void select_decompose(gr_call *c) {
    const narrow_attrs *a = c->attrs;
    gr_return(c, gr_select(c->in[0], a->axis, a->position));
}

GR_OP(select, .doc = "A view of one position along an axis, without that axis.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(narrow_attrs, axis, AXIS),
                GR_ATTR(narrow_attrs, position, POSITION)),
      .attrs_size = sizeof(narrow_attrs), .decompose = select_decompose);

/* ---- Subscripts: x[{ 2, { 1, 3 } }] ---- */

/* An inclusive range for each leading axis. A step of 0 marks one position, whose axis goes. */
typedef struct subscript_attrs {
    gr_ints first, last, step;
} subscript_attrs;

#define SUBSCRIPT                                                                                  \
    GR_ATTR(subscript_attrs, first, POSITIONS), GR_ATTR(subscript_attrs, last, POSITIONS),         \
        GR_ATTR(subscript_attrs, step, INTS)

/* Also gives the shape of the region without the axes that go. */
static bool find_region(const gr_tensor *x, const subscript_attrs *a, gr_region *region,
                        gr_ints *shape) {
    if (!GR_REQUIRE(a->step.count <= x->rank, "%d subscripts are too many for shape %s",
                    a->step.count, gr_shape_text(x)))
        return false;
    *region = gr_whole(x);
    *shape = region->count;
    for (int axis = a->step.count - 1; axis >= 0; axis--) {
        int64_t first = a->first.at[axis], last = a->last.at[axis], step = a->step.at[axis];
        if (step == 1 && first == 0 && last == -1)
            continue; /* all of it, even if that is nothing */
        if (!GR_REQUIRE(step >= 0, "a step must be positive, not %lld", (long long)step) ||
            !gr_check_position(&last, x, axis) ||
            !((step && first == x->shape[axis]) || gr_check_position(&first, x, axis)))
            return false;
        region->start.at[axis] = first;
        region->step.at[axis] = gr_max(step, 1);
        shape->at[axis] = region->count.at[axis] =
            gr_ceil_div(gr_max(last - first + 1, 0), gr_max(step, 1));
        if (step == 0) gr_ints_remove(shape, axis);
    }
    return true;
}

static void index_decompose(gr_call *c) {
    gr_region region;
    gr_ints shape;
    if (find_region(c->in[0], c->attrs, &region, &shape))
        gr_return(c, gr_reshape(gr_slice(c->in[0], &region), shape));
}

GR_OP(index, GR_PARAMS(GR_INPUT(x, TENSOR), SUBSCRIPT), .attrs_size = sizeof(subscript_attrs),
      .decompose = index_decompose);

static void assign_decompose(gr_call *c) {
    gr_tensor *x = c->in[0], *values = c->in[1];
    gr_region region;
    gr_ints shape;
    if (!find_region(x, c->attrs, &region, &shape) || !gr_check_broadcast(values, shape)) return;
    if (!values->is_number) values = gr_reshape(gr_expand(values, shape), region.count);
    if (gr_wants_grad(GR_TENSORS(x, values))) gr_assign(x, gr_put_slice(x, &region, values));
    else gr_write(gr_slice(x, &region), values);
}

GR_OP(assign, GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(value, OPERAND), SUBSCRIPT),
      .attrs_size = sizeof(subscript_attrs), .decompose = assign_decompose);

/* ---- Joining ---- */

static void cat_infer(gr_call *c) {
    int *axis = &((gr_axis_attrs *)c->attrs)->axis;
    if (!GR_REQUIRE(c->n_in > 0, "the list of tensors is empty")) return;
    const gr_tensor *first = c->in[0];
    if (!GR_REQUIRE(first->rank > 0, "scalars have no axis to join along; use stack") ||
        !gr_check_axis(axis, first->rank))
        return;
    gr_ints shape = gr_shape(first);
    int64_t total = 0;
    for (int i = 0; i < c->n_in; i++) {
        shape.at[*axis] = gr_size(c->in[i], *axis);
        total = gr_min(total + shape.at[*axis], INT64_MAX / 2);
        if (!GR_REQUIRE(
                gr_has_shape(c->in[i], shape),
                "tensor %lld has shape %s, which differs from the first's, %s, outside axis %lld",
                gr_shown(i), gr_shape_text(c->in[i]), gr_shape_text(first), gr_shown(*axis)))
            return;
    }
    shape.at[*axis] = total;
    gr_set_order(gr_output(c, shape, gr_common_dtype((gr_tensors){c->n_in, c->in})),
                 gr_order_of(first));
}

static void cat_fill(gr_call *c) {
    int axis = ((const gr_axis_attrs *)c->attrs)->axis;
    int64_t start = 0;
    for (int i = 0; i < c->n_in; start += c->in[i++]->shape[axis])
        gr_write(gr_narrow(c->out[0], axis, start, c->in[i]->shape[axis]), c->in[i]);
}

static void cat_vjp(gr_vjp *v) {
    int axis = ((const gr_axis_attrs *)v->attrs)->axis;
    int64_t start = 0;
    for (int i = 0; i < v->n_in; start += v->in[i++]->shape[axis])
        if (v->needs[i])
            v->grad_in[i] = gr_narrow(v->grad_out[0], axis, start, v->in[i]->shape[axis]);
}

#define JOIN_PARAMS                                                                                \
    GR_PARAMS(GR_INPUT(tensors, TENSORS), GR_ATTR(gr_axis_attrs, axis, AXIS, .optional = true))

GR_OP(cat, .doc = "Joins tensors along an existing axis.", JOIN_PARAMS,
      .attrs_size = sizeof(gr_axis_attrs), .infer = cat_infer, .batch = gr_batch_by_fill,
      .fill = cat_fill, .vjp = cat_vjp);

gr_tensor *gr_cat(gr_tensors parts, int axis) {
    return gr_apply(&gr_op_cat, &(gr_axis_attrs){axis}, parts);
}

gr_tensor *gr_stack(gr_tensors parts, int axis) {
    gr_tensors layers = gr_list(parts.count);
    for (int i = 0; i < layers.count; i++) {
        if (!gr_same_shape(parts.at[i], parts.at[0]))
            return gr_fail("tensor %lld has shape %s but the first has shape %s", gr_shown(i),
                           gr_shape_text(parts.at[i]), gr_shape_text(parts.at[0]));
        layers.at[i] = gr_unsqueeze(parts.at[i], axis);
    }
    return gr_cat(layers, axis);
}

static void stack_decompose(gr_call *c) {
    gr_return(c, gr_stack((gr_tensors){c->n_in, c->in}, ((const gr_axis_attrs *)c->attrs)->axis));
}

GR_OP(stack, .doc = "Joins tensors of one shape along a new axis.", JOIN_PARAMS,
      .attrs_size = sizeof(gr_axis_attrs), .decompose = stack_decompose);
