/* The elementwise ops that other ops are written with, beyond the basic ones in ops.h. */
#pragma once

#include "runtime/ops/ops.h"

/* ---- arithmetic.c ---- */

/* beta a + alpha b, in one pass. */
gr_tensor *gr_scaled_add(double beta, gr_tensor *a, double alpha, gr_tensor *b);
gr_tensor *gr_lerp(gr_tensor *a, gr_tensor *b, gr_tensor *weight);
gr_tensor *gr_round(gr_tensor *a);
gr_tensor *gr_trunc(gr_tensor *a);
gr_tensor *gr_ceil(gr_tensor *a);
gr_tensor *gr_fmod(gr_tensor *a, gr_tensor *b);
gr_tensor *gr_floor_divide(gr_tensor *a, gr_tensor *b);

/* ---- powers.c and trigonometry.c ---- */

gr_tensor *gr_rsqrt(gr_tensor *a);
gr_tensor *gr_expm1(gr_tensor *a);
gr_tensor *gr_log1p(gr_tensor *a);
gr_tensor *gr_erf(gr_tensor *a);
gr_tensor *gr_sin(gr_tensor *a);
gr_tensor *gr_cos(gr_tensor *a);
gr_tensor *gr_atan2(gr_tensor *a, gr_tensor *b);
gr_tensor *gr_sinh(gr_tensor *a);
gr_tensor *gr_cosh(gr_tensor *a);

/* ---- compare.c ---- */

gr_tensor *gr_logical_and(gr_tensor *a, gr_tensor *b);
gr_tensor *gr_logical_or(gr_tensor *a, gr_tensor *b);
/* Either bound may be NULL. */
gr_tensor *gr_clamp(gr_tensor *x, gr_tensor *low, gr_tensor *high);

/* ---- activation.c ---- */

/* log(1 + exp(beta x)) / beta; but x itself where beta x is above the threshold. */
gr_tensor *gr_softplus(gr_tensor *x, double beta, double threshold);
gr_tensor *gr_log_sigmoid(gr_tensor *x);

/* ---- range_check.c: a kernel, so that the check is part of a traced step ---- */

/* Fails on a NaN or a value outside low..high, with "<rule>, not <value> (at position <n>)".
 * `x` may be a number. `rule` must be a string literal, since the failure may come later. */
bool gr_check_range(gr_tensor *x, double low, double high, const char *rule);
