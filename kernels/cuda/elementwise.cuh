/* What the copy kernel borrows from the elementwise ones. */
#pragma once

#include "kernels/cuda/launch.cuh"

/* Writes the launch's input, which may be a number, to its output, by way of a compute dtype. */
void gr_convert_elements(const gr_launch *k, gr_dtype compute);
