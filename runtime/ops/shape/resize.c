/* The one op that changes the shape of an existing tensor. */
#include "runtime/core/tracing.h"
#include "runtime/dispatch/node.h"
#include "runtime/ops/ops.h"

/* The tensor moves to new storage, so views and saved values keep the old one as it was. */
static void resize_decompose(gr_call *c) {
    gr_ints shape = *(const gr_ints *)c->attrs;
    gr_tensor *x = gr_return(c, c->in[0]);
    if (!gr_untraced("resize a tensor") ||
        !GR_REQUIRE(!x->requires_grad, "cannot resize a tensor that requires gradients") ||
        !GR_REQUIRE(!x->n_mapped, "cannot resize a tensor that vmap maps") ||
        gr_has_shape(x, shape))
        return;
    gr_tensor *moved = gr_full(shape, 0, x->dtype, x->device);
    int64_t kept = gr_min(gr_numel(x), gr_numel(moved));
    gr_write(gr_narrow(gr_flat(moved), 0, 0, kept), gr_narrow(gr_flat(x), 0, 0, kept));
    if (gr_failed()) return;
    x->view = moved->view;
    x->is_view = false;
    gr_set_storage(x, moved->storage, 0);
    gr_set_node(x, NULL, 0); /* a former leaf may still hold a gradient of the old shape */
}

GR_OP(resize_,
      .doc = "Gives the tensor a new shape, keeping its leading elements; new ones are zero.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(shape, INTS, .spread = true)),
      .attrs_size = sizeof(gr_ints), .decompose = resize_decompose);
