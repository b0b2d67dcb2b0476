/* Devices, their back ends and their settings. */
#include "runtime/core/device.h"

#include <string.h>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/parallel.h"
#include "runtime/core/error.h"
#include "runtime/core/gpu.h"
#include "runtime/platform/mpi_environment.h"

/* Only this very string names GR_META, so that no user can ask for that device. */
static const char META[] = "meta";

const gr_backend *gr_backend_of(gr_device device) {
    if (device == GR_CPU) return &gr_cpu_backend;
    return gr_is_gpu(device) && gr_cuda_table() ? &gr_cuda_table()->backend : NULL;
}

const char *gr_device_name(gr_device device) {
    static const char *const gpus[GR_MAX_GPUS] = {
        "cuda:0", "cuda:1", "cuda:2",  "cuda:3",  "cuda:4",  "cuda:5",  "cuda:6",  "cuda:7",
        "cuda:8", "cuda:9", "cuda:10", "cuda:11", "cuda:12", "cuda:13", "cuda:14", "cuda:15"};
    return gr_is_gpu(device) ? gpus[device - GR_CUDA] : device == GR_CPU ? "cpu" : META;
}

/* What "cuda" means: the first GPU, or in a parallel job the one of this rank. */
static gr_device own_gpu(void) {
    int local_rank = gr_read_mpi_env().local_rank;
    return GR_CUDA + (local_rank ? local_rank % (int)gr_max(1, gr_cuda_device_count()) : 0);
}

gr_device gr_device_named(const char *name) {
    if (strcmp(name, "cpu") == 0) return GR_CPU;
    if (name == META) return GR_META;
    gr_device device = GR_CUDA;
    if (strcmp(name, "cuda") == 0) device = own_gpu();
    else
        while (device <= GR_LAST_CUDA && strcmp(name, gr_device_name(device)) != 0) device++;
    if (device > GR_LAST_CUDA)
        gr_fail("unknown device \"%s\" (did you mean %s?)", name,
                strncmp(name, "cu", 2) == 0 || name[0] == 'g'
                    ? "\"cuda\", or one of \"cuda:0\" to \"cuda:15\""
                    : "\"cpu\"");
    else if (gr_check_gpu(device)) return device;
    else gr_error_context("device \"%s\" is not available", name);
    return GR_NO_DEVICE;
}

const char *gr_version(void) { return GRAIN_VERSION; }

const char *gr_instruction_set(void) { return gr_cpu_instruction_set(); }

int gr_threads(void) { return gr_parallel_threads(); }

void gr_set_threads(int count) {
    if (GR_REQUIRE(count >= 1 && count <= GR_MAX_THREADS,
                   "set_threads: the count must be from 1 to %d, not %d", GR_MAX_THREADS, count))
        gr_parallel_set_threads(count);
}
