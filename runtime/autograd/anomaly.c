/* Looking for NaNs in results. */
#include "runtime/autograd/anomaly.h"

#include "runtime/core/context.h"
#include "runtime/ops/ops.h"

static bool any_nan(gr_tensors list) {
    for (int i = 0; i < list.count && !gr_failed(); i++) {
        gr_tensor *x = list.at[i];
        if (!x || !x->data || x->is_number || !gr_is_float(x->dtype)) continue;
        x = gr_expose_all(x);
        if (gr_item(gr_sum(gr_ne(x, x), GR_ALL_AXES, false)) > 0) return true;
    }
    return false;
}

void gr_anomaly_end(bool watching, gr_tensors results, gr_tensors inputs) {
    if (!watching) return;
    if (any_nan(results))
        gr_fail("the result holds a NaN%s",
                any_nan(inputs) ? ", as an input does" : ", but no input does");
    gr_set_anomaly_mode(true);
}

__attribute__((constructor)) static void watch_ops(void) { gr_check_for_anomaly = gr_anomaly_end; }
