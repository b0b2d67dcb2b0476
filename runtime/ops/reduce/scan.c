/* Running sums and products. Both are the recurrence y[i+1] = b[i+1] + link[i] y[i], whose gradient
 * is the same recurrence in reverse. Nothing divides, so zeros need no care. */
#include "runtime/ops/reduce/reduce.h"

/* ---- The primitive: (b, links) along the middle of three axes. Absent links are all 1. ---- */

extern const gr_op gr_op_scan_middle;

static gr_tensor *scan_middle(gr_tensor *b, gr_tensor *links, bool reverse) {
    return GR_APPLY(scan_middle, &(gr_scan_attrs){reverse}, b, links);
}

/* All of a non-empty axis but its first position, or its last. */
static gr_tensor *without_end(gr_tensor *x, int axis, bool first) {
    return gr_narrow(x, axis, first, gr_size(x, axis) - 1);
}

static void scan_infer(gr_call *c) {
    c->in[0] = gr_contiguous(c->in[0]);
    c->in[1] = gr_contiguous(c->in[1]);
    gr_output(c, gr_shape(c->in[0]), c->in[0]->dtype);
}

static void scan_vjp(gr_vjp *v) {
    bool reverse = ((const gr_scan_attrs *)v->attrs)->reverse;
    gr_tensor *carried = v->grad_in[0] = scan_middle(v->grad_out[0], v->in[1], !reverse);
    if (v->needs[1])
        v->grad_in[1] =
            gr_mul(without_end(carried, 1, !reverse), without_end(v->out[0], 1, reverse));
}

GR_OP(scan_middle, .attrs_size = sizeof(gr_scan_attrs), .infer = scan_infer,
      GR_BATCH_FIRST(GR_ALL_IN), .vjp = scan_vjp, .saves = GR_IN(1), .saves_for = {0, GR_OUT(0)});

/* Applies `run` to x as three axes of a compute dtype. Integers and bools give int64. */
static gr_tensor *along(gr_tensor *x, int axis, gr_tensor *(*run)(gr_tensor *)) {
    if (!gr_check_axis(&axis, x->rank)) return gr_poison();
    gr_tensor *wide =
        gr_three_axes(gr_cast(x, gr_compute_dtype(x->dtype)), axis, x->rank ? axis + 1 : 0);
    gr_tensor *y = gr_reshape(gr_numel(x) ? run(wide) : gr_clone(wide), gr_shape(x));
    return gr_is_float(x->dtype) ? gr_cast(y, x->dtype) : y;
}

static gr_tensor *running_sums(gr_tensor *x) { return scan_middle(x, NULL, false); }

/* `seed` times each run of links from the start, or from the end. */
static gr_tensor *cumulative_from(gr_tensor *seed, gr_tensor *links, bool reverse) {
    int64_t rest = gr_size(links, 1);
    return scan_middle(gr_pad_axis(seed, 1, reverse ? rest : 0, reverse ? 0 : rest, 0), links,
                       reverse);
}

static gr_tensor *running_products(gr_tensor *x) {
    return cumulative_from(gr_narrow(x, 1, 0, 1), without_end(x, 1, true), false);
}

static gr_tensor *products_of_others(gr_tensor *x) {
    gr_tensor *one = gr_constant_like(gr_narrow(x, 1, 0, 1), 1);
    return gr_mul(cumulative_from(one, without_end(x, 1, false), false),
                  cumulative_from(one, without_end(x, 1, true), true));
}

gr_tensor *gr_cumsum(gr_tensor *x, int axis) { return along(x, axis, running_sums); }
gr_tensor *gr_product_of_others(gr_tensor *x, int axis) {
    return along(x, axis, products_of_others);
}

static void cumsum_decompose(gr_call *c) {
    gr_return(c, gr_cumsum(c->in[0], ((const gr_axis_attrs *)c->attrs)->axis));
}

static void cumprod_decompose(gr_call *c) {
    gr_return(c, along(c->in[0], ((const gr_axis_attrs *)c->attrs)->axis, running_products));
}

#define RUNNING                                                                                    \
    GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(gr_axis_attrs, axis, AXIS)),                            \
        .attrs_size = sizeof(gr_axis_attrs)
GR_OP(cumsum, .doc = "The running sums along an axis.", RUNNING, .decompose = cumsum_decompose,
      .autocast = GR_FULL_PRECISION);
GR_OP(cumprod, .doc = "The running products along an axis.", RUNNING,
      .decompose = cumprod_decompose, .autocast = GR_FULL_PRECISION);
