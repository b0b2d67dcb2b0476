/* Binary search, and the ops that are built on it or on sorting to find distinct values. */
#include <math.h>

#include "runtime/ops/index/index.h"

/* Each round tries to move every count on by a smaller power of two. A NaN is largest. */
gr_tensor *gr_search(gr_tensor *sorted, gr_tensor *values, bool right) {
    int64_t length = gr_size(sorted, -1), step = 1;
    gr_tensor *counts = gr_full(gr_shape(values), 0, GR_INT64, sorted->device);
    gr_tensor *is_nan = gr_is_nan(values), *end = gr_number((double)length);
    sorted = gr_detach(sorted);
    while (2 * step <= length) step *= 2;
    size_t mark = gr_pool_begin();
    for (; step > 0 && length > 0 && !gr_failed(); step /= 2) {
        gr_tensor *further = gr_minimum(gr_shift(counts, (double)step), end);
        gr_tensor *passed = gr_gather(sorted, -1, gr_shift(further, -1));
        counts = gr_where((right ? gr_le : gr_lt)(passed, values), further, counts);
        gr_pool_end_keeping(mark, (gr_tensors){1, &counts});
    }
    return gr_where(is_nan, end, counts);
}

static gr_tensor *search_any(gr_tensor *sorted, gr_tensor *values, bool right) {
    if (values->is_number)
        values = gr_full(GR_SCALAR, values->number,
                         gr_is_float(sorted->dtype) ? sorted->dtype : GR_FLOAT64, sorted->device);
    if (sorted->rank == 1)
        return gr_reshape(gr_search(sorted, gr_flat(values), right), gr_shape(values));
    bool fits = sorted->rank > 0 && sorted->rank == values->rank;
    for (int i = 0; fits && i < sorted->rank - 1; i++) fits = sorted->shape[i] == values->shape[i];
    if (!fits)
        return gr_fail("a sorted tensor of shape %s must be a vector, or match values of shape %s "
                       "in all axes but the last",
                       gr_shape_text(sorted), gr_shape_text(values));
    return gr_search(sorted, values, right);
}

static void searchsorted_decompose(gr_call *c) {
    gr_return(c, search_any(c->in[0], c->in[1], *(const bool *)c->attrs));
}

static void bucketize_decompose(gr_call *c) {
    if (GR_REQUIRE(c->in[1]->rank == 1, "the boundaries must be a vector, not of shape %s",
                   gr_shape_text(c->in[1])))
        gr_return(c, search_any(c->in[1], c->in[0], *(const bool *)c->attrs));
}

#define SEARCHING(...)                                                                             \
    GR_PARAMS_OF(bool, __VA_ARGS__, GR_INPUT(right, BOOL, .optional = true, .by_name_only = true))

GR_COMPOSITE(searchsorted,
             "How many of a rising last axis lie below each value; if `right`, below or at it.",
             SEARCHING(GR_INPUT(sorted, TENSOR), GR_INPUT(values, OPERAND)));
GR_COMPOSITE(bucketize,
             "`searchsorted` with its arguments swapped: the bucket of each value, from 0.",
             SEARCHING(GR_INPUT(x, TENSOR), GR_INPUT(boundaries, TENSOR)));

static void isin_decompose(gr_call *c) {
    gr_tensor *x = gr_flat(c->in[0]), *set = gr_flat(gr_detach(c->in[1]));
    set = gr_gather(set, 0, gr_argsort(set, 0, false, gr_numel(set)));
    gr_tensor *found = gr_gt(gr_search(set, x, true), gr_search(set, x, false));
    gr_return(c,
              gr_reshape(*(const bool *)c->attrs ? gr_is_zero(found) : found, gr_shape(c->in[0])));
}

GR_COMPOSITE(isin,
             "Whether each element is among those of `set`; with `invert`, whether it is not.",
             GR_PARAMS_OF(bool, GR_INPUT(x, TENSOR), GR_INPUT(set, TENSOR),
                          GR_INPUT(invert, BOOL, .optional = true, .by_name_only = true)));

/* ---- The indices of a triangle ---- */

/* Row i has i + offset + 1 elements on or below the diagonal, held between 0 and `columns`. */
static double count_below(double rows, double columns, double offset) {
    double first = fmin(fmax(-offset, 0), rows),
           full = fmin(fmax(columns - offset - 1, first), rows);
    return (full - first) * (first + full + 2 * offset + 1) / 2 + (rows - full) * columns;
}

gr_tensor *gr_triangle_indices(int64_t rows, int64_t columns, int64_t offset, bool upper,
                               gr_device device) {
    double all = (double)rows * (double)columns;
    if (rows < 0 || columns < 0 || all >= 0x1p50)
        return gr_fail("there is no matrix of %lld by %lld", (long long)rows, (long long)columns);
    offset = gr_min(gr_max(offset - upper, -rows), columns);
    double below = count_below((double)rows, (double)columns, (double)offset);
    gr_tensor *width = gr_number((double)columns);
    gr_tensor *edges =
        gr_clamp(gr_shift(gr_iota(rows, device), (double)offset + 1), gr_number(0), width);
    gr_tensor *ends = gr_cumsum(upper ? gr_sub(width, edges) : edges, 0);
    gr_tensor *numbers = gr_iota((int64_t)(upper ? all - below : below), device);
    gr_tensor *row = gr_search(ends, numbers, true);
    gr_tensor *column = gr_add(numbers, gr_gather(gr_sub(upper ? width : edges, ends), 0, row));
    return gr_stack(GR_TENSORS(row, column), 0);
}

