/* Limiting the gradients of a list of parameters, in place and without reading a value. */
#include <math.h>

#include "runtime/ops/ops.h"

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

/* Adds the sum of |x|^p to a total; for the infinite norm, takes the larger of the two. */
static gr_tensor *add_powers(gr_tensor *total, gr_tensor *x, double p) {
    if (isinf(p)) return gr_maximum(total, gr_largest(gr_abs(x), GR_ALL_AXES, false));
    gr_tensor *powers = p == 2 ? gr_square(x) : gr_pow(gr_abs(x), gr_number(p));
    return gr_add(total, gr_sum(powers, GR_ALL_AXES, false));
}

static gr_tensor *joint_norm(gr_tensors grads, double p, gr_device device) {
    gr_tensor *total = gr_full(GR_SCALAR, 0, GR_FLOAT32, device);
    for (int i = 0; i < grads.count; i++) {
        size_t mark = gr_pool_begin();
        total = add_powers(total, gr_widen(grads.at[i]), p);
        gr_pool_end_keeping(mark, (gr_tensors){1, &total});
    }
    return isinf(p) ? total : gr_pow(total, gr_number(1 / p));
}

static void clip_grad_norm_decompose(gr_call *c) {
    extern const gr_op gr_op_mul;
    const clip_attrs *a = c->attrs;
    bool was_enabled = gr_set_grad_enabled(false);
    gr_tensors grads = gradients_of(c);
    gr_tensor *norm = joint_norm(grads, a->norm_type, c->device);
    gr_tensor *factor = gr_minimum(gr_div(gr_number(a->limit), gr_shift(norm, 1e-6)), gr_number(1));
    for (int i = 0; i < grads.count; i++)
        gr_apply_into(grads.at[i], &gr_op_mul, NULL, GR_TENSORS(grads.at[i], factor));
    gr_set_grad_enabled(was_enabled);
    gr_return(c, norm);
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
