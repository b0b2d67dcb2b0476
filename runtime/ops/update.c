/* What every optimizer's update shares. */
#include "runtime/ops/update.h"

#include "runtime/core/context.h"
#include "runtime/core/gpu.h"

/* The kind of fault that is pending on a GPU, as a tensor on the flag itself. */
static gr_tensor *pending_fault(gr_device device) {
    gr_storage *flag = &gr_current_context()->fault_flags[device];
    const gr_gpu *gpu = flag->data ? NULL : gr_gpu_enter(device);
    if (gpu) {
        *flag = (gr_storage){&gpu->fault->kind, sizeof gpu->fault->kind, device, .refs = 1};
        gr_gpu_leave(device);
    }
    gr_tensor *x = gr_describe(GR_SCALAR, GR_INT32, device);
    if (!gr_failed()) gr_set_storage(x, flag, 0);
    return x;
}

gr_tensor *gr_update_write(gr_tensor *target, gr_tensor *value) {
    if (gr_is_gpu(target->device))
        value = gr_where(gr_cast(pending_fault(target->device), GR_BOOL), target, value);
    return gr_write(target, value);
}

void gr_update_infer(gr_call *c, int n_states) {
    int width = GR_UPDATE_STATE + n_states;
    c->dtype = c->in[1]->dtype;
    for (int i = 1; i < c->n_in; i++)
        if ((i - 1) % width != GR_UPDATE_GRAD) gr_return(c, c->in[i]);
}

void gr_update_decompose(gr_call *c, int n_states, gr_update_rule *rule) {
    gr_tensors settings = gr_list((int)gr_numel(c->in[0]));
    for (int i = 0; i < settings.count; i++) settings.at[i] = gr_select(c->in[0], 0, i);
    for (int i = 1; i < c->n_in && !gr_failed(); i += GR_UPDATE_STATE + n_states) {
        size_t mark = gr_pool_begin();
        gr_tensor **t = c->in + i;
        gr_update_write(t[GR_UPDATE_STEPS], gr_shift(t[GR_UPDATE_STEPS], 1));
        rule(settings.at, t);
        gr_pool_end(mark);
    }
}

static bool check_state(gr_tensor **given, int n_states) {
    const gr_tensor *param = given[0];
    for (int i = 0; i < n_states; i++) {
        const gr_tensor *state = given[2 + i];
        if (!GR_REQUIRE(gr_same_shape(state, param) &&
                            state->dtype == gr_compute_dtype(param->dtype),
                        "a parameter is now %s of shape %s, unlike when the optimizer was made; "
                        "make the optimizer after changing the model",
                        gr_dtype_name(param->dtype), gr_shape_text(param)))
            return false;
    }
    return GR_REQUIRE(!gr_overlaps_itself(param),
                      "a parameter of shape %s has elements that share memory",
                      gr_shape_text(param));
}

void gr_update_step(gr_call *c, int n_states, const gr_op *update) {
    int width = 2 + n_states, used = 0;
    gr_tensors in = gr_list(1 + (c->n_in - 1) / width * (width + 1));
    if (!in.at) return;
    in.at[used++] = c->in[0];
    for (int i = 1; i + width <= c->n_in; i += width) {
        gr_tensor *grad = c->in[i]->requires_grad ? gr_grad(c->in[i]) : NULL;
        if (!grad || !check_state(c->in + i, n_states)) continue;
        if (!GR_REQUIRE(gr_same_shape(grad, c->in[i]),
                        "a gradient has shape %s but its parameter has shape %s",
                        gr_shape_text(grad), gr_shape_text(c->in[i])))
            return;
        in.at[used++] = grad;
        for (int j = 0; j < width; j++) in.at[used++] = c->in[i + j];
    }
    bool was_enabled = gr_set_grad_enabled(false);
    if (used > 1) gr_apply(update, NULL, (gr_tensors){used, in.at});
    gr_set_grad_enabled(was_enabled);
}
