/* Mixed precision: converting an op's inputs as its descriptor's `autocast` asks. */
#include "runtime/dispatch/autocast.h"

#include "runtime/core/context.h"
#include "runtime/core/gpu.h"
#include "runtime/core/tracing.h"
#include "runtime/dispatch/operands.h"

gr_dtype gr_autocast(void) { return gr_current_context()->autocast; }

gr_dtype gr_set_autocast(gr_dtype dtype) {
    gr_dtype previous = gr_autocast();
    gr_current_context()->autocast = gr_is_half(dtype) ? dtype : GR_NO_DTYPE;
    return previous;
}

/* ---- Lowering a tensor once for each of its versions ----
 *
 * On a GPU a storage keeps its half-precision copy. So a weight is cast once for each update,
 * however often it is used, and an activation once for all the layers that read it. */

static bool is_current(const gr_storage *source, gr_dtype dtype) {
    const gr_storage *copy = source->lowered;
    /* A replay would not repeat a cast from before its trace. A copy is written once, as it is
     * made. */
    return copy && source->lowered_version == source->version && source->lowered_dtype == dtype &&
           copy->version == 0 && !(gr_tracing() && gr_predates_trace(copy));
}

/* The input fills its storage, and the result lies in the copy just as that does. */
static void lowered_infer(gr_call *c) {
    gr_dtype dtype = *(const gr_dtype *)c->attrs;
    gr_storage *source = c->in[0]->storage;
    if (!is_current(source, dtype)) {
        gr_storage_release(source->lowered);
        source->lowered = NULL;
        gr_tensor *copy = gr_cast(gr_detach(c->in[0]), dtype);
        if (gr_failed()) return;
        source->lowered = gr_storage_retain(copy->storage);
        source->lowered_version = source->version;
        source->lowered_dtype = dtype;
    }
    gr_tensor *out = gr_output_like(c, c->in[0], dtype);
    if (!gr_failed()) gr_set_storage(out, source->lowered, 0);
    c->is_view = true;
}

static void lowered_vjp(gr_vjp *v) { v->grad_in[0] = v->grad_out[0]; }

GR_OP(lowered, .attrs_size = sizeof(gr_dtype), .infer = lowered_infer, .vjp = lowered_vjp);

/* A recomputed block must read the same tensors each time that it runs, so it casts for itself. */
static gr_tensor *converted(gr_tensor *x, gr_dtype dtype) {
    bool is_shared = gr_is_gpu(x->device) && !gr_current_context()->region &&
                     x->dtype == GR_FLOAT32 && gr_is_half(dtype) &&
                     (size_t)gr_numel(x) * sizeof(float) == x->storage->bytes &&
                     gr_is_dense_in(x, gr_order_of(x));
    return is_shared ? GR_APPLY(lowered, &dtype, x) : gr_cast(x, dtype);
}

/* The conversions are recorded, so a gradient reaches each input in the input's own dtype. */
void gr_autocast_inputs(gr_call *c) {
    if (gr_autocast() == GR_NO_DTYPE || c->target || gr_failed()) return;
    gr_dtype dtype = c->op->autocast == GR_LOW_PRECISION ? gr_autocast() : GR_FLOAT32;
    for (int i = 0; i < c->n_in && c->op->autocast != GR_FOLLOWS_INPUTS; i++) {
        const gr_tensor *x = c->in[i];
        if (x && !x->is_number && (x->dtype == GR_FLOAT32 || gr_is_half(x->dtype)))
            c->in[i] = converted(c->in[i], dtype);
    }
}
