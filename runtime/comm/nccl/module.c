/* The NCCL module: collectives on one GPU's memory, in a stream of their own. */
#include <cuda_runtime_api.h>
#include <nccl.h>
#include <string.h>

#include "runtime/comm/transport.h"
#include "runtime/core/error.h"

_Static_assert(sizeof(ncclUniqueId) == GR_NCCL_ID_BYTES, "the id travels as bytes");

static struct {
    ncclComm_t comm;
    cudaStream_t stream;
    cudaEvent_t event;
    int gpu;
} job;

static bool cuda_did(cudaError_t status) {
    return GR_REQUIRE(status == cudaSuccess, "CUDA failed: %s", cudaGetErrorString(status));
}

static bool nccl_did(ncclResult_t status) {
    return GR_REQUIRE(status == ncclSuccess, "NCCL failed: %s (%s)", ncclGetErrorString(status),
                      ncclGetLastError(NULL));
}

static void make_id(char id[GR_NCCL_ID_BYTES]) {
    ncclUniqueId made;
    if (nccl_did(ncclGetUniqueId(&made))) memcpy(id, &made, sizeof made);
}

static void open_job(const char id[GR_NCCL_ID_BYTES], int rank, int size, int gpu) {
    ncclUniqueId shared;
    memcpy(&shared, id, sizeof shared);
    job.gpu = gpu;
    if (cuda_did(cudaSetDevice(gpu)) &&
        cuda_did(cudaStreamCreateWithFlags(&job.stream, cudaStreamNonBlocking)) &&
        cuda_did(cudaEventCreateWithFlags(&job.event, cudaEventDisableTiming)))
        nccl_did(ncclCommInitRank(&job.comm, size, shared, rank));
}

/* A stream waits for the event as it was last recorded before the call, so one event serves all. */
static bool order(cudaStream_t earlier, cudaStream_t later) {
    return cuda_did(cudaSetDevice(job.gpu)) && cuda_did(cudaEventRecord(job.event, earlier)) &&
           cuda_did(cudaStreamWaitEvent(later, job.event, 0));
}

static ncclResult_t queue(const gr_collective *m) {
    static const ncclRedOp_t reduce_ops[] = {ncclSum, ncclProd, ncclMin, ncclMax};
    size_t count = (size_t)m->count;
    ncclDataType_t type = m->dtype == GR_UINT8     ? ncclUint8
                          : m->dtype == GR_INT64   ? ncclInt64
                          : m->dtype == GR_FLOAT32 ? ncclFloat32
                                                   : ncclFloat64;
    switch (m->kind) {
    case GR_ALL_REDUCE:
        return ncclAllReduce(m->data, m->data, count, type, reduce_ops[m->reduce_op], job.comm,
                             job.stream);
    case GR_BROADCAST:
        return ncclBroadcast(m->data, m->data, count, type, m->root, job.comm, job.stream);
    default: return ncclAllGather(m->data, m->gathered, count, type, job.comm, job.stream);
    }
}

static void start(const gr_collective *message, void *stream) {
    if (order(stream, job.stream)) nccl_did(queue(message));
}

static void join(void *stream) {
    ncclResult_t earlier;
    if (nccl_did(ncclCommGetAsyncError(job.comm, &earlier)) && nccl_did(earlier))
        order(job.stream, stream);
}

GR_FOR_MODULES const gr_nccl gr_nccl_module = {make_id, open_job, start, join};
