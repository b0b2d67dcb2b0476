/* ONNX's operators that gather, scatter or select by tensors. */
#include <stdlib.h>

#include "runtime/io/onnx/operators.h"

static gr_tensor *gather(gr_onnx_call *c) {
    gr_tensor *x = IN(0);
    int axis = gr_onnx_axis(WHOLE("axis", 0), x->rank);
    const gr_tensor *given = c->given.at[1];
    if (given->rank == 0 && gr_onnx_is_known(c, 1))
        return OP(select, x, axis, gr_onnx_input_number(c, 1, 0));
    gr_ints shape = gr_onnx_sizes(x, 0, axis);
    for (int i = 0; i < given->rank; i++) gr_ints_push(&shape, given->shape[i]);
    for (int i = axis + 1; i < x->rank; i++) gr_ints_push(&shape, x->shape[i]);
    return OP(reshape,
              OP(index_select, x, axis, OP(flatten, gr_onnx_indices(IN(1), gr_size(x, axis)))),
              shape);
}

static gr_tensor *gather_elements(gr_onnx_call *c) {
    int axis = gr_onnx_axis(WHOLE("axis", 0), IN(0)->rank);
    return OP(gather, IN(0), axis, gr_onnx_indices(IN(1), gr_size(IN(0), axis)));
}

static gr_tensor *scatter(const gr_onnx_call *c, gr_tensor *x, int axis, gr_tensor *indices,
                          gr_tensor *updates) {
    if (IS("reduction", "none")) return OP(scatter, x, axis, indices, updates);
    const char *how = IS("reduction", "add")   ? "sum"
                      : IS("reduction", "mul") ? "prod"
                      : IS("reduction", "max") ? "amax"
                                               : "amin";
    return OP(scatter_reduce, x, axis, indices, updates, how);
}

static gr_tensor *scatter_elements(gr_onnx_call *c) {
    int axis = gr_onnx_axis(WHOLE("axis", 0), IN(0)->rank);
    return scatter(c, IN(0), axis, gr_onnx_indices(IN(1), gr_size(IN(0), axis)), IN(2));
}

/* The last axis of `indices` has a position along each axis of x from `first` on. This gives the
 * row that those name, once all the axes so far are joined. Looking each one up checks it on the
 * device. */
static gr_tensor *rows_at(const gr_tensor *x, gr_tensor *indices, int first) {
    int64_t depth = gr_size(indices, -1);
    if (!GR_REQUIRE(first >= 0 && first < indices->rank && first + depth <= x->rank,
                    "indices of shape %s do not fit data of shape %s", gr_shape_text(indices),
                    gr_shape_text(x)))
        return gr_poison();
    gr_ints shape = gr_onnx_sizes(indices, 0, indices->rank - 1),
            batches = gr_onnx_sizes(x, 0, first);
    gr_tensor *rows = gr_onnx_iota(gr_product_of(x->shape, first), x->device);
    for (int i = first; i < shape.count; i++) gr_ints_push(&batches, 1);
    rows = OP(flatten, OP(expand, OP(reshape, rows, batches), shape));
    for (int i = 0; i < depth; i++) {
        int64_t size = x->shape[first + i];
        gr_tensor *positions = OP(flatten, gr_onnx_indices(OP(select, indices, -1, i), size));
        rows = OP(add, OP(mul, rows, size),
                  OP(index_select, gr_onnx_iota(size, x->device), 0, positions));
    }
    return rows;
}

static gr_tensor *gather_nd(gr_onnx_call *c) {
    gr_tensor *x = IN(0), *indices = IN(1),
              *rows = rows_at(x, indices, (int)WHOLE("batch_dims", 0));
    if (gr_failed()) return rows;
    int end = (int)(WHOLE("batch_dims", 0) + gr_size(indices, -1));
    gr_ints shape = gr_onnx_sizes(indices, 0, indices->rank - 1);
    for (int axis = end; axis < x->rank; axis++) gr_ints_push(&shape, x->shape[axis]);
    return OP(reshape, OP(index_select, gr_onnx_matrix(x, end), 0, rows), shape);
}

