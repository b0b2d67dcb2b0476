/* Dividing by a magnitude: of whole vectors, or of a few neighbouring channels. */
#include <math.h>

#include "runtime/ops/conv/window.h"
#include "runtime/ops/norm/magnitude.h"

typedef struct normalize_attrs {
    double p, eps;
    gr_ints axis;
} normalize_attrs;

static void normalize_decompose(gr_call *c) {
    const normalize_attrs *a = c->attrs;
    gr_tensor *x = gr_widen(c->in[0]);
    if (!gr_check_float(x, "the input")) return;
    gr_ints axes = a->axis.count ? a->axis : GR_INTS(1);
    gr_tensor *floor = gr_number(a->eps);
    if (a->p > 0) { /* the result is the same at any scale, and at this one the norm is in range */
        gr_tensor *scale = gr_binade_of_length(x, axes, fmax(a->eps, 0));
        x = gr_div(x, scale);
        floor = gr_div(floor, scale);
    }
    gr_tensor *length = gr_maximum(gr_norm(x, axes, a->p, true), floor);
    gr_return(c, gr_cast(gr_div(x, length), c->in[0]->dtype));
}

GR_OP(normalize,
      .doc = "Divides by the p-norm over some axes, by default the second, or by `eps` if that is "
             "larger.",
      GR_PARAMS(GR_INPUT(x, TENSOR),
                GR_ATTR(normalize_attrs, p, NUMBER, .optional = true, .fallback = 2),
                GR_ATTR(normalize_attrs, axis, AXES, .optional = true),
                GR_OPTION(normalize_attrs, eps, NUMBER, .fallback = 1e-12)),
      .attrs_size = sizeof(normalize_attrs), .decompose = normalize_decompose,
      .autocast = GR_FULL_PRECISION);

typedef struct response_attrs {
    int64_t size;
    double alpha, beta, k;
} response_attrs;

/* The window slides along the channels, so here they count as space, and positions as channels. */
static void response_decompose(gr_call *c) {
    const response_attrs *a = c->attrs;
    gr_tensor *x = gr_cast(c->in[0], GR_FLOAT64); /* for the squares' sake */
    gr_window w = {1, .stride = {1}, .dilation = {1}};
    if (!gr_check_float(c->in[0], "the input") || !gr_check_image(x) ||
        !gr_per_axis("size", GR_INTS(a->size), 1, 0, 1, w.size) ||
        !GR_REQUIRE(x->shape[1] > 0, "shape %s has no channels", gr_shape_text(x)))
        return;
    int64_t channels = w.in[0] = w.out[0] = x->shape[1];
    w.before[0] = gr_min(a->size / 2, channels);
    w.size[0] = w.before[0] + 1 + gr_min((a->size - 1) / 2, channels);
    gr_ints flat = GR_INTS(x->shape[0], channels, gr_product_of(x->shape + 2, x->rank - 2));
    gr_tensor *sums = gr_window_sum(gr_transpose(gr_reshape(gr_square(x), flat), 1, 2), &w);
    gr_tensor *level =
        gr_shift(gr_scale(gr_transpose(sums, 1, 2), a->alpha / (double)a->size), a->k);
    gr_tensor *y = gr_div(x, gr_pow(gr_reshape(level, gr_shape(x)), gr_number(a->beta)));
    gr_return(c, gr_cast(y, c->in[0]->dtype));
}

#define SETTING(id, value)                                                                         \
    GR_ATTR(response_attrs, id, NUMBER, .optional = true, .fallback = (value))

GR_OP(local_response_norm,
      .doc = "x / (k + alpha m)^beta, where m is the mean square of `size` nearby channels.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(response_attrs, size, INT), SETTING(alpha, 1e-4),
                SETTING(beta, 0.75), SETTING(k, 1)),
      .attrs_size = sizeof(response_attrs), .decompose = response_decompose);
