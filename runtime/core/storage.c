/* The caching allocator. Fresh pages cost far more to touch than warm ones, so a freed block waits
 * in a list for its size class, and a steady training step maps no memory. What is live and cached
 * together stays under twice the recent peak of what was live. */
#include "runtime/core/storage.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "kernels/cpu/room.h"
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
    PERIOD = 1 << 16, /* "recent" is the last one or two periods of this many allocations */
    SLACK = 16 << 20
};

typedef struct cache {
    gr_storage *free[CLASSES];
    gr_memory use;
    size_t peak_now, peak_before;
    unsigned allocations;
} cache;

static cache caches[GR_DEVICE_COUNT];
static atomic_size_t live_everywhere;
static atomic_uint_fast64_t serials;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }
__attribute__((constructor)) static void survive_forks(void) {
    pthread_atfork(lock, unlock, unlock);
}

static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

/* Rounds `bytes` up to its class, and returns the number of that class. */
static int size_class(size_t *bytes) {
    size_t last = larger(*bytes, SMALLEST) - 1;
    int shift = 63 - __builtin_clzll(last) - STEP_BITS;
    *bytes = ((last >> shift) + 1) << shift;
    return (shift << STEP_BITS) + (int)(last >> shift);
}

/* Tells ASan how much of a block is in use, since it sees neither rounding nor caching. */
static void expose(const gr_storage *block, size_t size, size_t used) {
#ifdef __SANITIZE_ADDRESS__
    if (block->device != GR_CPU) return;
    ASAN_POISON_MEMORY_REGION(block->data, size);
    ASAN_UNPOISON_MEMORY_REGION(block->data, used);
#endif
    (void)block, (void)size, (void)used;
}

static void *allocate(gr_device device, size_t bytes) {
    return gr_is_gpu(device) ? gr_gpu_allocate(device, bytes)
                             : gr_backend_of(device)->allocate(bytes);
}

static void give_back(gr_storage *block) {
    if (gr_is_gpu(block->device)) gr_gpu_free(block->device, block->data, block->bytes);
    else gr_backend_of(block->device)->free(block->data, block->bytes);
    free(block);
}

/* Frees cached blocks, the largest first, until at most `allowed` bytes are live or cached. */
static void trim(cache *c, size_t allowed) {
    for (int class = CLASSES - 1; class >= 0; class --) {
        while (c->free[class] && c->use.live_bytes + c->use.cached_bytes > allowed) {
            gr_storage *block = c->free[class];
            c->free[class] = block->next_cached;
            c->use.cached_bytes -= block->bytes;
            give_back(block);
        }
    }
}

static size_t bound(const cache *c) { return 2 * larger(c->peak_now, c->peak_before) + SLACK; }

static void set_live(cache *c, size_t bytes) {
    size_t others = gr_live_bytes() - c->use.live_bytes;
    atomic_store_explicit(&live_everywhere, others + bytes, memory_order_relaxed);
    c->use.live_bytes = bytes;
    c->use.peak_bytes = larger(c->use.peak_bytes, bytes);
    c->peak_now = larger(c->peak_now, bytes);
}

static gr_storage *fresh_block(cache *c, size_t bytes, gr_device device) {
    gr_storage *block = malloc(sizeof *block);
    if (!block) return NULL;
    if (c->use.live_bytes + c->use.cached_bytes + bytes > bound(c))
        trim(c, bound(c) > bytes ? bound(c) - bytes : 0);
    block->data = allocate(device, bytes);
    if (!block->data) {
        trim(c, 0);
        block->data = allocate(device, bytes);
    }
    if (block->data) return block;
    free(block);
    return NULL;
}

static gr_storage *take_block(size_t *bytes, gr_device device) {
    cache *c = &caches[device];
    int class = size_class(bytes);
    lock();
    if (++c->allocations % PERIOD == 0) {
        c->peak_before = c->peak_now;
        c->peak_now = c->use.live_bytes;
        trim(c, bound(c));
    }
    gr_storage *block = c->free[class];
    if (block) {
        c->free[class] = block->next_cached;
        c->use.cached_bytes -= *bytes;
    } else {
        block = fresh_block(c, *bytes, device);
    }
    if (block) set_live(c, c->use.live_bytes + *bytes);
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
    size_t rounded = bytes;
    gr_storage *storage =
        device == GR_META ? calloc(1, sizeof *storage) : take_block(&rounded, device);
    if (!storage) return fail_for_memory(bytes, device), NULL;
    *storage =
        (gr_storage){storage->data, bytes, device, .refs = 1, .serial = gr_next_storage_serial()};
    expose(storage, rounded, bytes);
    return storage;
}

void gr_storage_release(gr_storage *storage) {
    if (!storage || --storage->refs > 0) return;
    if (storage->device == GR_META) {
        free(storage);
        return;
    }
    cache *c = &caches[storage->device];
    int class = size_class(&storage->bytes);
    expose(storage, storage->bytes, 0);
    lock();
    storage->next_cached = c->free[class];
    c->free[class] = storage;
    c->use.cached_bytes += storage->bytes;
    set_live(c, c->use.live_bytes - storage->bytes);
    unlock();
}

uint64_t gr_next_storage_serial(void) {
    return atomic_fetch_add_explicit(&serials, 1, memory_order_relaxed) + 1;
}

void gr_release_cached(gr_device device, size_t bytes) {
    cache *c = &caches[device];
    lock();
    trim(c, c->use.live_bytes + (c->use.cached_bytes > bytes ? c->use.cached_bytes - bytes : 0));
    unlock();
}

bool gr_make_room(size_t bytes) {
    if (gr_has_room(bytes)) return true;
    gr_release_cached(GR_CPU, SIZE_MAX);
    return gr_has_room(bytes);
}

size_t gr_live_bytes(void) { return atomic_load_explicit(&live_everywhere, memory_order_relaxed); }

gr_memory gr_memory_use(gr_device device) {
    if (device < 0 || device >= GR_DEVICE_COUNT) return (gr_memory){0};
    lock();
    gr_memory use = caches[device].use;
    unlock();
    return use;
}
