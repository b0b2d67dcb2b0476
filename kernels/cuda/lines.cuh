/* Sharing the lines of outer x length x inner, row-major, among threads.
 *
 * A team of `lanes` threads reduces or scans each line. Neighbouring threads take up to 32
 * neighbouring columns, then the next row, so that loads coalesce whatever the inner size. Where
 * there are too few lines to fill the device, they are cut into pieces. All of this depends only on
 * the shape, and so does the order of every sum. */
#pragma once

#include "kernels/cuda/launch.cuh"

enum {
    GR_LINE_BATCH = 4,   /* how many loads a thread has in flight */
    GR_LINE_BLOCKS = 512 /* enough to fill a device */
};

struct gr_lines {
    int64_t outer, length, inner;
    int64_t strips;       /* of `width` columns */
    int64_t pieces, span; /* of `span` rows */
    int width, lanes;     /* powers of two */
    int threads;
    unsigned blocks;
};

static inline int gr_next_power_of_two(int64_t count, int most) {
    int power = 1;
    while (power < count && power < most) power *= 2;
    return power;
}

/* There must be a line, though it may be empty. */
static inline gr_lines gr_share_lines(int64_t outer, int64_t length, int64_t inner, bool may_cut) {
    int width = gr_next_power_of_two(inner, 32);
    int lanes = gr_next_power_of_two(gr_ceil_div(length, GR_LINE_BATCH), GR_BLOCK / width);
    int64_t strips = gr_ceil_div(inner, width), worthwhile = length / (8 * GR_LINE_BATCH * lanes);
    int64_t pieces = may_cut ? gr_max(1, gr_min(worthwhile, GR_LINE_BLOCKS / (outer * strips))) : 1;
    int64_t threads = outer * pieces * strips * lanes * width;
    return {outer,
            length,
            inner,
            strips,
            pieces,
            gr_ceil_div(length, pieces),
            width,
            lanes,
            (int)gr_min(threads, GR_BLOCK),
            (unsigned)gr_ceil_div(threads, GR_BLOCK)};
}

static_assert((int)GR_LINE_BLOCKS <= GR_TICKETS);

/* A thread's share: its team takes the rows from `begin` up to `end` of one line. */
struct gr_line_thread {
    int64_t outer, piece, column, begin, end;
    int64_t line;  /* outer * inner + column */
    int64_t first; /* the offset of the line's row 0 */
    int lane;
    bool live; /* otherwise it has no rows, and only attends the barriers */
};

GR_DEVICE gr_line_thread gr_line_thread_of(const gr_lines &l) {
    int thread = (int)threadIdx.x, team = l.width * l.lanes;
    int64_t task = (int64_t)blockIdx.x * (GR_BLOCK / team) + thread / team;
    gr_line_thread w;
    w.lane = thread % team / l.width;
    w.column = gr_divmod(task, l.strips) * l.width + thread % l.width;
    w.piece = gr_divmod(task, l.pieces);
    w.outer = task;
    w.live = w.outer < l.outer && w.column < l.inner;
    w.line = w.outer * l.inner + w.column;
    w.first = w.outer * l.length * l.inner + w.column;
    w.begin = w.piece * l.span;
    w.end = w.live ? gr_min(l.length, w.begin + l.span) : 0;
    return w;
}

/* Joins the values of a team, and gives each member the result. The whole block must call it, and
 * pass a barrier before it does so again. */
template <class T, class Join>
GR_DEVICE T gr_reduce_line(const gr_lines &l, int lane, T value, Join join) {
    __shared__ T values[GR_BLOCK];
    if (l.lanes == 1) return value;
    int thread = (int)threadIdx.x;
    values[thread] = value;
    __syncthreads();
    for (int half = l.lanes / 2; half > 0; half /= 2) {
        if (lane < half) values[thread] = join(values[thread], values[thread + half * l.width]);
        __syncthreads();
    }
    return values[thread - lane * l.width];
}
