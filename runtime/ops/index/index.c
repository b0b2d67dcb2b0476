/* Indexing by tensors of indices, which count from 0. It all comes down to gather and scatter. */
#include "runtime/ops/index/index.h"

#include "runtime/dispatch/interceptor.h"
#include "runtime/dispatch/node.h"

static void to_index_infer(gr_call *c) {
    c->in[0] = gr_contiguous(c->in[0]);
    gr_output(c, gr_shape(c->in[0]), GR_INT64);
}

GR_OP(to_index, .infer = to_index_infer, .batch = gr_batch_leading);

gr_tensor *gr_as_indices(gr_tensor *x) {
    if (x->dtype == GR_BOOL) return gr_fail("labels and indices must be whole numbers, not bools");
    return gr_is_float(x->dtype) ? GR_APPLY(to_index, NULL, x) : gr_cast(x, GR_INT64);
}

bool gr_check_index(gr_call *c, int *axis) {
    const gr_tensor *x = c->in[0], *index = c->in[1];
    if (!gr_check_axis(axis, x->rank)) return false;
    bool fits = index->rank == x->rank;
    for (int i = 0; fits && i < x->rank; i++) fits = i == *axis || index->shape[i] <= x->shape[i];
    if (!GR_REQUIRE(fits, "an index of shape %s does not fit shape %s outside axis %lld",
                    gr_shape_text(index), gr_shape_text(x), gr_shown(*axis)))
        return false;
    c->in[1] = gr_as_indices(c->in[1]);
    return GR_REQUIRE(gr_numel(x) > 0 || gr_numel(index) == 0,
                      "the indices point into an empty axis of shape %s", gr_shape_text(x));
}

static void gather_infer(gr_call *c) {
    if (gr_check_index(c, &((gr_axis_attrs *)c->attrs)->axis))
        gr_output(c, gr_shape(c->in[1]), c->in[0]->dtype);
}

static void gather_vjp(gr_vjp *v) {
    int axis = ((const gr_axis_attrs *)v->attrs)->axis;
    v->grad_in[0] = gr_scatter(gr_constant_like(v->in[0], 0), axis, v->in[1], v->grad_out[0], true);
}

#define INDEX_PARAMS                                                                               \
    GR_INPUT(x, TENSOR), GR_ATTR(gr_axis_attrs, axis, AXIS), GR_INPUT(index, TENSOR)

GR_OP(gather, .doc = "Picks one element along an axis for each element of `index`.",
      GR_PARAMS(INDEX_PARAMS), .attrs_size = sizeof(gr_axis_attrs), .infer = gather_infer,
      .batch = gr_batch_along_axis, .vjp = gather_vjp, .saves = GR_IN(1));

gr_tensor *gr_gather(gr_tensor *x, int axis, gr_tensor *index) {
    return GR_APPLY(gather, &(gr_axis_attrs){axis}, x, index);
}

static void scatter_into_infer(gr_call *c) { gr_return(c, c->in[0]); }

GR_OP(scatter_into, .attrs_size = sizeof(gr_scatter_attrs), .infer = scatter_into_infer,
      .batch = gr_batch_along_axis);

static void scattered_infer(gr_call *c) {
    if (!gr_check_index(c, &((gr_scatter_attrs *)c->attrs)->axis)) return;
    c->in[2] = gr_expand(gr_cast(c->in[2], c->in[0]->dtype), gr_shape(c->in[1]));
    gr_output_like(c, c->in[0], c->in[0]->dtype);
}

static void scattered_fill(gr_call *c) {
    const gr_scatter_attrs *a = c->attrs;
    gr_tensor *out = gr_write(c->out[0], c->in[0]);
    gr_dtype dtype = a->add ? gr_compute_dtype(out->dtype) : out->dtype;
    gr_tensor *wide =
        GR_APPLY(scatter_into, a, gr_cast(out, dtype), c->in[1], gr_cast(c->in[2], dtype));
    if (wide != out) gr_write(out, wide);
}

static void scattered_vjp(gr_vjp *v) {
    const gr_scatter_attrs *a = v->attrs;
    gr_tensor *g = v->grad_out[0], *index = v->in[1];
    if (v->needs[0])
        v->grad_in[0] = a->add ? g : gr_scatter(g, a->axis, index, gr_number(0), false);
    if (v->needs[2]) v->grad_in[2] = gr_gather(g, a->axis, index);
}

GR_OP(scattered, .attrs_size = sizeof(gr_scatter_attrs), .infer = scattered_infer,
      .batch = gr_batch_by_fill, .fill = scattered_fill, .vjp = scattered_vjp, .saves = GR_IN(1));

