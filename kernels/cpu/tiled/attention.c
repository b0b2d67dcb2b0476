/* Float32 attention and its gradient, in memory that is linear in the length.
 *
 * A block of queries meets all the keys that it may see, and no others. Its scores lie keys x
 * queries, a query to a lane, so softmax runs down the vectors and never across one. The
 * micro-kernel reads that matrix either way round, so nothing is transposed back. */
#include "kernels/cpu/matrices.h"
#include "kernels/cpu/tiled/packed.h"
#include "kernels/sequence_attrs.h"

/* The queries in a block. A narrow block wastes little above the causal diagonal. */
#define BLOCK (2L * LANES)

enum { Q, K, V, GRAD };

typedef struct job {
    const gr_launch *k;
    int64_t heads; /* over all the batch axes */
    int64_t queries, keys, width, value_width;
    float scale;
    bool causal;
    int parts;
    int64_t head_space, block_space, score_space, part_space; /* in floats */
} job;

/* One head's matrix, from some row on. */
typedef struct matrix {
    float *at;
    int64_t row, columns;
} matrix;

/* A block of `count` queries, which sees the first `keys` keys, and the room to work on it. */
typedef struct block {
    int64_t head, first, count, keys;
    float *head_space, *block_space, *weights, *grads;
} block;

static matrix matrix_of(const gr_view *x, int64_t head, int64_t first_row) {
    int64_t row = x->stride[x->rank - 2];
    return (matrix){(float *)x->data + gr_batch_offset(x, x, head) + first_row * row, row,
                    x->shape[x->rank - 1]};
}

static gr_packed pack_rows(float *space, matrix x, int64_t rows) {
    return gr_pack_into(space, x.at, x.row, 1, rows, x.columns);
}

static block block_at(const job *j, gr_part part, int64_t head, int64_t first) {
    block b = {head, first, gr_min(BLOCK, j->queries - first), j->keys};
    if (j->causal) b.keys = gr_max(0, j->keys - (j->queries - first - b.count));
    b.head_space = (float *)j->k->workspace + part.index * j->part_space;
    b.block_space = b.head_space + j->head_space;
    b.weights = b.block_space + j->block_space;
    b.grads = b.weights + j->score_space;
    return b;
}

/* ---- The three shapes of product ---- */

/* scores = (the input `by_key`) (the block's rows of the input `by_query`)^T */
static void score(const job *j, const block *b, int by_key, int by_query, float *scores) {
    matrix x = matrix_of(j->k->in[by_key], b->head, 0);
    matrix y = matrix_of(j->k->in[by_query], b->head, b->first);
    gr_packed packed = gr_pack_into(b->block_space, y.at, 1, y.row, y.columns, b->count);
    packed.columns = gr_panel_width(b->count); /* so that the spare lanes get values too */
    gr_multiply_packed(
        &(gr_packed_product){b->keys, x.columns, x.at, x.row, 1, packed, scores, BLOCK});
}

/* The block's rows of the first result = scores^T (a packed row for each key) */
static void mix_keys(const job *j, const block *b, const float *scores, gr_packed by_key) {
    matrix out = matrix_of(j->k->out[0], b->head, b->first);
    gr_multiply_packed(
        &(gr_packed_product){b->count, b->keys, scores, 1, BLOCK, by_key, out.at, out.row});
}

/* A result += scores (the block's rows of the input `by_query`) */
static void mix_queries(const job *j, const block *b, const float *scores, int by_query,
                        int result) {
    matrix out = matrix_of(j->k->out[result], b->head, 0);
    gr_packed packed =
        pack_rows(b->block_space, matrix_of(j->k->in[by_query], b->head, b->first), b->count);
    gr_multiply_packed(
        &(gr_packed_product){b->keys, b->count, scores, BLOCK, 1, packed, out.at, out.row, true});
}

/* ---- Softmax ---- */

/* Turns one vector's worth of queries' scores into weights. Under the causal rule, `diagonal` is
 * the last key that the first of them sees. A query that sees nothing gets zeros. */
static void normalise(float *x, int64_t keys, int64_t diagonal, float scale) {
    int64_t seen = gr_max(0, gr_min(keys, diagonal + LANES));
    vec never = vec_of(-INFINITY), peak = never, total = {0};
    for (int64_t i = 0; i < seen; i++) {
        vec s = vec_load(x + i * BLOCK) * scale;
        if (i > diagonal) s = vec_where(vec_lanes_below(i - diagonal), never, s);
        vec_store(x + i * BLOCK, s);
        peak = vec_raise(peak, s);
    }
    peak = vec_where(peak == never, (vec){0}, peak);
    for (int64_t i = 0; i < seen; i++) {
        vec e = vec_exp(vec_load(x + i * BLOCK) - peak);
        vec_store(x + i * BLOCK, e);
        total += e;
    }
    vec share = vec_where(total == 0, total, 1 / total);
    for (int64_t i = 0; i < keys; i++)
        vec_store(x + i * BLOCK, i < seen ? vec_load(x + i * BLOCK) * share : (vec){0});
}

