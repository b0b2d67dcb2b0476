/* Attention for one query in each head, as when a model decodes from a key-value cache.
 *
 * There is little arithmetic for each byte of the cache, so the aim is to read it once and in
 * place. The lanes run along a head's width, a half-precision vector is widened in a register, and
 * up to four heads of a group use it from there.
 *
 * A few heads would not fill many threads, so the keys are cut into pieces of a fixed size, as in
 * Flash-Decoding. Each piece takes its own softmax, and leaves its largest score, its total weight
 * and its weighted sum of values. Those are then rescaled to the largest score of all, and added
 * in order, so the result does not depend on the number of threads. */
#include "kernels/cpu/vector/attention.h"
#include "kernels/cpu/vector/halves.h"
#include "kernels/cpu/vector/lane_sums.h"

enum { PIECE = MASK_RUN, MEMBERS = 4, WIDEST = 512 };

/* A piece's result for one head is its sums, and then a vector that starts with these. */
enum { PEAK, TOTAL };

/* gcc would otherwise load the vector again for each head, as an operand of the multiplication. */
GR_INLINE vec vec_load_once(gr_dtype dtype, const void *from) {
    vec x = vec_load_as(dtype, from);
#ifdef __AVX2__
    __asm__("" : "+v"(x));
#endif
    return x;
}

/* A model's weights push its cache out to main memory between steps. So while a piece reads its
 * keys it asks for its values, and while it reads those it asks for the next piece's keys. The
 * address is right if both are laid out alike, and a wrong one is harmless. */
GR_INLINE void prefetch(const char *at, intptr_t distance) {
    __builtin_prefetch(
        (const void *)((intptr_t)at + distance)); /* NOLINT(performance-no-int-to-ptr) */
}

/* Up to MEMBERS heads of a group, and a piece of their keys. */
typedef struct piece {
    const attention *a;
    matrix keys, values; /* from the piece's first key */
    int64_t count;
    float *results;
    int64_t result_step;
    _Alignas(64) float queries[MEMBERS * WIDEST], scores[MEMBERS][PIECE + LANES];
} piece;

/* `dtype` and `members` are constants. The dot products of a few keys with each query fill LANES
 * vectors, which are then summed together. A tile that passes the last key takes that one again. */
GR_INLINE void score_keys(piece *p, gr_dtype dtype, int members) {
    const int tile = LANES / (members == 3 ? 4 : members);
    int64_t width = p->a->width, size = gr_dtype_size(dtype), count = p->count, row = p->keys.row;
    intptr_t to_values = (intptr_t)p->values.at - (intptr_t)p->keys.at;
    for (int64_t first = 0; first < count; first += tile) {
        vec dots[LANES];
        const char *keys[LANES];
        IN_REGISTERS for (int i = 0; i < LANES; i++) dots[i] = (vec){0};
        IN_REGISTERS for (int i = 0; i < tile; i++) {
            keys[i] = p->keys.at + gr_min(first + i, count - 1) * row;
        }
        for (int64_t c = 0; c < width; c += LANES) {
            vec q[MEMBERS];
            IN_REGISTERS for (int64_t m = 0; m < members; m++) {
                q[m] = vec_load(p->queries + m * WIDEST + c);
            }
            IN_REGISTERS for (int i = 0; i < tile; i++) {
                vec key = vec_load_once(dtype, keys[i] + c * size);
                prefetch(keys[i] + c * size, to_values);
                IN_REGISTERS for (int m = 0; m < members; m++) {
                    dots[m * tile + i] = vec_fma(q[m], key, dots[m * tile + i]);
                }
            }
        }
        float sums[LANES];
        vec_store(sums, vec_sum_each(dots, LANES));
        IN_REGISTERS for (int64_t m = 0; m < members; m++) {
            memcpy(p->scores[m] + first, sums + m * tile, (size_t)tile * sizeof(float));
        }
    }
}

/* The weighted sums of `vectors` vectors of the values, from column `first`. */
GR_INLINE void mix_columns(piece *p, gr_dtype dtype, int members, int64_t first, int vectors) {
    vec sums[MEMBERS][4];
    int64_t size = gr_dtype_size(dtype), count = p->count, row = p->values.row;
    const char *at = p->values.at + first * size;
    intptr_t to_next_keys = (intptr_t)p->keys.at + PIECE * row - (intptr_t)p->values.at;
    IN_REGISTERS for (int i = 0; i < members * vectors; i++) {
        sums[i / vectors][i % vectors] = (vec){0};
    }
    for (int64_t key = 0; key < count; key++, at += row) {
        IN_REGISTERS for (int64_t v = 0; v < vectors; v++) {
            vec value = vec_load_once(dtype, at + v * LANES * size);
            prefetch(at + v * LANES * size, to_next_keys);
            IN_REGISTERS for (int m = 0; m < members; m++) {
                sums[m][v] = vec_fma(vec_of(p->scores[m][key]), value, sums[m][v]);
            }
        }
    }
    IN_REGISTERS for (int64_t i = 0; i < (int64_t)members * vectors; i++) {
        float *to = p->results + i / vectors * p->result_step + first + i % vectors * LANES;
        vec_store(to, sums[i / vectors][i % vectors]);
    }
}

