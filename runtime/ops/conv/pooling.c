/* Max, sum and average pooling. Kernels take and give images channels-last. */
#include <math.h>

#include "runtime/dispatch/interceptor.h"
#include "runtime/ops/conv/window.h"

static gr_ints pooled_shape(const gr_tensor *x, const gr_window *w) {
    return gr_spatial_shape(gr_size(x, 0), gr_size(x, 1), w->out, w->rank);
}

/* batch x channels x 1 x positions */
static gr_tensor *one_per_patch(gr_tensor *y, const gr_window *w) {
    return gr_reshape(y, GR_INTS(gr_size(y, 0), gr_size(y, 1), 1, gr_product_of(w->out, w->rank)));
}

static gr_ints patches_shape(const gr_tensor *y, const gr_window *w) {
    return GR_INTS(gr_size(y, 0), gr_size(y, 1), gr_product_of(w->size, w->rank),
                   gr_product_of(w->out, w->rank));
}

static void pool_infer(gr_call *c) {
    const gr_window *w = c->attrs;
    c->in[0] = gr_channels_last(c->in[0]);
    gr_output_spatial(c, gr_size(c->in[0], 1), w->out, w->rank, c->in[0]->dtype);
}

static void unpool_infer(gr_call *c) {
    const gr_window *w = c->attrs;
    c->in[0] = gr_channels_last(c->in[0]);
    gr_output_spatial(c, gr_size(c->in[0], 1), w->in, w->rank, c->in[0]->dtype);
}

/* ---- The largest of each window. The hidden output is the first tap that holds it. ---- */

static void window_max_grad_decompose(gr_call *c) {
    const gr_window *w = c->attrs;
    gr_tensor *g = one_per_patch(c->in[0], w);
    gr_tensor *zeros = gr_expand(gr_full(GR_SCALAR, 0, g->dtype, g->device), patches_shape(g, w));
    gr_return(c, gr_merge_patches(gr_scatter(zeros, 2, one_per_patch(c->in[1], w), g, false), w));
}

GR_OP(window_max_grad, .attrs_size = sizeof(gr_window), .infer = unpool_infer,
      GR_BATCH_FIRST(GR_ALL_IN), .decompose = window_max_grad_decompose);

static void window_max_infer(gr_call *c) {
    pool_infer(c);
    if (!gr_failed()) gr_output_like(c, c->out[0], GR_INT32);
}

static void window_max_decompose(gr_call *c) {
    gr_tensor *patches = gr_patches(c->in[0], c->attrs, -INFINITY);
    gr_return(c, gr_reshape(gr_gather(patches, 2, gr_argmax(patches, 2, true)),
                            pooled_shape(c->in[0], c->attrs)));
}

static void window_max_vjp(gr_vjp *v) {
    v->grad_in[0] = GR_APPLY(window_max_grad, v->attrs, v->grad_out[0], v->out[1]);
}

GR_OP(window_max, .attrs_size = sizeof(gr_window), .infer = window_max_infer,
      GR_BATCH_FIRST(GR_IN(0)), .decompose = window_max_decompose, .vjp = window_max_vjp,
      .saves = GR_OUT(1), .hidden = 1, .never_faults = true);

gr_tensor *gr_window_max(gr_tensor *x, const gr_window *w) { return GR_APPLY(window_max, w, x); }

static void window_sum_grad_decompose(gr_call *c) {
    gr_tensor *g = one_per_patch(c->in[0], c->attrs);
    gr_return(c, gr_merge_patches(gr_expand(g, patches_shape(g, c->attrs)), c->attrs));
}

GR_OP(window_sum_grad, .attrs_size = sizeof(gr_window), .infer = unpool_infer,
      GR_BATCH_FIRST(GR_IN(0)), .decompose = window_sum_grad_decompose);

static void window_sum_decompose(gr_call *c) {
    gr_return(c, gr_reshape(gr_sum(gr_patches(c->in[0], c->attrs, 0), GR_INTS(2), false),
                            pooled_shape(c->in[0], c->attrs)));
}

static void window_sum_vjp(gr_vjp *v) {
    v->grad_in[0] = GR_APPLY(window_sum_grad, v->attrs, v->grad_out[0]);
}

GR_OP(window_sum, .attrs_size = sizeof(gr_window), .infer = pool_infer, GR_BATCH_FIRST(GR_IN(0)),
      .decompose = window_sum_decompose, .vjp = window_sum_vjp, .never_faults = true);

gr_tensor *gr_window_sum(gr_tensor *x, const gr_window *w) { return GR_APPLY(window_sum, w, x); }

typedef struct pool_attrs {
    gr_window_spec spec;
    bool count_include_pad, return_indices;
} pool_attrs;

static bool fit_pool(gr_window *w, gr_window_spec *spec, const gr_tensor *x) {
    if (spec->stride.count == 0) spec->stride = spec->size;
    if (!gr_fit_window(w, spec, x, x->rank - 2)) return false;
    for (int i = 0; i < w->rank; i++) {
        if (!GR_REQUIRE(2 * w->before[i] <= w->size[i],
                        "a padding of %lld is more than half of the window, %lld",
                        (long long)w->before[i], (long long)w->size[i]))
            return false;
        if (gr_interceptor) continue; /* an exporter needs the same window for every size */
        /* In ceil mode a lone window may be any amount too long. Its spare taps would cost time. */
        w->size[i] = gr_min(w->size[i], gr_ceil_div(w->in[i] + 2 * w->before[i], w->dilation[i]));
    }
    return true;
}

