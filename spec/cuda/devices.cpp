/* The emulated driver, its devices and its errors. These variables set the scene:
 *
 *   GRAIN_EMULATED_DRIVER=0      there is no driver
 *   GRAIN_EMULATED_DEVICES=n     from 0 to 4; 1 by default
 *   GRAIN_EMULATED_MEGABYTES=n   of memory on each; 4096 by default
 *   GRAIN_EMULATED_CAPABILITY=n  90 by default; the kernels load from 75 on
 *   GRAIN_EMULATED_CUDNN=n       its version, such as 90800
 *   GRAIN_EMULATED_BAD_CUDNN=n   1: its causal mask is off by one; 2: it doubles the gradients;
 *                                3: it doubles only a gradient of q that it adds up with atomics
 *   GRAIN_EMULATED_BACKWARDS=1   blocks and warps run last to first
 *   GRAIN_EMULATED_COUNTS=FILE   launches are listed there, and do not run */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "spec/cuda/internal.h"

using namespace emulation;

static thread_local cudaError_t last_error;

long emulation::setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text && *text ? strtol(text, nullptr, 10) : otherwise;
}

cudaError_t emulation::fail(cudaError_t error) { return last_error = error; }

void emulated_violation(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("CUDA emulation: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _Exit(EXIT_FAILURE);
}

cudaError_t cudaGetLastError() {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error) {
    switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorInsufficientDriver: return "the driver is too old or missing";
    case cudaErrorNoDevice: return "no device is detected";
    case cudaErrorNoKernelImageForDevice: return "no kernel image is available";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorInvalidResourceHandle: return "invalid resource handle";
    case cudaErrorStreamCaptureUnsupported: return "not permitted while a stream is capturing";
    case cudaErrorStreamCaptureInvalidated: return "an earlier error spoiled the capture";
    case cudaErrorIllegalState: return "not possible in the present state";
    default: return "invalid argument";
    }
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = setting("GRAIN_EMULATED_DRIVER", 1) ? CUDART_VERSION : 0;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    if (!setting("GRAIN_EMULATED_DRIVER", 1)) return fail(cudaErrorInsufficientDriver);
    *count = (int)std::min<long>(setting("GRAIN_EMULATED_DEVICES", 1), MOST_DEVICES);
    return *count > 0 ? cudaSuccess : fail(cudaErrorNoDevice);
}

static cudaError_t check_device(int device) {
    static int count;
    if (cudaError_t error = count > 0 ? cudaSuccess : cudaGetDeviceCount(&count)) return error;
    return device >= 0 && device < count ? cudaSuccess : fail(cudaErrorInvalidDevice);
}

cudaError_t cudaSetDevice(int device) {
    if (cudaError_t error = check_device(device)) return error;
    current_device = device;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
    *device = current_device;
    return check_device(current_device);
}

static int capability() { return (int)setting("GRAIN_EMULATED_CAPABILITY", 90); }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *) {
    *attributes = {};
    return capability() >= 75 ? cudaSuccess : fail(cudaErrorNoKernelImageForDevice);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
    *properties = {"host emulation (not a GPU)"};
    properties->major = capability() / 10;
    properties->minor = capability() % 10;
    properties->multiProcessorCount = 1;
    return check_device(device);
}
