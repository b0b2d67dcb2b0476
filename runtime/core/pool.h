/* The thread's pool of temporaries, which spares every op its cleanup code. */
#pragma once

#include "runtime/core/error.h"

/* Hands one reference to the pool. Returns `x`, or poison if the pool could not take it. */
gr_tensor *gr_pool_adopt(gr_tensor *x);
/* Ends a pool but passes `survivors`, which may hold NULLs, on to the enclosing one. */
void gr_pool_end_keeping(size_t mark, gr_tensors survivors);
/* Zeroed memory that lives until the enclosing gr_pool_end. NULL on failure. */
GR_FOR_MODULES void *gr_scratch(size_t count, size_t size);
/* A list of `count` NULLs in the pool; an empty list on failure. */
gr_tensors gr_list(int count);

/* Ends every pool of this thread, and frees the stack itself. */
void gr_pool_free(void);

/* Makes room for `needed` items in a malloc'ed array. On failure it leaves the array as it was. */
bool gr_reserve(void *array, size_t *capacity, size_t needed, size_t size);

#define GR_VECTOR(type)                                                                            \
    struct {                                                                                       \
        type *at;                                                                                  \
        size_t capacity;                                                                           \
        int count;                                                                                 \
    }

/* Adds a zeroed item and gives its address, or NULL on failure. */
#define GR_APPEND(vector)                                                                          \
    gr_append(&(vector).at, &(vector).capacity, &(vector).count, sizeof *(vector).at)
void *gr_append(void *items, size_t *capacity, int *count, size_t size);
