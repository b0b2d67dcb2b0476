/* The CPU's memory, its instruction set and its list of kernels. */
#include "kernels/cpu/backend.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CACHE_LINE = 64, LARGE_BLOCK = 128 << 10, HUGE_PAGE = 2 << 20, REGION = 8 * HUGE_PAGE };

static bool is_mapped(size_t bytes) {
#ifdef __SANITIZE_ADDRESS__
    return (void)bytes, false;
#else
    return bytes >= LARGE_BLOCK;
#endif
}

static char *map(size_t bytes) {
    void *block = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) return NULL;
    madvise(block, bytes, MADV_HUGEPAGE);
    return block;
}

/* Blocks that are smaller than a huge page are cut from a larger mapping, and so share huge pages.
 * Those are much cheaper to fault in, and faster to stream through. Each block is still unmapped by
 * itself. The caller holds the allocator's lock. */
static char *cut_from_region(size_t bytes) {
    static char *next;
    static size_t left;
    bytes = (size_t)gr_round_up((int64_t)bytes, getpagesize());
    if (bytes > left) {
        if (left > 0) munmap(next, left);
        next = map(REGION);
        left = next ? REGION : 0;
        if (!next) return map(bytes);
    }
    left -= bytes;
    next += bytes;
    return next - bytes;
}

/* Large blocks bypass malloc, so that freeing one returns it to the system. */
static void *allocate(size_t bytes) {
    if (is_mapped(bytes)) return bytes < HUGE_PAGE ? cut_from_region(bytes) : map(bytes);
    void *block;
    return posix_memalign(&block, CACHE_LINE, bytes) == 0 ? block : NULL;
}

static void release(void *block, size_t bytes) {
    if (is_mapped(bytes)) munmap(block, bytes);
    else free(block);
}

static const char *const isa_names[] = {"portable", "avx2", "avx512", "neon"};
static int isa;
static char isa_problem[160];

static int best_isa(void) {
#if defined(GRAIN_EMULATE_AVX512)
    return GR_ISA_AVX512;
#elif defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return GR_ISA_PORTABLE;
#ifdef GRAIN_WITHOUT_AVX512
    return GR_ISA_AVX2;
#endif
    bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    return wide ? GR_ISA_AVX512 : GR_ISA_AVX2;
#elif defined(__aarch64__)
    return GR_ISA_NEON;
#else
    return GR_ISA_PORTABLE;
#endif
}

/* The next best instruction set, which every processor with this one has too. */
static int next_best(int set) { return set == GR_ISA_AVX512 ? GR_ISA_AVX2 : GR_ISA_PORTABLE; }

static void choose_isa(void) {
    const char *wanted = getenv("GRAIN_ISA");
    int best = isa = best_isa();
    if (!wanted || !*wanted) return;
    while (isa != GR_ISA_PORTABLE && strcmp(wanted, isa_names[isa]) != 0) isa = next_best(isa);
    if (strcmp(wanted, isa_names[isa]) == 0) return;
    static const char *const others[] = {"", ", avx2", ", avx2, avx512", ", neon"};
    snprintf(isa_problem, sizeof isa_problem,
             "GRAIN_ISA is \"%.32s\", but this processor runs only portable%s", wanted,
             others[best]);
}

static int chosen_isa(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_isa);
    return isa;
}

const char *gr_cpu_instruction_set(void) {
#ifdef GRAIN_EMULATE_AVX512
    if (chosen_isa() == GR_ISA_AVX512) return "avx512 (emulated)";
#endif
    return isa_names[chosen_isa()];
}

static const char *problem(void) {
    chosen_isa();
    return *isa_problem ? isa_problem : NULL;
}

static const gr_cpu_kernel *kernels;

void gr_cpu_register(gr_cpu_kernel *kernel) {
    kernel->next = kernels;
    kernels = kernel;
}

bool gr_cpu_has_bfloat16_dot(void) {
#if defined(__x86_64__) && !defined(GRAIN_EMULATE_AVX512)
    return __builtin_cpu_supports("avx512bf16");
#else
    return true;
#endif
}

static const gr_kernel *find(const char *op, gr_dtype dtype) {
    const gr_kernel *best = NULL;
    int wanted = chosen_isa();
    for (const gr_cpu_kernel *k = kernels; k; k = k->next) {
        if (!(k->kernel.dtypes & GR_ONLY(dtype)) || strcmp(k->kernel.op, op) != 0) continue;
        if ((k->isa == wanted || k->isa < 0) && (!best || k->kernel.tuned)) best = &k->kernel;
    }
    return best;
}

const gr_backend gr_cpu_backend = {allocate, release, find, problem};
