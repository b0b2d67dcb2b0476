/* The gradient of attention, block by block as in attention.c. The forward pass saves neither the
 * weights P nor dropout's factors F. Both are computed again, at the cost of a fifth product:
 *
 *      dP = F (V dOut^T)       dS = P (dP - sum(P dP))       dBias += dS^T
 *      dV += (F P) dOut        dK += dS (scale Q)            dQ = scale dS^T K
 */
#include "kernels/cpu/vector/attention_block.h"
#include "kernels/cpu/vector/transpose.h"

enum { BIAS_GRAD = GR_VALUES + 1 }; /* among the results */

typedef struct job {
    blocking plan;
    const gr_view *bias_grad; /* or NULL */
    int64_t sharers;          /* how many heads add to each matrix of that */
} job;

/* What one head reads and adds to, beside what its blocks hold. */
typedef struct gradients {
    matrix result, bias;
    key_rows keys, values;
} gradients;

/* sums += (a chunk of a matrix like the scores) (the block's rows in an area) */
static void mix_queries(const block *b, gr_range keys, const float *factors, area rows,
                        key_rows sums) {
    gr_small_gemm(&(small_gemm){length_of(keys), b->count, sums.step, factors, b->lanes, 1,
                                area_of(b, rows), sums.step, row_for(sums, keys.begin), sums.step,
                                true});
}

/* Finds a chunk's P and dP, and adds to dV and to each query's sum(P dP). */
static void pass_through_values(const block *b, gr_range keys, const gradients *g, float *dp,
                                float *means) {
    const attention *a = &b->plan->a;
    int64_t step = b->lanes, end = length_of(keys) * step;
    gr_small_gemm(&(small_gemm){length_of(keys), a->value_width, step,
                                row_for(b->values, keys.begin), b->values.step, 1,
                                area_of(b, GRAD_LANES), step, dp, step});
    float *p = row_for(b->scores, keys.begin);
    float *dropped = a->k->in[GR_DRAW] ? gr_draw_dropout(b, keys) : NULL;
    for (int64_t lane = 0; lane < step; lane += LANES) {
        vec share = share_of(vec_load(b->total + lane)), mean = {0};
        for (int64_t i = lane; i < end; i += step) {
            vec weight = vec_load(p + i) * share, grad = vec_load(dp + i);
            vec_store(p + i, weight);
            if (dropped) {
                vec factor = vec_load(dropped + i);
                vec_store(dp + i, grad *= factor);
                vec_store(dropped + i, weight * factor);
            }
            mean = vec_fma(weight, grad, mean);
        }
        vec_store(means + lane, vec_load(means + lane) + mean);
    }
    mix_queries(b, keys, dropped ? dropped : p, GRAD_ROWS, g->values);
}

/* Turns a chunk's dP into dS. */
static void pass_through_softmax(const block *b, gr_range keys, float *dp, const float *means) {
    int64_t step = b->lanes, end = length_of(keys) * step;
    const float *p = row_for(b->scores, keys.begin);
    for (int64_t lane = 0; lane < step; lane += LANES) {
        vec mean = vec_load(means + lane);
        for (int64_t i = lane; i < end; i += step)
            vec_store(dp + i, vec_load(p + i) * (vec_load(dp + i) - mean));
    }
}

static void add_to_bias(const block *b, gr_range keys, const float *ds, const matrix *bias) {
    float *rows = area_of(b, BY_QUERY);
    gr_transpose_floats(rows, CHUNK, ds, b->lanes, gr_round_up(length_of(keys), SPARE), b->lanes);
    for (int64_t i = 0; i < b->count; i++, rows += CHUNK) {
        float *to = (float *)(bias->at + b->query[i] * bias->row) + keys.begin;
        EACH_VECTOR(0, length_of(keys),
                    vec_store_upto(
                        to + c, vec_load_upto(to + c, left) + vec_load_upto(rows + c, left), left));
    }
}

