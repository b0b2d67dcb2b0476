/* Running extremes and log-sums. Each round doubles the run that an element has taken in. */
#include "runtime/ops/composite.h"

#define RUNNING GR_PARAMS_OF(gr_axis_attrs, GR_INPUT(x, TENSOR), GR_ATTR(gr_axis_attrs, axis, AXIS))

/* The input as outer x length x inner. */
static gr_tensor *lines_of(const gr_call *c) {
    int axis = ((const gr_axis_attrs *)c->attrs)->axis;
    gr_tensor *x = c->in[0];
    return gr_check_axis(&axis, x->rank) ? gr_three_axes(x, axis, x->rank ? axis + 1 : 0)
                                         : gr_poison();
}

/* The element `gap` before each, along the middle axis. The first `gap` stay as they are. */
static gr_tensor *earlier(gr_tensor *x, int64_t gap) {
    return gr_cat(GR_TENSORS(gr_narrow(x, 1, 0, gap), gr_narrow(x, 1, 0, gr_size(x, 1) - gap)), 1);
}

/* Along the middle axis, the last index of the extreme so far. */
static gr_tensor *running_places(gr_tensor *x, bool largest) {
    gr_tensor *places = gr_expand(gr_unsqueeze(gr_iota(gr_size(x, 1), x->device), 1), gr_shape(x));
    x = gr_detach(x);
    size_t mark = gr_pool_begin();
    for (int64_t gap = 1; gap < gr_size(x, 1) && !gr_failed(); gap *= 2) {
        gr_tensor *rival = earlier(x, gap);
        gr_tensor *stays = gr_logical_or((largest ? gr_ge : gr_le)(x, rival), gr_is_nan(x));
        x = gr_where(stays, x, rival);
        places = gr_where(stays, places, earlier(places, gap));
        gr_pool_end_keeping(mark, GR_TENSORS(x, places));
    }
    return gr_contiguous(places);
}

static void return_running(gr_call *c, bool largest) {
    gr_tensor *x = lines_of(c), *places = running_places(x, largest);
    gr_return(c, gr_reshape(gr_gather(x, 1, places), gr_shape(c->in[0])));
    gr_return(c, gr_reshape(places, gr_shape(c->in[0])));
}

static void cummax_decompose(gr_call *c) { return_running(c, true); }
static void cummin_decompose(gr_call *c) { return_running(c, false); }

GR_COMPOSITE(cummax, "The largest value so far along an axis, and its last index from 0.", RUNNING);
GR_COMPOSITE(cummin, "The smallest value so far along an axis, and its last index from 0.",
             RUNNING);

static void logcumsumexp_decompose(gr_call *c) {
    gr_dtype dtype = gr_widen_inputs(c, 1);
    gr_tensor *x = lines_of(c);
    size_t mark = gr_pool_begin();
    for (int64_t gap = 1, length = gr_size(x, 1); gap < length && !gr_failed(); gap *= 2) {
        gr_tensor *pairs = gr_stack(
            GR_TENSORS(gr_narrow(x, 1, 0, length - gap), gr_narrow(x, 1, gap, length - gap)), 0);
        x = gr_cat(GR_TENSORS(gr_narrow(x, 1, 0, gap), gr_logsumexp(pairs, GR_INTS(0), false)), 1);
        gr_pool_end_keeping(mark, (gr_tensors){1, &x});
    }
    gr_return_copy(c, gr_cast(gr_reshape(x, gr_shape(c->in[0])), dtype));
}

GR_COMPOSITE(logcumsumexp, "log(cumsum(exp(x))) along an axis, without overflow.", RUNNING,
             .autocast = GR_FULL_PRECISION);
