/* Loading the CUDA module, and calling it. */
#include "runtime/core/gpu.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/error.h"
#include "runtime/core/module.h"

_Static_assert(GR_LAST_CUDA - GR_CUDA + 1 == GR_MAX_GPUS, "one gr_device for each GPU");

static const gr_cuda *cuda;
static char absence[768];

static void load(void) {
    const char *why;
    if ((cuda = gr_find_module("cuda", &why))) return;
    if (why) snprintf(absence, sizeof absence, "grain's CUDA back end did not load (%s)", why);
    else
        snprintf(absence, sizeof absence,
                 "this build of grain has no CUDA back end; install the CUDA toolkit and cuDNN, "
                 "then build grain again");
}

const gr_cuda *gr_cuda_table(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return cuda;
}

int gr_cuda_device_count(void) { return gr_cuda_table() ? cuda->device_count() : 0; }

static atomic_bool tf32;

bool gr_uses_tf32(void) { return tf32; }

bool gr_cuda_set_tf32(bool allowed) {
    if (gr_cuda_table()) cuda->allow_tf32(allowed);
    return atomic_exchange(&tf32, allowed);
}

bool gr_check_gpu(gr_device device) {
    int count = gr_cuda_device_count();
    if (device - GR_CUDA < count) return true;
    if (count == 0) gr_fail("%s", cuda ? cuda->backend.problem() : absence);
    else gr_fail("this machine has %d GPU%s, numbered from 0", count, count == 1 ? "" : "s");
    return false;
}

const gr_gpu *gr_gpu_enter(gr_device device) {
    if (!gr_check_gpu(device)) return NULL;
    const gr_gpu *gpu = cuda->enter(device - GR_CUDA);
    if (!gpu) gr_gpu_leave(device);
    return gpu;
}

void gr_gpu_leave(gr_device device) {
    const char *failure = cuda->leave();
    if (failure) gr_fail("on %s, %s", gr_device_name(device), failure);
}

void *gr_gpu_allocate(gr_device device, size_t bytes) {
    if (!gr_gpu_enter(device)) return NULL;
    void *block = cuda->backend.allocate(bytes);
    gr_gpu_leave(device);
    return block;
}

/* A device that can no longer free will say so when it is next used. */
void gr_gpu_free(gr_device device, void *block, size_t bytes) {
    if (cuda->enter(device - GR_CUDA)) cuda->backend.free(block, bytes);
    cuda->leave();
}

size_t gr_gpu_capacity(gr_device device) {
    size_t free_bytes = 0, total_bytes = 0;
    if (cuda->enter(device - GR_CUDA)) cuda->memory(&free_bytes, &total_bytes);
    cuda->leave();
    return total_bytes;
}

static bool enter_for(gr_device device, gr_launch *launch) {
    const gr_gpu *gpu = gr_gpu_enter(device);
    if (!gpu) return false;
    launch->stream = gpu->stream;
    launch->fault = gpu->fault;
    return true;
}

gr_kernel_needs gr_gpu_prepare(gr_device device, gr_launch *launch) {
    if (!enter_for(device, launch)) return (gr_kernel_needs){0};
    gr_kernel_needs needs = launch->kernel->prepare(launch);
    gr_gpu_leave(device);
    return needs;
}

void gr_gpu_launch(gr_device device, gr_launch *launch) {
    if (!enter_for(device, launch)) return;
    launch->kernel->run(launch);
    gr_gpu_leave(device);
}

gr_fault gr_gpu_wait(gr_device device) {
    if (!gr_gpu_enter(device)) return (gr_fault){0};
    gr_fault fault = cuda->synchronize();
    gr_gpu_leave(device);
    return fault;
}

/* Between two GPUs, the bytes pass through the host. */
static void relay(void *target, gr_device to, const void *source, gr_device from, size_t bytes) {
    void *host = malloc(bytes);
    if (!host) {
        gr_fail_memory(bytes);
        return;
    }
    gr_move_bytes(host, GR_CPU, source, from, bytes);
    gr_move_bytes(target, to, host, GR_CPU, bytes);
    free(host);
}

void gr_move_bytes(void *target, gr_device to, const void *source, gr_device from, size_t bytes) {
    if (gr_failed() || bytes == 0) return;
    gr_device device = to == GR_CPU ? from : to;
    if (device == GR_CPU) {
        memcpy(target, source, bytes);
    } else if (from != GR_CPU && from != device) {
        relay(target, to, source, from, bytes);
    } else if (gr_gpu_enter(device)) {
        (to == from     ? cuda->copy
         : to == GR_CPU ? cuda->download
                        : cuda->upload)(target, source, bytes);
        gr_gpu_leave(device);
        if (to == GR_CPU) gr_synchronize(device);
    }
}
