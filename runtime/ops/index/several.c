/* Indexing by several tensors at once. Their axes are joined into one, which one index then picks
 * from. */
#include "runtime/ops/index/index.h"

typedef struct keys_attrs {
    gr_ints
        axes; /* the first axis that each key covers; if empty, the keys cover the leading axes */
    bool accumulate;
} keys_attrs;

/* x with the covered axes joined at `axis`, and where the keys point along that. */
typedef struct joining {
    gr_ints order, permuted; /* of the axes of x, and its shape in that order */
    gr_tensor *x, *index;
    int axis;
} joining;

static int axes_covered(const gr_tensor *key) { return key->dtype == GR_BOOL ? key->rank : 1; }

/* A key's indices into its own axes, joined. Picking them from a range checks them. */
static gr_tensor *places_of(gr_tensor *key, const gr_tensor *x, int axis) {
    if (key->dtype != GR_BOOL) return gr_index_select(gr_iota(x->shape[axis], x->device), 0, key);
    for (int i = 0; i < key->rank; i++)
        if (key->shape[i] != x->shape[axis + i])
            return gr_fail("a mask of shape %s does not match shape %s from axis %lld",
                           gr_shape_text(key), gr_shape_text(x), gr_shown(axis));
    return gr_true_places(key);
}

/* As in PyTorch, the keys' shape takes the place of their axes if those are neighbours, and
 * otherwise comes first. A scalar key has no say in that. */
static bool join(joining *j, gr_tensor *x, gr_tensors keys, gr_ints axes) {
    if (!GR_REQUIRE(keys.count > 0, "the list of indices is empty") ||
        !GR_REQUIRE(!axes.count || axes.count == keys.count, "each index needs one axis"))
        return false;
    gr_ints covered = {0}, shape = GR_SCALAR;
    int64_t joined = 1, place = -1;
    for (int i = 0, end = 0; i < keys.count; i++) {
        int64_t axis = axes.count ? axes.at[i] : end;
        int count = axes_covered(keys.at[i]);
        if (!GR_REQUIRE(count > 0, "a mask among several indices must not be a scalar") ||
            !GR_REQUIRE(axis >= end && axis + count <= x->rank,
                        "the indices cover more axes than shape %s has", gr_shape_text(x)))
            return false;
        gr_tensor *places = places_of(keys.at[i], x, (int)axis);
        gr_ints so_far = shape;
        if (!GR_REQUIRE(gr_broadcast(&shape, places),
                        "indices of shapes %s and %s do not broadcast together",
                        gr_ints_text(so_far), gr_shape_text(places)))
            return false;
        int64_t size = gr_product_of(x->shape + axis, count);
        j->index = i ? gr_add(gr_scale(j->index, (double)size), places) : places;
        joined *= size;
        if (places->rank > 0)
            place = place < 0 || place == axis - covered.count ? axis - covered.count : 0;
        for (end = (int)axis; end < axis + count; end++) gr_ints_push(&covered, end);
    }
    j->axis = (int)gr_max(place, 0);
    j->order = gr_row_major_order(x->rank);
    for (int i = covered.count - 1; i >= 0; i--) gr_ints_remove(&j->order, (int)covered.at[i]);
    shape = j->order;
    for (int i = 0; i < shape.count; i++) shape.at[i] = x->shape[shape.at[i]];
    gr_ints_insert(&shape, j->axis, joined);
    for (int i = 0; i < covered.count; i++) gr_ints_insert(&j->order, j->axis + i, covered.at[i]);
    x = gr_permute(x, j->order);
    j->permuted = gr_shape(x);
    j->x = gr_reshape(x, shape);
    return !gr_failed();
}

static void index_by_all_decompose(gr_call *c) {
    joining j;
    if (join(&j, c->in[0], (gr_tensors){c->n_in - 1, c->in + 1},
             ((const keys_attrs *)c->attrs)->axes))
        gr_return(c, gr_index_select(j.x, j.axis, j.index));
}

GR_OP(index_by_all,
      GR_PARAMS_OF(keys_attrs, GR_INPUT(x, TENSOR), GR_ATTR(keys_attrs, axes, AXES),
                   GR_INPUT(indices, TENSORS)),
      .decompose = index_by_all_decompose);

static void index_put_decompose(gr_call *c) {
    const keys_attrs *a = c->attrs;
    joining j;
    if (!join(&j, c->in[0], (gr_tensors){c->n_in - 2, c->in + 2}, a->axes)) return;
    gr_tensor *y = gr_put_slices(j.x, j.axis, j.index, c->in[1], a->accumulate);
    gr_return(c, gr_unpermute(gr_reshape(y, j.permuted), j.order));
}

