/* What every optimizer's update shares. */
#include "runtime/ops/optim/update.h"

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
    gr_tensors settings = gr_list((int)gr_numel(c->in[0]) + 1); /* a NULL ends them */
    for (int i = 0; i < settings.count - 1; i++) settings.at[i] = gr_select(c->in[0], 0, i);
    for (int i = 1; i < c->n_in && !gr_failed(); i += GR_UPDATE_STATE + n_states) {
        size_t mark = gr_pool_begin();
        gr_tensor **t = c->in + i;
        gr_update_write(t[GR_UPDATE_STEPS], gr_shift(t[GR_UPDATE_STEPS], 1));
        rule(settings.at, t);
        gr_pool_end(mark);
    }
}

/* `given` is a parameter, its steps and its other tensors. */
static bool check_operands(const gr_tensor *grad, gr_tensors given, const gr_op *update) {
    const gr_tensor *param = given.at[0];
    for (int i = 2; i < given.count; i++) {
        const gr_tensor *state = given.at[i];
        bool fits =
            update->infer ? gr_same_shape(state, param) : gr_broadcasts_to(state, gr_shape(param));
        if (!GR_REQUIRE(fits && state->dtype == gr_compute_dtype(param->dtype),
                        "a parameter is now %s of shape %s, unlike when it was first updated; "
                        "make the optimizer after changing the model",
                        gr_dtype_name(param->dtype), gr_shape_text(param)))
            return false;
    }
    return GR_REQUIRE(!gr_overlaps_itself(param),
                      "a parameter of shape %s has elements that share memory",
                      gr_shape_text(param)) &&
           GR_REQUIRE(gr_same_shape(grad, param),
                      "a gradient has shape %s but its parameter has shape %s", gr_shape_text(grad),
                      gr_shape_text(param));
}

/* A step is usually too small to change a half-precision weight, so the steps go to a float32
 * master copy, which is then rounded into the weight. Where the weight is no longer the rounded
 * master, something else has written it, and the master takes its value.
 *
 * `given` is the parameter, its steps, its states and its master. */
static void update_through_master(gr_tensor *settings, gr_tensor *grad, gr_tensors given,
                                  const gr_op *update) {
    size_t mark = gr_pool_begin();
    gr_tensor *param = given.at[0], *master = given.at[given.count - 1];
    gr_tensors in = gr_list(given.count + 1);
    for (int i = 0; i < in.count; i++)
        in.at[i] = i == 0 ? settings : i == 1 ? gr_widen(grad) : i == 2 ? master : given.at[i - 2];
    gr_write(master,
             gr_where(gr_eq(gr_cast(master, param->dtype), param), master, gr_widen(param)));
    gr_apply(update, NULL, in);
    gr_update_write(param, master);
    gr_pool_end(mark);
}

static int width_of(const gr_tensor *param, int n_states) {
    return 2 + n_states + gr_is_half(param->dtype);
}

static gr_tensor *gradient_of(gr_tensor *param) {
    return param->requires_grad ? gr_grad(param) : NULL;
}

/* Checks every parameter before it updates any. */
void gr_update_step(gr_call *c, int n_states, const gr_op *update) {
    int used = 0;
    gr_tensors in = gr_list(2 * c->n_in);
    if (!in.at) return;
    in.at[used++] = c->in[0];
    for (int i = 1; i < c->n_in; i += width_of(c->in[i], n_states)) {
        gr_tensors given = {width_of(c->in[i], n_states), c->in + i};
        gr_tensor *grad = gradient_of(c->in[i]);
        if (!GR_REQUIRE(i + given.count <= c->n_in, "a parameter lacks its state")) return;
        if (!grad || !check_operands(grad, given, update) || gr_is_half(c->in[i]->dtype)) continue;
        in.at[used++] = grad;
        for (int j = 0; j < given.count; j++) in.at[used++] = given.at[j];
    }
    bool was_enabled = gr_set_grad_enabled(false);
    if (used > 1) gr_apply(update, NULL, (gr_tensors){used, in.at});
    for (int i = 1; i < c->n_in; i += width_of(c->in[i], n_states)) {
        gr_tensors given = {width_of(c->in[i], n_states), c->in + i};
        gr_tensor *grad = gr_is_half(c->in[i]->dtype) ? gradient_of(c->in[i]) : NULL;
        if (grad) update_through_master(c->in[0], grad, given, update);
    }
    gr_set_grad_enabled(was_enabled);
}
