/* Passing the origin of an op's inputs on to its results. */
#include "runtime/dispatch/origin.h"

void gr_pass_on_origin(const gr_op *op, gr_tensors in, gr_tensors results) {
    for (int r = 0; r < results.count; r++) {
        gr_tensor *result = results.at[r];
        if (!result || result->origin & GR_IN_CHAIN) continue;
        int origin = 0;
        /* An input of fewer axes, such as a scale, has no say in the result's layout. */
        for (int i = op->moves == GR_OVERWRITES; i < in.count; i++)
            if (in.at[i] && (in.at[i]->rank >= result->rank || !op->elementwise))
                origin |= in.at[i]->origin & ~GR_IN_CHAIN;
        if (origin && !op->elementwise && op->moves != GR_KEEPS_PLACES &&
            op->moves != GR_OVERWRITES) {
            if (result == in.at[0]) continue;
            origin = op->moves == GR_PERMUTES_AXES ? origin ^ GR_TRANSPOSED
                                                   : (origin & ~GR_TRANSPOSED) | GR_REARRANGED;
        }
        result->origin = (uint8_t)origin;
    }
}
