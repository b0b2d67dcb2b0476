/* Cutting a kernel's workspace into pieces. `prepare` and `run` make the same cuts. */
#pragma once

#include "kernels/cuda/launch.cuh"

struct gr_workspace {
    enum { ALIGNMENT = 256 };

    uintptr_t start, next; /* in `prepare`, they count from 0 */

    explicit gr_workspace(const gr_launch *k)
        : start(gr_round_up((int64_t)k->workspace, ALIGNMENT)), next(start) {}

    void *take(int64_t bytes) {
        void *piece = (void *)next;
        next += gr_round_up(bytes, ALIGNMENT);
        return piece;
    }

    size_t bytes() const { return next - start + ALIGNMENT; }
};
