/* gather and scatter. The loop runs over the index's shape. */
#include <stdatomic.h>

#include "kernels/cpu/vector/planes.h"

/* DIRECT is the tensor of the index's shape, and INDIRECT the indexed one. */
enum { DIRECT, INDEX, INDIRECT };
enum { SIDE = 64, BATCH = 8 };

/* ---- Checking the indices ---- */

typedef struct check {
    gr_loop loop;
    int64_t blocks, limit;
    atomic_bool failed;
} check;

/* The sign bit is set if some index is negative, or not below the limit. */
GR_INLINE int64_t out_of_range(const int64_t *index, int64_t stride, int64_t count, int64_t limit) {
    int64_t signs = 0;
    for (int64_t i = 0; i < count; i++)
        signs |= index[i * stride] | (limit - 1 - index[i * stride]);
    return signs;
}

static void check_part(void *context, gr_part part) {
    check *c = context;
    int64_t signs = 0, stride = c->loop.step[0][0] / (int64_t)sizeof(int64_t);
    gr_block block;
    for (gr_first_block(&c->loop, gr_share(c->blocks, 1, part), &block); block.left;
         gr_next_block(&c->loop, &block)) {
        for (int64_t row = 0; row < block.rows; row++) {
            const int64_t *index = (const int64_t *)(block.at[0] + row * c->loop.step[1][0]);
            signs |= stride == 1 ? out_of_range(index, 1, block.columns, c->limit)
                                 : out_of_range(index, stride, block.columns, c->limit);
        }
    }
    if (signs < 0) c->failed = true;
}

/* The first in row-major order, so that its position means what the caller expects. */
static gr_fault first_out_of_range(const gr_view *index, int64_t limit) {
    for (int64_t position = 0;; position++) {
        const int64_t *at = index->data;
        for (int64_t axis = index->rank - 1, rest = position; axis >= 0;
             rest /= index->shape[axis--])
            at += rest % index->shape[axis] * index->stride[axis];
        if (*at < 0 || *at >= limit) return (gr_fault){GR_BAD_INDEX, (double)*at, position, limit};
    }
}

/* Goes over each stored index once, however often it is repeated. */
static bool check_indices(const gr_launch *k, int axis) {
    gr_view distinct = *k->in[1];
    for (int i = 0; i < distinct.rank; i++)
        if (distinct.stride[i] == 0) distinct.shape[i] = gr_min(distinct.shape[i], 1);
    check c = {.limit = distinct.rank ? k->in[0]->shape[axis] : 1};
    gr_loop_over(&c.loop, (const gr_view *[]){&distinct}, 1);
    c.blocks = gr_cut_loop(&c.loop, SIDE);
    gr_parallel(gr_parts(k, c.loop.count), check_part, &c);
    if (c.failed) *k->fault = first_out_of_range(&distinct, c.limit);
    return !c.failed;
}

/* ---- Following them ---- */

typedef enum action { FETCH, OVERWRITE, ADD, MAXIMUM, MINIMUM } action;

typedef struct job {
    gr_loop loop;
    int64_t blocks;
    int64_t jump;   /* in bytes, for each unit of an index */
    gr_range owned; /* the indices to follow, where each serves a whole row */
    gr_dtype dtype;
    action action;
} job;

static void begin(job *j, const gr_view *const *operands, int axis, action what) {
    gr_view indirect = *operands[INDIRECT];
    j->dtype = indirect.dtype;
    j->action = what;
    j->owned = (gr_range){0, INT64_MAX};
    j->jump = indirect.rank ? indirect.stride[axis] * gr_dtype_size(j->dtype) : 0;
    indirect.stride[axis] = 0;
    gr_loop_over(&j->loop, (const gr_view *[]){operands[DIRECT], operands[INDEX], &indirect}, 3);
    j->blocks = gr_cut_loop(&j->loop, SIDE);
}

/* Of two floats, where a NaN wins. It chooses by a mask, since a branch would be mispredicted. */
GR_INLINE void keep_extreme(action what, const char *direct, char *indirect) {
    float new = *(const float *)direct, old = *(float *)indirect;
    int32_t wins = -((what == MAXIMUM ? new > old : new < old) | (new != new));
    *(int32_t *)indirect ^= wins & (*(int32_t *)indirect ^ *(const int32_t *)direct);
}

/* With a constant action and dtype, this is a few instructions. A move cares only for the size,
 * and extremes are float32. */
