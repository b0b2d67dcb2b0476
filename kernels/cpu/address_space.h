/* Checking for address space before calling a library that crashes or hangs if it runs out. */
#pragma once

#include <stdbool.h>
#include <sys/mman.h>

/* Enough to load a library with those that it needs, and for them to start. */
enum { GR_LIBRARY_BYTES = 64 << 20 };

/* Whether the process could map this many more bytes now. No page is touched. */
static inline bool gr_can_map(size_t bytes) {
    void *block = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return block != MAP_FAILED && munmap(block, bytes) == 0;
}
