/* Copying from the host, and checking calls of the CUDA runtime. */
#pragma once

#include <cuda_runtime.h>

#include "kernels/cuda/module.h"

static inline bool gr_succeeded(cudaError_t status, const char *what) {
    return status == cudaSuccess || gr_cuda_failed(what, cudaGetErrorString(status));
}

#define CALL(function, ...) gr_succeeded(function(__VA_ARGS__), #function)

/* Work that is queued on `stream` later sees the bytes. It returns once `host` may be reused. */
void gr_upload(void *device, const void *host, size_t bytes, cudaStream_t stream);
