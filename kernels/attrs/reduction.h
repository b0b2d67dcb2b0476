/* What reduce_middle, locate_middle and squares_middle hand to their kernels. */
#ifndef GRAIN_REDUCTION_H
#define GRAIN_REDUCTION_H

#include "kernels/attrs/attrs.h"

typedef struct gr_middle_attrs {
    gr_reducer_attrs kernel; /* all that a back end needs if it compensates every sum */
    gr_dtype dtype;          /* of the result */
    bool precise;            /* no addition may go uncompensated */
} gr_middle_attrs;

typedef struct gr_squares_attrs {
    bool centred; /* the squares are of the distances from the mean */
} gr_squares_attrs;

#endif
