/* The ops that other ops are written with. Every file below this folder includes this one. */
#pragma once

#include "kernels/attrs/attrs.h"
#include "runtime/dispatch/batching.h"
#include "runtime/dispatch/operands.h"

enum { GR_MAX_RESULTS = 7000 }; /* of one call, as a Lua function cannot return many more */

/* Broadcasts the axes before the last two (matmul.c). */
bool gr_check_batches(const gr_tensor *a, const gr_tensor *b, gr_ints *batch);
/* Whether the operands of `linear` fit together. The bias may be NULL. */
bool gr_check_linear(const gr_tensor *x, const gr_tensor *weight, const gr_tensor *bias);

/* ---- New tensors (create.c) ---- */

gr_tensor *gr_full_like(const gr_tensor *x, double value);
/* As gr_full_like, but every element is the same one in memory. */
gr_tensor *gr_constant_like(const gr_tensor *x, double value);
/* The int64 vector 0, 1, ..., count - 1. */
gr_tensor *gr_iota(int64_t count, gr_device device);
/* `count` float64 values, evenly spaced from `first` to `last`, which are numbers or scalars. */
gr_tensor *gr_linspace(gr_tensor *first, gr_tensor *last, int64_t count, gr_device device);
gr_tensor *gr_eye(int64_t rows, int64_t columns, gr_dtype dtype, gr_device device);

/* The options of every op that makes a tensor from nothing. Its attributes start with these. */
typedef struct gr_new_attrs {
    gr_dtype dtype;
    gr_device device;
    bool requires_grad;
    gr_ints shape;
} gr_new_attrs;
#define GR_NEW_SHAPE GR_ATTR(gr_new_attrs, shape, INTS, .optional = true, .spread = true)
#define GR_NEW_OPTIONS(default_dtype, default_device)                                              \
    GR_OPTION(gr_new_attrs, dtype, DTYPE, .fallback = (default_dtype)),                            \
        GR_OPTION(gr_new_attrs, device, DEVICE, .fallback = (default_device)),                     \
        GR_OPTION(gr_new_attrs, requires_grad, BOOL)
/* The call's gr_new_attrs; where it has an input, what they leave open is taken from that. */
gr_new_attrs gr_new_settings(const gr_call *c);
void gr_return_new(gr_call *c, gr_tensor *x);

/* ---- Elementwise (arithmetic.c, compare.c, activation.c) ---- */

extern const gr_op gr_op_add;
gr_tensor *gr_neg(gr_tensor *a);
gr_tensor *gr_abs(gr_tensor *a);
gr_tensor *gr_sign(gr_tensor *a);
gr_tensor *gr_square(gr_tensor *a);
gr_tensor *gr_sqrt(gr_tensor *a);
gr_tensor *gr_floor(gr_tensor *a);
gr_tensor *gr_pow(gr_tensor *a, gr_tensor *b);
gr_tensor *gr_remainder(gr_tensor *a, gr_tensor *b);
gr_tensor *gr_maximum(gr_tensor *a, gr_tensor *b);
gr_tensor *gr_minimum(gr_tensor *a, gr_tensor *b);
gr_tensor *gr_eq(gr_tensor *a, gr_tensor *b);
gr_tensor *gr_ne(gr_tensor *a, gr_tensor *b);
gr_tensor *gr_lt(gr_tensor *a, gr_tensor *b);
gr_tensor *gr_le(gr_tensor *a, gr_tensor *b);
gr_tensor *gr_gt(gr_tensor *a, gr_tensor *b);
gr_tensor *gr_ge(gr_tensor *a, gr_tensor *b);
gr_tensor *gr_where(gr_tensor *condition, gr_tensor *a, gr_tensor *b);

