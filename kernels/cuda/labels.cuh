/* The check that every kernel on class labels starts with. */
#pragma once

#include "kernels/cuda/launch.cuh"

/* The class of a row; or -1 if its label is ignored, or is bad and has raised a fault. */
GR_DEVICE int64_t gr_class_of(const gr_label_attrs &a, const int64_t *labels, int64_t row,
                              gr_fault *fault) {
    int64_t label = labels[row];
    if (label == a.ignore_index) return -1;
    if (label >= 0 && label < a.classes) return label;
    gr_raise(fault, GR_BAD_LABEL, (double)label, row, a.classes);
    return -1;
}
