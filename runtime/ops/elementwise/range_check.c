/* Checking that values lie in a range. */
#include "runtime/ops/elementwise/math_ops.h"

static void within_infer(gr_call *c) {
    c->in[0] = gr_contiguous(c->in[0]);
    gr_output(c, GR_SCALAR, GR_BOOL);
}

static bool within_batch(gr_call *c) {
    gr_mapped_axis axis = gr_batch_axis(c);
    gr_tensor *passed = gr_apply(c->op, c->attrs, GR_TENSORS(gr_expose(c->in[0], axis)));
    return gr_batch_return(c, axis, GR_TENSORS(gr_expose(passed, axis)));
}

/* Gives true, or faults at an element outside the range. */
GR_OP(within, .attrs_size = sizeof(gr_range_attrs), .infer = within_infer, .batch = within_batch);

bool gr_check_range(gr_tensor *x, double low, double high, const char *rule) {
    gr_range_attrs range = {low, high, (intptr_t)rule};
    if (!x->is_number) GR_APPLY(within, &range, gr_detach(x));
    else if (!(x->number >= low && x->number <= high))
        gr_report_fault(&(gr_fault){GR_OUT_OF_RANGE, x->number, -1, range.rule});
    return !gr_failed();
}
