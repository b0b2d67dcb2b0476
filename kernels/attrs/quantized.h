/* The stored form of a quantised matrix of outputs x inputs. docs/formats.md specifies it.
 *
 * The matrix is cut into tiles of 16 outputs by 32 inputs, and padded with zeros to whole tiles.
 * Each output has one bfloat16 scale in each tile, and a weight is (code - zero) * scale.
 *
 *   codes    uint8     groups x blocks x steps x 16 x 4
 *   scales   bfloat16  groups x blocks x 16
 *
 * A step is one cache line, with four neighbouring inputs for each of the 16 outputs. That is what
 * the processors' byte dot products take: they sum four products into each 32-bit lane. With 8
 * bits a tile has 8 steps. With 4 bits it has 4, whose high nibbles are the steps 4 to 7. */
#pragma once

#include "kernels/common/kernel.h"

enum {
    GR_GROUP_OUTPUTS = 16,
    GR_BLOCK_INPUTS = 32,
    GR_STEP_INPUTS = 4,
    GR_BLOCK_STEPS = GR_BLOCK_INPUTS / GR_STEP_INPUTS,
    GR_STEP_BYTES = GR_GROUP_OUTPUTS * GR_STEP_INPUTS
};

/* The attributes of quantized_linear and quantized_embedding. */
typedef struct gr_quantized_attrs {
    gr_ints shape; /* outputs and inputs, without the padding */
} gr_quantized_attrs;

/* A tile has as many stored steps as a code has bits. */
static inline int gr_code_bits(const gr_view *codes) { return (int)codes->shape[2]; }
static inline int gr_zero_code(int bits) { return 1 << (bits - 1); }
static inline int64_t gr_tile_bytes(int bits) { return (int64_t)bits * GR_STEP_BYTES; }
