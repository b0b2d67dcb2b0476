/* (a, b) to the x of a x = b, reading one triangle of a. Both have the batch axes of x. Each matrix
 * of a is dense along its rows or its columns, and b and x are row-major. */
#pragma once

#include "kernels/common/kernel.h"

typedef struct gr_triangular_attrs {
    bool upper;
    bool unit; /* the diagonal counts as ones */
} gr_triangular_attrs;
