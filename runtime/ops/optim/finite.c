/* Checking that gradients or a loss are finite, without waiting for a GPU.
 *
 * On the CPU a check fails at once. On a GPU it sets the device's fault, which stops every later
 * update and is raised at the next wait. */
#include <float.h>

#include "runtime/core/layout.h"
#include "runtime/ops/elementwise/math_ops.h"
#include "runtime/ops/ops.h"

/* The kernels read each input as one run of elements, in any order. An input may be absent. */
static void finite_gradients_infer(gr_call *c) {
    for (int i = 0; i < c->n_in; i++)
        if (c->in[i] && !gr_is_dense_in(c->in[i], gr_order_of(c->in[i])))
            c->in[i] = gr_contiguous(c->in[i]);
    gr_output(c, GR_SCALAR, GR_BOOL);
}

GR_OP(finite_gradients, .infer = finite_gradients_infer);

/* One launch for each device, in which the others' gradients are absent. */
static void check_gradients_decompose(gr_call *c) {
    bool was_enabled = gr_set_grad_enabled(false), checked[GR_DEVICE_COUNT] = {false};
    gr_tensors grads = gr_list(c->n_in);
    for (int first = 0; first < grads.count; first++) {
        gr_device device = c->in[first]->device;
        if (checked[device]) continue;
        bool any = false;
        for (int i = 0; i < grads.count; i++) {
            gr_tensor *x = c->in[i];
            grads.at[i] = x->requires_grad && x->device == device ? gr_grad(x) : NULL;
            any |= grads.at[i] != NULL;
        }
        if (any) gr_apply(&gr_op_finite_gradients, NULL, grads);
        checked[device] = true;
    }
    gr_set_grad_enabled(was_enabled);
}

GR_OP(check_gradients, GR_PARAMS(GR_INPUT(parameters, TENSORS)),
      .decompose = check_gradients_decompose, .spans_devices = true);

static void check_loss_decompose(gr_call *c) {
    gr_check_range(gr_reshape(c->in[0], GR_SCALAR), -DBL_MAX, DBL_MAX, "the loss must be finite");
}

GR_OP(check_loss, GR_PARAMS(GR_INPUT(loss, TENSOR)), .decompose = check_loss_decompose);
