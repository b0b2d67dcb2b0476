/* What the files of the emulated CUDA runtime share. */
#pragma once

#include <mutex>

#include "spec/cuda/emulation.h"

namespace emulation {

enum { MOST_DEVICES = 4 };

struct span {
    char *begin, *end;
};

/* Held by every call, since kernels keep their state in globals. */
inline std::recursive_mutex turn;
using one_at_a_time = std::lock_guard<std::recursive_mutex>;
inline thread_local int current_device;

long setting(const char *name, long otherwise);
/* Returns the error, and keeps it for cudaGetLastError. */
cudaError_t fail(cudaError_t error);
/* Why a call that allocates or waits cannot be made now. It spoils a capture. */
cudaError_t may_block();

/* The device allocation that holds this address, or an empty span. */
span allocation_of(const void *data);
/* Lets this thread touch a device's memory, or stops it again. */
void expose_memory(int device, bool exposed);

} // namespace emulation
