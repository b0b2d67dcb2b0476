/* Counting: labels into classes, and values into bins. */
#include <math.h>

#include "runtime/ops/ops.h"

typedef struct count_attrs {
    int64_t num_classes, minlength;
} count_attrs;

/* Enough bins for the largest label, which this must read. A negative label fails later. */
static int64_t bins_for(gr_tensor *labels) {
    if (gr_numel(labels) == 0) return 0;
    double largest = gr_item(gr_largest(gr_as_indices(labels), GR_ALL_AXES, false));
    return (int64_t)fmin(fmax(largest, 0), 0x1p62) + 1;
}

static gr_tensor *one_hot(gr_tensor *labels, int64_t classes) {
    gr_ints shape = gr_shape(labels);
    gr_ints_push(&shape, classes);
    gr_tensor *zeros = gr_expand(gr_full(GR_SCALAR, 0, GR_INT64, labels->device), shape);
    return gr_scatter(zeros, -1, gr_unsqueeze(labels, -1), gr_number(1), false);
}

static void one_hot_decompose(gr_call *c) {
    int64_t classes = ((const count_attrs *)c->attrs)->num_classes;
    if (GR_REQUIRE(classes >= -1, "'num_classes' must not be negative, but is %lld",
                   (long long)classes) &&
        GR_REQUIRE(classes >= 0 || gr_numel(c->in[0]) > 0, "an empty tensor needs 'num_classes'"))
        gr_return(c, one_hot(c->in[0], classes < 0 ? bins_for(c->in[0]) : classes));
}

GR_OP(one_hot, .doc = "Int64 rows that are 1 at each label, from 0, and 0 elsewhere.",
      GR_PARAMS(GR_INPUT(labels, TENSOR),
                GR_ATTR(count_attrs, num_classes, INT, .optional = true, .fallback = -1)),
      .attrs_size = sizeof(count_attrs), .decompose = one_hot_decompose);

static bool check_weights(const gr_tensor *x, const gr_tensor *weights) {
    return GR_REQUIRE(!weights || gr_same_shape(weights, x),
                      "the weights have shape %s but the input has shape %s",
                      gr_shape_text(weights), gr_shape_text(x));
}

gr_tensor *gr_bincount(gr_tensor *x, gr_tensor *weights, int64_t bins) {
    if (!GR_REQUIRE(x->rank == 1, "the input must be a vector, not of shape %s",
                    gr_shape_text(x)) ||
        !check_weights(x, weights))
        return gr_poison();
    gr_dtype dtype = !weights                      ? GR_INT64
                     : gr_is_float(weights->dtype) ? weights->dtype
                                                   : GR_FLOAT64;
    gr_tensor *zeros = gr_expand(gr_full(GR_SCALAR, 0, dtype, x->device), GR_INTS(bins));
    return gr_scatter(zeros, 0, x, weights ? weights : gr_number(1), true);
}

static void bincount_decompose(gr_call *c) {
    int64_t least = ((const count_attrs *)c->attrs)->minlength;
    if (GR_REQUIRE(least >= 0, "'minlength' must not be negative, but is %lld", (long long)least))
        gr_return(c, gr_bincount(c->in[0], c->in[1], gr_max(least, bins_for(c->in[0]))));
}

GR_OP(bincount,
      .doc = "How often each of 0, 1, 2, ... occurs in a vector, or the sum of its weights.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(weights, TENSOR, .optional = true),
                GR_ATTR(count_attrs, minlength, INT, .optional = true)),
      .attrs_size = sizeof(count_attrs), .decompose = bincount_decompose);

enum { USUAL_BINS = 100 };

typedef struct histogram_attrs {
    gr_interval range;
    bool density;
    int64_t bins;
    double min, max;
} histogram_attrs;

/* Over the range, or if that is NaN over the values. One of no width is widened by `margin`. */
static gr_tensor *even_edges(gr_tensor *x, double bins, gr_interval range, double margin) {
    if (!GR_REQUIRE(bins >= 1 && bins < 0x1p53 && bins == trunc(bins),
                    "'bins' must be a whole number from 1, not %g", bins) ||
        !GR_REQUIRE(!isinf(range.low) && !isinf(range.high), "the range %g to %g is not finite",
                    range.low, range.high))
        return gr_poison();
    gr_tensor *low, *high;
    if (isnan(range.low) && gr_numel(x) > 0) {
        gr_tensor *finite = gr_checked_finite(x);
        low = gr_cast(gr_smallest(finite, GR_ALL_AXES, false), GR_FLOAT64);
        high = gr_cast(gr_largest(finite, GR_ALL_AXES, false), GR_FLOAT64);
    } else {
        low = gr_full(GR_SCALAR, isnan(range.low) ? 0 : range.low, GR_FLOAT64, x->device);
        high = gr_full(GR_SCALAR, isnan(range.low) ? 1 : range.high, GR_FLOAT64, x->device);
    }
    gr_tensor *extra = gr_scale(gr_eq(low, high), margin);
    return gr_cast(
        gr_linspace(gr_sub(low, extra), gr_add(high, extra), (int64_t)bins + 1, x->device),
        x->dtype);
}

