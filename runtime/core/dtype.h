/* The names of dtypes, and the dtype that a mix of them gives. */
#pragma once

#include "kernels/common/kernel.h"

extern const char *const gr_dtype_names[]; /* ends with NULL */

gr_dtype gr_promote(gr_dtype a, gr_dtype b);
/* The dtype of an op on these operands, of which some may be absent, scalars or numbers. */
gr_dtype gr_common_dtype(gr_tensors operands);
/* Whether `from` is of a higher kind than `to`: bool, then integer, then floating point. */
bool gr_loses_kind(gr_dtype from, gr_dtype to);

static inline gr_dtype gr_as_float(gr_dtype dtype) {
    return gr_is_float(dtype) ? dtype : GR_FLOAT32;
}
