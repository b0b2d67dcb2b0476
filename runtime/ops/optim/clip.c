/* Limiting the gradients of a list of parameters, in place and without reading a value. */
#include <math.h>

#include "runtime/ops/elementwise/elementwise.h"
#include "runtime/ops/norm/magnitude.h"

typedef struct clip_attrs {
    double limit, norm_type;
} clip_attrs;

static gr_tensors gradients_of(const gr_call *c) {
    gr_tensors grads = gr_list(c->n_in);
    int used = 0;
    for (int i = 0; i < grads.count; i++) {
        gr_tensor *grad = c->in[i]->requires_grad ? gr_grad(c->in[i]) : NULL;
        if (grad && gr_numel(grad) > 0) grads.at[used++] = grad;
    }
    return (gr_tensors){used, grads.at};
}

/* As float64, so that gradients are clipped even if their own dtype cannot hold it. */
static gr_tensor *joint_norm(gr_tensors grads, double p, gr_device device) {
    gr_tensors norms = gr_list(grads.count);
    for (int i = 0; i < norms.count; i++) {
        size_t mark = gr_pool_begin();
        gr_tensor *grad = gr_widen(grads.at[i]);
        norms.at[i] =
            gr_flat(gr_norm_as_float64(gr_permute(grad, gr_order_of(grad)), GR_ALL_AXES, p));
        gr_pool_end_keeping(mark, (gr_tensors){1, norms.at + i});
    }
    if (norms.count == 0) return gr_full(GR_SCALAR, 0, GR_FLOAT64, device);
    return gr_norm(gr_cat(norms, 0), GR_ALL_AXES, p, false);
}

GR_OP(mul_twice, .infer = gr_infer_float, .elementwise = true);

/* The factor may be too small for float32, so it is applied as its square root's binade, and then
 * the rest. */
static void clip_grad_norm_decompose(gr_call *c) {
    const clip_attrs *a = c->attrs;
    bool was_enabled = gr_set_grad_enabled(false);
    gr_tensors grads = gradients_of(c);
    gr_dtype dtype = GR_FLOAT32;
    for (int i = 0; i < grads.count; i++) dtype = gr_promote(dtype, grads.at[i]->dtype);
    gr_tensor *norm = joint_norm(grads, a->norm_type, c->device), *result = gr_cast(norm, dtype);
    /* PyTorch adds 1e-6, which would outweigh a tiny norm. */
    gr_tensor *padded = gr_shift(norm, 1e-6 * fmin(a->limit, 1));
    gr_tensor *factor = gr_minimum(gr_div(gr_number(a->limit), padded), gr_number(1));
    gr_tensor *first = gr_binade(gr_sqrt(factor)), *rest = gr_cast(gr_div(factor, first), dtype);
    first = gr_cast(first, dtype);
    for (int i = 0; i < grads.count; i++)
        gr_apply_into(grads.at[i], &gr_op_mul_twice, NULL, GR_TENSORS(grads.at[i], first, rest));
    gr_set_grad_enabled(was_enabled);
    gr_return(c, result);
}

GR_OP(clip_grad_norm,
      GR_PARAMS(GR_INPUT(parameters, TENSORS), GR_ATTR(clip_attrs, limit, NUMBER),
                GR_ATTR(clip_attrs, norm_type, NUMBER)),
      .attrs_size = sizeof(clip_attrs), .decompose = clip_grad_norm_decompose);

static void clip_grad_value_decompose(gr_call *c) {
    double limit = ((const clip_attrs *)c->attrs)->limit;
    bool was_enabled = gr_set_grad_enabled(false);
    gr_tensors grads = gradients_of(c);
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
