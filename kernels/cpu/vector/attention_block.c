/* A block of queries: its workspace, its rows, and its weights. */
#include "kernels/cpu/vector/attention_block.h"

#include "kernels/cpu/matrices.h"
#include "kernels/cpu/vector/transpose.h"
#include "kernels/cpu/vector/vec_philox.h"

/* ---- The workspace and the threads ---- */

static int parts_for(const attention *a, double pairs) {
    double heads = (double)a->heads * (double)a->group;
    return gr_gemm_parts(a->k, heads * pairs * (double)(a->width + a->value_width));
}

blocking gr_plan_blocks(attention a) {
    blocking p = {a, gr_round_up(a.width, LANES), gr_round_up(a.value_width, LANES)};
    int64_t widest = gr_max(p.padded_width, p.padded_value_width);
    int64_t chunk = (int64_t)(CHUNK + SPARE) * BLOCK, scores = (a.capacity + SPARE) * BLOCK;
    int64_t ranges = (a.capacity / CHUNK + 1) * (int64_t)(sizeof(gr_range) / sizeof(float));
    const int64_t sizes[AREAS] = {[QUERY_ROWS] = BLOCK * p.padded_width,
                                  [QUERY_LANES] = BLOCK * p.padded_width,
                                  [SUMS] = BLOCK * widest,
                                  [BY_QUERY] = chunk,
                                  [BY_KEY] = chunk,
                                  [CHUNKS] = gr_round_up(ranges, BLOCK),
                                  [SCORES] = scores,
                                  [KEY_ROWS] = a.capacity * p.padded_width,
                                  [VALUE_ROWS] = a.capacity * p.padded_value_width,
                                  [GRAD_ROWS] = BLOCK * p.padded_value_width,
                                  [GRAD_LANES] = BLOCK * p.padded_value_width,
                                  [SCORE_GRADS] = scores,
                                  [KEY_GRADS] = a.capacity * p.padded_width,
                                  [VALUE_GRADS] = a.capacity * p.padded_value_width};
    bool backward = a.k->n_in > GR_ATTENTION_GRAD;
    for (int i = 0; i < AREAS; i++)
        p.start[i + 1] = p.start[i] + (backward || i < GRAD_ROWS ? sizes[i] : 0);
    /* Backward has an item for each head and sequence; forward has at most one for each block. */
    double items = (double)a.heads * (double)gr_max(a.sequences, 1) *
                   (backward ? 1 : ceil((double)a.queries * (double)a.group / (BLOCK / 2.0)));
    p.parts = (int)fmin(parts_for(&a, (double)(a.queries + LANES) * (double)a.capacity), items);
    return p;
}

gr_kernel_needs gr_attention_needs(const gr_launch *k) {
    for (int i = GR_QUERIES; i <= GR_VALUES; i++)
        if (gr_count(k->in[i]) == 0) return (gr_kernel_needs){.refusal = "an input is empty"};
    bool forward = k->n_in <= GR_ATTENTION_GRAD;
    attention a = gr_attention_of(k, forward);
    /* An expanded input can be longer than any memory. A lane holds a key's position in 32 bits. */
    double floats = (double)(a.capacity + BLOCK) * ((double)a.width + (double)a.value_width);
    if (a.capacity > INT32_MAX || floats > 0x1p44 || gr_decoding_floats(&a) > 0x1p56)
        return (gr_kernel_needs){.refusal = "there are too many keys"};
    if (forward && gr_is_decoding(&a))
        return (gr_kernel_needs){.workspace = (size_t)gr_decoding_floats(&a) * sizeof(float)};
    blocking p = gr_plan_blocks(a);
    return (gr_kernel_needs){.workspace = (size_t)(p.parts * p.start[AREAS]) * sizeof(float)};
}

int gr_useful_parts(const blocking *plan) {
    double pairs = 0;
    for (int64_t i = 0; i < plan->a.sequences; i++) {
        sequence s = between_offsets(&plan->a, i, i + 1);
        pairs += (double)(length_of(s.queries) + LANES) * (double)length_of(s.keys);
    }
    return (int)gr_min(plan->parts, parts_for(&plan->a, pairs));
}

/* ---- Rows ---- */

void gr_begin_blocks(block *b, const blocking *plan, int part, head h, int64_t sequence_index) {
    const attention *a = &plan->a;
    b->plan = plan;
    b->space = (float *)a->k->workspace + part * plan->start[AREAS];
    b->head = h;
    b->sequence = between_offsets(a, sequence_index, sequence_index + 1);
    b->rows = length_of(b->sequence.queries) * a->group;
    /* A narrow block wastes little above the diagonal; a wide one goes over the keys less. Backward
     * also sums over a block's queries, so it needs more of them. */
    int64_t narrow = a->k->n_in > GR_ATTENTION_GRAD || LANES == 16 ? BLOCK / 2 : BLOCK / 4;
    int64_t reach = gr_min(length_of(b->sequence.keys), a->attrs->window);
    b->size = a->attrs->causal && reach * a->group < 512 ? narrow : BLOCK;
    b->queries = matrix_of(a->k->in[GR_QUERIES], &h);
    b->mask = optional_matrix_of(a->k->in[GR_MASK], &h);
    b->bias = optional_matrix_of(a->k->in[GR_BIAS], &h);
    b->chunks = (gr_range *)area_of(b, CHUNKS);
}

