/* Gradients, for Lua. */
#include "bindings/tensor/handles.h"
#include "runtime/autograd/backward.h"
#include "runtime/autograd/hooks.h"
#include "runtime/dispatch/apply.h"
#include "runtime/dispatch/node.h"

int grb_set_requires_grad(grb_state *state, double id, bool on) {
    size_t mark = grb_begin_with_mapped(state);
    gr_set_requires_grad(grb_tensor(state, id), on);
    return grb_end(state, mark, GRB_NOTHING);
}

int grb_grad(grb_state *state, double id) {
    size_t mark = grb_begin_with_mapped(state);
    gr_tensor *grad = gr_grad(grb_tensor(state, id));
    return grb_end(state, mark, GR_TENSORS(grad));
}

int grb_set_grad(grb_state *state, double id, double grad) {
    size_t mark = grb_begin(state);
    gr_tensor *x = grb_tensor(state, id), *value = grb_optional(state, grad);
    if (!gr_failed()) gr_set_grad(x, value);
    return grb_end(state, mark, GRB_NOTHING);
}

int grb_zero_grads(grb_state *state, const double *ids, int count) {
    size_t mark = grb_begin(state);
    for (int i = 0; i < count; i++) gr_zero_grad(grb_tensor(state, ids[i]));
    return grb_end(state, mark, GRB_NOTHING);
}

static gr_tensors optional_tensors(grb_state *state, const double *ids, int count) {
    gr_tensors list = gr_list(count);
    for (int i = 0; i < list.count; i++) list.at[i] = grb_optional(state, ids[i]);
    return list;
}

static int run_pass(grb_state *state, size_t mark, const char *name, gr_backward_pass *pass,
                    grb_pause *pause) {
    const gr_custom_attrs *custom = pass ? gr_backward_run(pass) : NULL;
    gr_tensors results = custom ? gr_backward_custom_args(pass)
                         : pass ? gr_backward_results(pass)
                                : GRB_NOTHING;
    gr_leave(name, "");
    int count = grb_end(state, mark, results);
    *pause = (grb_pause){0};
    if (custom && count >= 0)
        *pause = (grb_pause){pass, (double)custom->token, custom->inputs, custom->outputs};
    else gr_backward_end(pass);
    return count;
}

int grb_backward(grb_state *state, const double *outputs, const double *grads, int n_outputs,
                 const double *targets, int n_targets, bool retain_graph, bool create_graph,
                 grb_pause *pause) {
    size_t mark = grb_begin_with_mapped(state);
    gr_enter();
    gr_backward_request request = {
        grb_tensors(state, outputs, n_outputs), optional_tensors(state, grads, n_outputs),
        grb_tensors(state, targets, n_targets), retain_graph, create_graph};
    return run_pass(state, mark, n_targets ? "grad" : "backward",
                    gr_failed() ? NULL : gr_backward_begin(&request), pause);
}

int grb_resume(grb_state *state, gr_backward_pass *pass, const double *grads, int count,
               grb_pause *pause) {
    size_t mark = grb_begin_with_mapped(state);
    gr_enter();
    gr_backward_resume(pass, optional_tensors(state, grads, count));
    return run_pass(state, mark, "backward", pass, pause);
}

void grb_abandon(gr_backward_pass *pass) { gr_backward_end(pass); }

int grb_record_custom(grb_state *state, const double *inputs, int n_inputs, const double *outputs,
                      int n_outputs, const double *saved, int n_saved, grb_pause *pause) {
    size_t mark = grb_begin_with_mapped(state);
    int64_t token = 0;
    gr_tensors in = grb_tensors(state, inputs, n_inputs);
    gr_tensors out = grb_tensors(state, outputs, n_outputs);
    gr_tensors results =
        grb_context(state)->recorder
            ? gr_export_custom(in, out)
            : gr_record_custom(in, out, grb_tensors(state, saved, n_saved), &token);
    pause->token = (double)token;
    return grb_end(state, mark, results);
}

double grb_add_hook(grb_state *state, double id) {
    size_t mark = grb_begin_with_mapped(state);
    int64_t token = gr_add_hook(grb_tensor(state, id));
    return grb_end(state, mark, GRB_NOTHING) < 0 ? -1 : (double)token;
}

void grb_remove_hook(grb_state *state, double id, double token) {
    size_t mark = grb_begin_with_mapped(state);
    gr_remove_hook(grb_tensor(state, id), (int64_t)token);
    gr_clear_error(); /* the tensor may have been freed */
    grb_end(state, mark, GRB_NOTHING);
}

double grb_forgotten_token(grb_state *state) {
    return (double)gr_custom_next_freed(grb_context(state));
}
