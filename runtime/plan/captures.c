/* The tensors that a traced function holds, other than its arguments: what it could have read of
 * them besides their values, and whether it left them requiring gradients. */
#include <stdlib.h>

#include "runtime/plan/plan.h"

void gr_hold(gr_program *p, gr_tensor *x) {
    for (int i = p->held.count - 1; i >= 0; i--)
        if (p->held.at[i].tensor == x) return;
    gr_held *held = GR_APPEND(p->held);
    if (held) *held = (gr_held){gr_retain(x), x->view, x->requires_grad, x->requires_grad};
}

void gr_note_held_flags(gr_program *p) {
    for (int i = 0; i < p->held.count; i++)
        p->held.at[i].requires_after = p->held.at[i].tensor->requires_grad;
}

bool gr_held_unchanged(const gr_program *p) {
    for (int i = 0; i < p->held.count; i++) {
        const gr_held *held = &p->held.at[i];
        const gr_tensor *x = held->tensor;
        if (x->requires_grad != held->requires_before || x->data != held->view.data ||
            !gr_same_layout(&x->view, &held->view))
            return false;
    }
    return true;
}

void gr_set_held_flags(const gr_program *p) {
    for (int i = 0; i < p->held.count; i++)
        p->held.at[i].tensor->requires_grad = p->held.at[i].requires_after;
}

void gr_release_held(gr_program *p) {
    for (int i = 0; i < p->held.count; i++) gr_release(p->held.at[i].tensor);
    free(p->held.at);
}
