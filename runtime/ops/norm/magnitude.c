/* Scaling values so that their squares stay in range. */
#include "runtime/ops/norm/magnitude.h"

#include <float.h>
#include <math.h>

#include "kernels/attrs/attrs.h"
#include "runtime/dispatch/node.h"
#include "runtime/ops/elementwise/elementwise.h"
#include "runtime/ops/reduce/reduce.h"

GR_OP(binade, .infer = gr_infer_float, .elementwise = true);

gr_tensor *gr_binade(gr_tensor *x) { return GR_APPLY(binade, NULL, gr_detach(x)); }

double gr_largest_finite(gr_dtype dtype) { return dtype == GR_FLOAT64 ? DBL_MAX : FLT_MAX; }

static void squares_infer(gr_call *c) {
    c->dtype = c->in[0]->dtype;
    gr_output(c, GR_INTS(gr_size(c->in[0], 0), gr_size(c->in[0], 2)), GR_FLOAT64);
}

static void squares_decompose(gr_call *c) {
    gr_tensor *x = gr_cast(c->in[0], GR_FLOAT64);
    if (((const gr_squares_attrs *)c->attrs)->centred) x = gr_sub(x, gr_mean(x, GR_INTS(1), true));
    gr_return(c, gr_sum(gr_square(x), GR_INTS(1), false));
}

GR_OP(squares_middle, .decompose = squares_decompose, .attrs_size = sizeof(gr_squares_attrs),
      .infer = squares_infer, GR_BATCH_FIRST(GR_IN(0)), .never_faults = true);

gr_tensor *gr_fused_squares(gr_tensor *x, gr_ints axes, bool centred) {
    unsigned reduced;
    if (gr_failed() || !gr_check_axes(axes, x->rank, &reduced)) return gr_poison();
    if (x->dtype != GR_FLOAT32 || x->rank == 0 || gr_numel(x) == 0 || !gr_is_contiguous(x) ||
        gr_wants_grad(GR_TENSORS(x)))
        return NULL;
    int first = __builtin_ctz(reduced), end = first + __builtin_popcount(reduced);
    if (reduced >> end) return NULL; /* the axes are not neighbours */
    gr_tensor *sums =
        GR_APPLY(squares_middle, &(gr_squares_attrs){centred}, gr_three_axes(x, first, end));
    return gr_reshape(sums, gr_reduced_shape(x, reduced, true));
}

static gr_tensor *as_float64(gr_tensor *x) { return gr_cast(gr_detach(x), GR_FLOAT64); }

/* The origin is the point of the values' range that is nearest to 0. Subtracting it cannot
 * overflow, and is exact where they are close together; their mean then keeps all its digits. */
gr_scaled gr_scaled_distances(gr_tensor *x, gr_ints axes, bool centred, double least, double most) {
    gr_tensor *values = gr_detach(x), *zero = gr_number(0);
    bool empty = gr_numel(x) == 0;
    gr_tensor *high = empty ? gr_sum(values, axes, true) : gr_largest(values, axes, true);
    gr_tensor *low = empty ? high : gr_smallest(values, axes, true);
    gr_tensor *origin = centred ? gr_minimum(gr_maximum(low, zero), high) : zero;
    gr_tensor *extent = gr_maximum(gr_sub(high, origin), gr_sub(origin, low));
    gr_tensor *scale = gr_binade(gr_clamp(extent, gr_number(least), gr_number(most)));
    if (!centred)
        return (gr_scaled){gr_div(x, scale), scale, as_float64(gr_constant_like(scale, 0))};
    gr_tensor *scaled = gr_div(gr_sub(x, origin), scale), *mean = gr_mean(scaled, axes, true);
    return (gr_scaled){gr_sub(scaled, mean), scale,
                       gr_add(as_float64(origin), gr_mul(as_float64(mean), scale))};
}

gr_standardized gr_standardized_of(gr_tensor *x, gr_ints axes, bool centred, double eps) {
    gr_scaled s = gr_scaled_distances(x, axes, centred, sqrt(eps), INFINITY);
    gr_tensor *variance = gr_mean(gr_square(s.distance), axes, true), *scale = as_float64(s.scale);
    gr_tensor *floor = gr_cast(gr_div(gr_div(gr_number(eps), scale), scale), x->dtype);
    gr_tensor *deviation = gr_sqrt(gr_add(variance, floor));
    return (gr_standardized){gr_div(s.distance, deviation), gr_mul(deviation, s.scale), s.mean,
                             gr_mul(gr_mul(as_float64(variance), scale), scale)};
}
