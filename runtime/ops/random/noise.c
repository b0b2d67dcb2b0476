/* Noise in layers: dropping whole channels, and relaxed samples of categories. */
#include <float.h>
#include <math.h>

#include "runtime/ops/composite.h"

typedef struct channel_attrs {
    double p;
    bool training;
} channel_attrs;

/* As in PyTorch, the batch axis may be missing, except that dropout2d reads three axes as dropout1d
 * does. */
static void drop_channels(gr_call *c, int rank) {
    const channel_attrs *a = c->attrs;
    gr_tensor *x = c->in[0];
    if (!GR_REQUIRE(a->p >= 0 && a->p <= 1, "'p' must be from 0 to 1, not %g", a->p) ||
        !gr_check_float(x, "the input") ||
        !GR_REQUIRE(x->rank == rank + 1 || x->rank == rank + 2,
                    "the input must be batch x channels x %d spatial ax%cs, not %s", rank,
                    rank == 1 ? 'i' : 'e', gr_shape_text(x)))
        return;
    if (a->training && a->p > 0) {
        gr_ints shape = gr_shape(x);
        for (int axis = rank == 2 ? 2 : x->rank - rank; axis < x->rank; axis++) shape.at[axis] = 1;
        gr_tensor *kept = gr_ge(gr_rand(shape, GR_FLOAT32, c->device), gr_number(a->p));
        x = gr_mul(x, gr_only_where(kept, gr_full(GR_SCALAR, 1 / (1 - a->p), x->dtype, c->device)));
    }
    gr_return(c, x);
}

#define CHANNEL_DROPOUT(id, rank, what)                                                            \
    static void id##_decompose(gr_call *c) { drop_channels(c, rank); }                             \
    GR_COMPOSITE(                                                                                  \
        id, "`dropout` of whole channels of " what ".",                                            \
        GR_PARAMS_OF(channel_attrs, GR_INPUT(x, TENSOR),                                           \
                     GR_ATTR(channel_attrs, p, NUMBER, .optional = true, .fallback = 0.5),         \
                     GR_ATTR(channel_attrs, training, BOOL, .optional = true, .fallback = true)))

CHANNEL_DROPOUT(dropout1d, 1, "signals");
CHANNEL_DROPOUT(dropout2d, 2, "images");
CHANNEL_DROPOUT(dropout3d, 3, "volumes");

typedef struct gumbel_attrs {
    double tau;
    bool hard;
    int axis;
} gumbel_attrs;

static void gumbel_softmax_decompose(gr_call *c) {
    const gumbel_attrs *a = c->attrs;
    if (!gr_check_float(c->in[0], "the input") ||
        !GR_REQUIRE(a->tau > 0 && isfinite(a->tau), "'tau' must be finite and above 0, not %g",
                    a->tau))
        return;
    gr_dtype dtype = gr_widen_inputs(c, 1);
    gr_tensor *x = c->in[0],
              *units = gr_maximum(gr_rand(gr_shape(x), x->dtype, c->device), gr_number(FLT_MIN));
    gr_tensor *y =
        gr_softmax(gr_div(gr_sub(x, gr_log(gr_neg(gr_log(units)))), gr_number(a->tau)), a->axis);
    if (a->hard && gr_numel(y) > 0) {
        gr_tensor *one_hot = gr_scatter(gr_constant_like(y, 0), a->axis,
                                        gr_argmax(y, a->axis, true), gr_number(1), false);
        y = gr_add(one_hot, gr_sub(y, gr_detach(y)));
    }
    gr_return(c, gr_cast(y, dtype));
}

GR_COMPOSITE(
    gumbel_softmax,
    "softmax((logits + Gumbel noise) / tau). If `hard`, it is one-hot, with the same gradient.",
    GR_PARAMS_OF(gumbel_attrs, GR_INPUT(logits, TENSOR),
                 GR_ATTR(gumbel_attrs, tau, NUMBER, .optional = true, .fallback = 1),
                 GR_ATTR(gumbel_attrs, hard, BOOL, .optional = true),
                 GR_OPTION(gumbel_attrs, axis, AXIS, .fallback = -1)));