static void find_weights(const job *j, const block *b) {
    score(j, b, K, Q, b->weights);
    for (int64_t lane = 0; lane < b->count; lane += LANES)
        normalise(b->weights + lane, b->keys,
                  j->causal ? b->first + lane + j->keys - j->queries : j->keys, j->scale);
}

/* From the gradient of the weights p to that of the unscaled scores: scale p (dp - sum(p dp)). */
static void pass_through_softmax(const job *j, const block *b) {
    for (int64_t lane = 0; lane < b->count; lane += LANES) {
        const float *p = b->weights + lane;
        float *dp = b->grads + lane;
        vec mean = {0};
        for (int64_t i = 0; i < b->keys * BLOCK; i += BLOCK)
            mean = vec_fma(vec_load(p + i), vec_load(dp + i), mean);
        for (int64_t i = 0; i < b->keys * BLOCK; i += BLOCK)
            vec_store(dp + i, vec_load(p + i) * (vec_load(dp + i) - mean) * j->scale);
    }
}

/* ---- The kernels ---- */

/* Blocks are independent, so even one head is shared among threads. Each takes them from both ends
 * in turn, since under the causal rule a late block is more work than an early one. */
static void forward_part(void *context, gr_part part) {
    const job *j = context;
    int64_t blocks = gr_ceil_div(j->queries, BLOCK);
    gr_range tasks = gr_share(j->heads * blocks, 1, part);
    gr_packed values = {0};
    for (int64_t task = tasks.begin; task < tasks.end && !gr_abandoned(j->k); task++) {
        int64_t i = task % blocks, place = i % 2 ? blocks - 1 - i / 2 : i / 2;
        block b = block_at(j, part, task / blocks, place * BLOCK);
        if (i == 0 || task == tasks.begin)
            values = pack_rows(b.head_space, matrix_of(j->k->in[V], b.head, 0), j->keys);
        find_weights(j, &b);
        mix_keys(j, &b, b.weights, values);
    }
}

static void clear(matrix x, int64_t rows) {
    for (int64_t i = 0; i < rows; i++)
        memset(x.at + i * x.row, 0, (size_t)x.columns * sizeof(float));
}

/* Every block adds to the gradients of the keys and values, so a head stays with one thread. */
static void backward_part(void *context, gr_part part) {
    const job *j = context;
    for (gr_range heads = gr_share(j->heads, 1, part); heads.begin < heads.end; heads.begin++) {
        int64_t head = heads.begin;
        gr_packed keys = pack_rows(block_at(j, part, head, 0).head_space,
                                   matrix_of(j->k->in[K], head, 0), j->keys);
        clear(matrix_of(j->k->out[K], head, 0), j->keys);
        clear(matrix_of(j->k->out[V], head, 0), j->keys);
        for (int64_t first = 0; first < j->queries && !gr_abandoned(j->k); first += BLOCK) {
            block b = block_at(j, part, head, first);
            find_weights(j, &b);
            score(j, &b, V, GRAD, b.grads);
            pass_through_softmax(j, &b);
            mix_queries(j, &b, b.weights, GRAD, V);
            mix_queries(j, &b, b.grads, Q, K);
            mix_keys(j, &b, b.grads, keys);
        }
    }
}

static job plan(const gr_launch *k) {
    const gr_attention_attrs *a = k->attrs;
    const gr_view *q = k->in[Q], *v = k->in[V];
    int time = q->rank - 2;
    job j = {k,
             .heads = gr_product_of(q->shape, time),
             .queries = q->shape[time],
             .keys = v->shape[time],
             .width = q->shape[time + 1],
             .value_width = v->shape[time + 1],
             .scale = (float)a->scale,
             .causal = a->causal};
    bool backward = k->n_in > GRAD;
    int64_t widest = gr_max(j.width, j.value_width);
    int64_t tasks = j.heads * (backward ? 1 : gr_ceil_div(j.queries, BLOCK));
    double work = (double)j.heads * (double)(j.queries + LANES) * (double)j.keys * (double)widest;
    j.parts = (int)gr_min(tasks, gr_product_parts(k, 2 * work));
    j.head_space = gr_packed_size(j.keys, widest);
    j.block_space = gr_packed_size(BLOCK, widest);
    j.score_space = j.keys * BLOCK;
    j.part_space = j.head_space + j.block_space + (backward ? 2 : 1) * j.score_space;
    return j;
}

static gr_plan prepare(const gr_launch *k) {
    job j = plan(k);
    for (int i = 0; i < k->n_in; i++)
        if (gr_count(k->in[i]) == 0) return (gr_plan){.refusal = "an input is empty"};
    /* An expanded input can be longer than any memory. */
    if ((double)j.keys * (double)(j.width + j.value_width + BLOCK) > 0x1p48)
        return (gr_plan){.refusal = "there are too many keys"};
    return (gr_plan){.workspace = (size_t)(j.parts * j.part_space) * sizeof(float)};
}

static void attend(const gr_launch *k) {
    job j = plan(k);
    gr_parallel(j.parts, k->n_in > GRAD ? backward_part : forward_part, &j);
}

GR_CPU_KERNEL(attend, GR_ONLY(GR_FLOAT32), attend, prepare);
GR_CPU_KERNEL(attend_grad, GR_ONLY(GR_FLOAT32), attend, prepare);