static inline gr_tensor *gr_scale(gr_tensor *x, double factor) {
    return gr_mul(x, gr_number(factor));
}
static inline gr_tensor *gr_shift(gr_tensor *x, double amount) {
    return gr_add(x, gr_number(amount));
}
static inline gr_tensor *gr_one_minus(gr_tensor *x) { return gr_sub(gr_number(1), x); }
/* `x` where the condition holds and zero elsewhere, even where `x` is not finite. */
static inline gr_tensor *gr_only_where(gr_tensor *condition, gr_tensor *x) {
    return gr_where(condition, x, gr_number(0));
}

/* ---- Views (view.c, slice.c). Axes and positions may be negative. ---- */

gr_tensor *gr_permute(gr_tensor *x, gr_ints order);
/* Undoes gr_permute with the same order. */
gr_tensor *gr_unpermute(gr_tensor *x, gr_ints order);
gr_tensor *gr_transpose(gr_tensor *x, int a, int b);
static inline gr_tensor *gr_transposed(gr_tensor *matrices) {
    return gr_transpose(matrices, -2, -1);
}
gr_tensor *gr_move_axis(gr_tensor *x, int from, int to);
gr_tensor *gr_unsqueeze(gr_tensor *x, int axis);
gr_tensor *gr_expand(gr_tensor *x, gr_ints shape);
static inline gr_tensor *gr_flat(gr_tensor *x) { return gr_reshape(x, GR_INTS(gr_numel(x))); }
/* Outer x middle x inner, where the middle joins the axes from `first` up to `end`. */
gr_tensor *gr_three_axes(gr_tensor *x, int first, int end);
/* A matrix with one row for each position along all axes but the last. */
gr_tensor *gr_rows(gr_tensor *x);

/* Along each axis of a tensor: `count` elements, `step` apart, from `start`. */
typedef struct gr_region {
    gr_ints start, count, step;
} gr_region;
gr_region gr_whole(const gr_tensor *x);
gr_tensor *gr_slice(gr_tensor *x, const gr_region *region);
/* A copy of `x` with `values`, broadcast, in the region. */
gr_tensor *gr_put_slice(gr_tensor *x, const gr_region *region, gr_tensor *values);
gr_tensor *gr_narrow(gr_tensor *x, int axis, int64_t first, int64_t count);
gr_tensor *gr_select(gr_tensor *x, int axis, int64_t position);
gr_tensor *gr_cat(gr_tensors parts, int axis);
gr_tensor *gr_stack(gr_tensors parts, int axis);

/* ---- The hidden axes of vmap (mapping.c). Unlike gr_hide and gr_expose, these are recorded. ---
 */

gr_tensor *gr_map_first_axis(gr_tensor *x, int64_t level);
gr_tensor *gr_unmap(gr_tensor *x, gr_mapped_axis axis);
/* `x`, or a copy of it that has the hidden axes of `model` too. */
gr_tensor *gr_mapped_like(gr_tensor *x, const gr_tensor *model);
/* Sums the gradient of `input` over the samples that shared it, in each vmap that has ended. */
gr_tensor *gr_sum_ended_levels(gr_tensor *grad, const gr_tensor *input);
/* The same for a gradient that contracts an axis of `a` with one of `b`. The samples join those
 * axes beforehand, so that there is never a gradient for each. */
void gr_join_ended_levels(const gr_tensor *input, gr_tensor **a, int a_axis, gr_tensor **b,
                          int b_axis);
/* Fails if a backward pass starts from a tensor that was smuggled out of its vmap. */
void gr_check_not_escaped(const gr_tensor *y, const gr_tensor *grad);

/* ---- Pieces (split.c): views that share one node. The list is empty on failure. ---- */

/* One size is that of every piece but perhaps the last; several must add up to the axis. */
gr_tensors gr_split(gr_tensor *x, gr_ints sizes, int axis);
gr_tensors gr_unbind(gr_tensor *x, int axis);

/* ---- Rearranged copies (rearrange.c) ---- */