/* A bin holds its left edge, and the last one its right edge too. All values bisect the edges in
 * step. */
static gr_tensor *fill_bins(gr_tensor *x, gr_tensor *edges, gr_tensor *weights) {
    int64_t bins = gr_numel(edges) - 1;
    gr_tensor *bin = gr_full(gr_shape(x), 0, GR_INT64, x->device);
    for (int64_t left = bins; left > 1; left -= left / 2) {
        size_t mark = gr_pool_begin();
        int64_t half = left / 2;
        gr_tensor *further = gr_shift(bin, (double)half);
        bin = gr_where(gr_ge(x, gr_gather(edges, 0, further)), further, bin);
        gr_pool_end_keeping(mark, (gr_tensors){1, &bin});
    }
    gr_tensor *inside = gr_mul(gr_ge(x, gr_select(edges, 0, 0)), gr_le(x, gr_select(edges, 0, -1)));
    gr_tensor *totals =
        gr_bincount(gr_where(inside, bin, gr_number((double)bins)), weights, bins + 1);
    return gr_narrow(totals, 0, 0, bins);
}

static gr_tensor *values_of(gr_tensor *x) {
    return gr_flat(gr_cast(gr_detach(x), gr_compute_dtype(gr_as_float(x->dtype))));
}

static void histogram_decompose(gr_call *c) {
    const histogram_attrs *a = c->attrs;
    gr_tensor *x = values_of(c->in[0]), *bins = c->in[1], *weight = c->in[2];
    bool even = !bins || bins->is_number;
    if (!check_weights(c->in[0], weight) ||
        !GR_REQUIRE(even || (bins->rank == 1 && bins->shape[0] > 1),
                    "the edges must be a vector of two or more, not of shape %s",
                    gr_shape_text(bins)) ||
        !GR_REQUIRE(even || isnan(a->range.low), "'range' cannot be given together with edges"))
        return;
    gr_tensor *edges = even ? even_edges(x, bins ? bins->number : USUAL_BINS, a->range, 0.5)
                            : gr_clone(gr_cast(gr_detach(bins), x->dtype));
    gr_tensor *totals = fill_bins(x, edges, weight ? gr_flat(gr_cast(weight, GR_FLOAT64)) : NULL);
    if (a->density) {
        int64_t count = gr_numel(totals);
        gr_tensor *widths = gr_sub(gr_narrow(edges, 0, 1, count), gr_narrow(edges, 0, 0, count));
        totals = gr_div(totals, gr_mul(widths, gr_sum(totals, GR_ALL_AXES, false)));
    }
    gr_return(c, gr_cast(totals, gr_as_float(c->in[0]->dtype)));
    gr_return(c, gr_cast(edges, gr_as_float(c->in[0]->dtype)));
}

GR_OP(histogram,
      .doc = "The count in each bin, and the edges. `bins` is their number, or rising edges.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(bins, OPERAND, .optional = true),
                GR_OPTION(histogram_attrs, range, INTERVAL),
                GR_INPUT(weight, TENSOR, .optional = true, .by_name_only = true),
                GR_OPTION(histogram_attrs, density, BOOL)),
      .attrs_size = sizeof(histogram_attrs), .decompose = histogram_decompose);

static void histc_decompose(gr_call *c) {
    const histogram_attrs *a = c->attrs;
    if (!GR_REQUIRE(a->min <= a->max, "'min', %g, must not be above 'max', %g", a->min, a->max))
        return;
    gr_tensor *x = values_of(c->in[0]);
    gr_interval range = a->min == a->max ? (gr_interval){NAN, NAN} : (gr_interval){a->min, a->max};
    gr_return(c, gr_cast(fill_bins(x, even_edges(x, (double)a->bins, range, 1), NULL),
                         gr_as_float(c->in[0]->dtype)));
}

GR_OP(histc,
      .doc = "The counts in even bins from `min` to `max`; if those are equal, over all values.",
      GR_PARAMS(GR_INPUT(x, TENSOR),
                GR_ATTR(histogram_attrs, bins, INT, .optional = true, .fallback = USUAL_BINS),
                GR_ATTR(histogram_attrs, min, NUMBER, .optional = true),
                GR_ATTR(histogram_attrs, max, NUMBER, .optional = true)),
      .attrs_size = sizeof(histogram_attrs), .decompose = histc_decompose);
