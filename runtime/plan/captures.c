/* The tensors that a traced function holds, other than its arguments: what it could have read of
 * them besides their values, and whether it left them requiring gradients. */
#include <stdlib.h>

#include "runtime/autograd/hooks.h"
#include "runtime/plan/plan.h"

void gr_capture(gr_plan *p, gr_tensor *x) {
    if (x->capture < p->captures.count && p->captures.at[x->capture].tensor == x) return;
    x->capture = p->captures.count;
    gr_captured *capture = GR_APPEND(p->captures);
    if (capture)
        *capture = (gr_captured){gr_retain(x), x->view, x->requires_grad, x->requires_grad,
                                 gr_hooks_identity(x)};
}

void gr_note_captured_flags(gr_plan *p) {
    for (int i = 0; i < p->captures.count; i++)
        p->captures.at[i].requires_after = p->captures.at[i].tensor->requires_grad;
}

bool gr_captures_unchanged(const gr_plan *p) {
    for (int i = 0; i < p->captures.count; i++) {
        const gr_captured *capture = &p->captures.at[i];
        const gr_tensor *x = capture->tensor;
        if (x->requires_grad != capture->requires_before || x->data != capture->view.data ||
            !gr_same_layout(&x->view, &capture->view) || gr_hooks_identity(x) != capture->hooks)
            return false;
    }
    return true;
}

void gr_set_captured_flags(const gr_plan *p) {
    for (int i = 0; i < p->captures.count; i++)
        p->captures.at[i].tensor->requires_grad = p->captures.at[i].requires_after;
}

void gr_release_captures(gr_plan *p) {
    for (int i = 0; i < p->captures.count; i++) gr_release(p->captures.at[i].tensor);
    free(p->captures.at);
}