typedef struct triangle_attrs {
    int64_t rows, columns, offset;
    gr_device device;
} triangle_attrs;

static void return_triangle(gr_call *c, bool upper) {
    const triangle_attrs *a = c->attrs;
    gr_return(c, gr_triangle_indices(a->rows, a->columns, a->offset, upper, a->device));
}

static void tril_indices_decompose(gr_call *c) { return_triangle(c, false); }
static void triu_indices_decompose(gr_call *c) { return_triangle(c, true); }

#define OF_TRIANGLE                                                                                \
    GR_PARAMS_OF(triangle_attrs, GR_ATTR(triangle_attrs, rows, INT),                               \
                 GR_ATTR(triangle_attrs, columns, INT),                                            \
                 GR_ATTR(triangle_attrs, offset, INT, .optional = true),                           \
                 GR_OPTION(triangle_attrs, device, DEVICE, .fallback = GR_CPU))

GR_COMPOSITE(tril_indices,
             "The rows, and then the columns, of what `tril` keeps. They count from 0.",
             OF_TRIANGLE);
GR_COMPOSITE(triu_indices,
             "The rows, and then the columns, of what `triu` keeps. They count from 0.",
             OF_TRIANGLE);

/* ---- Distinct values ---- */

typedef struct unique_attrs {
    bool sorted; /* accepted for PyTorch's sake: the result always is */
    bool return_inverse, return_counts;
    int axis;
} unique_attrs;

/* Stable sorts by each column, from the last, leave the rows in dictionary order. */
static gr_tensor *order_of_rows(gr_tensor *rows, bool sorts) {
    gr_tensor *order = gr_iota(gr_size(rows, 0), rows->device);
    size_t mark = gr_pool_begin();
    for (int64_t i = sorts ? gr_size(rows, 1) - 1 : -1; i >= 0 && !gr_failed(); i--) {
        gr_tensor *column = gr_gather(gr_select(rows, 1, i), 0, order);
        order = gr_gather(order, 0, gr_argsort(column, 0, false, gr_numel(order)));
        gr_pool_end_keeping(mark, (gr_tensors){1, &order});
    }
    return order;
}

static void return_distinct(gr_call *c, bool sorts) {
    const unique_attrs *a = c->attrs;
    bool flat = a->axis == GR_NO_AXIS;
    int axis = flat ? 0 : a->axis;
    gr_tensor *x = gr_detach(flat ? gr_flat(c->in[0]) : c->in[0]);
    if (!gr_check_real_axis(&axis, x)) return;
    int64_t count = x->shape[axis], pairs = gr_max(count - 1, 0);
    gr_tensor *rows =
        gr_reshape(gr_move_axis(x, axis, 0), GR_INTS(count, gr_numel(x) / gr_max(count, 1)));
    gr_tensor *order = order_of_rows(rows, sorts);
    rows = gr_index_select(rows, 0, order);
    gr_tensor *differences =
        gr_ne(gr_narrow(rows, 0, count - pairs, pairs), gr_narrow(rows, 0, 0, pairs));
    gr_tensor *is_first = gr_pad_axis(gr_gt(gr_sum(differences, GR_INTS(1), false), gr_number(0)),
                                      0, count - pairs, 0, 1);
    gr_tensor *firsts = gr_true_places(is_first), *groups = gr_shift(gr_cumsum(is_first, 0), -1);
    gr_return(c, gr_index_select(x, axis, gr_gather(order, 0, firsts)));
    if (a->return_inverse)
        gr_return(c, gr_reshape(gr_scatter(groups, 0, order, groups, false),
                                flat ? gr_shape(c->in[0]) : GR_INTS(count)));
    if (a->return_counts) gr_return(c, gr_bincount(groups, NULL, gr_numel(firsts)));
}

static void unique_decompose(gr_call *c) { return_distinct(c, true); }
static void unique_consecutive_decompose(gr_call *c) { return_distinct(c, false); }

#define DISTINCT                                                                                   \
    GR_INPUT(x, TENSOR), GR_OPTION(unique_attrs, return_inverse, BOOL),                            \
        GR_OPTION(unique_attrs, return_counts, BOOL),                                              \
        GR_OPTION(unique_attrs, axis, AXIS, .fallback = GR_NO_AXIS)

GR_COMPOSITE(unique,
             "The distinct values, or slices along an axis, in order. It may also give each one's "
             "index among those, and their counts.",
             GR_PARAMS_OF(unique_attrs, DISTINCT,
                          GR_OPTION(unique_attrs, sorted, BOOL, .fallback = true)));
GR_COMPOSITE(unique_consecutive,
             "As `unique`, but it joins only equal neighbours, and does not sort.",
             GR_PARAMS_OF(unique_attrs, DISTINCT));
