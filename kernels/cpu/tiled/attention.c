/* Float32 attention, out = softmax(scale Q K^T) V, and its gradient.
 *
 * The plain way stores a queries x keys matrix of scores for each head, and goes over it several
 * times. Here a thread takes a block of 32 or 64 queries through all three steps, so only that
 * block's scores exist. They stay in the cache, and memory is linear in the length:
 *
 *      S = K Q^T           P = softmax(scale S)       out = P^T V
 *      keys x block        down each column           block x value width
 *
 * The scores are stored transposed, with one query in each SIMD lane. A query's maximum and sum
 * then take only vertical vector operations, and no shuffles. The micro-kernel can read its left
 * operand in either orientation, so P is never transposed back. A block holds the scores of all its
 * keys at once, so unlike FlashAttention it needs no running rescale. With a causal mask it stops
 * at the last key that it can see, which saves up to half of the work.
 *
 * The forward pass saves no P. The backward pass computes it again, at the cost of a fifth GEMM:
 *
 *      dP = V dOut^T     dS = scale P (dP - sum(P dP))     dV += P dOut   dK += dS Q   dQ = dS^T K
 */
#include "kernels/attrs/sequence.h"
#include "kernels/cpu/matrices.h"
#include "kernels/cpu/tiled/packed_gemm.h"

enum { Q, K, V, GRAD };

typedef struct job {
    const gr_launch *k;
    int64_t heads; /* over all the batch axes */
    int64_t queries, keys, width, value_width;
    float scale;
    bool causal;
    int parts;
    int64_t block;                                            /* the queries in one */
    int64_t shares;                                           /* of each head's blocks */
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
    float *space, *weights, *grads;
} block;

static matrix matrix_of(const gr_view *x, int64_t head, int64_t first_row) {
    int64_t row = x->stride[x->rank - 2];
    return (matrix){(float *)x->data + gr_batch_offset(x, x, head) + first_row * row, row,
                    x->shape[x->rank - 1]};
}

/* A part's workspace has room for a few matrices of a row for each key, and then for a block. */
enum {
    PACKED,
    KEYS,
    FORWARD_MATRICES,
    VALUES = FORWARD_MATRICES,
    KEY_GRADS,
    VALUE_GRADS,
    BACKWARD_MATRICES
};

static float *space_of(const job *j, int part, int index) {
    return (float *)j->k->workspace + part * j->part_space + index * j->head_space;
}

static block block_at(const job *j, float *space, int64_t head, int64_t first) {
    block b = {head,
               first,
               gr_min(j->block, j->queries - first),
               j->keys,
               space,
               space + j->block_space,
               space + j->block_space + j->score_space};
    if (j->causal) b.keys = gr_max(0, j->keys - (j->queries - first - b.count));
    return b;
}

static gr_packed pack_rows(float *space, matrix x, int64_t rows) {
    return gr_pack_into(space, x.at, x.row, 1, rows, x.columns);
}

/* A head's rows usually lie among those of the others, at a stride that crowds a few sets of the
 * cache. So whatever every block goes over is worked on as a compact copy. */
static matrix copy_rows(matrix to, matrix from, int64_t rows) {
    for (int64_t i = 0; i < rows; i++)
        EACH_VECTOR(0, to.columns,
                    vec_store_upto(to.at + i * to.row + c,
                                   vec_load_upto(from.at + i * from.row + c, left), left));
    return to;
}

static matrix compact_copy(const job *j, float *space, matrix x) {
    return copy_rows((matrix){space, x.columns, x.columns}, x, j->keys);
}

static matrix compact_zeros(const job *j, float *space, int64_t columns) {
    return (matrix){memset(space, 0, (size_t)(j->keys * columns) * sizeof(float)), columns,
                    columns};
}

/* ---- The three shapes of product ---- */

