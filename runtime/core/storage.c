/* The caching allocator. Fresh pages cost far more to touch than warm ones, so a freed block waits
 * in a list for its size class, and a steady training step maps no memory.
 *
 * When shapes vary, few requests find a block of their own class, and the lists would only grow. So
 * a request also accepts a somewhat larger block, and cached blocks are freed to keep all blocks
 * together within 1.5 times the recent peak of what was live. */
#include "runtime/core/storage.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "kernels/cpu/address_space.h"
#include "runtime/core/device.h"
#include "runtime/core/error.h"
#include "runtime/core/gpu.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

enum {
    SMALLEST = 64,
    STEP_BITS = 3, /* eight classes to each power of two waste at most 12.5% */
    CLASSES = 64 << STEP_BITS,
    LARGER_CLASSES = 4, /* that a request accepts, so a block is at most 1.5 times its class */
    /* "Recent" is the last one or two periods. A period ends after this many allocations, or once
     * they have added up to so many times the peak. */
    PERIOD_ALLOCATIONS = 1 << 16,
    PERIOD_TURNOVERS = 8,
    SLACK = 16 << 20,
    /* A GPU's whole memory weighs as much as this many bytes of the host's. */
    GPU_WEIGHT = 128 << 20
};

typedef struct cache {
    gr_storage *free[CLASSES];
    gr_memory use;
    size_t held; /* in all blocks, live or cached */
    size_t peak_now, peak_before;
    size_t allocations, allocated_bytes; /* in this period */
    size_t bytes_per_weight;             /* 0 until a block has been allocated */
} cache;

static cache caches[GR_DEVICE_COUNT];
static atomic_size_t live_everywhere;
static atomic_uint_fast64_t serials;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }
__attribute__((constructor)) static void register_fork_handlers(void) {
    pthread_atfork(lock, unlock, unlock);
}

static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

static int class_for(size_t bytes) {
    size_t last = larger(bytes, SMALLEST) - 1;
    int shift = 63 - __builtin_clzll(last) - STEP_BITS;
    return (shift << STEP_BITS) + (int)(last >> shift);
}

static size_t class_bytes(int class) {
    size_t steps = 1 << STEP_BITS;
    return (steps + (size_t) class % steps + 1) << ((class >> STEP_BITS) - 1);
}

/* Tells ASan how much of a block is in use, since it sees neither rounding nor caching. */
static void expose(const gr_storage *block, size_t used) {
#ifdef __SANITIZE_ADDRESS__
    if (block->device != GR_CPU) return;
    ASAN_POISON_MEMORY_REGION(block->data, class_bytes(block->size_class));
    ASAN_UNPOISON_MEMORY_REGION(block->data, used);
#endif
    (void)block, (void)used;
}

static void *allocate(gr_device device, size_t bytes) {
    return gr_is_gpu(device) ? gr_gpu_allocate(device, bytes)
                             : gr_backend_of(device)->allocate(bytes);
}

static gr_storage *take_cached(cache *c, int class) {
    gr_storage *block = c->free[class];
    c->free[class] = block->next_cached;
    c->use.cached_bytes -= class_bytes(class);
    return block;
}

/* Frees cached blocks, the largest first, until all blocks hold at most `allowed` bytes. */
static void trim(cache *c, size_t allowed) {
    for (int class = CLASSES - 1; class >= 0 && c->held > allowed; class --) {
        while (c->free[class] && c->held > allowed) {
            gr_storage *block = take_cached(c, class);
            size_t bytes = class_bytes(class);
            if (gr_is_gpu(block->device)) gr_gpu_free(block->device, block->data, bytes);
            else gr_backend_of(block->device)->free(block->data, bytes);
            free(block);
            c->held -= bytes;
        }
    }
}

static size_t recent_peak(const cache *c) { return larger(c->peak_now, c->peak_before); }
static size_t bound(const cache *c) { return recent_peak(c) / 2 * 3 + SLACK; }

static void set_live(cache *c, size_t bytes) {
    size_t unit = c->bytes_per_weight, own = c->use.live_bytes;
    size_t change = unit == 1 ? bytes - own : bytes / unit - own / unit;
    atomic_store_explicit(&live_everywhere, gr_weighted_live_bytes() + change,
                          memory_order_relaxed);
    c->use.live_bytes = bytes;
    c->use.peak_bytes = larger(c->use.peak_bytes, bytes);
    c->peak_now = larger(c->peak_now, bytes);
}

