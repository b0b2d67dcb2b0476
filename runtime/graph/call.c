/* Writing a call of an op as a node of a graph, and running such a node. */
#include "runtime/graph/call.h"

#include <stdio.h>
#include <string.h>

#include "runtime/dispatch/autocast.h"
#include "runtime/dispatch/node.h"
#include "runtime/graph/document.h"
#include "runtime/graph/recorder.h"
#include "runtime/ops/ops.h"

gr_reference gr_reference_in(const gr_json *record) {
    GR_ONLY_FIELDS(record, "node", "result");
    return (gr_reference){gr_count_at(record, "node", -1), gr_count_at(record, "result", 0)};
}

void gr_add_reference(gr_json *parent, const char *key, gr_reference reference) {
    gr_json *record = gr_json_add(parent, key, (gr_json){GR_JSON_RECORD});
    gr_json_add(record, "node", GR_JSON_OF_NUMBER(reference.node));
    if (reference.result) gr_json_add(record, "result", GR_JSON_OF_NUMBER(reference.result));
}

/* ---- Writing ---- */

static void add_value(gr_json *parent, const char *key, gr_tensor *x, double number,
                      gr_referrer *refer, void *context) {
    gr_reference reference = refer(context, x, number);
    if (reference.node >= 0) gr_add_reference(parent, key, reference);
    else gr_json_add(parent, key, GR_JSON_OF_NUMBER(number));
}

/* In a graph, axes and positions count from 1, whoever made the call. */
static double as_written(const gr_param *param, double number) {
    bool counts = param->kind == GR_PARAM_AXIS || param->kind == GR_PARAM_AXES ||
                  param->kind == GR_PARAM_POSITION || param->kind == GR_PARAM_POSITIONS;
    return counts && number >= 0 ? number + 1 - (double)gr_shown(0) : number;
}

gr_json gr_write_call(const gr_matched *m, bool in_place, gr_referrer *refer, void *context) {
    char name[GR_TEXT_SIZE];
    snprintf(name, sizeof name, "%s%s", m->op->name, in_place ? "_" : "");
    gr_json node = {GR_JSON_RECORD};
    gr_json_add(&node, "op", GR_JSON_OF_TEXT(name));
    gr_json *args = gr_json_add(&node, "args", (gr_json){GR_JSON_RECORD});
    for (int i = 0; m->op->params[i].name; i++) {
        const gr_arg *arg = m->given[i];
        const gr_param *param = &m->op->params[i];
        const char *key = param->name;
        if (!arg || arg->kind == GR_ARG_NONE) continue;
        bool of_tensors = arg->kind == GR_ARG_TENSORS;
        gr_json *list = NULL;
        switch (arg->kind) {
        case GR_ARG_OTHER: gr_reject_arg(param, arg); break;
        case GR_ARG_TEXT: gr_json_add(args, key, GR_JSON_OF_TEXT(arg->text)); break;
        case GR_ARG_BOOL:
            gr_json_add(args, key, (gr_json){GR_JSON_BOOL, .number = arg->number});
            break;
        case GR_ARG_TENSOR: add_value(args, key, arg->tensor, 0, refer, context); break;
        case GR_ARG_NUMBER:
            add_value(args, key, NULL, as_written(param, arg->number), refer, context);
            break;
        default: list = gr_json_add(args, key, (gr_json){GR_JSON_LIST});
        }
        for (int j = 0; list && j < arg->count; j++)
            add_value(list, NULL, of_tensors ? arg->tensors[j] : NULL,
                      of_tensors ? 0 : as_written(param, arg->numbers[j]), refer, context);
    }
    return node;
}

/* ---- Running ---- */

/* Internal ops may trust their arguments, so a file can name only these, which do not. */
static const gr_op *allowed_op(const char *name, bool *in_place) {
    const gr_op *op = gr_find_op(name, in_place);
    if (!op || op->doc ||
        GR_AMONG(op->name, "index", "index_by", "index_by_all", "assign", "assign_by", "put_by_all",
                 "recur", "split_heads", "fixed_shape", "axis_size", "size_arithmetic",
                 "size_check", "softmax_output", "make_loss", "l2_normalize", "softmax_activation",
                 "global_pool", "custom_result"))
        return op;
    return gr_fail("op '%s' is internal, so no file may name it", name), NULL;
}

/* A reference to a size becomes a number. */
static gr_arg single_argument(const gr_json *value, const gr_call_mode *mode) {
    if (value->kind == GR_JSON_BOOL) return (gr_arg){GR_ARG_BOOL, .number = value->number};
    if (value->kind == GR_JSON_NUMBER) return (gr_arg){GR_ARG_NUMBER, .number = value->number};
    if (value->kind == GR_JSON_TEXT) return (gr_arg){GR_ARG_TEXT, .text = value->text};
    if (value->kind != GR_JSON_RECORD) return (gr_arg){GR_ARG_OTHER, .text = "null"};
    gr_tensor *x = mode->resolve(mode->context, gr_reference_in(value));
    if (!x->is_number) return (gr_arg){GR_ARG_TENSOR, .tensor = x};
    return (gr_arg){GR_ARG_NUMBER, .number = gr_size_argument(x->recorded, x->number)};
}

