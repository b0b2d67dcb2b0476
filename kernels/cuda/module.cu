/* The devices: their streams, memory, copies, fault flags and graphs. */
#include "kernels/cuda/cublas.h"
#include "kernels/cuda/upload.cuh"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

namespace {

struct device_state {
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    bool open;
    gr_gpu gpu;
    gr_fault *seen; /* pinned: where the fault flag is read into */
    unsigned *tickets;
};

device_state devices[GR_MAX_GPUS];
thread_local device_state *current;
thread_local bool has_failed;
thread_local char failure[512];

cudaStream_t stream() { return static_cast<cudaStream_t>(current->gpu.stream); }

struct gpu_list {
    int count = 0;
    char problem[256] = "";

    gpu_list() {
        cudaError_t status = cudaGetDeviceCount(&count);
        if (status == cudaSuccess && count > 0) return;
        count = 0;
        int driver = 0;
        cudaDriverGetVersion(&driver);
        if (driver == 0) snprintf(problem, sizeof problem, "no NVIDIA driver is installed");
        else if (status == cudaSuccess || status == cudaErrorNoDevice)
            snprintf(problem, sizeof problem,
                     "the driver finds no GPU (is CUDA_VISIBLE_DEVICES hiding it?)");
        else
            snprintf(problem, sizeof problem, "%s (the driver is for CUDA %d.%d)",
                     cudaGetErrorString(status), driver / 1000, driver % 1000 / 10);
    }
};

const gpu_list &found() {
    static const gpu_list once;
    return once;
}

int device_count() { return static_cast<int>(gr_min(found().count, GR_MAX_GPUS)); }
const char *problem() { return found().count ? nullptr : found().problem; }

__global__ void nothing() {}

/* Otherwise the first launch would fail, and name neither the card nor the remedy. */
bool has_code_for(const cudaDeviceProp &card) {
    cudaFuncAttributes unused;
    cudaError_t status = cudaFuncGetAttributes(&unused, (const void *)nothing);
    if (status == cudaSuccess) return true;
    cudaGetLastError();
    char why[400];
    snprintf(why, sizeof why, "%s. This is a %.100s, so build grain again with CUDAARCHS=%d%d",
             cudaGetErrorString(status), card.name, card.major, card.minor);
    return gr_cuda_failed("loading the kernels", why);
}

/* What a failed attempt made is kept for the next one. */
bool open_device(int index) {
    gr_gpu &gpu = current->gpu;
    cudaDeviceProp properties;
    cudaStream_t made = stream();
    if (!made && !CALL(cudaStreamCreateWithFlags, &made, cudaStreamNonBlocking)) return false;
    gpu.stream = made;
    if (!CALL(cudaGetDeviceProperties, &properties, index)) return false;
    snprintf(gpu.name, sizeof gpu.name, "%s", properties.name);
    size_t ticket_bytes = GR_TICKETS * sizeof(unsigned);
    return has_code_for(properties) &&
           (current->tickets || CALL(cudaMalloc, (void **)&current->tickets, ticket_bytes)) &&
           CALL(cudaMemsetAsync, current->tickets, 0, ticket_bytes, stream()) &&
           (gpu.fault || CALL(cudaMalloc, (void **)&gpu.fault, sizeof(gr_fault))) &&
           (current->seen || CALL(cudaMallocHost, (void **)&current->seen, sizeof(gr_fault))) &&
           CALL(cudaMemsetAsync, gpu.fault, 0, sizeof(gr_fault), stream());
}

const gr_gpu *enter(int index) {
    current = &devices[index];
    pthread_mutex_lock(&current->mutex);
    has_failed = false;
    if (!CALL(cudaSetDevice, index)) return nullptr;
    current->open = current->open || open_device(index);
    return current->open ? &current->gpu : nullptr;
}

const char *leave() {
    gr_succeeded(cudaGetLastError(), "a kernel's launch");
    pthread_mutex_unlock(&current->mutex);
    return has_failed ? failure : nullptr;
}

void *allocate(size_t bytes) {
    void *block = nullptr;
    cudaError_t status = cudaMalloc(&block, bytes);
    if (status == cudaErrorMemoryAllocation) cudaGetLastError(); /* the caller may try again */
    else gr_succeeded(status, "cudaMalloc");
    return status == cudaSuccess ? block : nullptr;
}

/* Kernels that use the block may be waiting, and cudaFree does not promise to wait for them. */
void release(void *block, size_t) {
    CALL(cudaStreamSynchronize, stream());
    CALL(cudaFree, block);
}

void memory(size_t *free_bytes, size_t *total_bytes) {
    CALL(cudaMemGetInfo, free_bytes, total_bytes);
}

void upload(void *device, const void *host, size_t bytes) {
    gr_upload(device, host, bytes, stream());
}

void download(void *host, const void *device, size_t bytes) {
    CALL(cudaMemcpyAsync, host, device, bytes, cudaMemcpyDeviceToHost, stream());
}

void copy(void *to, const void *from, size_t bytes) {
    CALL(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDeviceToDevice, stream());
}

gr_fault synchronize() {
    download(current->seen, current->gpu.fault, sizeof(gr_fault));
    if (!CALL(cudaStreamSynchronize, stream()) || has_failed) return gr_fault{};
    if (current->seen->kind != GR_NO_FAULT)
        CALL(cudaMemsetAsync, current->gpu.fault, 0, sizeof(gr_fault), stream());
    return *current->seen;
}

/* In the thread-local mode, other threads may still allocate and wait on their own devices. */
void *capture(void (*work)(void *), void *context) {
    if (!CALL(cudaStreamBeginCapture, stream(), cudaStreamCaptureModeThreadLocal)) return nullptr;
    work(context);
    gr_succeeded(cudaGetLastError(), "a kernel's launch");
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t ready = nullptr;
    bool made = CALL(cudaStreamEndCapture, stream(), &graph) && !has_failed &&
                CALL(cudaGraphInstantiate, &ready, graph, 0);
    if (graph) cudaGraphDestroy(graph);
    return made ? ready : nullptr;
}

void launch_graph(void *graph) {
    CALL(cudaGraphLaunch, static_cast<cudaGraphExec_t>(graph), stream());
}

/* A graph that is still running is freed when it ends. */
void free_graph(void *graph) { CALL(cudaGraphExecDestroy, static_cast<cudaGraphExec_t>(graph)); }

} // namespace

int gr_cuda_entered() { return static_cast<int>(current - devices); }

unsigned *gr_cuda_tickets() { return current->tickets; }

bool gr_cuda_failed(const char *what, const char *why) {
    if (!has_failed) snprintf(failure, sizeof failure, "%s failed: %s", what, why);
    has_failed = true;
    return false;
}

extern "C" __attribute__((visibility("default"))) const gr_cuda gr_cuda_module = {
    {allocate, release, gr_cuda_find, problem},
    device_count,
    gr_allow_tf32,
    enter,
    leave,
    upload,
    download,
    copy,
    synchronize,
    memory,
    capture,
    launch_graph,
    free_graph,
};
