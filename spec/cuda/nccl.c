/* A stand-in for the calls of NCCL that grain makes, which moves the data through MPI.
 *
 * Emulated work runs only while its host waits, so a rank could not take part in a collective later
 * on. Each one therefore waits for its stream and exchanges the data at once. Only its result is
 * queued, so a stream that fails to wait for it still shows. */
#include <mpi.h>
#include <nccl.h>
#include <string.h>

enum { MOST_BYTES = 1 << 24 };

struct ncclComm {
    MPI_Comm ranks;
    int size;
    char *staged; /* pinned, so that a copy from it is queued */
};

const char *ncclGetErrorString(ncclResult_t status) {
    return status == ncclInvalidArgument ? "invalid argument" : "unhandled CUDA error";
}

const char *ncclGetLastError(ncclComm_t comm) { return (void)comm, "in the emulation"; }

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *status) {
    *status = ncclSuccess;
    return comm ? ncclSuccess : ncclInvalidArgument;
}

static const ncclUniqueId the_id = {"made by rank 0"};

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) { return *id = the_id, ncclSuccess; }

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
    static struct ncclComm only;
    int own;
    MPI_Comm_dup(MPI_COMM_WORLD, &only.ranks);
    MPI_Comm_size(only.ranks, &only.size);
    MPI_Comm_rank(only.ranks, &own);
    if (own != rank || only.size != size || memcmp(&id, &the_id, sizeof id) != 0)
        return ncclInvalidArgument;
    *comm = &only;
    return cudaMallocHost((void **)&only.staged, MOST_BYTES) ? ncclUnhandledCudaError : ncclSuccess;
}

static MPI_Datatype mpi_type(ncclDataType_t type) {
    return type == ncclUint8     ? MPI_UINT8_T
           : type == ncclInt64   ? MPI_INT64_T
           : type == ncclFloat32 ? MPI_FLOAT
                                 : MPI_DOUBLE;
}

static size_t bytes_of(size_t count, ncclDataType_t type) {
    int size;
    MPI_Type_size(mpi_type(type), &size);
    return count * (size_t)size;
}

/* Brings a rank's data to its part of the staged memory. */
static ncclResult_t stage(ncclComm_t comm, const void *data, size_t bytes, int part,
                          cudaStream_t stream) {
    if (bytes * (size_t)comm->size > MOST_BYTES) return ncclInvalidArgument;
    char *place = comm->staged + bytes * (size_t)part;
    return cudaMemcpyAsync(place, data, bytes, cudaMemcpyDeviceToHost, stream) ||
                   cudaStreamSynchronize(stream)
               ? ncclUnhandledCudaError
               : ncclSuccess;
}

static ncclResult_t deliver(ncclComm_t comm, void *result, size_t bytes, cudaStream_t stream) {
    return cudaMemcpyAsync(result, comm->staged, bytes, cudaMemcpyHostToDevice, stream)
               ? ncclUnhandledCudaError
               : ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *data, void *result, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    ncclResult_t status = stage(comm, data, bytes_of(count, type), 0, stream);
    if (status) return status;
    MPI_Op how = op == ncclSum    ? MPI_SUM
                 : op == ncclProd ? MPI_PROD
                 : op == ncclMin  ? MPI_MIN
                                  : MPI_MAX;
    MPI_Allreduce(MPI_IN_PLACE, comm->staged, (int)count, mpi_type(type), how, comm->ranks);
    return deliver(comm, result, bytes_of(count, type), stream);
}

ncclResult_t ncclBroadcast(const void *data, void *result, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
    ncclResult_t status = stage(comm, data, bytes_of(count, type), 0, stream);
    if (status) return status;
    MPI_Bcast(comm->staged, (int)count, mpi_type(type), root, comm->ranks);
    return deliver(comm, result, bytes_of(count, type), stream);
}

ncclResult_t ncclAllGather(const void *data, void *result, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
    int rank;
    MPI_Comm_rank(comm->ranks, &rank);
    ncclResult_t status = stage(comm, data, bytes_of(count, type), rank, stream);
    if (status) return status;
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, comm->staged, (int)count, mpi_type(type), comm->ranks);
    return deliver(comm, result, bytes_of(count, type) * (size_t)comm->size, stream);
}
