/* What the attention kernels share: a launch's sizes, and how to find one head in its operands.
 * attention.c explains the method. */
#pragma once

#include "kernels/attrs/attention.h"
#include "kernels/cpu/convert.h"
#include "kernels/cpu/vector/vec.h"

/* A loop whose count is a constant once inlined, and whose arrays must become registers. */
#define IN_REGISTERS _Pragma("GCC unroll 16")

/* The most keys that gr_add_mask takes at once. */
enum { MASK_RUN = 128 };

typedef struct attention {
    const gr_launch *k;
    const gr_attention_attrs *attrs;
    int64_t group; /* the query heads on the last batch axis, if they share keys and run together */
    int64_t heads; /* over all the batch axes, with a group as one */
    int64_t queries, capacity, width, value_width;
    int64_t sequences;

    /* Set by gr_read_lengths: */
    int64_t keys;           /* how many of the `capacity` exist */
    const int64_t *offsets; /* or NULL */
} attention;

#define gr_attention_of PER_ISA(gr_attention_of)
attention gr_attention_of(const gr_launch *k, bool in_groups);

/* Reads the key length and the offsets. If they are bad it sets a fault, and returns false. */
#define gr_read_lengths PER_ISA(gr_read_lengths)
bool gr_read_lengths(attention *a);

/* ---- Sequences ---- */

/* Queries, and the keys that they attend to. */
typedef struct sequence {
    gr_range queries, keys;
} sequence;

static inline int64_t length_of(gr_range r) { return r.end - r.begin; }

/* All that lies from one offset up to another. Without offsets, that is everything. */
static inline sequence between_offsets(const attention *a, int64_t first, int64_t last) {
    if (!a->offsets) return (sequence){{0, a->queries}, {0, a->keys}};
    gr_range keys = {gr_min(a->offsets[first], a->keys), gr_min(a->offsets[last], a->keys)};
    int64_t shift = a->keys - a->queries;
    return (sequence){{gr_max(keys.begin - shift, 0), gr_max(keys.end - shift, 0)}, keys};
}

/* The keys of its sequence that a query's position lets it see. Both ends rise with the query. */
static inline gr_range keys_seen(const attention *a, gr_range keys, int64_t query) {
    if (!a->attrs->causal) return keys;
    int64_t end = gr_max(keys.begin, query + 1 + a->keys - a->queries);
    return (gr_range){gr_max(keys.begin, end - a->attrs->window), end};
}

/* ---- Heads ---- */

/* A place along each batch axis. at[3] is along the third axis from the end. */
typedef struct head {
    int64_t at[GR_MAX_RANK + 1];
} head;

static inline head head_at(const attention *a, int64_t index) {
    const gr_view *q = a->k->in[GR_QUERIES];
    head h = {0};
    for (int from_end = a->group > 1 ? 4 : 3; index > 0; from_end++) {
        h.at[from_end] = index % q->shape[q->rank - from_end];
        index /= q->shape[q->rank - from_end];
    }
    return h;
}

/* One head's part of an operand. Steps are in bytes, and `member` is to the next of its group. */
typedef struct matrix {
    char *at; /* NULL if the operand is absent */
    gr_dtype dtype;
    int64_t member, row, column;
} matrix;

/* In bytes, and 0 where `x` broadcasts. */
static inline int64_t step_along(const gr_view *x, int from_end) {
    int axis = x->rank - from_end;
    return axis < 0 || x->shape[axis] == 1 ? 0 : x->stride[axis] * gr_dtype_size(x->dtype);
}

static inline matrix matrix_of(const gr_view *x, const head *h) {
    matrix m = {x->data, x->dtype, step_along(x, 3), step_along(x, 2), step_along(x, 1)};
    for (int from_end = 3; from_end <= x->rank; from_end++)
        m.at += h->at[from_end] * step_along(x, from_end);
    return m;
}

static inline matrix optional_matrix_of(const gr_view *x, const head *h) {
    return x ? matrix_of(x, h) : (matrix){0};
}

static inline bool has_float_rows(const matrix *m) {
    return m->dtype == GR_FLOAT32 && m->column == sizeof(float);
}

/* Copies `count` values of a row as scaled floats, and pads them with zeros to whole vectors. */
GR_INLINE void load_row(float *to, const matrix *m, const char *from, int64_t count, float scale) {
    const float *floats = (const float *)from;
    if (__builtin_expect(!has_float_rows(m), 0)) {
        gr_load_run(to, GR_FLOAT32, from, m->dtype, m->column, count);
        floats = to;
    }
    EACH_VECTOR(0, count, vec_store(to + c, vec_load_upto(floats + c, left) * scale));
}

/* Zeroes, in every head of a result, the rows outside a range. */
#define gr_clear_other_rows PER_ISA(gr_clear_other_rows)
void gr_clear_other_rows(const attention *a, const gr_view *out, gr_range kept);

/* ---- Masks and softmax ---- */

/* A mask of -inf hides a score even if that is NaN. */
GR_INLINE vec masked(vec scores, vec mask) {
    return vec_where(mask == -INFINITY, mask, scores + mask);
}

/* Puts into `sums`, or adds to them, one row of a mask or a bias for these keys. False counts as
 * -inf. Returns the range from the first to the last key whose sum is not -inf, perhaps empty. */
#define gr_add_mask PER_ISA(gr_add_mask)
gr_range gr_add_mask(float *sums, bool adds, const matrix *m, const char *row, gr_range keys);

/* The least range that holds both. */
static inline gr_range spanning(gr_range a, gr_range b) {
    if (length_of(a) <= 0 || length_of(b) <= 0) return length_of(a) <= 0 ? b : a;
    return (gr_range){gr_min(a.begin, b.begin), gr_max(a.end, b.end)};
}

/* e^x for x <= 0. It is cheaper than vec_exp, and gives 0 in place of nearly every denormal, which
 * would slow down the product that follows. */
GR_INLINE vec weight_of(vec x) {
    vec_power e = vec_split_exp(vec_max(vec_of(-88), x));
    vec scale = vec_two_to(e.n);
    return vec_fma(e.rest, scale, scale);
}

/* ---- The path for one query in each head (attention_decode.c) ---- */

#define gr_is_decoding PER_ISA(gr_is_decoding)
bool gr_is_decoding(const attention *a);
#define gr_decoding_floats PER_ISA(gr_decoding_floats)
double gr_decoding_floats(const attention *a); /* of workspace */
#define gr_decode PER_ISA(gr_decode)
void gr_decode(const attention *a);
