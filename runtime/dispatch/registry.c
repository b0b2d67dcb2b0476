/* The list of all ops, and each one's kernels. */
#include <string.h>

#include "runtime/core/error.h"
#include "runtime/dispatch/op.h"

static const gr_op *first;

void gr_register(const gr_op *op) {
    op->state->next = first;
    first = op;
}

const gr_op *gr_next_op(const gr_op *op) { return op ? op->state->next : first; }

const gr_op *gr_find_op(const char *name, bool *in_place) {
    for (const gr_op *op = first; op; op = gr_next_op(op)) {
        if (op->name[0] != name[0]) continue;
        size_t length = strlen(op->name);
        if (strncmp(op->name, name, length) != 0) continue;
        *in_place = op->in_place && strcmp(name + length, "_") == 0;
        if (*in_place || !name[length]) return op;
    }
    gr_suggestion nearest = {.wrong = name};
    for (const gr_op *op = first; op; op = gr_next_op(op))
        if (op->doc) gr_suggest(&nearest, op->name);
    return gr_fail_unknown("op", name, '\'', &nearest), NULL;
}

const gr_kernel *gr_find_kernel(const gr_op *op, gr_device device, gr_dtype dtype) {
    static const gr_kernel none; /* remembers a search that found nothing */
    const gr_kernel *kernel = op->state->kernels[device][dtype];
    if (!kernel) {
        const gr_backend *backend = gr_backend_of(device);
        if (!backend || backend->problem()) return NULL;
        kernel = backend->find(op->name, dtype);
        op->state->kernels[device][dtype] = kernel = kernel ? kernel : &none;
    }
    return kernel == &none ? NULL : kernel;
}
