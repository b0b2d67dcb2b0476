/* Moving a tensor to another device. */
#include "kernels/cpu/backend.h"
#include "runtime/core/gpu.h"
#include "runtime/ops/ops.h"

typedef struct transfer_attrs {
    gr_device to, from;
} transfer_attrs;

static void transfer_infer(gr_call *c) {
    const transfer_attrs *a = c->attrs;
    gr_ints order = gr_order_of(c->in[0]);
    c->in[0] = gr_dense_in(c->in[0], order);
    c->device = a->to;
    gr_set_order(gr_output(c, gr_shape(c->in[0]), c->in[0]->dtype), order);
    if (c->device != GR_META) c->device = GR_CPU;
}

static void transfer_vjp(gr_vjp *v) {
    v->grad_in[0] = gr_to_device(v->grad_out[0], v->in[0]->device);
}

GR_OP(transfer, .attrs_size = sizeof(transfer_attrs), .infer = transfer_infer,
      .batch = gr_batch_leading, .vjp = transfer_vjp);

/* The host drives the copy, whichever way it goes. It is a kernel so that a plan can repeat it. */
static void transfer(const gr_launch *k) {
    const transfer_attrs *a = k->attrs;
    const gr_view *x = k->in[0];
    gr_move_bytes(k->out[0]->data, a->to, x->data, a->from,
                  (size_t)(gr_count(x) * gr_dtype_size(x->dtype)));
}

GR_CPU_KERNEL_AS(move, transfer, GR_ANY_DTYPE, transfer);

/* A tensor on GR_META has nothing to move, and stands for one on any device. */
gr_tensor *gr_to_device(gr_tensor *x, gr_device device) {
    if (!x || x->is_number || x->device == device || x->device == GR_META) return x;
    gr_enter();
    x = GR_APPLY(transfer, (&(transfer_attrs){device, x->device}), x);
    gr_leave("to", "");
    return x;
}
