/* The fused ops of group norm. kernels/attrs/group_norm.h describes their operands. */
#include "runtime/ops/norm/group_norm.h"

#include "kernels/attrs/group_norm.h"
#include "runtime/ops/norm/magnitude.h"

static gr_tensor *group_mean(gr_tensor *x) { return gr_mean(x, GR_INTS(1, 3), true); }

static gr_standardized standardized_of(gr_tensor *x, const gr_groups_attrs *a) {
    return gr_standardized_of(x, GR_INTS(1, 3), true, a->eps);
}

/* Gives the first `images` inputs the memory order of the last of them. Declares one result in that
 * order too, and then `more` of batch x groups x `size`, in `dtype`. */
static void declare(gr_call *c, int images, int more, int64_t size, gr_dtype dtype) {
    const gr_tensor *x = c->in[images - 1];
    gr_ints order = x->stride[1] == 1 ? GR_INTS(0, 2, 3, 1) : gr_row_major_order(4);
    for (int i = 0; i < c->n_in; i++)
        c->in[i] = i < images ? gr_dense_in(c->in[i], order) : gr_contiguous(c->in[i]);
    gr_set_order(gr_output(c, gr_shape(x), x->dtype), order);
    while (more-- > 0) gr_output(c, GR_INTS(gr_size(x, 0), gr_size(x, 2), size), dtype);
}

static void grad_infer(gr_call *c) { declare(c, 2, 2, gr_size(c->in[0], 3), c->in[0]->dtype); }

static void grad_decompose(gr_call *c) {
    gr_tensor *g = c->in[0], *h = gr_mul(g, c->in[2]);
    gr_standardized s = standardized_of(c->in[1], c->attrs);
    gr_tensor *across = gr_sub(h, gr_mul(s.unit, group_mean(gr_mul(h, s.unit))));
    gr_return(c, gr_div(gr_sub(across, group_mean(h)), s.deviation));
    gr_return(c, gr_sum(gr_mul(g, s.unit), GR_INTS(1), false));
    gr_return(c, gr_sum(g, GR_INTS(1), false));
}

GR_OP(standardize_groups_grad, .attrs_size = sizeof(gr_groups_attrs), .infer = grad_infer,
      GR_BATCH_FIRST(~GR_IN(2)), .decompose = grad_decompose);

static void groups_infer(gr_call *c) { declare(c, 1, 1, 2, GR_FLOAT64); }

static void groups_decompose(gr_call *c) {
    gr_return(c, gr_add(gr_mul(standardized_of(c->in[0], c->attrs).unit, c->in[1]), c->in[2]));
}

/* The engine adds up the samples' shares, as it undoes any broadcast. */
static void groups_vjp(gr_vjp *v) {
    gr_tensors grads = gr_apply_all(&gr_op_standardize_groups_grad, v->attrs,
                                    GR_TENSORS(v->grad_out[0], v->in[0], v->in[1], v->out[1]));
    for (int i = 0; i < grads.count; i++) v->grad_in[i] = grads.at[i];
}

GR_OP(standardize_groups, .attrs_size = sizeof(gr_groups_attrs), .infer = groups_infer,
      GR_BATCH_FIRST(GR_IN(0)), .decompose = groups_decompose, .vjp = groups_vjp,
      .saves = GR_IN(0) | GR_IN(1) | GR_OUT(1), .hidden = 1);

bool gr_can_fuse_groups(const gr_tensor *x) {
    return gr_numel(x) > 0 && gr_product_of(x->shape + 2, x->rank - 2) > 1 &&
           x->device != GR_META && gr_find_kernel(&gr_op_standardize_groups, x->device, x->dtype);
}

gr_tensor *gr_fused_group_norm(gr_tensor *x, int64_t groups, gr_tensor *weight, gr_tensor *bias,
                               double eps) {
    gr_ints each = GR_INTS(groups, x->shape[1] / groups);
    weight = weight ? gr_reshape(gr_cast(weight, x->dtype), each)
                    : gr_full(each, 1, x->dtype, x->device);
    bias = bias ? gr_reshape(gr_cast(bias, x->dtype), each) : gr_full(each, 0, x->dtype, x->device);
    gr_tensor *last = gr_move_axis(x, 1, -1);
    gr_tensor *grouped = gr_reshape(last, GR_INTS(x->shape[0], -1, groups, each.at[1]));
    gr_tensor *y = GR_APPLY(standardize_groups, &(gr_groups_attrs){eps}, grouped, weight, bias);
    return gr_move_axis(gr_reshape(y, gr_shape(last)), -1, 1);
}
