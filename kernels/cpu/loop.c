/* Ordering and joining the axes of a loop, and stepping through its blocks. */
#include "kernels/cpu/loop.h"

#include <string.h>

static void add_axis(gr_loop *loop, const gr_view *const *operands, int from_end) {
    int64_t step[GR_LOOP_OPERANDS] = {0};
    for (int i = 0; i < loop->operands; i++) {
        const gr_view *x = operands[i];
        int axis = x->rank - from_end;
        if (axis >= 0 && x->shape[axis] != 1) step[i] = x->stride[axis] * gr_dtype_size(x->dtype);
    }
    int place = loop->rank++;
    for (; place > 0 && step[0] > 0 && loop->step[place - 1][0] > step[0]; place--) {
        loop->size[place] = loop->size[place - 1];
        memcpy(loop->step[place], loop->step[place - 1], sizeof step);
    }
    loop->size[place] = operands[0]->shape[operands[0]->rank - from_end];
    memcpy(loop->step[place], step, sizeof step);
}

static bool continues(const gr_loop *loop, int inner, int outer) {
    for (int i = 0; i < loop->operands; i++)
        if (loop->step[outer][i] != loop->step[inner][i] * loop->size[inner]) return false;
    return true;
}

void gr_loop_over(gr_loop *loop, const gr_view *const *operands, int count) {
    const gr_view *lead = operands[0];
    loop->rank = 0;
    loop->operands = count;
    loop->count = gr_count(lead);
    loop->size[0] = loop->block[0] = loop->block[1] = 1;
    for (int i = 0; i < GR_LOOP_OPERANDS; i++) {
        loop->data[i] = operands[i < count ? i : 0]->data;
        loop->step[0][i] = i < count ? gr_dtype_size(operands[i]->dtype) : 0;
    }
    for (int from_end = 1; from_end <= lead->rank; from_end++)
        if (lead->shape[lead->rank - from_end] != 1) add_axis(loop, operands, from_end);

    int last = 0;
    for (int axis = 1; axis < loop->rank; axis++) {
        if (continues(loop, last, axis)) {
            loop->size[last] *= loop->size[axis];
        } else if (++last != axis) {
            loop->size[last] = loop->size[axis];
            memcpy(loop->step[last], loop->step[axis], sizeof loop->step[axis]);
        }
    }
    loop->rank = last + 1;
}

static void swap_axes(gr_loop *loop, int a, int b) {
    gr_loop before = *loop;
    for (int i = 0; i < 2; i++) {
        loop->size[i ? a : b] = before.size[i ? b : a];
        memcpy(loop->step[i ? a : b], before.step[i ? b : a], sizeof before.step[0]);
    }
}

/* An axis along which some operand's elements lie closer than along a row, or 0. */
static int denser_axis(const gr_loop *loop) {
    for (int i = 1; i < loop->operands; i++) {
        int best = 0;
        for (int axis = 1; axis < loop->rank; axis++)
            if (loop->step[axis][i] > 0 && loop->step[axis][i] < loop->step[best][i]) best = axis;
        if (best) return best;
    }
    return 0;
}

static int64_t block_size(const gr_loop *loop, int axis) {
    return axis < 2 ? loop->block[axis] : 1;
}

static int64_t blocks_along(const gr_loop *loop, int axis) {
    return gr_ceil_div(loop->size[axis], block_size(loop, axis));
}

int64_t gr_cut_loop(gr_loop *loop, int64_t side) {
    int across = denser_axis(loop);
    if (across > 1) swap_axes(loop, 1, across);
    if (loop->rank == 1) {
        loop->size[loop->rank++] = 1;
        memset(loop->step[1], 0, sizeof loop->step[1]);
    }
    if (loop->count == 0) return 0;
    int64_t area = side * side, blocks = 1;
    loop->block[0] = gr_min(loop->size[0], across ? area / gr_min(loop->size[1], side) : area);
    loop->block[1] = area / loop->block[0];
    for (int axis = 0; axis < loop->rank; axis++) blocks *= blocks_along(loop, axis);
    return blocks;
}

static inline void advance(const gr_loop *loop, gr_block *block, int axis, int64_t distance) {
    block->index[axis] += distance;
    for (int i = 0; i < GR_LOOP_OPERANDS; i++) block->at[i] += distance * loop->step[axis][i];
}

static inline void measure(const gr_loop *loop, gr_block *block) {
    block->columns = gr_min(loop->block[0], loop->size[0] - block->index[0]);
    block->rows = gr_min(loop->block[1], loop->size[1] - block->index[1]);
}

void gr_first_block(const gr_loop *loop, gr_range range, gr_block *block) {
    block->left = range.end - range.begin;
    memcpy(block->at, loop->data, sizeof block->at);
    memset(block->index, 0, sizeof block->index);
    for (int64_t axis = 0, rest = range.begin; rest > 0 && axis < loop->rank; axis++) {
        int64_t blocks = blocks_along(loop, (int)axis);
        advance(loop, block, (int)axis, rest % blocks * block_size(loop, (int)axis));
        rest /= blocks;
    }
    measure(loop, block);
}

void gr_next_block(const gr_loop *loop, gr_block *block) {
    if (--block->left == 0) return;
    int axis = 0;
    for (; block->index[axis] + block_size(loop, axis) >= loop->size[axis]; axis++)
        advance(loop, block, axis, -block->index[axis]);
    advance(loop, block, axis, block_size(loop, axis));
    measure(loop, block);
}
