/* Recording an op whose gradient is written in the host language. */
#include "runtime/autograd/custom.h"

#include <stdatomic.h>

#include "runtime/core/pool.h"
#include "runtime/dispatch/apply.h"
#include "runtime/dispatch/invoke.h"
#include "runtime/dispatch/node.h"

static void on_free(const void *node_attrs) {
    const gr_custom_attrs *attrs = node_attrs;
    gr_report_freed_token(attrs->owner, attrs->token);
}

const gr_op gr_op_custom = {.name = "a custom op",
                            .attrs_size = sizeof(gr_custom_attrs),
                            .on_free = on_free,
                            .saves = GR_ALL_IN};

int64_t gr_custom_new_token(void) {
    static atomic_int_fast64_t tokens;
    return ++tokens;
}

int64_t gr_custom_next_freed(gr_context *c) {
    return c->freed_count ? c->freed_tokens[--c->freed_count] : 0;
}

static gr_tensor *without_data(const gr_tensor *x) {
    gr_tensor *shape = gr_describe(gr_shape(x), x->dtype, x->device);
    if (gr_failed()) return shape;
    gr_copy_mapped(shape, x);
    if (x->requires_grad) gr_set_node(shape, x->node, x->output);
    return shape;
}

/* An output that shares an input's memory is marked as a view, so that writes to it are checked. */
static gr_tensor *result_from(gr_tensor *output, gr_tensors inputs) {
    gr_tensor *result = gr_detach(output);
    for (int i = 0; i < inputs.count && !gr_failed(); i++) {
        if (inputs.at[i]->storage != result->storage) continue;
        result->is_view = true;
        result->rebinds = result->storage->rebinds;
    }
    return result;
}

gr_tensors gr_record_custom(gr_tensors inputs, gr_tensors outputs, gr_tensors saved,
                            int64_t *token) {
    gr_tensors results = gr_list(outputs.count), operands = gr_list(inputs.count + saved.count);
    gr_node *node = NULL;
    for (int i = 0; i < inputs.count; i++) gr_check_view(inputs.at[i]);
    for (int i = 0; i < results.count; i++) results.at[i] = result_from(outputs.at[i], inputs);
    for (int i = 0; i < operands.count; i++)
        operands.at[i] = i < inputs.count ? without_data(inputs.at[i]) : saved.at[i - inputs.count];
    if (gr_failed() || !gr_wants_grad(inputs)) return results;

    gr_custom_attrs attrs = {gr_custom_new_token(), inputs.count, outputs.count,
                             gr_current_context()};
    gr_record(
        &(gr_call){&gr_op_custom, &attrs, operands.at, results.at, operands.count, results.count});
    for (int i = 0; i < results.count; i++)
        if (results.at[i]->node) node = results.at[i]->node;
    if (!node) return results;
    *token = attrs.token;
    /* A saved output depends on the inputs too, which matters for a second derivative. */
    for (int i = 0; i < saved.count; i++)
        for (int j = 0; j < outputs.count; j++)
            if (saved.at[i] == outputs.at[j] && !saved.at[i]->requires_grad && results.at[j]->node)
                node->operands[inputs.count + i].output = -1 - j;
    return results;
}

/* ---- In an exported model ---- */

static void custom_result_decompose(gr_call *c) {
    gr_tensors inputs = {c->n_in - 1, c->in + 1};
    gr_tensor *result = gr_return(c, result_from(c->in[0], inputs));
    if (!gr_failed() && gr_wants_grad(inputs))
        gr_record(&(gr_call){c->op, c->attrs, inputs.at, &result, inputs.count, 1});
}

static void custom_result_vjp(gr_vjp *v) {
    (void)v;
    gr_fail("an exported model does not hold a custom op's backward; freeze what comes before the "
            "op, or train the original model");
}

GR_OP(custom_result, GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(inputs, TENSORS, .optional = true)),
      .decompose = custom_result_decompose, .vjp = custom_result_vjp);

gr_tensors gr_export_custom(gr_tensors inputs, gr_tensors outputs) {
    gr_tensors results = gr_list(outputs.count);
    for (int i = 0; i < results.count; i++) {
        gr_arg args[] = {{GR_ARG_TENSOR, .tensor = outputs.at[i]},
                         {GR_ARG_TENSORS, inputs.count, .tensors = inputs.at}};
        gr_tensors marked = gr_invoke_op(&gr_op_custom_result, false, args, inputs.count ? 2 : 1);
        if (gr_failed()) return GR_NO_INPUTS;
        results.at[i] = marked.at[0];
    }
    return results;
}
