/* Finding a gradient that is not finite, in one parallel pass over all of them.
 *
 * Without its sign, a float's bits order as an integer: finite values, then infinity, then NaNs. So
 * the largest such integer in a tensor tells which it holds, and a maximum vectorises. */
#include <math.h>

#include "kernels/cpu/vector/vec.h"

#define LARGEST_BITS(type, without_sign)                                                           \
    static int64_t largest_##type(const type *bits, gr_range range) {                              \
        type largest = 0;                                                                          \
        for (int64_t i = range.begin; i < range.end; i++) {                                        \
            type magnitude = (type)(bits[i] & (without_sign));                                     \
            largest = magnitude > largest ? magnitude : largest;                                   \
        }                                                                                          \
        return largest;                                                                            \
    }
LARGEST_BITS(int16_t, INT16_MAX)
LARGEST_BITS(int32_t, INT32_MAX)
LARGEST_BITS(int64_t, INT64_MAX)

/* Below 0 if all are finite, 0 if one is infinite, and above 0 if one is NaN. */
static int64_t beyond_infinity(const gr_view *x, gr_range range) {
    switch (x->dtype) {
    case GR_FLOAT16: return largest_int16_t(x->data, range) - 0x7c00;
    case GR_BFLOAT16: return largest_int16_t(x->data, range) - 0x7f80;
    case GR_FLOAT32: return largest_int32_t(x->data, range) - 0x7f800000;
    default: return largest_int64_t(x->data, range) - 0x7ff0000000000000;
    }
}

typedef struct job {
    const gr_launch *k;
    _Atomic bool found;
} job;

/* Each part reads the range that it will update next, which leaves that in its core's cache. It
 * goes from the last gradient to the first, so that the update starts on the warmest. */
static void check_part(void *argument, gr_part part) {
    job *j = argument;
    for (int i = j->k->n_in - 1; i >= 0; i--) {
        const gr_view *x = j->k->in[i];
        if (x && beyond_infinity(x, gr_share(gr_count(x), 256, part)) >= 0) j->found = true;
    }
}

static void finite_gradients(const gr_launch *k) {
    job j = {k, false};
    int64_t elements = 0;
    for (int i = 0; i < k->n_in; i++) elements += k->in[i] ? gr_count(k->in[i]) : 0;
    gr_parallel(gr_parts(k, elements), check_part, &j);
    *(bool *)k->out[0]->data = true;
    for (int i = 0; j.found && i < k->n_in; i++) {
        const gr_view *x = k->in[i];
        int64_t excess = x ? beyond_infinity(x, (gr_range){0, gr_count(x)}) : -1;
        if (excess < 0) continue;
        *k->fault = (gr_fault){GR_BAD_GRADIENT, excess ? NAN : INFINITY, i};
        return;
    }
}

GR_CPU_KERNEL(finite_gradients, GR_ONLY(GR_BOOL), finite_gradients);
