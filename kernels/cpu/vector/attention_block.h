/* A block of queries on its way through attention: the steps that forward and backward share. */
#pragma once

#include "kernels/cpu/vector/attention_gemm.h"

enum {
    BLOCK = 64, /* the most queries in a block */
    CHUNK = 64, /* the most keys that it meets at a time */
    SPARE = 8   /* rows after a matrix, so that a transposition can take whole squares */
};

/* The areas of one thread's workspace. */
typedef enum area {
    QUERY_ROWS,  /* a block's scaled queries... */
    QUERY_LANES, /* ...and their transpose */
    SUMS,        /* the block's rows of the first result */
    BY_QUERY,    /* a chunk's masks or gradients, with a row for each query */
    BY_KEY,      /* a chunk's masks or dropout factors, laid out as the scores are */
    CHUNKS,
    SCORES,
    KEY_ROWS,
    VALUE_ROWS,
    GRAD_ROWS, /* from here on, for backward only */
    GRAD_LANES,
    SCORE_GRADS,
    KEY_GRADS,
    VALUE_GRADS,
    AREAS
} area;

/* How a launch is cut into blocks and shared among threads. */
typedef struct blocking {
    attention a;
    int64_t padded_width, padded_value_width;
    int64_t start[AREAS + 1]; /* in floats; the last is a whole thread's share */
    int parts;
} blocking;

#define gr_plan_blocks PER_ISA(gr_plan_blocks)
blocking gr_plan_blocks(attention a);

/* What `prepare` returns, for either direction. */
#define gr_attention_needs PER_ISA(gr_attention_needs)
gr_kernel_needs gr_attention_needs(const gr_launch *k);

/* How many of the planned threads are worth using, once the lengths are known. */
#define gr_useful_parts PER_ISA(gr_useful_parts)
int gr_useful_parts(const blocking *plan);

/* A float row for each key from `first` on, padded to whole vectors. */
typedef struct key_rows {
    float *at;
    int64_t step, first;
} key_rows;

static inline float *row_for(key_rows x, int64_t key) { return x.at + (key - x.first) * x.step; }

/* One head's work on one sequence. Its rows are the sequence's queries; or, for a group of heads,
 * each query's members in turn. A block takes a run of those rows, one to a lane. */
typedef struct block {
    const blocking *plan;
    float *space;
    head head;
    sequence sequence;
    int64_t rows, size; /* in all, and in a whole block */
    matrix queries, mask, bias;
    key_rows keys, values;

    /* Set by gr_find_scores: */
    int64_t count, lanes; /* the rows in this block, and those rounded up to whole vectors */
    int64_t query[BLOCK], member[BLOCK];
    int64_t reach[BLOCK / LANES]; /* no lane of a vector sees this key, or any later one */
    key_rows scores;
    gr_range *chunks; /* the runs of keys that have scores */
    int64_t chunk_count;
    _Alignas(64) float peak[BLOCK], total[BLOCK];
} block;

static inline float *area_of(const block *b, area which) {
    return b->space + b->plan->start[which];
}

/* Asks the cache for an operand's rows from `first` on, for a block that will need them soon. */
#define gr_prefetch_block PER_ISA(gr_prefetch_block)
void gr_prefetch_block(const block *b, const gr_view *x, int64_t first);

/* Sets all that the blocks of a head and a sequence share, except for `keys` and `values`. */
#define gr_begin_blocks PER_ISA(gr_begin_blocks)
void gr_begin_blocks(block *b, const blocking *plan, int part, head h, int64_t sequence_index);

/* Sets `keys` and `values`, which several blocks will go over if `reused`. */
#define gr_fetch_keys PER_ISA(gr_fetch_keys)
void gr_fetch_keys(block *b, bool reused);

/* Copies the block's rows of an operand to one area, and their transpose to the next area. */
#define gr_load_block PER_ISA(gr_load_block)
void gr_load_block(const block *b, const matrix *m, int64_t width, float scale, area rows);

/* Starts the block at row `first`: finds its masked scores, and each query's largest. */
#define gr_find_scores PER_ISA(gr_find_scores)
void gr_find_scores(block *b, int64_t first);

/* Turns a chunk's scores into weights that are not yet divided by `total`, and adds them to it. */
#define gr_exponentiate PER_ISA(gr_exponentiate)
void gr_exponentiate(block *b, gr_range keys);

/* Dropout's factor for each of a chunk's weights, in the area BY_KEY. */
#define gr_draw_dropout PER_ISA(gr_draw_dropout)
float *gr_draw_dropout(const block *b, gr_range keys);

/* The reciprocal of a total of weights; but 0 for a query that sees nothing. */
GR_INLINE vec share_of(vec total) { return vec_where(total == 0, total, 1 / total); }

/* The area SUMS = (a chunk of a matrix like the scores)^T (its keys' rows), plus earlier chunks. */
static inline void mix_keys(const block *b, int64_t chunk, key_rows factors, key_rows x,
                            int64_t columns) {
    gr_range keys = b->chunks[chunk];
    gr_small_gemm(&(small_gemm){b->count, length_of(keys), columns, row_for(factors, keys.begin), 1,
                                b->lanes, row_for(x, keys.begin), x.step, area_of(b, SUMS), columns,
                                chunk > 0});
}

/* Writes the area SUMS, with a factor for each row, to the block's rows of the first result. */
#define gr_store_block PER_ISA(gr_store_block)
void gr_store_block(const block *b, const float *factors);