static gr_tensor *scatter_nd(gr_onnx_call *c) {
    gr_tensor *x = IN(0), *rows = rows_at(x, IN(1), 0),
              *matrix = gr_onnx_matrix(x, (int)gr_size(IN(1), -1));
    gr_ints shape = GR_INTS(gr_numel(rows), gr_size(matrix, 1));
    return OP(
        reshape,
        scatter(c, matrix, 0, OP(expand, OP(unsqueeze, rows, 1), shape), OP(reshape, IN(2), shape)),
        gr_shape(x));
}

static gr_tensor *tensor_scatter(gr_onnx_call *c) {
    gr_tensor *cache = IN(0), *update = IN(1);
    int axis = gr_onnx_axis(WHOLE("axis", -2), cache->rank);
    gr_tensor *places =
        gr_onnx_along(gr_onnx_iota(gr_size(update, axis), c->device), axis, cache->rank);
    if (IN(2)) places = OP(add, places, gr_onnx_along(IN(2), 0, cache->rank));
    if (IS("mode", "circular")) places = OP(remainder, places, gr_size(cache, axis));
    return OP(scatter, cache, axis, OP(expand, places, gr_shape(update)), update);
}

static gr_tensor *reverse_sequence(gr_onnx_call *c) {
    gr_tensor *x = IN(0);
    int time = gr_onnx_axis(WHOLE("time_axis", 0), x->rank),
        batch = gr_onnx_axis(WHOLE("batch_axis", 1), x->rank);
    gr_tensor *steps = gr_onnx_along(gr_onnx_iota(gr_size(x, time), c->device), time, x->rank);
    gr_tensor *last = OP(sub, gr_onnx_along(IN(1), batch, x->rank), 1);
    return OP(gather, x, time,
              OP(expand, OP(where, OP(le, steps, last), OP(sub, last, steps), steps), gr_shape(x)));
}

/* ---- Results whose shapes depend on values ---- */

static gr_tensor *nonzero(gr_onnx_call *c) { return OP(t, OP(nonzero, IN(0))); }

static gr_tensor *compress(gr_onnx_call *c) {
    bool is_flat = isnan(NUMBER("axis", NAN));
    return OP(index_select, is_flat ? OP(flatten, IN(0)) : IN(0), WHOLE("axis", 0),
              OP(flatten, OP(nonzero, IN(1))));
}

static gr_tensor *unique(gr_onnx_call *c) {
    gr_tensor *x = isnan(NUMBER("axis", NAN)) ? OP(flatten, IN(0)) : IN(0);
    int axis = gr_onnx_axis(WHOLE("axis", 0), x->rank);
    gr_tensors found = OPS(unique, x, NAMED(axis, axis), NAMED(return_inverse, FLAG(true)),
                           NAMED(return_counts, FLAG(true)));
    gr_tensor *values = gr_onnx_result(found, 0), *inverse = gr_onnx_result(found, 1),
              *counts = gr_onnx_result(found, 2);
    gr_tensor *firsts =
        OP(scatter_reduce, counts, 0, inverse, gr_onnx_iota(gr_size(x, axis), c->device), "amin",
           NAMED(include_self, FLAG(false)));
    gr_tensor *order =
        WHOLE("sorted", 1) ? gr_onnx_iota(gr_numel(firsts), c->device) : OP(argsort, firsts);
    c->out.at[1] = OP(index_select, firsts, 0, order);
    c->out.at[2] = OP(index_select, OP(argsort, order), 0, inverse);
    c->out.at[3] = OP(index_select, counts, 0, order);
    return OP(index_select, values, axis, order);
}

/* The length that two boxes share along one axis. A box is two corners, or a centre and sizes. */
static double shared_length(const double *a, const double *b, bool is_centred) {
    if (is_centred)
        return fmax(fmin(a[0] + a[2] / 2, b[0] + b[2] / 2) - fmax(a[0] - a[2] / 2, b[0] - b[2] / 2),
                    0);
    return fmax(fmin(fmax(a[0], a[2]), fmax(b[0], b[2])) - fmax(fmin(a[0], a[2]), fmin(b[0], b[2])),
                0);
}

