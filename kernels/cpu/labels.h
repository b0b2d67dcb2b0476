/* The check that every kernel on class labels starts with. */
#pragma once

#include "kernels/attrs/attrs.h"

/* How many of the contiguous labels are not ignored; or -1, after a fault. */
static inline int64_t gr_count_labels(const gr_launch *k, const gr_view *labels) {
    const gr_label_attrs *a = k->attrs;
    const int64_t *label = labels->data;
    int64_t counted = 0;
    for (int64_t i = 0; i < labels->shape[0]; i++) {
        if (label[i] == a->ignore_index) continue;
        if (label[i] < 0 || label[i] >= a->classes) {
            *k->fault = (gr_fault){GR_BAD_LABEL, (double)label[i], i, a->classes};
            return -1;
        }
        counted++;
    }
    return counted;
}