/* Four vectors for each of four heads would leave AVX2 no register to load into. */
GR_INLINE void mix_values(piece *p, gr_dtype dtype, int members) {
    int64_t c = 0, width = p->a->value_width;
    for (; (REGISTERS == 32 || members < 4) && c + 4L * LANES <= width; c += 4L * LANES)
        mix_columns(p, dtype, members, c, 4);
    for (; c + 2L * LANES <= width; c += 2L * LANES) mix_columns(p, dtype, members, c, 2);
    if (c < width) mix_columns(p, dtype, members, c, 1);
}

GR_INLINE void multiply(piece *p, bool by_values, gr_dtype dtype, int members) {
    if (by_values) mix_values(p, dtype, members);
    else score_keys(p, dtype, members);
}

GR_INLINE void multiply_as(piece *p, bool by_values, gr_dtype dtype, int64_t members) {
    if (members == 1) multiply(p, by_values, dtype, 1);
    else if (members == 2) multiply(p, by_values, dtype, 2);
    else if (members == 3) multiply(p, by_values, dtype, 3);
    else multiply(p, by_values, dtype, 4);
}

/* Either product, in a version that is compiled for its dtype and its number of heads. */
static void multiply_piece(piece *p, bool by_values, int64_t members) {
    gr_dtype dtype = by_values ? p->values.dtype : p->keys.dtype;
    if (dtype == GR_FLOAT32) multiply_as(p, by_values, GR_FLOAT32, members);
    else if (dtype == GR_FLOAT16) multiply_as(p, by_values, GR_FLOAT16, members);
    else multiply_as(p, by_values, GR_BFLOAT16, members);
}

/* Turns one head's scores into weights. `mask` may be NULL. */
static void weigh(float *scores, const float *mask, int64_t count, float *summary) {
    vec peaks = vec_of(-INFINITY), totals = {0};
    EACH_VECTOR(0, count, {
        vec s = vec_load_upto(scores + c, left);
        if (mask) s = masked(s, vec_load_upto(mask + c, left));
        s = vec_where(vec_lanes_below(left), s, vec_of(-INFINITY));
        vec_store(scores + c, s);
        peaks = vec_running_max(peaks, s);
    });
    summary[PEAK] = vec_max_lane(peaks);
    float peak = summary[PEAK] == -INFINITY ? 0 : summary[PEAK];
    for (int64_t c = 0; c < count; c += LANES) {
        vec weight = weight_of(vec_load(scores + c) - peak);
        vec_store(scores + c, weight);
        totals += weight;
    }
    summary[TOTAL] = vec_sum(totals);
}

typedef struct job {
    const attention *a;
    gr_range keys;
    int64_t pieces, result_size;
} job;

/* A head's results for all the pieces lie together. */
static float *results_of(const job *j, int64_t head_index, int64_t member) {
    return (float *)j->a->k->workspace +
           (head_index * j->a->group + member) * j->pieces * j->result_size;
}

/* Sums the mask and the bias of each head, and returns the keys that any of them can see. */
static gr_range read_masks(const attention *a, const head *h, gr_range members, gr_range keys,
                           float sums[][PIECE]) {
    gr_range visible = keys;
    for (int input = GR_BIAS; input >= GR_MASK; input--) {
        if (!a->k->in[input]) continue;
        matrix m = matrix_of(a->k->in[input], h);
        bool adds = input == GR_MASK && a->k->in[GR_BIAS];
        visible = (gr_range){0, 0};
        for (int64_t i = members.begin; i < members.end; i++)
            visible = spanning(
                visible, gr_add_mask(sums[i - members.begin], adds, &m, m.at + i * m.member, keys));
    }
    return visible;
}

