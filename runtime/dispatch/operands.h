/* Checking an op's operands, and bringing them into the dtype and layout that its kernel wants. */
#pragma once

#include "runtime/core/dtype.h"
#include "runtime/core/layout.h"
#include "runtime/core/pool.h"
#include "runtime/dispatch/apply.h"

/* ---- Checks for `infer` and `decompose` (checks.c). Each fails and returns false. ---- */

/* Makes a negative axis count from the start. A scalar is allowed one axis, as in PyTorch. */
bool gr_check_axis(int *axis, int rank);
/* Turns a list of distinct axes into a set of bits. An empty list means all. */
bool gr_check_axes(gr_ints axes, int rank, unsigned *set);
bool gr_check_position(int64_t *position, const gr_tensor *x, int axis);
bool gr_check_float(const gr_tensor *x, const char *what);
/* Fails for a number that would wrap round in an integer dtype. Any tensor passes. */
bool gr_check_holds(gr_dtype dtype, const gr_tensor *value);
bool gr_check_numbers_fit(gr_dtype dtype, const double *numbers, int64_t count);
bool gr_check_broadcast(const gr_tensor *x, gr_ints shape);
/* As gr_check_axis, for an op that makes no sense on a scalar. */
bool gr_check_real_axis(int *axis, const gr_tensor *x);
bool gr_check_matrices(const gr_tensor *x);
/* A row-major copy of floating-point `x`, or an error that names a NaN or an infinity in it. */
gr_tensor *gr_checked_finite(gr_tensor *x);
/* Makes c->target the output, if there is one, after checking that it can hold this result. */
bool gr_use_target(gr_call *c, gr_ints shape, gr_dtype dtype);

/* ---- Copies (copy.c) ---- */

gr_tensor *gr_copy_in_order(gr_tensor *x, gr_dtype dtype, gr_ints order);
/* These return `x` itself when it already is what they ask for. */
gr_tensor *gr_dense_in(gr_tensor *x, gr_ints order);
gr_tensor *gr_contiguous(gr_tensor *x);
gr_tensor *gr_channels_last(gr_tensor *x);
/* Half-precision tensors as float32, for a decomposition that rounds only once. */
gr_tensor *gr_widen(gr_tensor *x);
/* gr_assign without any regard for gradients. */
gr_tensor *gr_write(gr_tensor *target, gr_tensor *source);

/* ---- Writes that autograd records (in_place.c) ---- */

bool gr_may_rebind(const gr_tensor *x);
/* Gives `x` the values of `result`, and its autograd node, so that later gradients pass through
 * that. */
gr_tensor *gr_rebind(gr_tensor *x, gr_tensor *result);
