/* Order statistics. One kernel finds the indices; gather gives the values and the gradient. */
#include "runtime/ops/index/index.h"
#include "runtime/ops/reduce/reduce.h"

static void sort_middle_infer(gr_call *c) {
    gr_tensor *x = c->in[0] = gr_contiguous(c->in[0]);
    gr_output(c, GR_INTS(gr_size(x, 0), ((const gr_sort_attrs *)c->attrs)->count, gr_size(x, 2)),
              GR_INT64);
}

GR_OP(sort_middle, .attrs_size = sizeof(gr_sort_attrs), .infer = sort_middle_infer,
      GR_BATCH_FIRST(GR_IN(0)));

gr_tensor *gr_argsort(gr_tensor *x, int axis, bool descending, int64_t count) {
    if (!gr_check_axis(&axis, x->rank) ||
        !GR_REQUIRE(count >= 0 && count <= gr_size(x, axis),
                    "cannot take %lld elements from axis %lld of shape %s", (long long)count,
                    gr_shown(axis), gr_shape_text(x)))
        return gr_poison();
    gr_ints shape = gr_shape(x);
    shape.at[axis] = count;
    gr_tensor *lines = gr_three_axes(gr_detach(x), axis, x->rank ? axis + 1 : 0);
    return gr_reshape(GR_APPLY(sort_middle, (&(gr_sort_attrs){count, descending}), lines), shape);
}

typedef struct sort_attrs {
    int64_t k;
    int axis;
    bool descending, largest;
    bool stable, sorted; /* accepted for PyTorch's sake: results are always both */
} sort_attrs;

static gr_tensor *whole_order(const gr_call *c) {
    const sort_attrs *a = c->attrs;
    return gr_argsort(c->in[0], a->axis, a->descending, gr_size(c->in[0], a->axis));
}

static void return_values_and(gr_call *c, gr_tensor *indices) {
    gr_return(c, gr_gather(c->in[0], ((const sort_attrs *)c->attrs)->axis, indices));
    gr_return(c, indices);
}

static void argsort_decompose(gr_call *c) { gr_return(c, whole_order(c)); }
static void sort_decompose(gr_call *c) { return_values_and(c, whole_order(c)); }

static void topk_decompose(gr_call *c) {
    const sort_attrs *a = c->attrs;
    return_values_and(c, gr_argsort(c->in[0], a->axis, a->largest, a->k));
}

#define LAST_AXIS GR_ATTR(sort_attrs, axis, AXIS, .optional = true, .fallback = -1)
#define SORTING                                                                                    \
    GR_PARAMS(GR_INPUT(x, TENSOR), LAST_AXIS,                                                      \
              GR_ATTR(sort_attrs, descending, BOOL, .optional = true),                             \
              GR_OPTION(sort_attrs, stable, BOOL)),                                                \
        .attrs_size = sizeof(sort_attrs)

GR_OP(sort,
      .doc = "The values in order along an axis, and their indices from 0. Stable; NaN is largest.",
      SORTING, .decompose = sort_decompose);
GR_OP(argsort, .doc = "The indices, from 0, that `sort` gives.", SORTING,
      .decompose = argsort_decompose);
GR_OP(topk, .doc = "The k largest values along an axis, in order, and their indices from 0.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(sort_attrs, k, INT), LAST_AXIS,
                GR_ATTR(sort_attrs, largest, BOOL, .optional = true, .fallback = 1),
                GR_ATTR(sort_attrs, sorted, BOOL, .optional = true, .fallback = 1)),
      .attrs_size = sizeof(sort_attrs), .decompose = topk_decompose);

/* (x, a scalar that is one of its elements) gives that scalar. Its equals share the gradient. */
static void one_of_infer(gr_call *c) { gr_output(c, GR_SCALAR, c->in[0]->dtype); }
static void one_of_fill(gr_call *c) { gr_write(c->out[0], c->in[1]); }

static void one_of_vjp(gr_vjp *v) {
    gr_tensor *wins = gr_add(gr_eq(v->in[0], v->in[1]), gr_ne(v->in[0], v->in[0]));
    v->grad_in[0] = gr_only_where(wins, gr_div(v->grad_out[0], gr_sum(wins, GR_ALL_AXES, false)));
}

GR_OP(one_of, .infer = one_of_infer, .batch = gr_batch_by_fill, .fill = one_of_fill,
      .vjp = one_of_vjp, .saves = GR_ALL_IN);

/* A NaN sorts last, and then takes the median's place. */
static void median_decompose(gr_call *c) {
    const gr_one_axis_attrs *a = c->attrs;
    bool all = a->axis == GR_NO_AXIS;
    int axis = all ? 0 : a->axis;
    if (!gr_check_axis(&axis, c->in[0]->rank)) return;
    gr_tensor *x = all || c->in[0]->rank == 0 ? gr_flat(c->in[0]) : c->in[0];
    int64_t count = gr_size(x, axis);
    if (!gr_check_not_empty(c->in[0], count)) return;
    gr_tensor *order = gr_argsort(x, axis, false, count), *last = gr_narrow(order, axis, -1, 1);
    gr_tensor *top = gr_gather(gr_detach(x), axis, last);
    gr_tensor *place = gr_where(gr_ne(top, top), last, gr_narrow(order, axis, (count - 1) / 2, 1));
    gr_tensor *middle = gr_gather(all ? gr_detach(x) : x, axis, place);
    if (all) middle = GR_APPLY(one_of, NULL, x, gr_reshape(middle, GR_SCALAR));
    gr_return(c,
              gr_reshape(middle, gr_reduced_shape(c->in[0], all ? ~0U : 1U << axis, a->keepdim)));
}

GR_OP(median, .doc = "The middle value along an axis or of all; of two, the lower.",
      GR_ONE_AXIS_PARAMS, .decompose = median_decompose);
