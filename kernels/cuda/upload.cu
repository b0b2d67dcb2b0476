/* Copying from the host while the device computes.
 *
 * Only a copy from pinned memory is asynchronous, and only one on another stream overlaps with
 * kernels. But that stream must not write to a tensor, since queued kernels may still use its
 * block. So the bytes pass through a page, which has pinned memory and a twin on the device:
 *
 *     host --memcpy--> pinned --upload stream--> twin --compute stream--> tensor
 *
 * The last copy runs at the speed of device memory. Pages are added while all are in flight, up to
 * a few batches' worth. Then the host waits for the oldest. */
#include "kernels/cuda/upload.cuh"

#include <string.h>

#include <algorithm>

namespace {

constexpr int MOST_PAGES = 48;
constexpr size_t PAGE_BYTES = 8 << 20, COPY_ALIGNMENT = 256;
/* Less than this takes no longer than the calls to overlap it. */
constexpr size_t WORTH_OVERLAPPING = 64 << 10;

struct page {
    char *pinned, *twin;
    cudaEvent_t drained; /* follows the last copy out of it */
};

struct uploader {
    cudaStream_t stream;
    cudaEvent_t arrived;
    page pages[MOST_PAGES]; /* from the oldest to the one being filled */
    int count;
    size_t filled;
};

uploader uploaders[GR_MAX_GPUS];

bool make_event(cudaEvent_t *event) {
    return *event || CALL(cudaEventCreateWithFlags, event, cudaEventDisableTiming);
}

bool is_drained(const page &p) {
    if (cudaEventQuery(p.drained) != cudaErrorNotReady) return true;
    cudaGetLastError(); /* which some versions set */
    return false;
}

/* Makes the last page an empty one. What a failed attempt made is kept for the next. */
bool turn_page(uploader &u, cudaStream_t compute) {
    if (u.count > 0 && !CALL(cudaEventRecord, u.pages[u.count - 1].drained, compute)) return false;
    if (u.count == MOST_PAGES || (u.count > 0 && is_drained(u.pages[0]))) {
        if (!CALL(cudaEventSynchronize, u.pages[0].drained)) return false;
        std::rotate(u.pages, u.pages + 1, u.pages + u.count);
    } else {
        page &p = u.pages[u.count];
        if (!make_event(&p.drained) ||
            !(p.pinned || CALL(cudaMallocHost, (void **)&p.pinned, PAGE_BYTES)))
            return false;
        u.count++;
    }
    u.filled = 0;
    return true;
}

/* A device without the memory for a twin goes without the overlap. */
bool has_twin(page &p) {
    if (!p.twin && cudaMalloc((void **)&p.twin, PAGE_BYTES) != cudaSuccess)
        p.twin = nullptr, cudaGetLastError();
    return p.twin;
}

bool send(uploader &u, char *to, size_t bytes, cudaStream_t compute) {
    page &p = u.pages[u.count - 1];
    const char *from = p.pinned + u.filled;
    if (bytes < WORTH_OVERLAPPING || !has_twin(p))
        return CALL(cudaMemcpyAsync, to, from, bytes, cudaMemcpyHostToDevice, compute);
    char *twin = p.twin + u.filled;
    return (u.stream || CALL(cudaStreamCreateWithFlags, &u.stream, cudaStreamNonBlocking)) &&
           make_event(&u.arrived) &&
           CALL(cudaMemcpyAsync, twin, from, bytes, cudaMemcpyHostToDevice, u.stream) &&
           CALL(cudaEventRecord, u.arrived, u.stream) &&
           CALL(cudaStreamWaitEvent, compute, u.arrived, 0) &&
           CALL(cudaMemcpyAsync, to, twin, bytes, cudaMemcpyDeviceToDevice, compute);
}

} // namespace

void gr_upload(void *device, const void *host, size_t bytes, cudaStream_t stream) {
    uploader &u = uploaders[gr_cuda_entered()];
    for (size_t done = 0, part; done < bytes; done += part) {
        if ((u.count == 0 || u.filled == PAGE_BYTES) && !turn_page(u, stream)) return;
        part = gr_min(bytes - done, PAGE_BYTES - u.filled);
        memcpy(u.pages[u.count - 1].pinned + u.filled, (const char *)host + done, part);
        bool sent = send(u, (char *)device + done, part, stream);
        u.filled += gr_round_up(part, COPY_ALIGNMENT);
        if (!sent) return;
    }
}
