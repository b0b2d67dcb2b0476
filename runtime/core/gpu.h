/* The runtime's way to a GPU, through the CUDA module. Whatever goes wrong becomes an error. */
#pragma once

#include "kernels/cuda/module.h"

static inline bool gr_is_gpu(gr_device device) {
    return device >= GR_CUDA && device <= GR_LAST_CUDA;
}

/* Loads the module at first use. NULL, without failing, if it does not load. */
const gr_cuda *gr_cuda_table(void);
/* Whether the GPU exists. Otherwise fails, and says what is missing. */
bool gr_check_gpu(gr_device device);
bool gr_uses_tf32(void);

/* The module's functions are called between these two. After NULL, there is nothing to leave. */
const gr_gpu *gr_gpu_enter(gr_device device);
void gr_gpu_leave(gr_device device);

/* NULL, without failing, when memory has run out. */
void *gr_gpu_allocate(gr_device device, size_t bytes);
void gr_gpu_free(gr_device device, void *block, size_t bytes);
/* The bytes of its memory in all; 0, without failing, if it does not say. */
size_t gr_gpu_capacity(gr_device device);

gr_kernel_needs gr_gpu_prepare(gr_device device, gr_launch *launch);
/* Queues a kernel. Its fault, if it has one, comes with the next wait. */
void gr_gpu_launch(gr_device device, gr_launch *launch);
/* Waits for all that was queued, and takes the fault that it left. */
gr_fault gr_gpu_wait(gr_device device);

/* Copies bytes between any two devices. It waits for the source, as gr_synchronize does, unless
 * that is the CPU or the target too. */
void gr_move_bytes(void *target, gr_device to, const void *source, gr_device from, size_t bytes);