GR_INLINE void act(action what, gr_dtype dtype, char *direct, char *indirect) {
    if (what == FETCH) memcpy(direct, indirect, (size_t)gr_dtype_size(dtype));
    else if (what == OVERWRITE) memcpy(indirect, direct, (size_t)gr_dtype_size(dtype));
    else if (what != ADD) keep_extreme(what, direct, indirect);
    else if (dtype == GR_FLOAT32) *(float *)indirect += *(float *)direct;
    else if (dtype == GR_FLOAT64) *(double *)indirect += *(double *)direct;
    else *(int64_t *)indirect += *(int64_t *)direct;
}

/* Where one index serves a dense row, as in an embedding, the row moves at once. */
GR_INLINE void act_on_row(action what, gr_dtype dtype, char *direct, char *indirect,
                          int64_t count) {
    int64_t size = gr_dtype_size(dtype);
    if (what == FETCH) {
        gr_copy_row(direct, indirect, count * size);
    } else if (what == OVERWRITE) {
        gr_copy_row(indirect, direct, count * size);
    } else {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            act(what, dtype, direct + i * size, indirect + i * size);
    }
}

/* A place in each operand, and how far apart its elements are. */
typedef struct cursor {
    char *at[3];
    int64_t step[3], jump;
} cursor;

/* The indices are all read first: a processor may hold back every load until it knows the addresses
 * of the stores before it. */
GR_INLINE void act_on_some(action what, gr_dtype dtype, cursor *c, int64_t count) {
    char *places[BATCH];
    for (int64_t i = 0; i < count; i++, c->at[INDEX] += c->step[INDEX]) {
        places[i] = c->at[INDIRECT] + *(const int64_t *)c->at[INDEX] * c->jump;
        c->at[INDIRECT] += c->step[INDIRECT];
    }
    for (int64_t i = 0; i < count; i++, c->at[DIRECT] += c->step[DIRECT])
        act(what, dtype, c->at[DIRECT], places[i]);
}

GR_INLINE void act_on_each(action what, gr_dtype dtype, cursor c, int64_t count) {
    for (int64_t i = count / BATCH; i > 0; i--) act_on_some(what, dtype, &c, BATCH);
    for (int64_t i = count % BATCH; i > 0; i--) act_on_some(what, dtype, &c, 1);
}

GR_INLINE void follow_block(const job *j, const gr_block *block, action what, gr_dtype dtype) {
    const int64_t *step = j->loop.step[0], size = gr_dtype_size(dtype), columns = block->columns;
    bool whole_rows = step[INDEX] == 0 && step[DIRECT] == size && step[INDIRECT] == size &&
                      columns * size >= (int64_t)sizeof(vec);
    bool along_rows = step[INDEX] == sizeof(int64_t) && step[INDIRECT] == 0 && j->jump == size;
    for (int64_t row = 0; row < block->rows; row++) {
        cursor c = {.step = {step[DIRECT], step[INDEX], step[INDIRECT]}, j->jump};
        for (int i = DIRECT; i <= INDIRECT; i++) c.at[i] = block->at[i] + row * j->loop.step[1][i];
        int64_t first = *(const int64_t *)c.at[INDEX];
        if (first < j->owned.begin || first >= j->owned.end) continue;
        if (whole_rows) {
            act_on_row(what, dtype, c.at[DIRECT], c.at[INDIRECT] + first * c.jump, columns);
        } else if (along_rows) { /* the same, with constants for the compiler */
            c.step[INDEX] = sizeof(int64_t), c.step[INDIRECT] = 0, c.jump = size;
            act_on_each(what, dtype, c, columns);
        } else {
            act_on_each(what, dtype, c, columns);
        }
    }
}

GR_INLINE void move_block(const job *j, const gr_block *block, action what) {
    int64_t size = gr_dtype_size(j->dtype);
    if (size == 4) follow_block(j, block, what, GR_INT32);
    else if (size == 8) follow_block(j, block, what, GR_INT64);
    else if (size == 2) follow_block(j, block, what, GR_INT16);
    else follow_block(j, block, what, GR_INT8);
}

/* Where many short rows share their indices, as in padding, each stretch of evenly spaced indices
 * is a strided copy. */
static void fetch_stretches(const job *j, const gr_block *block) {
    const int64_t *index = (const int64_t *)block->at[INDEX];
    int64_t stride = j->loop.step[0][INDEX] / (int64_t)sizeof *index;
    gr_plane to = gr_plane_of(&j->loop, block, DIRECT, j->dtype);
    gr_plane from = gr_plane_of(&j->loop, block, INDIRECT, j->dtype);
    for (int64_t first = 0, end; first < block->columns; first = end) {
        end = first + 1;
        int64_t spacing = end < block->columns ? index[end * stride] - index[first * stride] : 0;
        while (end < block->columns && index[end * stride] - index[(end - 1) * stride] == spacing)
            end++;
        to.columns = from.columns = end - first;
        to.data = block->at[DIRECT] + first * to.step;
        from.data = block->at[INDIRECT] + index[first * stride] * j->jump;
        from.step = spacing * j->jump;
        gr_move_plane(&to, &from);
    }
}

