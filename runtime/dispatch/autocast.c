/* Mixed precision: converting an op's inputs as its descriptor's `autocast` asks. */
#include "runtime/dispatch/autocast.h"

#include "runtime/core/context.h"
#include "runtime/dispatch/operands.h"

gr_dtype gr_autocast(void) { return gr_current_context()->autocast; }

gr_dtype gr_set_autocast(gr_dtype dtype) {
    gr_dtype previous = gr_autocast();
    gr_current_context()->autocast = gr_is_half(dtype) ? dtype : GR_NO_DTYPE;
    return previous;
}

/* The conversions are recorded, so a gradient reaches each input in the input's own dtype. */
void gr_autocast_inputs(gr_call *c) {
    if (gr_autocast() == GR_NO_DTYPE || c->target || gr_failed()) return;
    gr_dtype dtype = c->op->autocast == GR_LOW_PRECISION ? gr_autocast() : GR_FLOAT32;
    for (int i = 0; i < c->n_in && c->op->autocast != GR_FOLLOWS_INPUTS; i++) {
        const gr_tensor *x = c->in[i];
        if (x && !x->is_number && (x->dtype == GR_FLOAT32 || gr_is_half(x->dtype)))
            c->in[i] = gr_cast(c->in[i], dtype);
    }
}
