/* The one path by which every op runs: infer, compute, record. */
#include "runtime/dispatch/apply.h"

#include <stdalign.h>
#include <string.h>

#include "kernels/cpu/float_mode.h"
#include "runtime/core/context.h"
#include "runtime/core/journal.h"
#include "runtime/core/layout.h"
#include "runtime/core/pool.h"
#include "runtime/dispatch/autocast.h"
#include "runtime/dispatch/batching.h"
#include "runtime/dispatch/interceptor.h"
#include "runtime/dispatch/launch.h"
#include "runtime/dispatch/node.h"
#include "runtime/platform/interrupt.h"

/* A call, with room for the usual number of operands. */
typedef struct frame {
    gr_call call;
    gr_tensor *in[GR_FEW_OPERANDS], *out[GR_FEW_OPERANDS];
    alignas(max_align_t) char attrs[GR_MAX_ATTRS_SIZE];
} frame;

void (*gr_check_for_anomaly)(bool watching, gr_tensors results, gr_tensors inputs);

_Thread_local void (*gr_interceptor)(gr_call *c);

static _Thread_local int depth;
static _Thread_local gr_float_mode host_mode;

static _Thread_local const char *outermost;
/* The outermost op has written in place, so it must finish: half a write is worse than none. */
static _Thread_local bool has_written;

static _Thread_local gr_device device_of_numbers = GR_CPU;

gr_device gr_set_device_of_numbers(gr_device device) {
    gr_device before = device_of_numbers;
    device_of_numbers = device;
    return before;
}

const char *gr_outermost_name(void) { return outermost; }

void gr_enter(void) {
    if (depth++ == 0) host_mode = gr_enter_float_mode(false);
}

void gr_leave(const char *name, const char *suffix) {
    if (--depth > 0) return;
    gr_set_float_mode(host_mode);
    if (name && gr_failed()) gr_error_context("%s%s", name, suffix);
}

gr_tensor *gr_return(gr_call *c, gr_tensor *result) {
    if (c->n_out == c->out_capacity) {
        gr_tensors larger = gr_list(2 * c->n_out);
        if (!larger.at) return gr_poison();
        memcpy(larger.at, c->out, (size_t)c->n_out * sizeof(gr_tensor *));
        c->out = larger.at;
        c->out_capacity = larger.count;
    }
    return c->out[c->n_out++] = result;
}

gr_tensor *gr_output(gr_call *c, gr_ints shape, gr_dtype dtype) {
    return gr_return(c, gr_describe(shape, dtype, c->device));
}

gr_tensor *gr_output_like(gr_call *c, const gr_tensor *model, gr_dtype dtype) {
    gr_tensor *out = gr_output(c, gr_shape(model), dtype);
    if (model->rank > 1) gr_set_order(out, gr_order_of(model));
    return out;
}

gr_tensor *gr_output_view(gr_call *c, gr_ints shape, const int64_t *stride, int64_t skip) {
    const gr_tensor *base = c->in[0];
    gr_tensor *view = gr_output(c, shape, base->dtype);
    if (gr_failed() || !GR_REQUIRE(base->storage, "expected a tensor, got a number")) return view;
    for (int i = 0; i < shape.count; i++) view->stride[i] = stride[i];
    gr_set_storage(view, base->storage, gr_numel(view) ? base->offset + skip : base->offset);
    gr_copy_mapped(view, base);
    view->is_view = true;
    view->rebinds = base->storage->rebinds;
    c->is_view = true;
    return view;
}

static void check_inputs(gr_call *c) {
    const gr_param *param = c->op->params;
    for (int i = 0; i < c->n_in; i++) {
        const gr_tensor *x = c->in[i];
        bool declared = param && param->name && param->kind < GR_PARAM_TENSORS;
        if (!x && declared && !param->optional) gr_fail("argument '%s' is missing", param->name);
        if (declared) param++;
        if (!x || x->is_number) continue;
        if (!x->storage)
            gr_fail(x == gr_poison() ? "an input is the result of a call that failed"
                                     : "an input has no data");
        else if (c->device != GR_NO_DEVICE && c->device != x->device && !c->op->spans_devices)
            gr_fail("the inputs are on different devices, %s and %s; move one with `to`",
                    gr_device_name(c->device), gr_device_name(x->device));
        gr_check_view(x);
        c->device = x->device;
        c->is_mapped |= x->n_mapped > 0;
    }
    c->is_mapped |= c->target && c->target->n_mapped > 0;
    if (c->device == GR_NO_DEVICE) c->device = c->target ? c->target->device : device_of_numbers;
}

static bool shares_storage(const gr_tensor *x, gr_tensors others) {
    for (int i = 0; i < others.count; i++)
        if (others.at[i] && others.at[i]->storage == x->storage) return true;
    return false;
}