gr_tensor *gr_scatter(gr_tensor *x, int axis, gr_tensor *index, gr_tensor *source, bool add) {
    if (source->is_number) source = gr_full(GR_SCALAR, source->number, x->dtype, x->device);
    return GR_APPLY(scattered, (&(gr_scatter_attrs){axis, add}), x, index, source);
}

gr_tensor *gr_scattered_part(gr_tensor *source, const gr_tensor *index) {
    if (source->rank > 0 && source->rank == index->rank &&
        (gr_interceptor || !gr_same_shape(source, index))) {
        gr_region used = gr_whole(source);
        for (int i = 0; i < source->rank; i++)
            used.count.at[i] = gr_min(source->shape[i], index->shape[i]);
        source = gr_slice(source, &used);
    }
    return source;
}

static void return_scattered(gr_call *c, bool add) {
    gr_tensor *index = c->in[1], *source = gr_scattered_part(c->in[2], index);
    gr_return(c, gr_scatter(c->in[0], ((const gr_axis_attrs *)c->attrs)->axis, index, source, add));
}

static void scatter_decompose(gr_call *c) { return_scattered(c, false); }
static void scatter_add_decompose(gr_call *c) { return_scattered(c, true); }

#define WRITES(values)                                                                             \
    GR_PARAMS(INDEX_PARAMS, GR_INPUT(values, OPERAND)), .attrs_size = sizeof(gr_axis_attrs),       \
                                                        .in_place = true

GR_OP(scatter, .doc = "A copy with each element of `src` where `index` points along an axis.",
      WRITES(src), .decompose = scatter_decompose);
GR_OP(scatter_add,
      .doc = "A copy with each element of `src` added where `index` points along an axis.",
      WRITES(src), .decompose = scatter_add_decompose);

/* ---- Whole slices ---- */

/* The indices as gather wants them: along `axis`, and repeated along the other axes of x. */
static gr_tensor *spread_index(const gr_tensor *x, int axis, gr_tensor *index) {
    gr_ints column = gr_whole(x).step, shape = gr_shape(x);
    column.at[axis] = shape.at[axis] = gr_numel(index);
    return gr_expand(gr_reshape(gr_contiguous(gr_as_indices(index)), column), shape);
}

static gr_ints selection_shape(const gr_tensor *x, int axis, const gr_tensor *index) {
    gr_ints shape = gr_shape(x);
    gr_ints_remove(&shape, axis);
    for (int i = 0; i < index->rank; i++) gr_ints_insert(&shape, axis + i, index->shape[i]);
    return shape;
}

gr_tensor *gr_index_select(gr_tensor *x, int axis, gr_tensor *index) {
    if (!gr_check_real_axis(&axis, x)) return gr_poison();
    return gr_reshape(gr_gather(x, axis, spread_index(x, axis, index)),
                      selection_shape(x, axis, index));
}

static void index_select_decompose(gr_call *c) {
    gr_return(c, gr_index_select(c->in[0], ((const gr_axis_attrs *)c->attrs)->axis, c->in[1]));
}

GR_OP(index_select, .doc = "The slices along an axis that `index` lists.", GR_PARAMS(INDEX_PARAMS),
      .attrs_size = sizeof(gr_axis_attrs), .decompose = index_select_decompose);

/* The values for the selected slices, in the shape of the index that spread_index made. */
static gr_tensor *spread_values(const gr_tensor *x, int axis, const gr_tensor *index,
                                const gr_tensor *spread, gr_tensor *values) {
    return gr_reshape(gr_expand(values, selection_shape(x, axis, index)), gr_shape(spread));
}

gr_tensor *gr_put_slices(gr_tensor *x, int axis, gr_tensor *index, gr_tensor *values, bool add) {
    if (!gr_check_real_axis(&axis, x)) return gr_poison();
    gr_tensor *spread = spread_index(x, axis, index);
    if (!values->is_number) values = spread_values(x, axis, index, spread, values);
    return gr_scatter(x, axis, spread, values, add);
}

static void index_fill_decompose(gr_call *c) {
    gr_return(c, gr_put_slices(c->in[0], ((const gr_axis_attrs *)c->attrs)->axis, c->in[1],
                               c->in[2], false));
}

GR_OP(index_fill, .doc = "A copy with `value` in the slices along an axis that `index` lists.",
      WRITES(value), .decompose = index_fill_decompose);

/* Other in-place ops that are not elementwise compute a whole new tensor and copy it back. Unless a
 * gradient is recorded, this one costs only what it writes, so it can fill a key-value cache. */
