/* Running every thread of a grid on the host. */
#pragma once

#include "spec/cuda/device.h"

namespace emulation {

struct grid_run {
    const char *name;
    dim3 grid, block;
    size_t shared_bytes;
    void (*thread)(const void *arguments);
    const void *arguments;
};

void run_grid(const grid_run &run);

} // namespace emulation
