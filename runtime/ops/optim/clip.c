/* Limiting and scaling the gradients of a list of parameters, in place and without reading a value.
 */
#include <math.h>

#include "runtime/ops/elementwise/elementwise.h"
#include "runtime/ops/norm/magnitude.h"

typedef struct clip_attrs {
    double limit, norm_type;
} clip_attrs;

static gr_tensors gradients_of(gr_tensors parameters) {
    gr_tensors grads = gr_list(parameters.count);
    int used = 0;
    for (int i = 0; i < grads.count; i++) {
        gr_tensor *grad = parameters.at[i]->requires_grad ? gr_grad(parameters.at[i]) : NULL;
        if (grad && gr_numel(grad) > 0) grads.at[used++] = grad;
    }
    return (gr_tensors){used, grads.at};
}

/* The norm of all its inputs together, whose attribute is the norm's order. It is a float64, so
 * that gradients are clipped even if their own dtype cannot hold it. */
static void joint_norm_infer(gr_call *c) { gr_output(c, GR_SCALAR, GR_FLOAT64); }

static void joint_norm_decompose(gr_call *c) {
    double p = *(const double *)c->attrs;
    gr_tensors norms = gr_list(c->n_in);
    for (int i = 0; i < norms.count; i++) {
        size_t mark = gr_pool_begin();
        gr_tensor *grad = gr_widen(c->in[i]);
        norms.at[i] =
            gr_flat(gr_norm_as_float64(gr_permute(grad, gr_order_of(grad)), GR_ALL_AXES, p));
        gr_pool_end_keeping(mark, (gr_tensors){1, norms.at + i});
    }
    gr_return(c, gr_norm(gr_cat(norms, 0), GR_ALL_AXES, p, false));
}

GR_OP(joint_norm, .attrs_size = sizeof(double), .infer = joint_norm_infer,
      .decompose = joint_norm_decompose);

GR_OP(mul_twice, .infer = gr_infer_float, .elementwise = true);

/* Multiplies all its later inputs by the first two, in place. */
static void scale_each_infer(gr_call *c) {
    c->dtype = c->in[0]->dtype;
    for (int i = 2; i < c->n_in; i++) gr_return(c, c->in[i]);
}

static void scale_each_decompose(gr_call *c) {
    for (int i = 2; i < c->n_in; i++)
        gr_apply_into(c->in[i], &gr_op_mul_twice, NULL, GR_TENSORS(c->in[i], c->in[0], c->in[1]));
}

GR_OP(scale_each, .infer = scale_each_infer, .decompose = scale_each_decompose);

static void scale_all(gr_tensors grads, gr_tensor *first, gr_tensor *second) {
    gr_tensors in = gr_list(2 + grads.count);
    for (int i = 0; i < in.count; i++)
        in.at[i] = i == 0 ? first : i == 1 ? second : grads.at[i - 2];
    if (grads.count > 0) gr_apply(&gr_op_scale_each, NULL, in);
}

static gr_tensor *norm_of(gr_tensors grads, double p, gr_device device) {
    return grads.count ? gr_apply(&gr_op_joint_norm, &p, grads)
                       : gr_full(GR_SCALAR, 0, GR_FLOAT64, device);
}

/* The factor may be too small for float32, so it is applied as its square root's binade, and then
 * the rest. */
static void clip_grad_norm_decompose(gr_call *c) {
    const clip_attrs *a = c->attrs;
    bool was_enabled = gr_set_grad_enabled(false);
    gr_tensors grads = gradients_of((gr_tensors){c->n_in, c->in});
    gr_dtype dtype = GR_FLOAT32;
    for (int i = 0; i < grads.count; i++) dtype = gr_promote(dtype, grads.at[i]->dtype);
    gr_tensor *norm = norm_of(grads, a->norm_type, c->device), *result = gr_cast(norm, dtype);
    /* PyTorch adds 1e-6, which would outweigh a tiny norm. */
    gr_tensor *padded = gr_shift(norm, 1e-6 * fmin(a->limit, 1));
    gr_tensor *factor = gr_minimum(gr_div(gr_number(a->limit), padded), gr_number(1));
    gr_tensor *first = gr_binade(gr_sqrt(factor)), *rest = gr_cast(gr_div(factor, first), dtype);
    scale_all(grads, gr_cast(first, dtype), rest);
    gr_set_grad_enabled(was_enabled);
    gr_return(c, result);
}

GR_OP(clip_grad_norm,
      GR_PARAMS(GR_INPUT(parameters, TENSORS), GR_ATTR(clip_attrs, limit, NUMBER),
                GR_ATTR(clip_attrs, norm_type, NUMBER)),
      .attrs_size = sizeof(clip_attrs), .decompose = clip_grad_norm_decompose);

/* (factor, parameters): multiplies the gradients by the factor, and gives their 2-norm before that.
 * Loss scaling learns from it whether they all are finite. */
static void unscale_grads_decompose(gr_call *c) {
    bool was_enabled = gr_set_grad_enabled(false);
    gr_tensors grads = gradients_of((gr_tensors){c->n_in - 1, c->in + 1});
    gr_return(c, norm_of(grads, 2, c->device));
    scale_all(grads, c->in[0], gr_full_like(c->in[0], 1));
    gr_set_grad_enabled(was_enabled);
}

GR_OP(unscale_grads, GR_PARAMS(GR_INPUT(factor, TENSOR), GR_INPUT(parameters, TENSORS)),
      .decompose = unscale_grads_decompose);

static void clip_grad_value_decompose(gr_call *c) {
    double limit = ((const clip_attrs *)c->attrs)->limit;
    bool was_enabled = gr_set_grad_enabled(false);
    gr_tensors grads = gradients_of((gr_tensors){c->n_in, c->in});
    for (int i = 0; i < grads.count; i++) {
        size_t mark = gr_pool_begin();
        gr_tensor *grad = grads.at[i];
        gr_write(grad, gr_minimum(gr_maximum(grad, gr_number(-limit)), gr_number(limit)));
        gr_pool_end(mark);
    }
    gr_set_grad_enabled(was_enabled);
}

GR_OP(clip_grad_value, GR_PARAMS(GR_INPUT(parameters, TENSORS), GR_ATTR(clip_attrs, limit, NUMBER)),
      .attrs_size = sizeof(clip_attrs), .decompose = clip_grad_value_decompose);
