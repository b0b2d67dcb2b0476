/* Checking that values lie in a range. */
#include "runtime/ops/elementwise/math_ops.h"

static void within_infer(gr_call *c) {
    c->in[0] = gr_contiguous(c->in[0]);
    gr_output(c, GR_SCALAR, GR_BOOL);
}

/* Gives true, or faults at an element outside the range. */
GR_OP(within, .attrs_size = sizeof(gr_range_attrs), .infer = within_infer);

bool gr_check_range(gr_tensor *x, double low, double high, const char *rule) {
    gr_range_attrs range = {low, high, (intptr_t)rule};
    if (!x->is_number) GR_APPLY(within, &range, gr_detach(x));
    else if (!(x->number >= low && x->number <= high))
        gr_report_fault(&(gr_fault){GR_OUT_OF_RANGE, x->number, -1, range.rule});
    return !gr_failed();
}
