/* The shape, dtype and memory order of an elementwise result. */
#include "runtime/ops/elementwise/elementwise.h"

/* The result takes the memory order of its largest input; of the first, if several tie. */
static const gr_tensor *layout_model(const gr_call *c, int rank) {
    const gr_tensor *model = NULL;
    int64_t most = 0;
    for (int i = 0; i < c->n_in; i++) {
        const gr_tensor *x = c->in[i];
        int64_t distinct = 1;
        for (int axis = 0; axis < x->rank; axis++) distinct *= x->stride[axis] ? x->shape[axis] : 1;
        if (x->rank != rank || distinct <= most) continue;
        model = x;
        most = distinct;
    }
    return model;
}

void gr_infer_elementwise(gr_call *c, gr_dtype compute, gr_dtype result) {
    gr_ints shape = gr_shape(c->in[0]);
    for (int i = 1; i < c->n_in; i++) {
        gr_ints so_far = shape;
        if (!GR_REQUIRE(gr_broadcast(&shape, c->in[i]),
                        "shapes %s and %s do not broadcast together", gr_ints_text(so_far),
                        gr_shape_text(c->in[i])))
            return;
    }
    c->dtype = gr_compute_dtype(compute);
    if (gr_use_target(c, shape, result)) return;
    gr_tensor *out = gr_output(c, shape, result);
    const gr_tensor *model = shape.count > 1 ? layout_model(c, shape.count) : NULL;
    if (model) gr_set_order(out, gr_order_of(model));
}

static gr_dtype common_dtype(const gr_call *c) {
    return gr_common_dtype((gr_tensors){c->n_in, c->in});
}

void gr_infer_same(gr_call *c) {
    gr_dtype dtype = common_dtype(c);
    gr_infer_elementwise(c, dtype, dtype);
}

void gr_infer_numeric(gr_call *c) {
    if (GR_REQUIRE(common_dtype(c) != GR_BOOL,
                   "not defined for bool tensors; convert them with `to`"))
        gr_infer_same(c);
}

void gr_infer_float(gr_call *c) {
    gr_dtype dtype = gr_as_float(common_dtype(c));
    gr_infer_elementwise(c, dtype, dtype);
}

void gr_infer_bool(gr_call *c) {
    gr_dtype dtype = common_dtype(c);
    /* A half holds 0.1 rounded, and must still equal the number 0.1. */
    for (int i = 0; i < c->n_in && gr_is_half(dtype); i++)
        if (c->in[i]->is_number) c->in[i] = gr_full(GR_SCALAR, c->in[i]->number, dtype, c->device);
    gr_infer_elementwise(c, dtype, GR_BOOL);
}

void gr_unary_vjp(gr_vjp *v, const gr_op *op, gr_tensor *x) {
    gr_tensor *g = v->grad_out[0];
    v->grad_in[0] = gr_apply_into(v->may_overwrite ? g : NULL, op, v->attrs, GR_TENSORS(g, x));
}