static gr_storage *fresh_block(cache *c, int class, gr_device device) {
    size_t bytes = class_bytes(class);
    gr_storage *block = malloc(sizeof *block);
    if (!block) return NULL;
    trim(c, bound(c) > bytes ? bound(c) - bytes : 0);
    *block = (gr_storage){allocate(device, bytes), .size_class = class};
    if (!block->data) {
        trim(c, 0);
        block->data = allocate(device, bytes);
    }
    if (!block->data) return free(block), NULL;
    if (!c->bytes_per_weight)
        c->bytes_per_weight =
            gr_is_gpu(device) ? larger(1, gr_gpu_capacity(device) / GPU_WEIGHT) : 1;
    c->held += bytes;
    return block;
}

static void count_allocation(cache *c, size_t bytes) {
    c->allocated_bytes += bytes;
    if (++c->allocations < PERIOD_ALLOCATIONS &&
        c->allocated_bytes / PERIOD_TURNOVERS < recent_peak(c) + SLACK)
        return;
    c->allocations = c->allocated_bytes = 0;
    c->peak_before = c->peak_now;
    c->peak_now = c->use.live_bytes;
    trim(c, bound(c));
}

static gr_storage *take_block(size_t bytes, gr_device device) {
    cache *c = &caches[device];
    int class = class_for(bytes), found = class;
    lock();
    while (!c->free[found] && found < class + LARGER_CLASSES) found++;
    gr_storage *block = c->free[found] ? take_cached(c, found) : fresh_block(c, class, device);
    if (block) {
        set_live(c, c->use.live_bytes + class_bytes(class));
        count_allocation(c, bytes);
    }
    unlock();
    return block;
}

static void fail_for_memory(size_t bytes, gr_device device) {
    if (gr_failed()) return;
    gr_fail_memory(bytes);
    if (gr_is_gpu(device))
        gr_error_context("%s (where tensors hold %zu bytes)", gr_device_name(device),
                         gr_memory_use(device).live_bytes);
}

gr_storage *gr_storage_new(size_t bytes, gr_device device) {
    gr_storage *storage =
        device == GR_META ? calloc(1, sizeof *storage) : take_block(bytes, device);
    if (!storage) return fail_for_memory(bytes, device), NULL;
    *storage = (gr_storage){storage->data,       bytes,     device,
                            storage->size_class, .refs = 1, .serial = gr_next_storage_serial()};
    expose(storage, bytes);
    return storage;
}

gr_storage *gr_storage_borrow(void *data, size_t bytes) {
    gr_storage *storage = malloc(sizeof *storage);
    if (!storage) return gr_fail_memory(sizeof *storage), NULL;
    *storage = (gr_storage){
        data, bytes, GR_CPU, .refs = 1, .serial = gr_next_storage_serial(), .is_borrowed = true};
    return storage;
}

void gr_storage_release(gr_storage *storage) {
    if (!storage || --storage->refs > 0) return;
    gr_storage_release(storage->lowered);
    if (storage->device == GR_META || storage->is_borrowed) {
        if (storage->release) storage->release(storage->owner);
        free(storage);
        return;
    }
    cache *c = &caches[storage->device];
    int class = storage->size_class;
    expose(storage, 0);
    lock();
    storage->next_cached = c->free[class];
    c->free[class] = storage;
    c->use.cached_bytes += class_bytes(class);
    set_live(c, c->use.live_bytes - class_bytes(class_for(storage->bytes)));
    unlock();
}

void gr_rewind_version(gr_storage *storage, uint64_t version) {
    storage->version = version;
    gr_storage_release(storage->lowered);
    storage->lowered = NULL;
}

uint64_t gr_next_storage_serial(void) {
    return atomic_fetch_add_explicit(&serials, 1, memory_order_relaxed) + 1;
}

void gr_release_cached(gr_device device, size_t bytes) {
    cache *c = &caches[device];
    lock();
    trim(c, c->held > bytes ? c->held - bytes : 0);
    unlock();
}

bool gr_ensure_mappable(size_t bytes) {
    if (gr_can_map(bytes)) return true;
    gr_release_cached(GR_CPU, SIZE_MAX);
    return gr_can_map(bytes);
}

size_t gr_weighted_live_bytes(void) {
    return atomic_load_explicit(&live_everywhere, memory_order_relaxed);
}

gr_memory gr_memory_use(gr_device device) {
    if (device < 0 || device >= GR_DEVICE_COUNT) return (gr_memory){0};
    lock();
    gr_memory use = caches[device].use;
    unlock();
    return use;
}
