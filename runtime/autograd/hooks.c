/* Adding and removing gradient hooks. backward.c runs them. */
#include "runtime/autograd/hooks.h"

#include <stdlib.h>

#include "runtime/core/error.h"

int64_t gr_add_hook(gr_tensor *x) {
    if (gr_failed() ||
        !GR_REQUIRE(x->requires_grad, "register_hook: this tensor does not require gradients"))
        return 0;
    gr_hook *hook = malloc(sizeof *hook), **end = &x->node->hooks;
    if (!hook) return gr_fail_memory(sizeof *hook), 0;
    *hook = (gr_hook){gr_custom_new_token(), x->output, gr_current_context(), NULL};
    while (*end) end = &(*end)->next;
    *end = hook;
    return hook->token;
}

void gr_remove_hook(gr_tensor *x, int64_t token) {
    if (!x->node) return;
    gr_hook **place = &x->node->hooks;
    while (*place && (*place)->token != token) place = &(*place)->next;
    if (*place) gr_unlink_hook(place);
}

/* Tokens only rise, so two lists with the same last token and the same length are the same. */
uint64_t gr_hooks_identity(const gr_tensor *x) {
    uint64_t last = 0, count = 0;
    for (const gr_hook *hook = x->node ? x->node->hooks : NULL; hook; hook = hook->next, count++)
        last = (uint64_t)hook->token;
    return (last << 24) + count;
}
