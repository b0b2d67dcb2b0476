/* The host emulation of CUDA, as its own parts and the libraries' stand-ins see it.
 *
 * Work on a stream waits until the host synchronises, so a missing wait shows. Device memory can be
 * touched only by that work. What a GPU reports as an error is returned as one; what it would
 * leave undefined ends the process with a message. Nothing here runs concurrently. */
#pragma once

/* These are exported, since the NCCL module shares this runtime. */
#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#ifdef __cplusplus
extern "C" {
#endif

/* Queues `run` on a private copy of `argument`, or records it if the stream is being captured. */
cudaError_t emulated_submit(cudaStream_t stream, void (*run)(const void *argument),
                            const void *argument, size_t bytes);
/* With GRAIN_EMULATED_COUNTS, nothing is computed. Each launch calls this instead, which adds its
 * name and its bytes of memory traffic to that file when its turn comes. */
bool emulated_is_counting(void);
cudaError_t emulated_count(cudaStream_t stream, const char *name, size_t bytes);
/* Whether these bytes lie within one allocation on the current device. */
bool emulated_is_device(const void *data, size_t bytes);
/* Whether a stream is being captured, so that nothing may allocate or wait. */
bool emulated_is_capturing(void);
__attribute__((noreturn, format(printf, 1, 2))) void emulated_violation(const char *format, ...);

#ifdef __cplusplus
}

/* The same for a lambda that captures plain values. */
template <class Work> cudaError_t emulated_submit(cudaStream_t stream, const Work &work) {
    static_assert(__is_trivially_copyable(Work) && alignof(Work) <= 16);
    return emulated_submit(
        stream, [](const void *copy) { (*(const Work *)copy)(); }, &work, sizeof work);
}
#endif
