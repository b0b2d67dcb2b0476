/* Matching positional and named arguments to an op's parameters. */
#include "runtime/dispatch/invoke.h"

#include <stdalign.h>
#include <string.h>

#include "runtime/core/context.h"
#include "runtime/core/pool.h"
#include "runtime/dispatch/apply.h"
#include "runtime/dispatch/origin.h"

gr_tensors (*gr_record_call)(const gr_matched *m, bool in_place);

static bool takes_list(const gr_param *param) {
    return param->kind == GR_PARAM_TENSORS || param->kind >= GR_PARAM_INTS;
}

static void match_name(gr_matched *m, const gr_arg *arg) {
    const char *name = arg->name;
    for (int i = 0; m->op->params[i].name; i++) {
        if (strcmp(m->op->params[i].name, name) != 0) continue;
        if (m->given[i]) gr_fail("'%s' is given twice", name);
        m->given[i] = arg;
        return;
    }
    gr_suggestion nearest = {.wrong = strncmp(name, "dim", 3) == 0 ? "axis" : name};
    for (const gr_param *param = m->op->params; param->name; param++)
        if (param->optional || param->kind > GR_PARAM_TENSORS) gr_suggest(&nearest, param->name);
    gr_fail_unknown("option", name, '\'', &nearest);
}

/* Makes m->spread of the leading arguments that are of one kind, and returns how many those are. */
static int gather_spread(gr_matched *m, const gr_arg *args, int count) {
    int run = 1;
    while (run < count && args[run].kind == args[0].kind && !args[run].name) run++;
    if (args[0].kind == GR_ARG_TENSOR) {
        gr_tensors list = gr_list(run);
        for (int i = 0; i < list.count; i++) list.at[i] = args[i].tensor;
        m->spread = (gr_arg){GR_ARG_TENSORS, list.count, .tensors = list.at};
    } else {
        m->spread =
            (gr_arg){GR_ARG_NUMBERS, (int)gr_min(run, GR_MAX_RANK + 1), .numbers = m->numbers};
        for (int i = 0; i < m->spread.count; i++) m->numbers[i] = args[i].number;
    }
    return run;
}

static void match(gr_matched *m, const gr_op *op, const gr_arg *args, int count) {
    *m = (gr_matched){op};
    int next = 0;
    for (int i = 0; i < count && !gr_failed(); i++) {
        const gr_arg *arg = &args[i];
        const gr_param *param = &m->op->params[next];
        bool open = param->name && !param->by_name_only;
        bool empty = arg->kind == GR_ARG_NUMBERS && arg->count == 0; /* or a table of no options */
        if (arg->name) {
            match_name(m, arg);
        } else if (empty && i == count - 1 && !(open && takes_list(param))) {
            return;
        } else if (!open) {
            if (arg->kind == GR_ARG_NONE) continue;
            if (param->name)
                gr_fail("too many arguments; options go in a table, as { %s = ... }", param->name);
            else gr_fail("too many arguments");
        } else if (param->spread &&
                   arg->kind == (param->kind == GR_PARAM_TENSORS ? GR_ARG_TENSOR : GR_ARG_NUMBER)) {
            i += gather_spread(m, arg, count - i) - 1;
            m->given[next++] = &m->spread;
        } else {
            m->given[next++] = arg->kind == GR_ARG_NONE ? NULL : arg;
        }
    }
}

static gr_tensor *input_from(const gr_param *param, const gr_arg *arg) {
    if (!arg) return NULL;
    if (arg->kind == GR_ARG_TENSOR) return arg->tensor;
    if (param->kind == GR_PARAM_OPERAND && (arg->kind == GR_ARG_NUMBER || arg->kind == GR_ARG_BOOL))
        return gr_number(arg->number);
    gr_reject_arg(param, arg);
    return NULL;
}

static gr_tensors append_list(gr_tensors in, const gr_param *param, const gr_arg *arg) {
    if (!arg || (arg->kind == GR_ARG_NUMBERS && arg->count == 0)) return in;
    if (arg->kind != GR_ARG_TENSORS) return gr_reject_arg(param, arg), in;
    gr_tensors all = gr_list(in.count + arg->count);
    for (int i = 0; i < all.count; i++)
        all.at[i] = i < in.count ? in.at[i] : arg->tensors[i - in.count];
    return all;
}

static gr_tensors bind_arguments(const gr_matched *m, gr_tensors in, void *attrs) {
    int list = -1; /* it comes last among the inputs, wherever it is among the parameters */
    for (int i = 0; m->op->params[i].name && !gr_failed(); i++) {
        const gr_param *param = &m->op->params[i];
        const gr_arg *arg = m->given[i];
        if (!arg && !param->optional) gr_fail("argument '%s' is missing", param->name);
        else if (param->kind == GR_PARAM_TENSORS) list = i;
        else if (param->kind < GR_PARAM_TENSORS) in.at[in.count++] = input_from(param, arg);
        else gr_store_attr(param, arg, attrs);
    }
    return list < 0 ? in : append_list(in, &m->op->params[list], m->given[list]);
}

void gr_check_call(gr_matched *m, const gr_op *op, const gr_arg *args, int count) {
    alignas(max_align_t) char attrs[GR_MAX_ATTRS_SIZE];
    gr_tensor *few[GR_MAX_PARAMS];
    match(m, op, args, count);
    bind_arguments(m, (gr_tensors){0, few}, attrs);
    gr_error_context("%s", op->name);
}

gr_tensors gr_invoke_op(const gr_op *op, bool in_place, const gr_arg *args, int count) {
    if (gr_failed()) return GR_NO_INPUTS;
    alignas(max_align_t) char attrs[GR_MAX_ATTRS_SIZE];
    gr_tensor *few[GR_MAX_PARAMS];
    gr_matched m;
    memset(attrs, 0, op->attrs_size);

    match(&m, op, args, count);
    if (!gr_failed() && gr_current_context()->recorder) return gr_record_call(&m, in_place);
    gr_enter();
    gr_tensors in = bind_arguments(&m, (gr_tensors){0, few}, attrs);
    gr_tensors results = in_place ? gr_list(1) : gr_apply_all(op, attrs, in);
    if (in_place && results.at) results.at[0] = gr_apply_in_place(op, attrs, in);
    if (!gr_failed()) gr_pass_on_origin(op, in, results);
    gr_leave(op->name, in_place ? "_" : "");
    return gr_failed() ? GR_NO_INPUTS : results;
}

gr_tensors gr_invoke(const char *name, const gr_arg *args, int count) {
    bool in_place = false;
    const gr_op *op = gr_find_op(name, &in_place);
    if (op && op->doc) return gr_invoke_op(op, in_place, args, count);
    if (op) gr_fail("op '%s' is internal", name);
    return GR_NO_INPUTS;
}
