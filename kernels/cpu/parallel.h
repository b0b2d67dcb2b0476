/* The one way that CPU kernels use threads. */
#pragma once

#include "kernels/common/kernel.h"

#define GR_MAX_THREADS 256

/* The cores that the affinity mask and the control groups' quotas leave to this process. */
int64_t gr_available_cores(void);
int gr_parallel_threads(void);
void gr_parallel_set_threads(int count);

typedef struct gr_part {
    int index, count;
} gr_part;

/* Runs `task` once for each part, in the caller's floating-point mode, and waits for them all.
 * Which thread runs a part is left open, so results and workspaces go by the part's index. */
void gr_parallel(int parts, void (*task)(void *job, gr_part part), void *job);

/* Runs `task` once for each of `count` items, whose results must not depend on the thread. Each
 * part starts on an even share and then steals work, so a slow core delays nobody. */
void gr_parallel_items(int parts, int64_t count, void (*task)(void *job, int64_t item, int part),
                       void *job);

/* Says that the threads will soon stream through this memory, each through its share. Until then,
 * idle workers prefetch the start of theirs. The memory need not outlive the hint. */
void gr_parallel_expect(const void *data, int64_t bytes, int parts);

/* How many items to give each part, where more of them cost little. */
#define GR_ITEMS_PER_PART 4

/* Work is counted roughly in passes over one float. Less than this is not worth a thread. */
#define GR_PART_WORK (1 << 14)

static inline int gr_parts(const gr_launch *k, int64_t work) {
    return (int)gr_max(1, gr_min(k->threads, work / GR_PART_WORK));
}

typedef struct gr_range {
    int64_t begin, end;
} gr_range;

/* Piece `index` of `count` items that are cut into pieces of `size`, the last perhaps shorter. */
static inline gr_range gr_piece(int64_t index, int64_t size, int64_t count) {
    return (gr_range){index * size, gr_min(count, (index + 1) * size)};
}

/* A part's even share of `count` items, cut at multiples of `unit`. */
static inline gr_range gr_share(int64_t count, int64_t unit, gr_part part) {
    if (part.count == 1) return (gr_range){0, count};
    int64_t units = gr_ceil_div(count, unit);
    return (gr_range){gr_min(count, units * part.index / part.count * unit),
                      gr_min(count, units * (part.index + 1) / part.count * unit)};
}
