/* Helpers for composite ops. */
#include "runtime/ops/composite.h"

#include <math.h>

void gr_cast_inputs(gr_call *c, int count, gr_dtype dtype) {
    for (gr_tensor **x = c->in; x < c->in + count; x++)
        if (*x)
            *x = (*x)->is_number ? gr_full(GR_SCALAR, (*x)->number, dtype, c->device)
                                 : gr_cast(*x, dtype);
}

gr_dtype gr_widen_inputs(gr_call *c, int count) {
    gr_dtype dtype = gr_as_float(gr_common_dtype((gr_tensors){count, c->in}));
    gr_cast_inputs(c, count, gr_compute_dtype(dtype));
    return dtype;
}

bool gr_broadcast_inputs(gr_call *c, int count) {
    gr_ints shape = GR_SCALAR;
    for (int i = 0; i < count; i++) {
        gr_ints so_far = shape;
        if (!GR_REQUIRE(gr_broadcast(&shape, c->in[i]),
                        "shapes %s and %s do not broadcast together", gr_ints_text(so_far),
                        gr_shape_text(c->in[i])))
            return false;
    }
    for (int i = 0; i < count; i++) c->in[i] = gr_expand(c->in[i], shape);
    return !gr_failed();
}

void gr_return_copy(gr_call *c, gr_tensor *y) {
    gr_return(c, y->storage == c->in[0]->storage ? gr_clone(y) : y);
}

gr_tensor *gr_is_finite(gr_tensor *x) { return gr_lt(gr_abs(gr_detach(x)), gr_number(INFINITY)); }

gr_tensor *gr_constant(gr_ints shape, double value, gr_dtype dtype, gr_device device) {
    return gr_expand(gr_full(GR_SCALAR, value, dtype, device), shape);
}

gr_tensor *gr_with_size(gr_tensor *x, int axis, int64_t size) {
    int64_t extra = size - gr_size(x, axis);
    return extra > 0 ? gr_pad_axis(x, axis, 0, extra, 0) : extra ? gr_narrow(x, axis, 0, size) : x;
}

gr_tensor *gr_ramp(int64_t count, gr_device device) {
    return gr_cast(gr_iota(count, device), GR_FLOAT64);
}
