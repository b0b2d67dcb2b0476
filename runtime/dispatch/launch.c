/* Handing an inferred call to its device's kernel. */
#include "runtime/dispatch/launch.h"

#include "kernels/cpu/blas.h"
#include "kernels/cpu/float_mode.h"
#include "runtime/core/gpu.h"
#include "runtime/core/pool.h"
#include "runtime/core/tracing.h"
#include "runtime/dispatch/profile.h"

static bool refuse(const gr_call *c, const char *reason) {
    const char *problem = gr_backend_of(c->device)->problem();
    if (c->op->decompose) return false;
    if (problem || reason) gr_fail("%s", problem ? problem : reason);
    else
        gr_fail("not available for %s on %s%s", gr_dtype_name(c->dtype), gr_device_name(c->device),
                gr_is_gpu(c->device) ? "; move its inputs with to(\"cpu\")" : "");
    return false;
}

static gr_kernel_needs plan_for(gr_device device, gr_launch *launch) {
    if (gr_is_gpu(device)) return gr_gpu_prepare(device, launch);
    gr_kernel_needs plan = launch->kernel->prepare(launch);
    if (plan.refusal != gr_blas_no_memory) return plan;
    gr_release_cached(GR_CPU, SIZE_MAX);
    plan = launch->kernel->prepare(launch);
    if (plan.refusal != gr_blas_no_memory) return plan;
    gr_fail_memory(GR_BLAS_BUFFER_BYTES);
    gr_error_context("%s", plan.refusal);
    return plan;
}

bool gr_launch_prepare(gr_call *c, gr_prepared *prepared) {
    if (c->dtype == GR_NO_DTYPE) c->dtype = c->out[0]->dtype;
    const gr_kernel *kernel = gr_find_kernel(c->op, c->device, c->dtype);
    if (!kernel) return refuse(c, NULL);

    const gr_view **views = prepared->views;
    int operands = c->n_in + c->n_out;
    if (operands > 2 * GR_FEW_OPERANDS) views = gr_scratch((size_t)operands, sizeof(gr_view *));
    if (!views) return false;
    for (int i = 0; i < c->n_in; i++) views[i] = c->in[i] ? &c->in[i]->view : NULL;
    for (int i = 0; i < c->n_out; i++) views[c->n_in + i] = &c->out[i]->view;
    prepared->launch = (gr_launch){kernel,   views,    views + c->n_in, c->n_in,
                                   c->n_out, c->dtype, gr_threads(),    .attrs = c->attrs};

    prepared->needs = (gr_kernel_needs){0};
    if (kernel->prepare && gr_launch_has_work(&prepared->launch))
        prepared->needs = plan_for(c->device, &prepared->launch);
    return !prepared->needs.refusal || refuse(c, prepared->needs.refusal);
}

void gr_perform(const gr_op *op, gr_device device, gr_launch *launch) {
    gr_fault *fault = launch->fault;
    bool timed = gr_profiling();
    double start = timed ? gr_now() : 0;
    gr_float_mode outer =
        gr_enter_float_mode(launch->kernel->flushes && launch->dtype == GR_FLOAT32);
    if (gr_is_gpu(device)) gr_gpu_launch(device, launch);
    else launch->kernel->run(launch);
    gr_set_float_mode(outer);
    if (timed) {
        gr_synchronize(device);
        gr_profile_launch(op, launch, start);
    }
    if (launch->interrupt && gr_take_interrupt()) fault->kind = GR_INTERRUPTED;
}

static _Thread_local struct {
    uint64_t first_new; /* above the serial of every storage made before the watch began */
    bool seen;
} old_writes;

void gr_watch_writes(void) {
    old_writes.first_new = gr_next_storage_serial();
    old_writes.seen = false;
}

bool gr_wrote_old_storage(void) { return old_writes.seen; }

/* A random stream, whose serial is 0, can just draw again; but a trace would then keep both draws.
 */
static bool is_old(const gr_storage *written) {
    return written->serial < old_writes.first_new && (written->serial > 0 || gr_tracing());
}

void gr_launch_run(const gr_call *c, gr_prepared *prepared) {
    gr_launch *launch = &prepared->launch;
    if (!gr_launch_has_work(launch)) return;
    gr_storage *workspace = NULL;
    if (prepared->needs.workspace) {
        workspace = gr_storage_new(prepared->needs.workspace, c->device);
        if (!workspace) return;
        launch->workspace = workspace->data;
    }
    if (gr_tracing()) gr_active_tracer()->on_launch(c, prepared);
    gr_fault fault = {GR_NO_FAULT, 0, 0, 0};
    launch->fault = &fault;
    if (!gr_failed()) {
        gr_perform(c->op, c->device, launch);
        for (int i = 0; i < c->n_out; i++) old_writes.seen |= is_old(c->out[i]->storage);
    }
    launch->fault = NULL;
    gr_storage_release(workspace);
    if (fault.kind != GR_NO_FAULT) gr_report_fault(&fault);
}
