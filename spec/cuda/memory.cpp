/* Emulated device memory, pinned memory, and copies between them.
 *
 * Each device's pages carry a protection key, which a thread can turn on and off without a system
 * call. Where the processor has no keys, mprotect does the same in time proportional to the number
 * of blocks. So once there are many, they are hidden from the host only after a share of the waits.
 */
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include <map>
#include <vector>

#include "spec/cuda/internal.h"

using namespace emulation;

namespace {

enum { PINNED = -1, PAGEABLE = -2, PAGE = 4096, MOST_SOILED_BYTES = 16 << 20 };

struct allocation {
    size_t bytes;
    int place; /* a device, or PINNED */
};

std::map<char *, allocation> &allocations = *new std::map<char *, allocation>;
size_t in_use[MOST_DEVICES];

/* Without keys: whether a device's blocks are open to the host, and for how many waits so far. */
constexpr size_t BLOCKS_PER_WAIT = 32;
struct {
    bool exposed;
    size_t waits;
} exposure[MOST_DEVICES];

size_t capacity() { return (size_t)setting("GRAIN_EMULATED_MEGABYTES", 4096) << 20; }
size_t mapped_bytes(size_t bytes) { return (bytes + PAGE - 1) / PAGE * PAGE + PAGE; }

int key_of(int device) {
    static int keys[MOST_DEVICES];
    if (!keys[device]) keys[device] = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    return keys[device];
}

const std::pair<char *const, allocation> *holder(const void *data, size_t bytes) {
    auto after = allocations.upper_bound((char *)data);
    if (after == allocations.begin()) return nullptr;
    const auto &found = *--after;
    return (const char *)data + bytes <= found.first + found.second.bytes ? &found : nullptr;
}

int place_of(const void *data, size_t bytes) {
    const auto *found = holder(data, bytes);
    return found ? found->second.place : PAGEABLE;
}

char *map_pages(size_t size) {
    void *pages = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return pages == MAP_FAILED ? nullptr : (char *)pages;
}

/* Linux allows a process about 65,000 mappings, and specs hold more small blocks than that. Those
 * of one place are cut from a common mapping, whose pieces the kernel can join again. */
constexpr size_t LARGEST_PIECE = 16 * PAGE, PIECES = 256;
auto &spare_pieces = *new std::map<std::pair<int, size_t>, std::vector<char *>>;

char *take_pages(size_t size, int place) {
    if (size > LARGEST_PIECE) return map_pages(size);
    auto &spare = spare_pieces[{place, size}];
    if (spare.empty()) {
        char *common = map_pages(PIECES * size);
        if (!common) return nullptr;
        *common = 0; /* pieces join only if their mapping was touched while it was whole */
        for (size_t i = PIECES; i-- > 0;) spare.push_back(common + i * size);
    }
    char *piece = spare.back();
    spare.pop_back();
    ASAN_UNPOISON_MEMORY_REGION(piece, size);
    if (place != PINNED && key_of(place) > 0) pkey_mprotect(piece, size, PROT_READ | PROT_WRITE, 0);
    else mprotect(piece, size, PROT_READ | PROT_WRITE);
    return piece;
}

void give_pages(char *data, size_t size, int place) {
    if (size <= LARGEST_PIECE) {
        ASAN_POISON_MEMORY_REGION(data, size);
        spare_pieces[{place, size}].push_back(data);
    } else {
        ASAN_UNPOISON_MEMORY_REGION(data, size);
        munmap(data, size);
    }
}

/* Fresh memory is full of NaNs, and poison follows it. */
cudaError_t allocate(void **result, size_t bytes, int place) {
    one_at_a_time lock(turn);
    if (cudaError_t error = may_block()) return error;
    if (bytes > capacity() - (place == PINNED ? 0 : in_use[place]))
        return fail(cudaErrorMemoryAllocation);
    size_t size = mapped_bytes(bytes);
    char *data = take_pages(size, place);
    if (!data) return fail(cudaErrorMemoryAllocation);
    ASAN_POISON_MEMORY_REGION(data + bytes, size - bytes);
    if (place != PINNED) {
        if (!emulated_is_counting()) memset(data, 0xff, std::min<size_t>(bytes, MOST_SOILED_BYTES));
        if (key_of(place) > 0) pkey_mprotect(data, size, PROT_READ | PROT_WRITE, key_of(place));
        else if (!exposure[place].exposed) mprotect(data, size, PROT_NONE);
        in_use[place] += bytes;
    }
    allocations[data] = {bytes, place};
    *result = data;
    return cudaSuccess;
}

} // namespace

