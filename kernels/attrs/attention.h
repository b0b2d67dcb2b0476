/* What the fused attention and RoPE ops hand to their kernels, on any back end. */
#pragma once

#include "kernels/common/kernel.h"

/* The inputs of `attend`, which may have any strides. All but the first three may be absent. The
 * batch axes of the others broadcast to those of the queries. `attend_grad` takes one input more,
 * and gives the gradients of the queries, the keys, the values and perhaps the bias. */
enum {
    GR_QUERIES,
    GR_KEYS, /* these and the values may be in half precision */
    GR_VALUES,
    GR_MASK,       /* bool, or floats that are added to the scores */
    GR_BIAS,       /* floats that are added to the scores, and that can get a gradient */
    GR_KEY_LENGTH, /* one int64 */
    GR_OFFSETS,    /* a dense int64 vector */
    GR_DRAW,       /* with dropout: a copy of the generator, {seed, draws so far} */
    GR_ATTENTION_GRAD
};

/* Query i has the position i + (the keys that exist) - (the queries) among the keys. */
typedef struct gr_attention_attrs {
    double scale, dropout;
    int64_t window; /* a causal query sees at most this many keys, the last at its own position */
    bool causal;
    bool bias_grad; /* whether `attend_grad` has a fourth result */
} gr_attention_attrs;

/* Attention drops the weights that a float32 `dropout_mask` of the shape batch axes x queries x
 * keys would drop, if the keys were padded to a multiple of this. One block of Philox then serves
 * four keys of a single query. */
#define GR_KEYS_PER_DRAW 4

/* Up to this many queries, a GPU reads the keys for each one by itself, as in decoding. */
enum { GR_FEW_QUERIES = 16 };

/* `flash_attend` is attention on half-precision tensors of batch x heads x time x width, for a
 * library's kernels. It has the inputs of `attend`, but no bias, length or offsets, and only a bool
 * mask. Its second result has the logarithm of each query's sum of exponentials.
 * `flash_attend_grad` takes both results too. The strides of q, k and v are multiples of 8, but for
 * the last, which is 1. */
enum { GR_FLASH_RESULT = GR_ATTENTION_GRAD + 1, GR_FLASH_LOG_SUMS, GR_FLASH_GRAD_INPUTS };

typedef struct gr_flash_attrs {
    gr_attention_attrs attention;
    bool heads_inside; /* the dense results and gradients lie as batch x time x heads x width */
    bool trains;       /* the gradient will be wanted, and must come from the same library */
    bool accumulates;  /* it adds up the gradient of q with atomics, to need only linear memory */
} gr_flash_attrs;

/* The rules that a GR_OUT_OF_RANGE fault names, in the order in which they are checked. */
#define GR_KEY_LENGTH_RULE "'key_length' must be from 0 to the length of k"
#define GR_FIRST_OFFSET_RULE "'offsets' must start at 0"
#define GR_OFFSETS_RULE "'offsets' must be from 0 to the length of k"
#define GR_OFFSET_STEP_RULE "each step from one of 'offsets' to the next must be 0 or more"

/* The inputs of `rotate_pairs` are x, int64 positions that broadcast to x without its last axis,
 * and a dense float32 vector of frequencies. */
typedef struct gr_rope_attrs {
    double scale;
    bool interleaved;
    bool reversed; /* turns the other way, for the gradient */
} gr_rope_attrs;