static void index_copy_into(gr_call *c) {
    int axis = ((const gr_axis_attrs *)c->attrs)->axis;
    gr_tensor *x = c->in[0], *index = c->in[1], *source = c->in[2];
    if (!gr_check_real_axis(&axis, x)) return;
    if (gr_wants_grad(GR_TENSORS(x, source)) || gr_overlaps_itself(x) || gr_numel(x) == 0) {
        gr_return(c, gr_assign(x, gr_put_slices(x, axis, index, source, false)));
        return;
    }
    if (gr_storages_overlap(index->storage, x->storage)) index = gr_clone(index);
    source = gr_storages_overlap(source->storage, x->storage) ? gr_clone(source)
                                                              : gr_cast(source, x->dtype);
    gr_tensor *spread = spread_index(x, axis, index);
    gr_return(c, GR_APPLY(scatter_into, (&(gr_scatter_attrs){axis, false}), x, spread,
                          spread_values(x, axis, index, spread, source)));
}

#define COPIES_SLICES                                                                              \
    GR_PARAMS(INDEX_PARAMS, GR_INPUT(source, TENSOR)), .attrs_size = sizeof(gr_axis_attrs)

GR_OP(index_copy, .doc = "A copy with the slices of `source` in place of those that `index` lists.",
      COPIES_SLICES, .decompose = index_fill_decompose);
GR_OP(index_copy_, .doc = "Writes the slices of `source` over those that `index` lists.",
      COPIES_SLICES, .decompose = index_copy_into);

typedef struct index_add_attrs {
    gr_axis_attrs along;
    double alpha;
} index_add_attrs;

static void index_add_decompose(gr_call *c) {
    const index_add_attrs *a = c->attrs;
    gr_tensor *source = a->alpha == 1 ? c->in[2] : gr_scale(c->in[2], a->alpha);
    gr_return(c, gr_put_slices(c->in[0], a->along.axis, c->in[1], source, true));
}

GR_OP(index_add, .doc = "A copy with the slices of `source` added to those that `index` lists.",
      GR_PARAMS(INDEX_PARAMS, GR_INPUT(source, TENSOR),
                GR_OPTION(index_add_attrs, alpha, NUMBER, .fallback = 1)),
      .attrs_size = sizeof(index_add_attrs), .decompose = index_add_decompose, .in_place = true);

typedef struct embedding_attrs {
    int64_t padding_index;
} embedding_attrs;

#define NO_PADDING (-0x1p62)

static void embedding_decompose(gr_call *c) {
    int64_t padding = ((const embedding_attrs *)c->attrs)->padding_index;
    gr_tensor *ids = c->in[0], *weight = c->in[1];
    if (!GR_REQUIRE(weight->rank == 2, "the weight must be count x width, not %s",
                    gr_shape_text(weight)))
        return;
    gr_tensor *rows = gr_index_select(weight, 0, ids);
    int64_t count = weight->shape[0];
    if (padding != (int64_t)NO_PADDING &&
        GR_REQUIRE(padding >= -count && padding < count, "padding_index %lld is outside 0..%lld",
                   (long long)padding, (long long)count - 1)) {
        gr_tensor *is_padding =
            gr_eq(ids, gr_number((double)(padding < 0 ? padding + count : padding)));
        rows = gr_where(gr_unsqueeze(is_padding, -1), gr_detach(rows), rows);
    }
    gr_return(c, rows);
}

GR_OP(embedding,
      .doc = "The rows of `weight` for each id. The row `padding_index` gets no gradient.",
      GR_PARAMS(GR_INPUT(ids, TENSOR), GR_INPUT(weight, TENSOR),
                GR_OPTION(embedding_attrs, padding_index, INT, .fallback = NO_PADDING)),
      .attrs_size = sizeof(embedding_attrs), .decompose = embedding_decompose);

/* ---- Masks ---- */

static gr_tensor *find_true_places(gr_tensor *mask) {
    int64_t count = gr_numel(mask), found = 0;
    uint8_t *flags = gr_scratch((size_t)count, 1);
    if (flags) gr_read(mask, flags, GR_BOOL);
    if (!flags || gr_failed()) return gr_poison();
    for (int64_t i = 0; i < count; i++) found += flags[i];
    gr_tensor *places = gr_empty(GR_INTS(found), GR_INT64, GR_CPU);
    if (gr_failed()) return places;
    /* A place that is not wanted is overwritten: a branch on each flag would be mispredicted. */
    for (int64_t i = 0, next = 0; next < found; next += flags[i++])
        ((int64_t *)places->data)[next] = i;
    return gr_to_device(places, mask->device);
}

static void true_places_decompose(gr_call *c) { gr_return(c, find_true_places(c->in[0])); }