span emulation::allocation_of(const void *data) {
    const auto *found = holder(data, 0);
    return found ? span{found->first, found->first + found->second.bytes} : span{};
}

void emulation::expose_memory(int device, bool exposed) {
    if (key_of(device) > 0) {
        pkey_set(key_of(device), exposed ? 0 : PKEY_DISABLE_ACCESS);
        return;
    }
    auto &now = exposure[device];
    if (exposed == now.exposed || (!exposed && now.waits++ < allocations.size() / BLOCKS_PER_WAIT))
        return;
    now = {exposed, 0};
    /* Neighbours share one call. */
    char *begin = nullptr, *end = nullptr;
    auto protect = [&] {
        if (begin)
            mprotect(begin, (size_t)(end - begin), exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
    };
    for (const auto &[data, a] : allocations) {
        if (a.place != device) continue;
        if (data != end) protect(), begin = data;
        end = data + mapped_bytes(a.bytes);
    }
    protect();
}

bool emulated_is_device(const void *data, size_t bytes) {
    one_at_a_time lock(turn);
    return place_of(data, bytes) == current_device;
}

cudaError_t cudaMalloc(void **data, size_t bytes) { return allocate(data, bytes, current_device); }
cudaError_t cudaMallocHost(void **data, size_t bytes) { return allocate(data, bytes, PINNED); }
/* cuda_runtime.h's template for cudaMallocHost calls this. */
cudaError_t cudaHostAlloc(void **data, size_t bytes, unsigned) {
    return cudaMallocHost(data, bytes);
}

cudaError_t cudaFree(void *data) {
    one_at_a_time lock(turn);
    if (cudaError_t error = may_block()) return error;
    if (!data) return cudaSuccess;
    auto found = allocations.find((char *)data);
    if (found == allocations.end() || found->second.place == PINNED)
        return fail(cudaErrorInvalidValue);
    auto [bytes, place] = found->second;
    in_use[place] -= bytes;
    give_pages((char *)data, mapped_bytes(bytes), place);
    allocations.erase(found);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    one_at_a_time lock(turn);
    *total_bytes = capacity();
    *free_bytes = capacity() - in_use[current_device];
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *data, int value, size_t bytes, cudaStream_t stream) {
    if (!emulated_is_device(data, bytes)) return fail(cudaErrorInvalidValue);
    return emulated_submit(stream, [=] { memset(data, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    one_at_a_time lock(turn);
    if (bytes == 0) return cudaSuccess;
    int target = place_of(to, bytes), source = place_of(from, bytes);
    if ((target >= 0) != (kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice) ||
        (source >= 0) != (kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice))
        return fail(cudaErrorInvalidValue);
    bool pageable = target == PAGEABLE || source == PAGEABLE;
    if (pageable && emulated_is_capturing())
        emulated_violation("a copy with pageable memory is being captured");
    if (emulated_is_counting()) {
        if (target < 0) memset(to, 0, bytes);
        return target >= 0 && source >= 0 ? emulated_count(stream, "cudaMemcpy", 2 * bytes)
                                          : cudaSuccess;
    }
    cudaError_t error = emulated_submit(stream, [=, own = current_device] {
        int peer = source >= 0 && source != own ? source : target;
        if (peer >= 0 && peer != own) expose_memory(peer, true);
        memcpy(to, from, bytes);
        if (peer >= 0 && peer != own) expose_memory(peer, false);
    });
    /* Pageable memory may be reused once the call returns. */
    return error || !pageable ? error : cudaStreamSynchronize(stream);
}
