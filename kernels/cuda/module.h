/* What libgrain_cuda.so exports: the kernels, and the devices that they run on. */
#pragma once

#include "kernels/common/kernel.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { GR_MAX_GPUS = 16, GR_TICKETS = 512 };

/* All work on a device's tensors goes down its one stream, in order. So a block that is freed may
 * be handed out again at once, although the kernels that used it have yet to run. */
typedef struct gr_gpu {
    void *stream;
    gr_fault *fault; /* in device memory */
    char name[256];
} gr_gpu;

typedef struct gr_cuda {
    gr_backend backend;
    int (*device_count)(void);
    void (*allow_tf32)(bool allowed);

    /* Gives this thread the sole use of a device, which it opens if need be; NULL if it cannot.
     * `leave` must follow either way. It returns the first failure since `enter`, or NULL. */
    const gr_gpu *(*enter)(int index);
    const char *(*leave)(void);

    /* ---- On the device that was entered, as are the back end's `allocate` and `free` ---- */

    /* Returns once `host` may be reused, usually before the device has the bytes. */
    void (*upload)(void *device, const void *host, size_t bytes);
    /* `host` has the bytes after the next `synchronize`. */
    void (*download)(void *host, const void *device, size_t bytes);
    void (*copy)(void *to, const void *from, size_t bytes);
    /* Waits for the stream. Returns the fault that its kernels recorded, and clears it. */
    gr_fault (*synchronize)(void);
    void (*memory)(size_t *free_bytes, size_t *total_bytes);

    /* Records what `work` launches instead of running it. NULL on failure. */
    void *(*capture)(void (*work)(void *context), void *context);
    void (*launch_graph)(void *graph);
    void (*free_graph)(void *graph);
} gr_cuda;

/* ---- Within the module ---- */

/* The number of the device that this thread has entered, and so has to itself. */
int gr_cuda_entered(void);
/* That device's GR_TICKETS counters for gr_is_last_block. All are 0 between launches. */
unsigned *gr_cuda_tickets(void);
/* Notes "<what> failed: <why>" for the runtime to raise, and returns false. */
bool gr_cuda_failed(const char *what, const char *why);
/* The registered kernel for this op and dtype, or NULL. */
const gr_kernel *gr_cuda_find(const char *op, gr_dtype dtype);

#ifdef __cplusplus
}
#endif
