/* Passing the origin of an op's inputs on to its results. */
#include "runtime/dispatch/origin.h"

extern const gr_op gr_op_clone, gr_op_contiguous, gr_op_copy_, gr_op_detach, gr_op_to;
extern const gr_op gr_op_masked_fill;
extern const gr_op gr_op_movedim, gr_op_permute, gr_op_t, gr_op_transpose;

static bool keeps_places(const gr_op *op) {
    return op->elementwise || op == &gr_op_clone || op == &gr_op_contiguous || op == &gr_op_copy_ ||
           op == &gr_op_detach || op == &gr_op_to || op == &gr_op_masked_fill;
}

static bool transposes(const gr_op *op) {
    return op == &gr_op_movedim || op == &gr_op_permute || op == &gr_op_t || op == &gr_op_transpose;
}

void gr_pass_on_origin(const gr_op *op, gr_tensors in, gr_tensors results) {
    for (int r = 0; r < results.count; r++) {
        gr_tensor *result = results.at[r];
        if (!result || result->origin & GR_IN_CHAIN) continue;
        int origin = 0;
        /* An input of fewer axes, such as a scale, has no say in the result's layout. */
        for (int i = op == &gr_op_copy_; i < in.count; i++)
            if (in.at[i] && (in.at[i]->rank >= result->rank || !op->elementwise))
                origin |= in.at[i]->origin & ~GR_IN_CHAIN;
        if (origin && !keeps_places(op)) {
            if (result == in.at[0]) continue;
            origin =
                transposes(op) ? origin ^ GR_TRANSPOSED : (origin & ~GR_TRANSPOSED) | GR_REARRANGED;
        }
        result->origin = (uint8_t)origin;
    }
}
