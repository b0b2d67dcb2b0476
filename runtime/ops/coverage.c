/* Checking that a device can run whatever the CPU can. */
#include <stdio.h>
#include <string.h>

#include "runtime/ops/ops.h"

typedef struct coverage_attrs {
    gr_device device;
} coverage_attrs;

static bool is_missing(const gr_op *op, gr_device device) {
    for (gr_dtype dtype = 0; dtype < GR_DTYPE_COUNT && !op->decompose; dtype++)
        if (gr_find_kernel(op, GR_CPU, dtype) && !gr_find_kernel(op, device, dtype)) return true;
    return false;
}

static void check_kernels(gr_call *c) {
    gr_device device = ((const coverage_attrs *)c->attrs)->device;
    char names[512] = "";
    for (const gr_op *op = gr_next_op(NULL); op; op = gr_next_op(op)) {
        size_t used = strlen(names);
        if (is_missing(op, device)) snprintf(names + used, sizeof names - used, " %s", op->name);
    }
    if (*names) gr_fail("%s lacks kernels for:%s", gr_device_name(device), names);
}

/* Fails naming each op that cannot decompose and has, for some dtype, a kernel only on the CPU. */
GR_OP(check_kernels, GR_PARAMS(GR_ATTR(coverage_attrs, device, DEVICE)),
      .attrs_size = sizeof(coverage_attrs), .decompose = check_kernels);