static gr_arg list_argument(const gr_json *list, const gr_call_mode *mode) {
    gr_tensors tensors = gr_list(list->count);
    double *numbers = gr_scratch((size_t)list->count, sizeof *numbers);
    int tensor_count = 0, number_count = 0;
    for (int i = 0; i < list->count && !gr_failed(); i++) {
        gr_arg item = single_argument(&list->items[i], mode);
        if (item.kind == GR_ARG_TENSOR) tensors.at[tensor_count++] = item.tensor;
        if (item.kind == GR_ARG_NUMBER) numbers[number_count++] = item.number;
    }
    if (number_count == list->count)
        return (gr_arg){GR_ARG_NUMBERS, number_count, .numbers = numbers};
    if (tensor_count < list->count)
        gr_fail("'%s' must be a list of numbers or of references", list->key);
    return (gr_arg){GR_ARG_TENSORS, tensor_count, .tensors = tensors.at};
}

/* Fills in `args`, which has room for one more than `given`, and returns their count. */
static int read_arguments(gr_arg *args, const gr_json *given, const gr_op *op, const char *follows,
                          const gr_call_mode *mode) {
    int device = given->count;
    bool has_tensor = false, takes_device = false;
    for (int i = 0; i < given->count; i++) {
        const gr_json *value = &given->items[i];
        args[i] = (value->kind == GR_JSON_LIST ? list_argument : single_argument)(value, mode);
        args[i].name = value->key;
        has_tensor |= args[i].kind == GR_ARG_TENSOR || args[i].kind == GR_ARG_TENSORS;
        if (strcmp(value->key, "device") == 0) device = i;
        if (follows && !mode->training && strcmp(value->key, follows) == 0) args[i].number = 0;
    }
    for (const gr_param *param = op->params; param->name; param++)
        takes_device |= param->kind == GR_PARAM_DEVICE;
    bool follows_tensor = has_tensor && mode->device != GR_META;
    if (follows_tensor || !takes_device || mode->device == GR_NO_DEVICE) return given->count;
    args[device] = (gr_arg){GR_ARG_TEXT, .name = "device", .text = gr_device_name(mode->device)};
    return given->count + (device == given->count);
}

gr_tensors gr_run_call(const gr_json *node, const gr_call_mode *mode) {
    bool in_place = false;
    const gr_op *op = gr_failed() ? NULL : allowed_op(gr_text_at(node, "op"), &in_place);
    const gr_json *given = gr_json_field(node, "args"), *no_grad = gr_json_field(node, "no_grad");
    gr_arg *args = op ? gr_scratch((size_t)given->count + 1, sizeof *args) : NULL;
    if (!args) return GR_NO_INPUTS;
    int count = read_arguments(args, given, op, gr_text_at(node, "follows"), mode);

    int base = (int)gr_shown(0);
    bool detaches = no_grad && no_grad->number;
    bool was_enabled = gr_set_grad_enabled(gr_grad_enabled() && !detaches);
    /* If this graph is being exported in turn, the new one gets the mark and does the detaching. */
    struct gr_recorder *recorder = detaches ? gr_current_context()->recorder : NULL;
    bool was_marking = gr_record_no_grad(recorder, true);
    gr_dtype outer_autocast = gr_autocast();
    bool sets_autocast = gr_json_field(node, "autocast");
    if (sets_autocast) gr_set_autocast(gr_dtype_at(node, "autocast"));
    struct gr_recorder *told = sets_autocast ? gr_current_context()->recorder : NULL;
    bool was_off = gr_record_autocast_off(told, gr_autocast() == GR_NO_DTYPE);
    gr_tensors results = GR_NO_INPUTS;
    gr_set_index_base(1);
    if (!mode->only_checks) results = gr_invoke_op(op, in_place, args, count);
    else if (!gr_failed()) gr_check_call(&(gr_matched){0}, op, args, count);
    gr_set_index_base(base);
    gr_set_grad_enabled(was_enabled);
    gr_record_no_grad(recorder, was_marking);
    gr_record_autocast_off(told, was_off);
    gr_set_autocast(outer_autocast);
    for (int i = 0; i < results.count; i++) {
        if (detaches && !recorder) results.at[i] = gr_detach(results.at[i]);
        const gr_tensor *x = results.at[i];
        if (mode->device == GR_META && x->device != GR_META && !x->is_number) /* as add(1, 2) is */
            results.at[i] = gr_empty(gr_shape(x), x->dtype, GR_META);
    }
    return results;
}
