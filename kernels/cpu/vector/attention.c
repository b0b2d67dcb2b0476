/* Float32 attention, out = softmax(scale Q K^T + masks) V.
 *
 * The plain way stores a queries x keys matrix of scores for each head, and goes over it several
 * times. Here a thread takes a block of 32 or 64 queries through all three steps, so only that
 * block's scores exist. They stay in the cache, and memory is linear in the length:
 *
 *      S = K (scale Q)^T + masks       P = softmax(S)         out = P^T V
 *      keys x block                    down each column       block x value width
 *
 * The scores are stored transposed, with one query in each SIMD lane. A query's maximum and sum
 * then take only vertical vector operations, and no shuffles. The product can read its left operand
 * in either orientation, so P is never transposed back. A block holds the scores of all its keys at
 * once, so unlike FlashAttention it needs no running rescale. Heads that share their keys fill the
 * lanes of a block together.
 *
 * A block meets only the keys that it can see. The causal rule, a window, the key length and the
 * offsets of packed rows each narrow one range of keys. That range is taken in chunks of 64, and a
 * mask trims each chunk or removes it.
 *
 * attention_block.c has the steps, and attention_grad.c the backward pass. A single query would
 * leave most lanes idle, so decoding has its own path, in attention_decode.c. */
#include "kernels/cpu/vector/attention_block.h"

typedef struct job {
    blocking plan;
    int64_t shares; /* of the blocks of each head and sequence */
} job;

static void attend_block(block *b, int64_t first) {
    const blocking *plan = b->plan;
    gr_find_scores(b, first);
    gr_prefetch_block(b, plan->a.k->out[0], first);
    gr_prefetch_block(b, plan->a.k->in[GR_QUERIES], first + b->size);
    for (int64_t chunk = 0; chunk < b->chunk_count; chunk++) {
        gr_range keys = b->chunks[chunk];
        gr_exponentiate(b, keys);
        if (plan->a.k->in[GR_DRAW]) {
            float *weights = row_for(b->scores, keys.begin), *factors = gr_draw_dropout(b, keys);
            for (int64_t i = 0; i < length_of(keys) * b->lanes; i += LANES)
                vec_store(weights + i, vec_load(weights + i) * vec_load(factors + i));
        }
        mix_keys(b, chunk, b->scores, b->values, plan->padded_value_width);
    }
    /* Dividing the result by the total is less work than dividing every weight. */
    for (int64_t lane = 0; lane < b->lanes; lane += LANES)
        vec_store(b->total + lane, share_of(vec_load(b->total + lane)));
    gr_store_block(b, b->total);
}

/* Blocks are independent, so a few heads can be shared among many threads. A share takes blocks at
 * intervals, since under the causal rule a late block is more work than an early one. */
static void attend_share(void *context, int64_t item, int part) {
    const job *j = context;
    const attention *a = &j->plan.a;
    int64_t task = item / j->shares;
    block b;
    gr_begin_blocks(&b, &j->plan, part, head_at(a, task % a->heads), task / a->heads);
    int64_t first = item % j->shares * b.size, step = j->shares * b.size;
    if (first >= b.rows || gr_interrupted(a->k)) return;
    gr_fetch_keys(&b, first + step < b.rows);
    for (; first < b.rows && !gr_interrupted(a->k); first += step) attend_block(&b, first);
}

static void attend(const gr_launch *k) {
    attention a = gr_attention_of(k, true);
    if (!gr_read_lengths(&a)) return;
    if (gr_is_decoding(&a)) {
        gr_decode(&a);
        return;
    }
    gr_clear_other_rows(&a, k->out[0], between_offsets(&a, 0, a.sequences).queries);
    job j = {gr_plan_blocks(a), 1};
    int parts = gr_useful_parts(&j.plan);
    if (parts > 1) j.shares = gr_ceil_div((int64_t)GR_ITEMS_PER_PART * parts, a.heads);
    gr_parallel_items(parts, a.sequences * a.heads * j.shares, attend_share, &j);
}

GR_CPU_KERNEL(attend, GR_ONLY(GR_FLOAT32), attend, gr_attention_needs);