static void follow(const job *j, gr_range blocks) {
    bool shared =
        j->action == FETCH && j->loop.step[0][INDIRECT] == 0 && j->loop.step[1][INDEX] == 0;
    gr_block block;
    for (gr_first_block(&j->loop, blocks, &block); block.left; gr_next_block(&j->loop, &block)) {
        if (shared && block.rows >= SIDE / 2) fetch_stretches(j, &block);
        else if (j->action == FETCH) move_block(j, &block, FETCH);
        else if (j->action == OVERWRITE) move_block(j, &block, OVERWRITE);
        else if (j->action == MAXIMUM) follow_block(j, &block, MAXIMUM, GR_FLOAT32);
        else if (j->action == MINIMUM) follow_block(j, &block, MINIMUM, GR_FLOAT32);
        else if (j->dtype == GR_FLOAT32) follow_block(j, &block, ADD, GR_FLOAT32);
        else if (j->dtype == GR_FLOAT64) follow_block(j, &block, ADD, GR_FLOAT64);
        else follow_block(j, &block, ADD, GR_INT64);
    }
}

/* ---- gather: (x, index) ---- */

static void gather_part(void *context, gr_part part) {
    const job *j = context;
    follow(j, gr_share(j->blocks, 1, part));
}

static void gather(const gr_launch *k) {
    int axis = ((const gr_axis_attrs *)k->attrs)->axis;
    if (!check_indices(k, axis)) return;
    job j;
    begin(&j, (const gr_view *[]){k->out[0], k->in[1], k->in[0]}, axis, FETCH);
    gr_parallel(gr_parts(k, j.loop.count), gather_part, &j);
}

GR_CPU_KERNEL(gather, GR_ANY_DTYPE, gather);

/* ---- scatter: (x, index, source), into x or a row-major copy of it ---- */

typedef struct scattering {
    const gr_launch *k;
    int axis;
    action action;
} scattering;

/* Equal indices must meet in their own order, so no two parts write to one element. Each owns a
 * range of another axis; or of the indices, if that axis would cut the rows that move whole. */
static void scatter_part(void *context, gr_part part) {
    const scattering *a = context;
    gr_view views[] = {*a->k->in[2], *a->k->in[1], *a->k->out[0]};
    const gr_view *operands[] = {&views[DIRECT], &views[INDEX], &views[INDIRECT]};
    job j;
    begin(&j, operands, a->axis, a->action);
    int other = 0, rank = views[INDEX].rank;
    while (other < rank && (other == a->axis || views[INDEX].shape[other] < part.count)) other++;
    if (part.count > 1 && other > a->axis && j.loop.step[0][INDEX] == 0) {
        j.owned = gr_share(views[INDIRECT].shape[a->axis], 1, part);
    } else if (part.count > 1 && other < rank) {
        gr_range share = gr_share(views[INDEX].shape[other], 1, part);
        for (gr_view *x = views; x <= &views[INDIRECT]; x++) {
            x->data = (char *)x->data + share.begin * x->stride[other] * gr_dtype_size(x->dtype);
            x->shape[other] = share.end - share.begin;
        }
        begin(&j, operands, a->axis, j.action);
    } else if (part.index > 0) {
        return;
    }
    follow(&j, (gr_range){0, j.blocks});
}

static void scatter(const gr_launch *k, int axis, action what) {
    if (check_indices(k, axis))
        gr_parallel(gr_parts(k, gr_count(k->in[1])), scatter_part, &(scattering){k, axis, what});
}

static void scatter_into(const gr_launch *k) {
    const gr_scatter_attrs *a = k->attrs;
    scatter(k, a->axis, a->add ? ADD : OVERWRITE);
}

static void scatter_extreme(const gr_launch *k) {
    memcpy(k->out[0]->data, k->in[0]->data, (size_t)gr_count(k->in[0]) * sizeof(float));
    scatter(k, ((const gr_axis_attrs *)k->attrs)->axis, *(const action *)k->kernel->data);
}

GR_CPU_KERNEL(scatter_into, GR_ANY_DTYPE, scatter_into);
GR_CPU_KERNEL(scatter_max, GR_ONLY(GR_FLOAT32), scatter_extreme, NULL, &(const action){MAXIMUM});
GR_CPU_KERNEL(scatter_min, GR_ONLY(GR_FLOAT32), scatter_extreme, NULL, &(const action){MINIMUM});
