/* Iterating over several strided operands together, in blocks that suit their layouts. */
#pragma once

#include "kernels/cpu/parallel.h"

#define GR_LOOP_OPERANDS 4

/* Axis 0 is the innermost, and steps are in bytes. A block lies in the first two axes. */
typedef struct gr_loop {
    int rank, operands;
    int64_t count, block[2];
    int64_t size[GR_MAX_RANK], step[GR_MAX_RANK][GR_LOOP_OPERANDS];
    char *data[GR_LOOP_OPERANDS];
} gr_loop;

/* Loops over the shape of the first operand, in its memory order. The others are aligned with it
 * at their last axis, and broadcast. */
void gr_loop_over(gr_loop *loop, const gr_view *const *operands, int count);

/* Cuts the loop into blocks of up to side x side elements: several short rows, a piece of a long
 * one, or a square if an operand is transposed. Returns how many there are. */
int64_t gr_cut_loop(gr_loop *loop, int64_t side);

/* `rows` x `columns` elements of each operand, from `at`. Along a row they are step[0] apart. */
typedef struct gr_block {
    char *at[GR_LOOP_OPERANDS];
    int64_t columns, rows, left;
    int64_t index[GR_MAX_RANK];
} gr_block;

/*     for (gr_first_block(loop, range, &block); block.left; gr_next_block(loop, &block)) */
void gr_first_block(const gr_loop *loop, gr_range range, gr_block *block);
void gr_next_block(const gr_loop *loop, gr_block *block);
