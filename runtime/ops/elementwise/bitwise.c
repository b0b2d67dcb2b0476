/* Logic on the bits of integers and bools. */
#include "runtime/ops/composite.h"
#include "runtime/ops/elementwise/elementwise.h"

static void gr_infer_integer(gr_call *c) {
    gr_dtype dtype = gr_common_dtype((gr_tensors){2, c->in});
    if (GR_REQUIRE(!gr_is_float(dtype), "the operands must be integers or bools, not %s",
                   gr_dtype_name(dtype)))
        gr_infer_same(c);
}

GR_BINARY(bitwise_and, integer, .doc = "The bits that are set in both a and b.");
GR_BINARY(bitwise_or, integer, .doc = "The bits that are set in a or in b.");
GR_BINARY(bitwise_xor, integer, .doc = "The bits that are set in exactly one of a and b.");
GR_BINARY(bitwise_left_shift, integer, .doc = "a, shifted left by b bits.");
GR_BINARY(bitwise_right_shift, integer, .doc = "a, shifted right by b bits. It keeps its sign.");

static void bitwise_not_decompose(gr_call *c) {
    gr_tensor *x = c->in[0];
    gr_return(c, x->dtype == GR_BOOL ? gr_is_zero(x) : gr_bitwise_xor(x, gr_number(-1)));
}
GR_COMPOSITE(bitwise_not, "x with every bit flipped.", GR_PARAMS(GR_INPUT(x, TENSOR)),
             .in_place = true);
