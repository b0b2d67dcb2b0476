/* What reduce_middle and locate_middle hand to their kernels. */
#ifndef GRAIN_REDUCTION_H
#define GRAIN_REDUCTION_H

#include "kernels/attrs.h"

typedef struct gr_middle_attrs {
    gr_reducer_attrs kernel; /* all that a back end needs if it compensates every sum */
    gr_dtype dtype;          /* of the result */
    bool precise;            /* no addition may go uncompensated */
} gr_middle_attrs;

#endif