static gr_tensor *largest(gr_call *c, gr_tensor *x) {
    gr_window w;
    if (!fit_pool(&w, c->attrs, x)) return gr_poison();
    return gr_cast(gr_window_max(gr_cast(x, gr_compute_dtype(x->dtype)), &w), x->dtype);
}

gr_tensor *gr_places_of_largest(gr_tensor *x, gr_tensor *places, const int64_t *sizes) {
    gr_tensor *values = gr_index_select(gr_three_axes(gr_detach(x), 1, 2), 2, places);
    gr_tensor *best = gr_gather(gr_expand(places, gr_shape(values)), 2, gr_argmax(values, 2, true));
    return gr_reshape(best, gr_spatial_shape(gr_size(x, 0), gr_size(x, 1), sizes, x->rank - 2));
}

/* A tap in the padding reads the window's first real place instead. */
static gr_tensor *places_of_largest(gr_call *c, gr_tensor *x) {
    gr_window w;
    if (!fit_pool(&w, c->attrs, x)) return gr_poison();
    int64_t count = gr_product_of(w.in, w.rank);
    gr_tensor *image = gr_reshape(gr_iota(count, x->device), gr_spatial_shape(1, 1, w.in, w.rank));
    gr_tensor *places = gr_rows(gr_patches(image, &w, (double)count)),
              *last = gr_number((double)count - 1);
    gr_tensor *first = gr_minimum(gr_smallest(places, GR_INTS(0), true), last);
    return gr_places_of_largest(x, gr_where(gr_le(places, last), places, first), w.out);
}

static gr_tensor *summed(gr_call *c, gr_tensor *x) {
    gr_window w;
    if (!fit_pool(&w, c->attrs, x)) return gr_poison();
    gr_tensor *sums = gr_window_sum(gr_cast(x, gr_compute_dtype(x->dtype)), &w);
    return gr_is_half(x->dtype) ? gr_cast(sums, x->dtype) : sums;
}

/* How many elements each window averages. What hangs over the padding's end never counts. */
static gr_tensor *window_counts(const gr_tensor *x, gr_window w, const pool_attrs *a) {
    bool uniform = !a->spec.ceil_mode;
    for (int i = 0; i < w.rank; i++) {
        if (a->count_include_pad) {
            w.in[i] += 2 * w.before[i];
            w.before[i] = 0;
        }
        uniform &= w.before[i] == 0;
    }
    if (uniform) return gr_number((double)gr_product_of(w.size, w.rank));
    return gr_window_sum(gr_full(gr_spatial_shape(1, 1, w.in, w.rank), 1, x->dtype, x->device), &w);
}

static gr_tensor *averaged(gr_call *c, gr_tensor *x) {
    gr_window w;
    if (!gr_check_float(x, "the input") || !fit_pool(&w, c->attrs, x)) return gr_poison();
    gr_tensor *sums = gr_window_sum(gr_widen(x), &w);
    return gr_failed() ? sums : gr_cast(gr_div(sums, window_counts(sums, w, c->attrs)), x->dtype);
}

static void max_pool(gr_call *c, int rank) {
    gr_return_spatial(c, rank, largest);
    if (((const pool_attrs *)c->attrs)->return_indices)
        gr_return_spatial(c, rank, places_of_largest);
}

static void avg_pool(gr_call *c, int rank) { gr_return_spatial(c, rank, averaged); }
static void sum_pool_decompose(gr_call *c) { gr_return_spatial(c, 0, summed); }

#define POOL_PARAMS                                                                                \
    GR_INPUT(x, TENSOR), GR_INPUT(kernel_size, INTS, .offset = offsetof(gr_window_spec, size)),    \
        GR_ATTR(gr_window_spec, stride, INTS, .optional = true),                                   \
        GR_OPTION(gr_window_spec, padding, INTS), GR_OPTION(gr_window_spec, ceil_mode, BOOL)

GR_SPATIAL_OPS(max_pool,
               "The largest value in each window. The stride defaults to the window's size.",
               GR_PARAMS(POOL_PARAMS, GR_OPTION(gr_window_spec, dilation, INTS),
                         GR_OPTION(pool_attrs, return_indices, BOOL)),
               .attrs_size = sizeof(pool_attrs));
GR_SPATIAL_OPS(avg_pool, "The mean of each window. The stride defaults to the window's size.",
               GR_PARAMS(POOL_PARAMS,
                         GR_OPTION(pool_attrs, count_include_pad, BOOL, .fallback = true)),
               .attrs_size = sizeof(pool_attrs));
GR_OP(sum_pool, .doc = "The sum of each window. The stride defaults to the window's size.",
      GR_PARAMS(POOL_PARAMS), .attrs_size = sizeof(pool_attrs), .decompose = sum_pool_decompose);
