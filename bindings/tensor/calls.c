/* Listing ops for Lua, and calling them. */
#include "bindings/tensor/handles.h"
#include "runtime/dispatch/invoke.h"

bool grb_next_op(grb_op_info *info) {
    const gr_op *op = gr_next_op(info->op);
    while (op && !op->params) op = gr_next_op(op);
    if (op) *info = (grb_op_info){op, op->name, op->doc, op->in_place};
    return op != NULL;
}

static gr_arg resolve(grb_state *state, const grb_arg *from, const double *values) {
    gr_arg arg = {(gr_arg_kind)from->kind, from->count, from->name, .number = from->number};
    switch (arg.kind) {
    case GR_ARG_TENSOR: arg.tensor = grb_tensor(state, from->number); break;
    case GR_ARG_TENSORS:
        arg.tensors = grb_tensors(state, values + from->first, from->count).at;
        break;
    case GR_ARG_NUMBERS: arg.numbers = values + from->first; break;
    case GR_ARG_TEXT:
    case GR_ARG_OTHER: arg.text = from->text; break;
    default: break;
    }
    return arg;
}

void grb_resolve(grb_state *state, const grb_arg *args, int count, const double *values,
                 gr_arg *resolved) {
    for (int i = 0; i < count; i++) resolved[i] = resolve(state, &args[i], values);
}

int grb_invoke(grb_state *state, const gr_op *op, bool in_place, const grb_arg *args, int count,
               const double *values) {
    size_t mark = grb_begin_with_mapped(state);
    gr_arg resolved[GRB_MOST_ARGS];
    grb_resolve(state, args, count, values, resolved);
    gr_error_context("%s", op->name);
    return grb_end(state, mark, gr_invoke_op(op, in_place, resolved, count));
}