GR_OP(put_by_all,
      GR_PARAMS_OF(keys_attrs, GR_INPUT(x, TENSOR), GR_ATTR(keys_attrs, axes, AXES),
                   GR_INPUT(indices, TENSORS), GR_INPUT(value, OPERAND)),
      .decompose = index_put_decompose);
GR_COMPOSITE(index_put, "A copy with `values` at x[indices], or added there if `accumulate`.",
             GR_PARAMS_OF(keys_attrs, GR_INPUT(x, TENSOR), GR_INPUT(indices, TENSORS),
                          GR_INPUT(values, OPERAND),
                          GR_ATTR(keys_attrs, accumulate, BOOL, .optional = true)),
             .in_place = true);

/* ---- Other ways to pick and place elements ---- */

static void take_decompose(gr_call *c) {
    gr_return(c, gr_index_select(gr_flat(c->in[0]), 0, c->in[1]));
}

GR_COMPOSITE(take, "The elements that `index` lists, counting in row-major order.",
             GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(index, TENSOR)));

/* `x`, expanded to the sizes of `other` where it has 1, but not along `axis`. */
static gr_tensor *stretched(gr_tensor *x, const gr_tensor *other, int axis) {
    gr_ints shape = gr_shape(x);
    for (int i = 0; i < x->rank; i++)
        if (i != axis && gr_size(other, i) != 1) shape.at[i] = gr_size(other, i);
    return gr_expand(x, shape);
}

static void take_along_dim_decompose(gr_call *c) {
    int axis = ((const gr_axis_attrs *)c->attrs)->axis;
    gr_tensor *x = c->in[0], *index = c->in[1];
    if (axis == GR_NO_AXIS) gr_return(c, gr_gather(gr_flat(x), 0, gr_flat(index)));
    else if (gr_check_axis(&axis, x->rank) &&
             GR_REQUIRE(index->rank == x->rank,
                        "an index of shape %s does not have the axes of shape %s",
                        gr_shape_text(index), gr_shape_text(x)))
        gr_return(c, gr_gather(stretched(x, index, axis), axis, stretched(index, x, axis)));
}

GR_COMPOSITE(take_along_dim,
             "As `gather`, but the other axes broadcast. With no axis, both are flattened.",
             GR_PARAMS_OF(gr_axis_attrs, GR_INPUT(x, TENSOR), GR_INPUT(index, TENSOR),
                          GR_ATTR(gr_axis_attrs, axis, AXIS, .optional = true,
                                  .fallback = GR_NO_AXIS)));

/* The running count of the mask numbers the source's elements, so no value is read on the host. */
static void masked_scatter_decompose(gr_call *c) {
    if (!GR_REQUIRE(c->in[1]->dtype == GR_BOOL, "the mask must be bool, not %s",
                    gr_dtype_name(c->in[1]->dtype)) ||
        !gr_broadcast_inputs(c, 2))
        return;
    gr_tensor *x = c->in[0], *mask = c->in[1], *source = gr_cast(gr_flat(c->in[2]), x->dtype);
    gr_check_range(gr_sum(mask, GR_ALL_AXES, false), 0, (double)gr_numel(source),
                   "the mask's count of true elements must be at most the source's size");
    gr_tensor *counts = gr_reshape(gr_cumsum(gr_flat(mask), 0), gr_shape(x));
    gr_return(c, gr_where(mask, gr_index_select(gr_pad_axis(source, 0, 1, 0, 0), 0, counts), x));
}

GR_COMPOSITE(masked_scatter,
             "A copy with the elements of `source`, in order, where the mask is true.",
             GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(mask, TENSOR), GR_INPUT(source, TENSOR)),
             .in_place = true);

static void fill_diagonal_decompose(gr_call *c) {
    gr_tensor *x = c->in[0];
    if (!GR_REQUIRE(x->rank == 2, "expected a matrix, not shape %s", gr_shape_text(x))) return;
    gr_tensor *columns = gr_unsqueeze(gr_iota(gr_min(x->shape[0], x->shape[1]), x->device), 1);
    gr_return(c, gr_scatter(x, 1, columns, gr_number(*(const double *)c->attrs), false));
}

GR_COMPOSITE(fill_diagonal, "A copy of a matrix with `value` on its diagonal.",
             GR_PARAMS_OF(double, GR_INPUT(x, TENSOR), GR_INPUT(value, NUMBER)), .in_place = true);