/* A head's rows usually lie among those of the others, at a stride that crowds a few sets of the
 * cache. So rows that several blocks go over are worked on as a compact copy. */
static key_rows fetch(const block *b, int input, int64_t width, bool reused, area copy) {
    const attention *a = &b->plan->a;
    matrix m = matrix_of(a->k->in[input], &b->head);
    int64_t step = m.row / (int64_t)sizeof(float);
    if (has_float_rows(&m) && width % LANES == 0 && step > 0 && (!reused || step == width))
        return (key_rows){(float *)m.at, step, 0};
    sequence s = b->sequence;
    key_rows x = {area_of(b, copy), gr_round_up(width, LANES),
                  keys_seen(a, s.keys, s.queries.begin).begin};
    for (int64_t key = x.first; key < s.keys.end; key++)
        load_row(row_for(x, key), &m, m.at + key * m.row, width, 1);
    return x;
}

void gr_fetch_keys(block *b, bool reused) {
    b->keys = fetch(b, GR_KEYS, b->plan->a.width, reused, KEY_ROWS);
    b->values = fetch(b, GR_VALUES, b->plan->a.value_width, reused, VALUE_ROWS);
}

GR_INLINE char *row_of(const block *b, const matrix *m, int64_t i) {
    return m->at + b->query[i] * m->row + b->member[i] * m->member;
}

void gr_prefetch_block(const block *b, const gr_view *x, int64_t first) {
    matrix m = matrix_of(x, &b->head);
    int64_t group = b->plan->a.group, bytes = x->shape[x->rank - 1] * (int64_t)sizeof(float);
    if (group > 1 || b->rows <= b->size || !has_float_rows(&m)) return;
    for (int64_t i = first; i < gr_min(first + b->size, b->rows); i++)
        for (int64_t at = 0; at < bytes; at += 64)
            __builtin_prefetch(m.at + (b->sequence.queries.begin + i) * m.row + at, 0, 2);
}

void gr_load_block(const block *b, const matrix *m, int64_t width, float scale, area rows) {
    int64_t step = gr_round_up(width, LANES);
    float *to = area_of(b, rows);
    const matrix from = *m; /* a copy, which the stores below cannot change */
    for (int64_t i = 0, count = b->count; i < count; i++)
        load_row(to + i * step, &from, row_of(b, &from, i), width, scale);
    memset(to + b->count * step, 0, (size_t)((b->lanes - b->count) * step) * sizeof(float));
    gr_transpose_floats(area_of(b, rows + 1), b->lanes, to, step, b->lanes, step);
}

void gr_store_block(const block *b, const float *factors) {
    const gr_view *result = b->plan->a.k->out[0];
    matrix out = matrix_of(result, &b->head);
    int64_t width = result->shape[result->rank - 1], step = gr_round_up(width, LANES);
    float *sums = area_of(b, SUMS);
    if (b->chunk_count == 0) memset(sums, 0, (size_t)(b->count * step) * sizeof(float));
    for (int64_t i = 0; i < b->count; i++, sums += step) {
        float *to = (float *)row_of(b, &out, i), factor = factors[i];
        EACH_VECTOR(0, width, vec_store_upto(to + c, vec_load(sums + c) * factor, left));
    }
}

/* ---- Scores ---- */

/* What the mask and the bias add to a chunk's scores. */
typedef struct masks {
    gr_range visible;      /* the keys outside it are hidden from the whole block */
    bool by_key, by_query; /* whether `of_key` holds anything, and whether the area BY_KEY does */
    int64_t first_key, first_by_query; /* the key that each of the two starts at */
    _Alignas(64) float of_key[CHUNK];
} masks;

static bool varies_by_query(const block *b, const matrix *m) {
    return m->at && (m->row != 0 || (b->plan->a.group > 1 && m->member != 0));
}

/* A padding mask is the same for every query, so it is read once. Any other is read a row at a
 * time, and transposed to lie as the scores do. */