static double shared_area(const double *a, const double *b, bool is_centred) {
    return shared_length(a, b, is_centred) * shared_length(a + 1, b + 1, is_centred);
}

static bool overlaps(const double *a, const double *b, bool is_centred, double threshold) {
    double both = shared_area(a, b, is_centred);
    return (float)(both / (shared_area(a, a, is_centred) + shared_area(b, b, is_centred) - both)) >
           threshold;
}

static int by_score(const void *first, const void *second, void *scores) {
    int64_t i = *(const int64_t *)first, j = *(const int64_t *)second;
    double a = ((const double *)scores)[i], b = ((const double *)scores)[j];
    if (a != b) return a > b ? -1 : 1;
    return i < j ? -1 : 1;
}

/* Greedy, on the host. Each result is a batch, a class and a box. */
static gr_tensor *non_max_suppression(gr_onnx_call *c) {
    const gr_tensor *given = c->given.at[1];
    int64_t classes = gr_size(given, 1), count = gr_size(given, 2), kept = 0;
    if (given->rank != 3 || !gr_has_shape(c->given.at[0], GR_INTS(given->shape[0], count, 4)))
        return gr_fail("the shapes of the boxes and the scores do not fit");
    gr_onnx_values boxes = gr_onnx_read_input(c, 0, GR_FLOAT64),
                   scores = gr_onnx_read_input(c, 1, GR_FLOAT64);
    double most = gr_onnx_input_number(c, 2, 0), threshold = gr_onnx_input_number(c, 3, 0),
           least = gr_onnx_input_number(c, 4, -INFINITY);
    bool is_centred = WHOLE("center_point_box", 0);
    int64_t *order = gr_scratch((size_t)scores.count + 1, sizeof *order),
            (*found)[3] = gr_scratch((size_t)scores.count + 1, sizeof *found);
    for (int64_t row = 0; !gr_failed() && row * count < scores.count; row++) {
        const double *own = boxes.real + row / classes * count * 4;
        int64_t candidates = 0, first = kept;
        for (int64_t i = 0; i < count; i++)
            if (scores.real[row * count + i] > least) order[candidates++] = i;
        qsort_r(order, (size_t)candidates, sizeof *order, by_score, scores.real + row * count);
        for (int64_t i = 0; i < candidates && (double)(kept - first) < most; i++) {
            int64_t j = first;
            while (j < kept &&
                   !overlaps(own + 4 * found[j][2], own + 4 * order[i], is_centred, threshold))
                j++;
            if (j < kept) continue;
            found[kept][0] = row / classes;
            found[kept][1] = row % classes;
            found[kept][2] = order[i];
            kept++;
        }
    }
    return gr_onnx_upload(c, found, GR_INTS(kept, 3), GR_INT64);
}

#define REDUCTION "reduction=none|add|mul|max|min"
enum { BY_VALUES = GR_ONNX_SHAPED_BY_VALUES };

const gr_onnx_operator gr_onnx_indexing[] = {
    {"Gather", gather, 2, 2, "axis"},
    {"GatherElements", gather_elements, 2, 2, "axis"},
    {"GatherND", gather_nd, 2, 2, "batch_dims"},
    {"Scatter", scatter_elements, 3, 3, "axis reduction=none"},
    {"ScatterElements", scatter_elements, 3, 3, "axis " REDUCTION},
    {"ScatterND", scatter_nd, 3, 3, REDUCTION},
    {"TensorScatter", tensor_scatter, 2, 3, "axis mode=linear|circular"},
    {"ReverseSequence", reverse_sequence, 2, 2, "batch_axis time_axis"},
    {"NonZero", nonzero, 1, .traits = BY_VALUES},
    {"Compress", compress, 2, 2, "axis", .traits = BY_VALUES},
    {"Unique", unique, 1, 1, "axis sorted", .outputs = 4, .traits = BY_VALUES},
    {"NonMaxSuppression", non_max_suppression, 2, 5, "center_point_box=0|1", .fixed = FROM(2),
     .traits = BY_VALUES},
    {0},
};