__attribute__((always_inline)) static inline void compute(gr_call *c, gr_prepared *prepared) {
    if (c->out[0]->storage && c->out[0]->storage->is_computed) {
        gr_fail("a quantized or normalized weight is computed at each read, so a write to it would "
                "be lost; call grain.dequantize or chain.remove_weight_norm first, or write to a "
                "clone");
        return;
    }
    gr_region *region = gr_current_context()->region;
    if (region) gr_region_hooks.before_compute(region, c);
    if (region && gr_failed()) return;
    for (int i = 0; i < c->n_out; i++) {
        if (c->out[i]->storage) gr_journal_save(c->out[i]->storage);
        has_written |= c->out[i]->storage != NULL;
        if (c->out[i]->storage) c->out[i]->storage->version++;
        else gr_allocate(c->out[i]);
    }
    prepared->launch.interrupt = has_written ? NULL : &gr_interrupt_requested;
    if (gr_failed() || c->device == GR_META) return;
    if (c->op->fill) {
        bool was_enabled = gr_set_grad_enabled(false);
        c->op->fill(c);
        gr_set_grad_enabled(was_enabled);
    } else {
        gr_launch_run(c, prepared);
    }
}

/* Every eager op comes this way, and a call of its own would be a measurable share of a small one.
 */
__attribute__((always_inline)) static inline bool prepare_and_compute(gr_call *c) {
    gr_prepared prepared;
    if (!c->op->fill && c->device != GR_META && !gr_launch_prepare(c, &prepared))
        return !c->op->decompose;
    compute(c, &prepared);
    return true;
}

bool gr_compute(gr_call *c) { return prepare_and_compute(c); }

/* Runs an op that has `infer`. False if it must decompose instead. */
__attribute__((always_inline)) static inline bool run_inferred(gr_call *c) {
    const gr_op *op = c->op;
    op->infer(c);
    if (gr_failed() || c->n_out == 0) return true;
    bool recorded = !c->target && gr_wants_grad((gr_tensors){c->n_in, c->in});
    if (recorded && !op->vjp && op->decompose) return false;
    if (!c->is_view && !(c->is_mapped ? gr_compute_mapped(c) : prepare_and_compute(c)))
        return false;
    if (recorded && op->vjp && !gr_failed()) gr_record(c);
    c->n_out -= c->n_hidden = op->hidden;
    return true;
}

__attribute__((always_inline)) static inline void infer_or_decompose(gr_call *c) {
    if (gr_failed() || (c->op->infer && run_inferred(c))) return;
    c->n_out = 0;
    c->op->decompose(c);
}

void gr_run_intercepted(gr_call *c) { infer_or_decompose(c); }

static void run(frame *f, const gr_op *op, const void *attrs, gr_tensors in, gr_tensor *target) {
    gr_call *c = &f->call;
    *c = (gr_call){op,           f->attrs,    f->in,  f->out, in.count, 0, GR_FEW_OPERANDS,
                   GR_NO_DEVICE, GR_NO_DTYPE, target, false};
    if (gr_failed()) return;
    gr_enter();
    bool watching = gr_set_anomaly_mode(false), first = !outermost;
    if (first) outermost = op->name, has_written = false;
    if (first && gr_take_interrupt()) gr_report_fault(&(gr_fault){GR_INTERRUPTED});
    if (in.count > GR_FEW_OPERANDS) c->in = gr_list(in.count).at;
    if (c->in) {
        for (int i = 0; i < in.count; i++) c->in[i] = in.at[i];
        if (op->attrs_size) memcpy(f->attrs, attrs, op->attrs_size);
        check_inputs(c);
        if (first) gr_autocast_inputs(c);
        gr_region *region = first && !gr_failed() ? gr_current_context()->region : NULL;
        if (region) gr_region_hooks.on_outermost_call(region, c);
    }
    gr_device outer = gr_set_device_of_numbers(c->device);
    if (gr_interceptor && !gr_failed()) gr_interceptor(c);
    else infer_or_decompose(c);
    device_of_numbers = outer;
    /* A view of a temporary is nobody's view: its holder may write to it. */
    if (c->n_out == 1 && c->out[0] && c->out[0]->is_view && !shares_storage(c->out[0], in))
        c->out[0]->is_view = false;
    if (watching) gr_check_for_anomaly(watching, (gr_tensors){c->n_out, c->out}, in);
    if (first) outermost = NULL;
    gr_leave(op->name, "");
}

gr_tensor *gr_apply_into(gr_tensor *target, const gr_op *op, const void *attrs, gr_tensors in) {
    frame f;
    size_t mark = gr_pool_begin();
    run(&f, op, attrs, in, target);
    gr_tensor *result = gr_failed() ? gr_poison() : f.call.n_out ? f.call.out[0] : NULL;
    if (gr_pool_begin() > mark + 1) gr_pool_end_keeping(mark, (gr_tensors){1, &result});
    return result;
}

gr_tensor *gr_apply(const gr_op *op, const void *attrs, gr_tensors in) {
    return gr_apply_into(NULL, op, attrs, in);
}

static gr_tensors results_of(const gr_op *op, const void *attrs, gr_tensors in, bool with_hidden) {
    frame f;
    run(&f, op, attrs, in, NULL);
    gr_tensors results =
        gr_list(gr_failed() ? 0 : f.call.n_out + (with_hidden ? f.call.n_hidden : 0));
    for (int i = 0; i < results.count; i++) results.at[i] = f.call.out[i];
    return results;
}

gr_tensors gr_apply_all(const gr_op *op, const void *attrs, gr_tensors in) {
    return results_of(op, attrs, in, false);
}

gr_tensors gr_apply_with_hidden(const gr_op *op, const void *attrs, gr_tensors in) {
    return results_of(op, attrs, in, true);
}