/* scores = by_key (the block's rows of the input `by_query`)^T */
static void score(const job *j, const block *b, matrix by_key, int by_query, float *scores) {
    matrix y = matrix_of(j->k->in[by_query], b->head, b->first);
    gr_packed packed = gr_pack_into(b->space, y.at, 1, y.row, y.columns, b->count);
    packed.columns = gr_panel_width(b->count); /* so that the spare lanes get values too */
    gr_multiply_packed(
        &(gr_packed_gemm){b->keys, y.columns, by_key.at, by_key.row, 1, packed, scores, j->block});
}

/* The block's rows of the first result = scores^T (a packed row for each key) */
static void mix_keys(const job *j, const block *b, const float *scores, gr_packed by_key) {
    matrix out = matrix_of(j->k->out[0], b->head, b->first);
    gr_multiply_packed(
        &(gr_packed_gemm){b->count, b->keys, scores, 1, j->block, by_key, out.at, out.row});
}

/* sums += scores (the block's rows of the input `by_query`) */
static void mix_queries(const job *j, const block *b, const float *scores, int by_query,
                        matrix sums) {
    gr_packed packed =
        pack_rows(b->space, matrix_of(j->k->in[by_query], b->head, b->first), b->count);
    gr_multiply_packed(
        &(gr_packed_gemm){b->keys, b->count, scores, j->block, 1, packed, sums.at, sums.row, true});
}

/* ---- Softmax ---- */

/* Turns one vector's worth of queries' scores into weights. Under the causal rule, `diagonal` is
 * the last key that the first of them sees. A query that sees nothing gets zeros. */
static void normalise(float *x, int64_t step, int64_t keys, int64_t diagonal, float scale) {
    int64_t seen = gr_max(0, gr_min(keys, diagonal + LANES));
    vec never = vec_of(-INFINITY), peak = never, total = {0};
    for (int64_t i = 0; i < seen; i++) {
        vec s = vec_load(x + i * step) * scale;
        if (i > diagonal) s = vec_where(vec_lanes_below(i - diagonal), never, s);
        vec_store(x + i * step, s);
        peak = vec_running_max(peak, s);
    }
    peak = vec_where(peak == never, (vec){0}, peak);
    for (int64_t i = 0; i < seen; i++) {
        vec e = vec_exp(vec_load(x + i * step) - peak);
        vec_store(x + i * step, e);
        total += e;
    }
    vec share = vec_where(total == 0, total, 1 / total);
    for (int64_t i = 0; i < keys; i++)
        vec_store(x + i * step, i < seen ? vec_load(x + i * step) * share : (vec){0});
}

static void find_weights(const job *j, const block *b, matrix keys) {
    score(j, b, keys, Q, b->weights);
    for (int64_t lane = 0; lane < b->count; lane += LANES)
        normalise(b->weights + lane, j->block, b->keys,
                  j->causal ? b->first + lane + j->keys - j->queries : j->keys, j->scale);
}

/* From the gradient of the weights p to that of the unscaled scores: scale p (dp - sum(p dp)). */
static void pass_through_softmax(const job *j, const block *b) {
    int64_t step = j->block, end = b->keys * step;
    float scale = j->scale;
    for (int64_t lane = 0; lane < b->count; lane += LANES) {
        const float *p = b->weights + lane;
        float *dp = b->grads + lane;
        vec mean = {0};
        for (int64_t i = 0; i < end; i += step)
            mean = vec_fma(vec_load(p + i), vec_load(dp + i), mean);
        for (int64_t i = 0; i < end; i += step)
            vec_store(dp + i, vec_load(p + i) * (vec_load(dp + i) - mean) * scale);
    }
}

/* ---- The kernels ---- */

/* Blocks are independent, so a few heads can be shared among many threads. A share takes blocks at
 * intervals, since under the causal rule a late block is more work than an early one. */