static void decode_piece(void *context, int64_t item, int part) {
    (void)part;
    const job *j = context;
    const attention *a = j->a;
    const gr_view *const *in = a->k->in;
    if (gr_interrupted(a->k)) return;
    int64_t head_index = item / j->pieces, number = item % j->pieces;
    int64_t first = j->keys.begin + number * PIECE;
    gr_range keys = {first, gr_min(first + PIECE, j->keys.end)};
    head h = head_at(a, head_index);
    matrix queries = matrix_of(in[GR_QUERIES], &h);
    piece p;
    p.a = a;
    p.result_step = j->pieces * j->result_size;
    for (int64_t turn = 0; turn * MEMBERS < a->group; turn++) {
        gr_range members = gr_piece(turn, MEMBERS, a->group);
        _Alignas(64) float masks[MEMBERS][PIECE];
        gr_range visible = read_masks(a, &h, members, keys, masks);
        if (length_of(visible) == 0) visible = (gr_range){first, first};
        p.count = length_of(visible);
        p.keys = matrix_of(in[GR_KEYS], &h);
        p.keys.at += visible.begin * p.keys.row;
        p.values = matrix_of(in[GR_VALUES], &h);
        p.values.at += visible.begin * p.values.row;
        p.results = results_of(j, head_index, members.begin) + number * j->result_size;
        for (int64_t m = 0; m < length_of(members); m++)
            load_row(p.queries + m * WIDEST, &queries,
                     queries.at + (members.begin + m) * queries.member, a->width,
                     (float)a->attrs->scale);
        multiply_piece(&p, false, length_of(members));
        for (int64_t m = 0; m < length_of(members); m++)
            weigh(p.scores[m], in[GR_MASK] || in[GR_BIAS] ? masks[m] + visible.begin - first : NULL,
                  p.count, p.results + m * p.result_step + a->value_width);
        multiply_piece(&p, true, length_of(members));
    }
}

static void join_pieces(const job *j, float *results, float *out) {
    int64_t width = j->a->value_width, size = j->result_size, end = j->pieces * size;
    float *summaries = results + width, peak = -INFINITY, total = 0;
    for (int64_t i = 0; i < end; i += size)
        peak = summaries[i + PEAK] > peak ? summaries[i + PEAK] : peak;
    if (peak == -INFINITY) peak = 0;
    for (int64_t i = 0; i < end; i += size) {
        float factor = weight_of(vec_of(summaries[i + PEAK] - peak))[0];
        total += factor * summaries[i + TOTAL];
        summaries[i + PEAK] = factor;
    }
    float share = total == 0 ? 0 : 1 / total;
    for (int64_t c = 0; c < width; c += LANES) {
        vec sum = {0};
        for (int64_t i = 0; i < end; i += size)
            sum = vec_fma(vec_of(summaries[i + PEAK]), vec_load(results + i + c), sum);
        vec_store(out + c, sum * share);
    }
}

static bool has_whole_vectors(const gr_view *x) {
    return x->stride[x->rank - 1] == 1 && x->shape[x->rank - 1] % LANES == 0;
}

bool gr_is_decoding(const attention *a) {
    const gr_view *const *in = a->k->in;
    return a->queries == 1 && !in[GR_OFFSETS] && !in[GR_DRAW] && a->width <= WIDEST &&
           has_whole_vectors(in[GR_KEYS]) && has_whole_vectors(in[GR_VALUES]);
}

double gr_decoding_floats(const attention *a) {
    int64_t pieces = gr_ceil_div(gr_min(a->capacity, a->attrs->window), PIECE);
    return (double)a->heads * (double)a->group * (double)pieces * (double)(a->value_width + LANES);
}

/* No earlier piece asks for the first keys of a head, and a short cache has little else. */
static void prefetch_first_keys(const attention *a, gr_range keys) {
    for (int64_t index = 0; index < a->heads; index++) {
        head h = head_at(a, index);
        matrix m = matrix_of(a->k->in[GR_KEYS], &h);
        for (int64_t key = keys.begin; key < gr_min(keys.end, keys.begin + PIECE); key++)
            for (int64_t i = 0; i < a->width * m.column; i += 64) prefetch(m.at + key * m.row, i);
    }
}

void gr_decode(const attention *a) {
    job j = {a, keys_seen(a, (gr_range){0, a->keys}, 0), .result_size = a->value_width + LANES};
    j.pieces = gr_ceil_div(length_of(j.keys), PIECE);
    int64_t items = a->heads * j.pieces;
    int parts = gr_parts(a->k, a->heads * length_of(j.keys) * (a->width + a->value_width));
    if (parts == 1 && a->k->threads > 1) prefetch_first_keys(a, j.keys);
    gr_parallel_items((int)gr_max(1, gr_min(parts, items)), items, decode_piece, &j);
    for (int64_t index = 0; index < a->heads && !gr_interrupted(a->k); index++) {
        head h = head_at(a, index);
        matrix out = matrix_of(a->k->out[0], &h);
        for (int64_t member = 0; member < a->group; member++)
            join_pieces(&j, results_of(&j, index, member), (float *)(out.at + member * out.member));
    }
}
