/* The pool is a stack of tensors and scratch blocks; a mark is its height. */
#include "runtime/core/pool.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/core/context.h"

typedef struct entry {
    gr_tensor *tensor;
    void *block;
} entry;

static _Thread_local struct {
    entry *entries;
    size_t count, capacity;
} pool;

bool gr_reserve(void *array, size_t *capacity, size_t needed, size_t size) {
    if (needed <= *capacity) return true;
    size_t larger = 2 * needed + 16;
    void *items;
    memcpy(&items, array, sizeof items);
    items = realloc(items, larger * size);
    if (!items) return gr_fail_memory(larger * size), false;
    memcpy(array, &items, sizeof items);
    *capacity = larger;
    return true;
}

static bool push(entry item) {
    if (pool.count == pool.capacity) {
        gr_free_at_thread_exit();
        if (!gr_reserve(&pool.entries, &pool.capacity, pool.count + 1, sizeof item)) return false;
    }
    pool.entries[pool.count++] = item;
    return true;
}

gr_tensor *gr_pool_adopt(gr_tensor *x) {
    if (push((entry){.tensor = x})) return x;
    gr_release(x);
    return gr_poison();
}

/* Each step of backward takes two short lists. glibc's calloc would skip the thread's cache. */
void *gr_scratch(size_t count, size_t size) {
    enum { FEW = 16 };
    bool is_small = count > 0 && count <= FEW && size <= FEW;
    void *block = is_small ? malloc(count * size) : calloc(count ? count : 1, size);
    if (block && push((entry){.block = block}))
        return is_small ? memset(block, 0, count * size) : block;
    free(block);
    gr_fail_memory(count * size);
    return NULL;
}

gr_tensors gr_list(int count) {
    static gr_tensor *nothing[1];
    if (count == 0) return (gr_tensors){0, nothing};
    gr_tensor **at = gr_scratch((size_t)count, sizeof(gr_tensor *));
    return (gr_tensors){at ? count : 0, at};
}

size_t gr_pool_begin(void) { return pool.count; }

void gr_pool_end(size_t mark) {
    while (pool.count > mark) {
        entry item = pool.entries[--pool.count];
        if (item.block) free(item.block);
        else gr_release(item.tensor);
    }
}

void gr_pool_free(void) {
    gr_pool_end(0);
    free(pool.entries);
    pool.entries = NULL;
    pool.capacity = 0;
}

void gr_pool_end_keeping(size_t mark, gr_tensors survivors) {
    for (int i = 0; i < survivors.count; i++) gr_retain(survivors.at[i]);
    gr_pool_end(mark);
    for (int i = 0; i < survivors.count; i++)
        if (survivors.at[i]) survivors.at[i] = gr_pool_adopt(survivors.at[i]);
}

void *gr_append(void *items, size_t *capacity, int *count, size_t size) {
    if (!gr_reserve(items, capacity, (size_t)*count + 1, size)) return NULL;
    return memset(*(char **)items + (size_t)(*count)++ * size, 0, size);
}