static void read_masks(const block *b, gr_range keys, masks *x) {
    const matrix *operands[] = {&b->bias, &b->mask};
    x->by_key = x->by_query = false;
    x->first_key = keys.begin;
    x->visible = keys;
    for (int i = 0; i < 2; i++) {
        if (!operands[i]->at || varies_by_query(b, operands[i])) continue;
        x->visible = gr_add_mask(x->of_key, x->by_key, operands[i], operands[i]->at, keys);
        x->by_key = true;
    }
    keys = x->visible;
    x->first_by_query = keys.begin;
    float *rows = area_of(b, BY_QUERY);
    for (int i = 0; i < 2 && length_of(keys) > 0; i++) {
        if (!varies_by_query(b, operands[i])) continue;
        x->visible = (gr_range){0, 0};
        for (int64_t r = 0; r < b->count; r++)
            x->visible =
                spanning(x->visible, gr_add_mask(rows + r * CHUNK, x->by_query, operands[i],
                                                 row_of(b, operands[i], r), keys));
        x->by_query = true;
    }
    if (!x->by_query || length_of(x->visible) == 0) return;
    memset(rows + b->count * CHUNK, 0, (size_t)(b->lanes - b->count) * CHUNK * sizeof(float));
    gr_transpose_floats(area_of(b, BY_KEY), b->lanes, rows, CHUNK, b->lanes,
                        gr_round_up(length_of(keys), SPARE));
}

/* The keys that each lane's position lets it see, and those that every lane sees. */
typedef struct positions {
    _Alignas(64) int32_t begin[BLOCK], end[BLOCK];
    gr_range common;
} positions;

/* Where these keys end for the vector that starts at `lane`. Its later scores are never read. */
GR_INLINE int64_t end_for(const block *b, int64_t lane, gr_range keys) {
    return gr_min(keys.end, b->reach[lane / LANES]);
}

/* Hides each of these keys from the lanes whose positions do not let them see it. */
static void hide_by_position(block *b, const positions *p, gr_range keys) {
    int64_t step = b->lanes;
    for (int64_t lane = 0; lane < step && keys.begin < keys.end; lane += LANES) {
        ivec begin = (ivec)vec_load(p->begin + lane), end = (ivec)vec_load(p->end + lane);
        ivec key = (ivec){0} + (int32_t)keys.begin;
        float *at = row_for(b->scores, keys.begin) + lane;
        for (int64_t i = keys.begin, last = end_for(b, lane, keys); i < last;
             i++, key += 1, at += step)
            vec_store(at, vec_where((begin <= key) & (key < end), vec_load(at), vec_of(-INFINITY)));
    }
}

static void apply_masks(block *b, const masks *x) {
    const float *by_query = area_of(b, BY_KEY);
    gr_range keys = x->visible;
    int64_t step = b->lanes;
    for (int64_t lane = 0; lane < step; lane += LANES) {
        float *at = row_for(b->scores, keys.begin) + lane;
        for (int64_t key = keys.begin; key < keys.end; key++, at += step) {
            vec s = vec_load(at);
            if (x->by_query)
                s = masked(s, vec_load(by_query + (key - x->first_by_query) * step + lane));
            if (x->by_key) s = masked(s, vec_of(x->of_key[key - x->first_key]));
            vec_store(at, s);
        }
    }
}

/* Two maxima take turns, so that neither waits for the one before. */
static void raise_peaks(block *b, gr_range keys) {
    int64_t step = b->lanes;
    for (int64_t lane = 0; lane < step; lane += LANES) {
        int64_t count = end_for(b, lane, keys) - keys.begin;
        if (count <= 0) continue;
        const float *at = row_for(b->scores, keys.begin) + lane, *last = at + (count - 1) * step;
        vec even = vec_load(b->peak + lane), odd = vec_running_max(even, vec_load(last));
        for (; at < last; at += 2 * step) {
            even = vec_running_max(even, vec_load(at));
            odd = vec_running_max(odd, vec_load(at + step));
        }
        vec_store(b->peak + lane, vec_running_max(even, odd));
    }
}

/* Assigns rows to lanes, and returns the keys that any of them sees. Spare lanes repeat a row. */
static gr_range place_rows(block *b, int64_t first, positions *p) {
    const attention *a = &b->plan->a;
    b->count = gr_min(b->size, b->rows - first);
    b->lanes = gr_round_up(b->count, LANES);
    int64_t query = b->sequence.queries.begin + first / a->group, member = first % a->group;
    gr_range earliest = keys_seen(a, b->sequence.keys, query), seen = earliest;
    for (int64_t i = 0; i < b->lanes; i++) {
        seen = keys_seen(a, b->sequence.keys, query);
        b->query[i] = query;
        b->member[i] = member;
        p->begin[i] = (int32_t)seen.begin;
        p->end[i] = (int32_t)seen.end;
        b->reach[i / LANES] = seen.end;
        if (i + 1 < b->count && ++member == a->group) member = 0, query++;
    }
    p->common = (gr_range){seen.begin, earliest.end};
    return (gr_range){earliest.begin, seen.end};
}

