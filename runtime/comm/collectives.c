/* One op, whose kernel the host runs whichever device holds the data. */
#include "runtime/comm/collectives.h"

#include <stdio.h>

#include "kernels/cpu/backend.h"
#include "runtime/comm/world.h"
#include "runtime/core/gpu.h"
#include "runtime/ops/ops.h"
#include "runtime/platform/mpi_environment.h"

typedef enum timing { AT_ONCE, LATER, ONLY_POLL } timing;

typedef struct collective_attrs {
    timing timing;
    gr_collective message; /* without its memory */
    gr_device device;
    int ranks;
    char what[128];
} collective_attrs;

/* The last output is a scalar on the host that holds nothing. With it there is always work to
 * launch, and a plan spans two devices, so that it is never captured as a CUDA graph. */
static void collective_infer(gr_call *c) {
    const collective_attrs *a = c->attrs;
    gr_tensor *x = c->n_in ? c->in[0] : NULL;
    if (x && a->message.kind == GR_ALL_GATHER) {
        gr_ints shape = gr_shape(x);
        gr_ints_insert(&shape, 0, a->ranks);
        gr_output(c, shape, x->dtype);
    } else if (x) {
        gr_return(c, x);
    }
    c->device = GR_CPU;
    gr_output(c, GR_SCALAR, GR_UINT8);
}

GR_OP(collective, .attrs_size = sizeof(collective_attrs), .infer = collective_infer);

static void communicate(const gr_launch *k) {
    const collective_attrs *a = k->attrs;
    gr_collective message = a->message;
    if (a->timing != ONLY_POLL) gr_world_check_order(a->what);
    if (a->timing == AT_ONCE) gr_world_wait();
    if (k->n_in) {
        message.data = k->in[0]->data;
        message.gathered = k->out[0]->data;
        gr_world_start(&message, a->device);
    }
    if (a->timing == AT_ONCE) gr_world_wait();
    else gr_world_poll();
    if (gr_failed()) k->fault->kind = GR_INTERRUPTED; /* ends a replay; the first message stands */
}

GR_CPU_KERNEL_AS(communicate, collective, GR_ANY_DTYPE, communicate);

/* `x` is dense, and `like` is the tensor that the caller knows. */
static gr_tensor *send(const char *name, timing when, gr_collective message, gr_tensor *x,
                       const gr_tensor *like) {
    if (gr_failed() || !GR_REQUIRE(x->device != GR_META, "the tensor has no data"))
        return gr_poison();
    bool reduces = message.kind == GR_ALL_REDUCE;
    message.dtype = reduces ? x->dtype : GR_UINT8;
    message.count = gr_numel(x) * (reduces ? 1 : gr_dtype_size(x->dtype));
    collective_attrs a = {when, message, x->device, gr_read_mpi_env().size, ""};
    snprintf(a.what, sizeof a.what, "%s of %s %s on %s", name, gr_dtype_name(like->dtype),
             gr_shape_text(like), gr_is_gpu(x->device) ? "a GPU" : "the CPU");
    return gr_apply(&gr_op_collective, &a, GR_TENSORS(x));
}

static bool is_alone(void) { return gr_read_mpi_env().size == 1; }

static bool is_writable(const gr_tensor *x) {
    return !gr_failed() && GR_REQUIRE(!gr_overlaps_itself(x),
                                      "the tensor has elements that share memory; clone it first");
}

void gr_all_reduce(gr_tensor *x, gr_reduce_op reduce_op, bool averages) {
    static const char *const names[] = {"the sum", "the product", "the minimum", "the maximum"};
    if (!is_writable(x) || (averages && !gr_check_float(x, "the tensor")) || is_alone()) return;
    x = gr_detach(x);
    gr_tensor *dense = gr_contiguous(gr_cast(x, gr_compute_dtype(x->dtype)));
    send(averages ? "the mean" : names[reduce_op], AT_ONCE,
         (gr_collective){GR_ALL_REDUCE, reduce_op}, dense, x);
    if (averages) dense = gr_div(dense, gr_number(gr_read_mpi_env().size));
    if (dense != x) gr_write(x, dense);
}

void gr_broadcast_from(gr_tensor *x, int root) {
    if (!is_writable(x) || is_alone()) return;
    char name[48];
    snprintf(name, sizeof name, "rank %d's broadcast", root);
    x = gr_detach(x);
    gr_tensor *dense = gr_contiguous(x);
    send(name, AT_ONCE, (gr_collective){GR_BROADCAST, .root = root}, dense, x);
    if (dense != x) gr_write(x, dense);
}

gr_tensor *gr_all_gather(gr_tensor *x) {
    x = gr_contiguous(gr_detach(x));
    if (is_alone()) return gr_clone(gr_unsqueeze(x, 0));
    return send("the gathering", AT_ONCE, (gr_collective){GR_ALL_GATHER}, x, x);
}

void gr_barrier(void) {
    if (!is_alone())
        gr_apply(&gr_op_collective, &(collective_attrs){AT_ONCE, .what = "a barrier"},
                 GR_NO_INPUTS);
}

void gr_start_sum(gr_tensor *x) {
    send("the sum of a bucket", LATER, (gr_collective){GR_ALL_REDUCE, GR_BY_SUM}, x, x);
}

void gr_poll_sums(void) {
    gr_apply(&gr_op_collective, &(collective_attrs){ONLY_POLL}, GR_NO_INPUTS);
}