GR_OP(true_places, .decompose = true_places_decompose);

gr_tensor *gr_true_places(gr_tensor *mask) { return GR_APPLY(true_places, NULL, mask); }

static void masked_select_decompose(gr_call *c) {
    gr_tensor *x = c->in[0], *mask = c->in[1];
    gr_ints shape = gr_shape(x);
    if (!GR_REQUIRE(mask->dtype == GR_BOOL, "the mask must be bool, not %s",
                    gr_dtype_name(mask->dtype)) ||
        !GR_REQUIRE(gr_broadcast(&shape, mask),
                    "a mask of shape %s does not broadcast with shape %s", gr_shape_text(mask),
                    gr_shape_text(x)))
        return;
    gr_return(c,
              gr_gather(gr_flat(gr_expand(x, shape)), 0, gr_true_places(gr_expand(mask, shape))));
}

GR_OP(masked_select, .doc = "A vector of the elements where the mask, broadcast, is true.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(mask, TENSOR)), .decompose = masked_select_decompose);

/* Peels the coordinates off each flat index, from the last axis. They are exact in float64. */
static void nonzero_decompose(gr_call *c) {
    gr_tensor *x = c->in[0], *rest = gr_cast(gr_true_places(gr_ne(x, gr_number(0))), GR_FLOAT64);
    gr_tensor *places = gr_empty(GR_INTS(gr_numel(rest), x->rank), GR_INT64, x->device);
    for (int axis = x->rank - 1; axis >= 0; axis--) {
        gr_tensor *size = gr_number((double)x->shape[axis]), *coordinate = gr_remainder(rest, size);
        gr_write(gr_select(places, 1, axis), coordinate);
        rest = gr_div(gr_sub(rest, coordinate), size);
    }
    gr_return(c, places);
}

GR_OP(nonzero, .doc = "One row of indices, from 0, for each element that is not zero.",
      GR_PARAMS(GR_INPUT(x, TENSOR)), .decompose = nonzero_decompose);

/* ---- Subscripts: x[mask] and x[indices] ---- */

/* A mask covers axes of x from `axis` on. Joins them into one, which its true places then index. */
static gr_tensor *join_masked_axes(gr_tensor *x, int axis, const gr_tensor *mask) {
    gr_ints shape = gr_shape(x);
    bool fits = axis + mask->rank <= x->rank;
    for (int i = 0; fits && i < mask->rank; i++) {
        fits = mask->shape[i] == x->shape[axis + i];
        gr_ints_remove(&shape, axis);
    }
    if (!fits)
        return gr_fail("a mask of shape %s does not match shape %s", gr_shape_text(mask),
                       gr_shape_text(x));
    gr_ints_insert(&shape, axis, gr_numel(mask));
    return gr_reshape(x, shape);
}

static void index_by_decompose(gr_call *c) {
    int axis = ((const gr_axis_attrs *)c->attrs)->axis;
    gr_tensor *x = c->in[0], *key = c->in[1];
    if (key->dtype != GR_BOOL) gr_return(c, gr_index_select(x, axis, key));
    else if (gr_check_axis(&axis, x->rank))
        gr_return(c, gr_index_select(join_masked_axes(x, axis, key), axis, gr_true_places(key)));
}

GR_OP(index_by, GR_PARAMS(INDEX_PARAMS), .attrs_size = sizeof(gr_axis_attrs),
      .decompose = index_by_decompose);

static void assign_by_decompose(gr_call *c) {
    int axis = ((const gr_axis_attrs *)c->attrs)->axis;
    gr_tensor *x = c->in[0], *key = c->in[1], *values = c->in[2];
    if (!gr_check_axis(&axis, x->rank)) return;
    if (key->dtype != GR_BOOL) {
        gr_assign(x, gr_put_slices(x, axis, key, values, false));
        return;
    }
    gr_tensor *joined = join_masked_axes(x, axis, key);
    if (values->rank > 0) {
        gr_assign(x, gr_reshape(gr_put_slices(joined, axis, gr_true_places(key), values, false),
                                gr_shape(x)));
        return;
    }
    /* One value for all: no need to count the places. */
    for (int i = axis + key->rank; i < x->rank; i++) key = gr_unsqueeze(key, -1);
    gr_assign(x,
              gr_where(key,
                       values->is_number ? gr_full(GR_SCALAR, values->number, x->dtype, x->device)
                                         : gr_cast(values, x->dtype),
                       x));
}

GR_OP(assign_by, GR_PARAMS(INDEX_PARAMS, GR_INPUT(value, OPERAND)),
      .attrs_size = sizeof(gr_axis_attrs), .decompose = assign_by_decompose);