gr_tensor *gr_flip(gr_tensor *x, gr_ints axes);
gr_tensor *gr_roll(gr_tensor *x, int64_t shift, int axis);
enum { GR_PAD_CONSTANT, GR_PAD_REFLECT, GR_PAD_REPLICATE, GR_PAD_CIRCULAR };
/* `amounts` are before and after the last axis, then the one before it, and so on. */
gr_tensor *gr_pad(gr_tensor *x, gr_ints amounts, int mode, double value);
gr_tensor *gr_pad_axis(gr_tensor *x, int axis, int64_t before, int64_t after, double value);

/* ---- Triangles and diagonals of the last two axes (diagonal.c) ---- */

gr_tensor *gr_tril(gr_tensor *x, int64_t diagonal);
/* A view, with the diagonal of the two axes as its last. */
gr_tensor *gr_diagonal(gr_tensor *x, int64_t offset, int axis1, int axis2);
/* Matrices that have the last axis of `x` on a diagonal. */
gr_tensor *gr_diag_embed(gr_tensor *x, int64_t offset);

/* ---- Reductions (reduce.c, statistics.c, norm.c, scan.c, count.c) ---- */

#define GR_ALL_AXES GR_SCALAR
gr_tensor *gr_sum(gr_tensor *x, gr_ints axes, bool keepdim);
gr_tensor *gr_mean(gr_tensor *x, gr_ints axes, bool keepdim);
gr_tensor *gr_largest(gr_tensor *x, gr_ints axes, bool keepdim);
gr_tensor *gr_smallest(gr_tensor *x, gr_ints axes, bool keepdim);
gr_tensor *gr_prod(gr_tensor *x, gr_ints axes, bool keepdim);
gr_tensor *gr_norm(gr_tensor *x, gr_ints axes, double p, bool keepdim);
gr_tensor *gr_logsumexp(gr_tensor *x, gr_ints axes, bool keepdim);
/* sum(exp(x)) - 1 where the largest x is 0, keeping the axes. No small term is rounded against 1.
 */
gr_tensor *gr_sum_exp_less_one(gr_tensor *x, gr_ints axes);
gr_tensor *gr_cumsum(gr_tensor *x, int axis);
/* Exactly `bins` totals, so it reads no values. `weights` may be NULL. */
gr_tensor *gr_bincount(gr_tensor *x, gr_tensor *weights, int64_t bins);
gr_tensor *gr_argmax(gr_tensor *x, int axis, bool keepdim);
/* Undoes broadcasting: sums over the axes that `shape` lacks or has as 1. */
gr_tensor *gr_sum_to(gr_tensor *x, gr_ints shape);

/* ---- Indexing by tensors (index.c) ---- */

/* As int64. Floats must be whole numbers that their dtype holds exactly. */
gr_tensor *gr_as_indices(gr_tensor *x);
gr_tensor *gr_gather(gr_tensor *x, int axis, gr_tensor *index);
gr_tensor *gr_scatter(gr_tensor *x, int axis, gr_tensor *index, gr_tensor *source, bool add);
/* The axes of `index` take the place of `axis`. */
gr_tensor *gr_index_select(gr_tensor *x, int axis, gr_tensor *index);

/* ---- Random numbers that an op draws more than once (random.c) ---- */

/* A copy of the device's generator. The generator itself moves on by one draw. */
gr_tensor *gr_reserve_draw(gr_device device);
/* Dropout's float32 factors, 0 or 1 / (1 - p), which are the same for the same reserved draw. */
gr_tensor *gr_dropout_mask(gr_tensor *reserved, gr_ints shape, double p);

/* ---- Networks (softmax.c, loss.c) ---- */

gr_tensor *gr_softmax(gr_tensor *x, int axis);
gr_tensor *gr_log_softmax(gr_tensor *x, int axis);
#define GR_REDUCTION(attrs) GR_OPTION(attrs, reduction, CHOICE, GR_CHOICES("mean", "sum", "none"))
gr_tensor *gr_reduce_loss(gr_tensor *losses, int reduction);
