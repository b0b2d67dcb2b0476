/* The fused ops under the norm layers. kernels/attrs/standardize.h describes their operands. */
#include "kernels/attrs/standardize.h"
#include "runtime/ops/norm/magnitude.h"

static gr_tensor *mean_along(gr_tensor *x, const gr_standardize_attrs *a) {
    return gr_mean(x, GR_INTS(a->axis), true);
}

static gr_standardized standardized_of(gr_tensor *x, const gr_standardize_attrs *a) {
    return gr_standardized_of(gr_widen(x), GR_INTS(a->axis), a->centred, a->eps);
}

static gr_tensor *affine(gr_tensor *x, gr_tensor *weight, gr_tensor *bias) {
    if (weight) x = gr_mul(x, weight);
    return bias ? gr_add(x, bias) : x;
}

/* Makes every input row-major, and declares a result like the first. */
static void matrix_infer(gr_call *c) {
    for (int i = 0; i < c->n_in; i++) c->in[i] = gr_contiguous(c->in[i]);
    gr_output(c, gr_shape(c->in[0]), c->in[0]->dtype);
}

static void grad_infer(gr_call *c) {
    matrix_infer(c);
    for (int i = 0; i < 2; i++)
        gr_output(c, GR_INTS(gr_size(c->in[0], 1)), gr_compute_dtype(c->in[0]->dtype));
}

/* With h = g weight and u the standardised x: (h - mean(h) - u mean(h u)) / deviation */
static void grad_decompose(gr_call *c) {
    const gr_standardize_attrs *a = c->attrs;
    gr_tensor *g = gr_widen(c->in[0]), *h = affine(g, c->in[2], NULL);
    gr_standardized s = standardized_of(c->in[1], a);
    gr_tensor *across = gr_sub(h, gr_mul(s.unit, mean_along(gr_mul(h, s.unit), a)));
    gr_return(c, gr_div(a->centred ? gr_sub(across, mean_along(h, a)) : across, s.deviation));
    gr_return(c, gr_sum(gr_mul(g, s.unit), GR_INTS(0), false));
    gr_return(c, gr_sum(g, GR_INTS(0), false));
}

GR_OP(standardize_grad, .attrs_size = sizeof(gr_standardize_attrs), .infer = grad_infer,
      .decompose = grad_decompose);

/* ---- With the matrix's own moments, through which no gradient may be sent ---- */

static void standardize_infer(gr_call *c) {
    int axis = ((const gr_standardize_attrs *)c->attrs)->axis;
    matrix_infer(c);
    gr_output(c, GR_INTS(2, gr_size(c->in[0], 1 - axis)), GR_FLOAT64);
}

static void standardize_decompose(gr_call *c) {
    gr_standardized s = standardized_of(c->in[0], c->attrs);
    gr_return(c, affine(s.unit, c->in[1], c->in[2]));
    gr_tensor *moments = gr_stack(GR_TENSORS(s.mean, s.variance), 0);
    gr_return(c, gr_reshape(moments, GR_INTS(2, gr_numel(s.mean))));
}

static void standardize_vjp(gr_vjp *v) {
    gr_tensors grads = gr_apply_all(&gr_op_standardize_grad, v->attrs,
                                    GR_TENSORS(v->grad_out[0], v->in[0], v->in[1], v->out[1]));
    for (int i = 0; i < grads.count; i++) v->grad_in[i] = grads.at[i];
}

GR_OP(standardize, .attrs_size = sizeof(gr_standardize_attrs), .infer = standardize_infer,
      .decompose = standardize_decompose, .vjp = standardize_vjp,
      .saves = GR_IN(0) | GR_IN(1) | GR_OUT(1));

static void with_decompose(gr_call *c) {
    double eps = ((const gr_standardize_attrs *)c->attrs)->eps;
    gr_tensor *weight = c->in[1] ? c->in[1] : gr_number(1), *moments = c->in[3];
    gr_tensor *scale = gr_div(weight, gr_sqrt(gr_shift(gr_select(moments, 0, 1), eps)));
    gr_return(c, affine(gr_sub(gr_widen(c->in[0]), gr_select(moments, 0, 0)), scale, c->in[2]));
}

GR_OP(standardize_with, .attrs_size = sizeof(gr_standardize_attrs), .infer = matrix_infer,
      .decompose = with_decompose);
