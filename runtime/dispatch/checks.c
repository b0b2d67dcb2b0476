/* The checks that many ops share. */
#include <math.h>

#include "runtime/dispatch/batching.h"
#include "runtime/dispatch/operands.h"

bool gr_check_axis(int *axis, int rank) {
    int axes = rank ? rank : 1;
    if (!GR_REQUIRE(*axis >= -axes && *axis < axes,
                    "axis %lld is out of range for a tensor of %d ax%cs", gr_shown(*axis), rank,
                    rank == 1 ? 'i' : 'e'))
        return false;
    if (*axis < 0) *axis += axes;
    return true;
}

bool gr_check_real_axis(int *axis, const gr_tensor *x) {
    return GR_REQUIRE(x->rank > 0, "a scalar has no axes") && gr_check_axis(axis, x->rank);
}

bool gr_check_axes(gr_ints axes, int rank, unsigned *set) {
    *set = axes.count ? 0 : ~0U;
    for (int i = 0; i < axes.count; i++) {
        int axis = (int)axes.at[i];
        if (!gr_check_axis(&axis, rank) ||
            !GR_REQUIRE(!(*set >> axis & 1), "axis %lld is given twice", gr_shown(axis)))
            return false;
        *set |= 1U << axis;
    }
    *set &= (1U << rank) - 1;
    return true;
}

bool gr_check_position(int64_t *position, const gr_tensor *x, int axis) {
    int64_t size = gr_size(x, axis);
    if (!GR_REQUIRE(*position >= -size && *position < size,
                    "position %lld is out of range for axis %lld of shape %s", gr_shown(*position),
                    gr_shown(axis), gr_shape_text(x)))
        return false;
    if (*position < 0) *position += size;
    return true;
}

bool gr_check_float(const gr_tensor *x, const char *what) {
    return GR_REQUIRE(gr_is_float(x->dtype), "%s must be floating-point, not %s", what,
                      gr_dtype_name(x->dtype));
}

bool gr_check_numbers_fit(gr_dtype dtype, const double *numbers, int64_t count) {
    if (gr_is_float(dtype) || dtype == GR_BOOL) return true;
    double span = ldexp(1, 8 * (int)gr_dtype_size(dtype)),
           least = dtype == GR_UINT8 ? 0 : -span / 2;
    for (const double *n = numbers; n < numbers + count; n++)
        if (!GR_REQUIRE(*n >= least && *n < least + span, "a tensor of %s cannot hold %.15g",
                        gr_dtype_name(dtype), isnan(*n) ? NAN : *n)) /* NAN has no sign */
            return false;
    return true;
}

bool gr_check_holds(gr_dtype dtype, const gr_tensor *value) {
    return !value->is_number || gr_check_numbers_fit(dtype, &value->number, 1);
}

bool gr_check_broadcast(const gr_tensor *x, gr_ints shape) {
    return GR_REQUIRE(gr_broadcasts_to(x, shape), "shape %s does not broadcast to shape %s",
                      gr_shape_text(x), gr_ints_text(shape));
}

bool gr_check_matrices(const gr_tensor *x) {
    return GR_REQUIRE(x->rank >= 2, "expected a matrix or a batch of them, not shape %s",
                      gr_shape_text(x));
}

static void finite_infer(gr_call *c) {
    c->in[0] = gr_contiguous(c->in[0]);
    gr_output(c, gr_shape(c->in[0]), c->in[0]->dtype);
}

static void finite_vjp(gr_vjp *v) { v->grad_in[0] = v->grad_out[0]; }

GR_OP(checked_finite, .infer = finite_infer, .batch = gr_batch_leading, .vjp = finite_vjp);

gr_tensor *gr_checked_finite(gr_tensor *x) { return GR_APPLY(checked_finite, NULL, x); }
