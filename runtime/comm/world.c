/* Choosing between MPI and NCCL, and sharing a host's cores. */
#include "runtime/comm/world.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/parallel.h"
#include "runtime/core/error.h"
#include "runtime/core/gpu.h"
#include "runtime/core/module.h"
#include "runtime/platform/mpi_environment.h"

static struct {
    const gr_mpi *mpi;
    const gr_nccl *nccl;
    gr_device gpu; /* NCCL's */
    bool gpu_pending;
} world;

/* Moves this thread to some cores, and counts those that the system and its quota then allow. */
static int move_to(const cpu_set_t *cores) {
    sched_setaffinity(0, sizeof *cores, cores);
    gr_parallel_set_threads(0);
    return gr_threads();
}

/* Open MPI binds each of two ranks to a single core unless it is told otherwise, which would leave
 * the rest of the host idle. Such a binding is undone; one that was asked for is kept. */
static void share_cores(const cpu_set_t *own, gr_local_ranks local) {
    cpu_set_t all;
    memset(&all, 0xff, sizeof all);
    int fair = (int)gr_max(1, move_to(&all) / local.count);
    int bound = (int)gr_max(1, gr_min(fair, CPU_COUNT(own) / gr_max(1, local.sharing)));
    bool frees = bound < fair && gr_has_default_binding(local.bound_by_default);
    if (!frees) move_to(own);
    gr_set_threads(frees ? fair : bound);
}

bool gr_world_open(bool divide_threads) {
    if (world.mpi || gr_failed()) return !gr_failed();
    cpu_set_t own;
    if (sched_getaffinity(0, sizeof own, &own) != 0) memset(&own, 0xff, sizeof own);
    world.mpi = gr_module("mpi", "MPI (libopenmpi-dev)");
    if (!world.mpi) return false;
    gr_mpi_env env = gr_read_mpi_env();
    gr_local_ranks local = world.mpi->open(env.rank, env.size, &own);
    if (!gr_failed() && divide_threads && !getenv("GRAIN_THREADS")) share_cores(&own, local);
    return !gr_failed();
}

static void open_nccl(gr_device device) {
    const gr_nccl *nccl = gr_module("nccl", "NCCL (libnccl-dev)");
    gr_mpi_env env = gr_read_mpi_env();
    static char id[GR_NCCL_ID_BYTES];
    if (nccl && env.rank == 0) nccl->make_id(id);
    world.mpi->start(&(gr_collective){GR_BROADCAST, .dtype = GR_UINT8, sizeof id, id});
    world.mpi->wait();
    if (!nccl || gr_failed()) return;
    nccl->open(id, env.rank, env.size, device - GR_CUDA);
    if (gr_failed()) return;
    world.nccl = nccl;
    world.gpu = device;
}

static void start_on_gpu(const gr_collective *message, gr_device device) {
    if (!world.nccl) open_nccl(device);
    if (!world.nccl ||
        !GR_REQUIRE(device == world.gpu, "a rank has one GPU, and this one's is %s, not %s",
                    gr_device_name(world.gpu), gr_device_name(device)))
        return;
    const gr_gpu *gpu = gr_gpu_enter(device);
    if (!gpu) return;
    world.nccl->start(message, gpu->stream);
    world.gpu_pending = true;
    gr_gpu_leave(device);
}

void gr_world_check_order(const char *what) { world.mpi->check_order(gr_hash_text(0, what), what); }

void gr_world_start(const gr_collective *message, gr_device device) {
    if (gr_failed() || message->count == 0) return;
    if (gr_is_gpu(device)) start_on_gpu(message, device);
    else world.mpi->start(message);
}

void gr_world_poll(void) { world.mpi->poll(); }

void gr_world_wait(void) {
    world.mpi->wait();
    const gr_gpu *gpu = world.gpu_pending && !gr_failed() ? gr_gpu_enter(world.gpu) : NULL;
    if (!gpu) return;
    world.nccl->join(gpu->stream);
    world.gpu_pending = false;
    gr_gpu_leave(world.gpu);
}

bool gr_world_busy(void) { return world.mpi && (world.gpu_pending || world.mpi->busy()); }