void gr_find_scores(block *b, int64_t first) {
    const attention *a = &b->plan->a;
    positions p;
    gr_range seen = place_rows(b, first, &p);
    gr_load_block(b, &b->queries, a->width, (float)a->attrs->scale, QUERY_ROWS);
    b->scores = (key_rows){area_of(b, SCORES), b->lanes, seen.begin};
    b->chunk_count = 0;
    for (int64_t lane = 0; lane < b->lanes; lane += LANES) {
        vec_store(b->peak + lane, vec_of(-INFINITY));
        vec_store(b->total + lane, (vec){0});
    }
    for (int64_t key = seen.begin; key < seen.end; key += CHUNK) {
        masks x;
        read_masks(b, (gr_range){key, gr_min(key + CHUNK, seen.end)}, &x);
        gr_range keys = x.visible;
        if (length_of(keys) == 0) continue;
        b->chunks[b->chunk_count++] = keys;
        gr_small_gemm(&(small_gemm){
            length_of(keys), a->width, b->lanes, row_for(b->keys, keys.begin), b->keys.step, 1,
            area_of(b, QUERY_LANES), b->lanes, row_for(b->scores, keys.begin), b->lanes});
        if (x.by_key || x.by_query) apply_masks(b, &x);
        hide_by_position(b, &p, (gr_range){keys.begin, gr_min(keys.end, p.common.begin)});
        hide_by_position(b, &p, (gr_range){gr_max(keys.begin, p.common.end), keys.end});
        raise_peaks(b, keys);
    }
}

/* ---- Weights ---- */

void gr_exponentiate(block *b, gr_range keys) {
    int64_t step = b->lanes;
    for (int64_t lane = 0; lane < step; lane += LANES) {
        vec peak = vec_load(b->peak + lane), total = {0};
        peak = vec_where(peak == -INFINITY, (vec){0}, peak);
        float *at = row_for(b->scores, keys.begin) + lane;
        int64_t key = keys.begin;
        for (int64_t end = end_for(b, lane, keys); key < end; key++, at += step) {
            vec weight = weight_of(vec_load(at) - peak);
            vec_store(at, weight);
            total += weight;
        }
        for (; key < keys.end; key++, at += step) vec_store(at, (vec){0});
        vec_store(b->total + lane, vec_load(b->total + lane) + total);
    }
}

/* The number of the head's first query, among those of all heads in row-major order. */
static uint64_t first_query_number(const block *b) {
    const gr_view *q = b->plan->a.k->in[GR_QUERIES];
    uint64_t number = 0;
    for (int from_end = q->rank; from_end >= 2; from_end--)
        number = number * (uint64_t)q->shape[q->rank - from_end] + (uint64_t)b->head.at[from_end];
    return number;
}

/* Each lane runs Philox on its own query's counter, and gets the words for four keys. */
float *gr_draw_dropout(const block *b, gr_range keys) {
    typedef uint32_t words __attribute__((vector_size(sizeof(vec))));
    const attention *a = &b->plan->a;
    const uint64_t *stored = a->k->in[GR_DRAW]->data, generator[] = {stored[0], stored[1]};
    double p = a->attrs->dropout;
    uint32_t threshold = (uint32_t)(p * UINT32_MAX);
    vec kept = vec_of(p < 1 ? (float)(1 / (1 - p)) : 0);
    uint64_t number = first_query_number(b);
    uint64_t draws = (uint64_t)gr_ceil_div(a->capacity, GR_KEYS_PER_DRAW);
    int64_t first = keys.begin / GR_KEYS_PER_DRAW, step = b->lanes;
    key_rows factors = {area_of(b, BY_KEY), step, first * GR_KEYS_PER_DRAW};
    for (int64_t lane = 0; lane < step; lane += LANES) {
        uint64_t starts[2][LANES / 2]; /* the counters of the even lanes, and of the odd ones */
        for (int64_t i = 0, r = lane; i < LANES; i++, r++)
            starts[i % 2][i / 2] =
                (number + (uint64_t)(b->member[r] * a->queries + b->query[r])) * draws;
        wide_words counters[2];
        memcpy(counters, starts, sizeof counters);
        float *to = factors.at + lane;
        for (int64_t draw = first; draw * GR_KEYS_PER_DRAW < keys.end; draw++) {
            vec_random_block even = vec_philox(generator, counters[0] + (uint64_t)draw);
            vec_random_block odd = vec_philox(generator, counters[1] + (uint64_t)draw);
            IN_REGISTERS for (int i = 0; i < GR_KEYS_PER_DRAW; i++, to += step) {
                words bits = (words)vec_join_words(even.word[i], odd.word[i]);
                vec_store(to, vec_where(bits < threshold, (vec){0}, kept));
            }
        }
    }
    return row_for(factors, keys.begin);
}
