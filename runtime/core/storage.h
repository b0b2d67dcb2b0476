/* Reference-counted blocks of device memory, from a caching allocator. */
#pragma once

#include "runtime/core/device.h"

typedef struct gr_storage {
    void *data;   /* NULL on GR_META */
    size_t bytes; /* what was asked for */
    gr_device device;
    int size_class; /* of the block, which may be larger than `bytes` needs */
    int buffer;     /* its number in... */
    uint64_t trace; /* ...the last trace to meet it */
    int64_t refs;
    uint64_t version; /* counts writes, so that backward can tell a stale value */
    uint64_t rebinds; /* counts in-place ops that autograd saw, which outdate earlier views */
    uint64_t serial;  /* rises with each storage made */
    struct gr_storage *next_cached;
    /* The copy in half precision that autocast made last, and the version that it is of. */
    struct gr_storage *lowered;
    uint64_t lowered_version;
    gr_dtype lowered_dtype;
    bool is_borrowed; /* the memory is not the allocator's, and others may read it */
    bool is_computed; /* a layer makes it anew at each read, so a write would be lost */
    void (*release)(void *owner);
    void *owner;
} gr_storage;

/* NULL on failure. */
gr_storage *gr_storage_new(size_t bytes, gr_device device);
/* A storage on the caller's CPU memory. Its last release calls `release(owner)`, if set. */
gr_storage *gr_storage_borrow(void *data, size_t bytes);
void gr_storage_release(gr_storage *storage);

static inline gr_storage *gr_storage_retain(gr_storage *storage) {
    if (storage) storage->refs++;
    return storage;
}

/* For when a storage has been given its earlier bytes again. */
void gr_rewind_version(gr_storage *storage, uint64_t version);

/* No storage made so far has a serial this high, and every later one has. Never the same twice. */
uint64_t gr_next_storage_serial(void);
/* Returns about this many bytes of cached blocks to the system, the largest first. */
void gr_release_cached(gr_device device, size_t bytes);
/* Whether a library could map this much host memory. If not at first, it empties the cache. */
bool gr_ensure_mappable(size_t bytes);

/* The bytes in use on all devices together, for pacing a garbage collector. A GPU's count for less:
 * unused, they are no loss to the host, and a pause for a collection would leave the GPU idle.
 * Cheap enough to ask after every op. */
size_t gr_weighted_live_bytes(void);
