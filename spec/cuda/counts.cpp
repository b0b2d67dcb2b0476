/* Listing launches in place of running them, for bench/gpu_counts.lua. */
#include <stdio.h>
#include <stdlib.h>

#include "spec/cuda/emulation.h"

static const char *const path = getenv("GRAIN_EMULATED_COUNTS");

bool emulated_is_counting() { return path; }

cudaError_t emulated_count(cudaStream_t stream, const char *name, size_t bytes) {
    static FILE *const list = fopen(path, "ae");
    if (!list) emulated_violation("%s cannot be written", path);
    return emulated_submit(stream, [=] {
        fprintf(list, "%s %zu\n", name, bytes);
        fflush(list);
    });
}