static void block_grad(block *b, int64_t first, const gradients *g) {
    const attention *a = &b->plan->a;
    gr_find_scores(b, first);
    gr_load_block(b, &g->result, a->value_width, 1, GRAD_ROWS);
    key_rows grads = {area_of(b, SCORE_GRADS), b->lanes, b->scores.first};
    float means[BLOCK] = {0}, scales[BLOCK];
    for (int64_t i = 0; i < b->chunk_count; i++) gr_exponentiate(b, b->chunks[i]);
    for (int64_t i = 0; i < b->chunk_count; i++)
        pass_through_values(b, b->chunks[i], g, row_for(grads, b->chunks[i].begin), means);
    for (int64_t i = 0; i < b->chunk_count; i++) {
        gr_range keys = b->chunks[i];
        float *ds = row_for(grads, keys.begin);
        pass_through_softmax(b, keys, ds, means);
        mix_queries(b, keys, ds, QUERY_ROWS, g->keys);
        mix_keys(b, i, grads, b->keys, b->plan->padded_width);
        if (g->bias.at) add_to_bias(b, keys, ds, &g->bias);
    }
    for (int i = 0; i < BLOCK; i++) scales[i] = (float)a->attrs->scale;
    gr_store_block(b, scales);
}

static key_rows zeros_for(const block *b, area which, int64_t step) {
    gr_range keys = b->sequence.keys;
    size_t bytes = (size_t)(length_of(keys) * step) * sizeof(float);
    return (key_rows){memset(area_of(b, which), 0, bytes), step, keys.begin};
}

static void store_rows(const block *b, key_rows x, const gr_view *result) {
    matrix out = matrix_of(result, &b->head);
    int64_t width = result->shape[result->rank - 1];
    for (int64_t key = b->sequence.keys.begin; key < b->sequence.keys.end; key++) {
        float *from = row_for(x, key), *to = (float *)(out.at + key * out.row);
        EACH_VECTOR(0, width, vec_store_upto(to + c, vec_load(from + c), left));
    }
}

/* Every block adds to the gradients of the keys and values, so a head stays with one thread. */
static void head_grad(const job *j, int part, head h, int64_t sequence_index) {
    const gr_launch *k = j->plan.a.k;
    block b;
    gr_begin_blocks(&b, &j->plan, part, h, sequence_index);
    gr_fetch_keys(&b, b.rows > b.size);
    gradients g = {matrix_of(k->in[GR_ATTENTION_GRAD], &h), optional_matrix_of(j->bias_grad, &h),
                   zeros_for(&b, KEY_GRADS, j->plan.padded_width),
                   zeros_for(&b, VALUE_GRADS, j->plan.padded_value_width)};
    for (int64_t first = 0; first < b.rows && !gr_interrupted(k); first += b.size)
        block_grad(&b, first, &g);
    store_rows(&b, g.keys, k->out[GR_KEYS]);
    store_rows(&b, g.values, k->out[GR_VALUES]);
}

/* Head number `sharer` of those that add to matrix number `owner` of the bias's gradient. */
static head sharing_head(const job *j, int64_t owner, int64_t sharer) {
    const gr_view *q = j->plan.a.k->in[GR_QUERIES];
    head h = {0};
    for (int axis = q->rank - 3; axis >= 0; axis--) {
        int64_t *number = j->bias_grad && j->bias_grad->shape[axis] == 1 ? &sharer : &owner;
        h.at[q->rank - axis] = *number % q->shape[axis];
        *number /= q->shape[axis];
    }
    return h;
}

/* The heads that share a bias stay with one thread too, and add to its gradient in a fixed order.
 */
static void item_grad(void *context, int64_t item, int part) {
    const job *j = context;
    int64_t owners = j->plan.a.heads / j->sharers;
    for (int64_t i = 0; i < j->sharers && !gr_interrupted(j->plan.a.k); i++)
        head_grad(j, part, sharing_head(j, item % owners, i), item / owners);
}

static void attend_grad(const gr_launch *k) {
    attention a = gr_attention_of(k, false);
    if (!gr_read_lengths(&a)) return;
    sequence all = between_offsets(&a, 0, a.sequences);
    for (int i = GR_QUERIES; i <= GR_VALUES; i++)
        gr_clear_other_rows(&a, k->out[i], i == GR_QUERIES ? all.queries : all.keys);
    job j = {gr_plan_blocks(a), .sharers = 1};
    const gr_view *bias = a.attrs->bias_grad ? k->out[BIAS_GRAD] : NULL;
    if (bias) memset(bias->data, 0, (size_t)gr_count(bias) * sizeof(float));
    /* A bias that is the same for every key changes no weight, so its gradient stays zero. */
    if (bias && bias->shape[bias->rank - 1] > 1) {
        j.bias_grad = bias;
        j.sharers = a.heads / gr_product_of(bias->shape, bias->rank - 2);
    }
    gr_parallel_items(gr_useful_parts(&j.plan), a.sequences * a.heads / j.sharers, item_grad, &j);
}

GR_CPU_KERNEL(attend_grad, GR_ONLY(GR_FLOAT32), attend_grad, gr_attention_needs);