static void forward_share(void *context, int64_t item, int part) {
    const job *j = context;
    int64_t head = item / j->shares, first = item % j->shares * j->block,
            step = j->shares * j->block;
    gr_packed values =
        pack_rows(space_of(j, part, PACKED), matrix_of(j->k->in[V], head, 0), j->keys);
    matrix keys = matrix_of(j->k->in[K], head, 0);
    if (first + step < j->queries) keys = compact_copy(j, space_of(j, part, KEYS), keys);
    for (; first < j->queries && !gr_interrupted(j->k); first += step) {
        block b = block_at(j, space_of(j, part, FORWARD_MATRICES), head, first);
        find_weights(j, &b, keys);
        mix_keys(j, &b, b.weights, values);
    }
}

/* Every block adds to the gradients of the keys and values, so a head stays with one thread. */
static void backward_head(void *context, int64_t head, int part) {
    const job *j = context;
    matrix keys = compact_copy(j, space_of(j, part, KEYS), matrix_of(j->k->in[K], head, 0));
    matrix values = compact_copy(j, space_of(j, part, VALUES), matrix_of(j->k->in[V], head, 0));
    matrix key_grads = compact_zeros(j, space_of(j, part, KEY_GRADS), j->width);
    matrix value_grads = compact_zeros(j, space_of(j, part, VALUE_GRADS), j->value_width);
    gr_packed packed_keys = pack_rows(space_of(j, part, PACKED), keys, j->keys);
    for (int64_t first = 0; first < j->queries && !gr_interrupted(j->k); first += j->block) {
        block b = block_at(j, space_of(j, part, BACKWARD_MATRICES), head, first);
        find_weights(j, &b, keys);
        score(j, &b, values, GRAD, b.grads);
        pass_through_softmax(j, &b);
        mix_queries(j, &b, b.weights, GRAD, value_grads);
        mix_queries(j, &b, b.grads, Q, key_grads);
        mix_keys(j, &b, b.grads, packed_keys);
    }
    copy_rows(matrix_of(j->k->out[K], head, 0), key_grads, j->keys);
    copy_rows(matrix_of(j->k->out[V], head, 0), value_grads, j->keys);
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
    /* A narrow block wastes little above the diagonal; a wide one goes over the keys less. */
    j.block = gr_max(32, j.keys < 512 ? 0 : PANEL);
    double work = (double)j.heads * (double)(j.queries + LANES) * (double)j.keys * (double)widest;
    j.parts = gr_gemm_parts(k, 2 * work);
    j.shares = backward || j.parts == 1
                   ? 1
                   : gr_min(gr_ceil_div(j.queries, j.block), gr_ceil_div(4L * j.parts, j.heads));
    j.parts = (int)gr_min(j.parts, j.heads * j.shares);
    j.head_space = gr_packed_size(j.keys + 1, widest);
    j.block_space = gr_packed_size(j.block, widest);
    j.score_space = j.keys * j.block;
    j.part_space = (backward ? BACKWARD_MATRICES : FORWARD_MATRICES) * j.head_space +
                   j.block_space + (backward ? 2 : 1) * j.score_space;
    return j;
}

static gr_kernel_needs prepare(const gr_launch *k) {
    for (int i = 0; i < k->n_in; i++)
        if (gr_count(k->in[i]) == 0) return (gr_kernel_needs){.refusal = "an input is empty"};
    job j = plan(k);
    /* An expanded input can be longer than any memory. */
    if ((double)j.keys * (double)(j.width + j.value_width + j.block) > 0x1p48)
        return (gr_kernel_needs){.refusal = "there are too many keys"};
    return (gr_kernel_needs){.workspace = (size_t)(j.parts * j.part_space) * sizeof(float)};
}

static void attend(const gr_launch *k) {
    job j = plan(k);
    gr_parallel_items(j.parts, j.heads * j.shares, k->n_in > GRAD ? backward_head : forward_share,
                      &j);
}

GR_CPU_KERNEL(attend, GR_ONLY(GR_FLOAT32), attend, prepare);
GR_CPU_KERNEL(attend_grad, GR_ONLY(GR_FLOAT32), attend, prepare);
