/* Moving one operand's share of a loop's block: unchanged, or to and from a compute dtype. */
#pragma once

#include "kernels/cpu/convert.h"
#include "kernels/cpu/loop.h"
#include "kernels/cpu/vector/vec.h"

/* A matrix with any steps, in bytes. */
typedef struct gr_plane {
    char *data;
    gr_dtype dtype;
    int64_t columns, rows, step, row_step;
} gr_plane;

GR_INLINE gr_plane gr_plane_of(const gr_loop *loop, const gr_block *block, int operand,
                               gr_dtype dtype) {
    return (gr_plane){block->at[operand],     dtype,
                      block->columns,         block->rows,
                      loop->step[0][operand], loop->step[1][operand]};
}

/* Whether all its elements are equally far apart. */
GR_INLINE bool gr_is_run(const gr_plane *x) {
    return x->rows == 1 || x->row_step == x->columns * x->step;
}

GR_INLINE bool gr_is_array(const gr_plane *x, gr_dtype dtype) {
    return x->dtype == dtype && x->step == gr_dtype_size(dtype) && gr_is_run(x);
}

/* Copies at least `piece` bytes in pieces of that size, of which the last overlaps the one before.
 * Without `advances`, the first piece is repeated: a fill. */
GR_INLINE void gr_copy_pieces(char *to, const char *from, int64_t bytes, int64_t piece,
                              bool advances) {
    int64_t last = bytes - piece;
#pragma GCC unroll 2
    for (int64_t at = 0; at < last; at += piece)
        memcpy(to + at, advances ? from + at : from, (size_t)piece);
    memcpy(to + last, advances ? from + last : from, (size_t)piece);
}

/* From this many bytes, calling memcpy is faster than an inline loop. */
#define GR_LONG_ROW 1024

/* Copies a vector or more. On Zen 3, memcpy crawls when the target's place in its page is just past
 * the source's, as after a shift by a few elements. */
GR_INLINE void gr_copy_row(char *to, const char *from, int64_t bytes) {
    bool just_past = ((uintptr_t)to - (uintptr_t)from - 1) % 4096 < 63;
    if (bytes >= GR_LONG_ROW && !just_past) memcpy(to, from, (size_t)bytes);
    else gr_copy_pieces(to, from, bytes, sizeof(vec), true);
}

#define gr_move_plane PER_ISA(gr_move_plane)
#define gr_load_plane PER_ISA(gr_load_plane)
#define gr_store_plane PER_ISA(gr_store_plane)

/* Between planes of one shape and dtype, which are the same or do not overlap. */
void gr_move_plane(const gr_plane *to, const gr_plane *from);
/* As gr_load_run and gr_store_run, for planes of up to GR_TILE elements. */
void gr_load_plane(void *dense, gr_dtype compute, const gr_plane *source);
void gr_store_plane(const gr_plane *target, const void *dense, gr_dtype compute);
