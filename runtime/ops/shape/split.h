/* The attributes of `pieces`, the op under split, chunk and unbind. */
#pragma once

#include "runtime/ops/ops.h"

typedef struct gr_pieces_attrs {
    gr_ints sizes;
    int64_t chunks; /* the number of pieces */
    int axis;
    bool drops_axis;
} gr_pieces_attrs;
