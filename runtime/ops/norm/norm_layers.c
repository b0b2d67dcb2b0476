/* Batch, instance, group, layer and RMS norm: each lays its input out as a matrix and standardises
 * that. The result has the input's dtype, and is computed in float32 at least. */
#include <float.h>
#include <math.h>

#include "kernels/attrs/standardize.h"
#include "runtime/ops/conv/window.h"
#include "runtime/ops/elementwise/math_ops.h"
#include "runtime/ops/kernel_dtype.h"
#include "runtime/ops/norm/group_norm.h"
#include "runtime/ops/optim/update.h"

extern const gr_op gr_op_standardize, gr_op_standardize_with;

typedef struct norm_attrs {
    double eps, momentum;
    bool training;
    int64_t groups;
    gr_ints normalized_shape;
} norm_attrs;

#define OPTIONAL(id) GR_INPUT(id, TENSOR, .optional = true)
#define SETTING(id, value) GR_ATTR(norm_attrs, id, NUMBER, .optional = true, .fallback = (value))

typedef struct standardized {
    gr_tensor *y, *moments;
} standardized;

/* A weight, a bias or a statistic, as a vector in the dtype that `x` is computed in. */
static gr_tensor *vector_for(const gr_tensor *x, gr_tensor *values) {
    return values ? gr_flat(gr_cast(values, gr_compute_dtype(x->dtype))) : NULL;
}

static gr_tensor *for_kernel(gr_tensor *matrix) {
    return gr_cast(matrix, gr_kernel_dtype(&gr_op_standardize, matrix, matrix->dtype));
}

static standardized standardize(gr_standardize_attrs how, gr_tensor *matrix, gr_tensor *weight,
                                gr_tensor *bias) {
    gr_tensors out = gr_apply_all(
        &gr_op_standardize, &how,
        GR_TENSORS(for_kernel(matrix), vector_for(matrix, weight), vector_for(matrix, bias)));
    return out.count ? (standardized){out.at[0], gr_detach(out.at[1])}
                     : (standardized){gr_poison(), gr_poison()};
}

static bool check_input(const gr_tensor *x, double eps) {
    return gr_check_float(x, "the input") &&
           GR_REQUIRE(eps >= 0, "'eps' must be at least 0, not %g", eps);
}

/* ---- Over the last axes ---- */

static void over_last_axes(gr_call *c, gr_tensor *bias, bool centred) {
    const norm_attrs *a = c->attrs;
    gr_tensor *x = c->in[0], *weight = c->in[1];
    gr_ints shape = a->normalized_shape;
    int lead = x->rank - shape.count;
    bool fits = lead >= 0 && shape.count > 0;
    for (int i = 0; fits && i < shape.count; i++) fits = x->shape[lead + i] == shape.at[i];
    if (!check_input(x, a->eps) ||
        !GR_REQUIRE(fits, "the input's shape, %s, does not end in the normalized shape, %s",
                    gr_shape_text(x), gr_ints_text(shape)))
        return;
    for (int i = 1; i < c->n_in; i++)
        if (!GR_REQUIRE(!c->in[i] || gr_has_shape(c->in[i], shape),
                        "the %s has shape %s but the normalized shape is %s",
                        i == 1 ? "weight" : "bias", gr_shape_text(c->in[i]), gr_ints_text(shape)))
            return;
    gr_tensor *matrix =
        gr_reshape(x, GR_INTS(gr_product_of(x->shape, lead), gr_product_of(shape.at, shape.count)));
    gr_tensor *y = standardize((gr_standardize_attrs){1, centred, a->eps}, matrix, weight, bias).y;
    gr_return(c, gr_cast(gr_reshape(y, gr_shape(x)), x->dtype));
}

static void layer_norm_decompose(gr_call *c) { over_last_axes(c, c->in[2], true); }

static void rms_norm_decompose(gr_call *c) {
    norm_attrs *a = c->attrs;
    if (isnan(a->eps)) a->eps = c->in[0]->dtype == GR_FLOAT64 ? DBL_EPSILON : FLT_EPSILON;
    over_last_axes(c, NULL, false);
}

#define LAST_AXES GR_INPUT(x, TENSOR), GR_ATTR(norm_attrs, normalized_shape, INTS), OPTIONAL(weight)

GR_OP(layer_norm, .doc = "Gives the last axes mean 0 and variance 1, then a weight and a bias.",
      GR_PARAMS(LAST_AXES, OPTIONAL(bias), SETTING(eps, 1e-5)), .attrs_size = sizeof(norm_attrs),
      .decompose = layer_norm_decompose, .autocast = GR_FULL_PRECISION);
GR_OP(rms_norm, .doc = "Divides the last axes by their root mean square, then applies a weight.",
      GR_PARAMS(LAST_AXES, SETTING(eps, NAN)), .attrs_size = sizeof(norm_attrs),
      .decompose = rms_norm_decompose, .autocast = GR_FULL_PRECISION);

/* ---- By channel ---- */

/* Every input after the first has one number for each channel. */
static bool check_channels(const gr_call *c) {
    static const char *const names[] = {"running mean", "running variance", "weight", "bias"};
    const gr_tensor *x = c->in[0];
    if (!check_input(x, ((const norm_attrs *)c->attrs)->eps) ||
        !GR_REQUIRE(x->rank >= 2, "the input must be batch x channels x any other axes, not %s",
                    gr_shape_text(x)))
        return false;
    for (int i = 1; i < c->n_in; i++)
        if (!GR_REQUIRE(!c->in[i] || gr_has_shape(c->in[i], GR_INTS(x->shape[1])),
                        "the input has %lld channels (shape %s) but the %s has shape %s",
                        (long long)x->shape[1], gr_shape_text(x), names[4 - c->n_in + i],
                        gr_shape_text(c->in[i])))
            return false;
    return true;
}

static int64_t positions_of(const gr_tensor *x) { return gr_product_of(x->shape + 2, x->rank - 2); }

/* Standardises each group of channels of each sample. The last two inputs are weight and bias. */
static standardized by_groups(const gr_call *c, int64_t groups) {
    gr_tensor *x = c->in[0], *weight = c->in[c->n_in - 2], *bias = c->in[c->n_in - 1];
    gr_standardize_attrs how = {1, true, ((const norm_attrs *)c->attrs)->eps};
    int64_t size = groups ? x->shape[1] / groups * positions_of(x) : 0;
    standardized s =
        standardize(how, gr_reshape(gr_widen(x), GR_INTS(x->shape[0] * groups, size)), NULL, NULL);
    s.y = gr_reshape(s.y, gr_shape(x));
    if (weight) s.y = gr_mul(s.y, gr_align_with(vector_for(x, weight), x, 1));
    if (bias) s.y = gr_add(s.y, gr_align_with(vector_for(x, bias), x, 1));
    s.y = gr_cast(s.y, x->dtype);
    return s;
}

static void group_norm_decompose(gr_call *c) {
    const gr_tensor *x = c->in[0];
    long long groups = ((const norm_attrs *)c->attrs)->groups;
    if (check_channels(c) &&
        GR_REQUIRE(groups > 0 && groups <= x->shape[1] && x->shape[1] % groups == 0,
                   "%lld channels (shape %s) do not divide into %lld groups",
                   (long long)x->shape[1], gr_shape_text(x), groups))
        gr_return(c, gr_can_fuse_groups(x)
                         ? gr_fused_group_norm(c->in[0], groups, c->in[1], c->in[2],
                                               ((const norm_attrs *)c->attrs)->eps)
                         : by_groups(c, groups).y);
}

GR_OP(group_norm, .doc = "Gives each sample's groups of channels mean 0 and variance 1.",
      GR_PARAMS(GR_INPUT(x, TENSOR),
                GR_INPUT(num_groups, INT, .offset = offsetof(norm_attrs, groups)), OPTIONAL(weight),
                OPTIONAL(bias), SETTING(eps, 1e-5)),
      .attrs_size = sizeof(norm_attrs), .decompose = group_norm_decompose,
      .autocast = GR_FULL_PRECISION);

/* ---- With running statistics ---- */

enum { X, RUNNING_MEAN, RUNNING_VAR, WEIGHT, BIAS };

/* Everything is checked first, so that a failure leaves both statistics as they were. */
static bool check_running(const gr_call *c, bool over_batch) {
    const norm_attrs *a = c->attrs;
    const gr_tensor *x = c->in[X];
    if (!check_channels(c) ||
        !GR_REQUIRE(!c->in[RUNNING_MEAN] == !c->in[RUNNING_VAR],
                    "give both the running mean and the running variance, or neither"))
        return false;
    if (!a->training)
        return GR_REQUIRE(c->in[RUNNING_MEAN], "without running statistics, set '%s' to true",
                          over_batch ? "training" : "use_input_stats");
    for (int i = RUNNING_MEAN; i <= RUNNING_VAR && c->in[i]; i++)
        if (!gr_check_float(c->in[i], "a running statistic") ||
            !GR_REQUIRE(!c->in[i]->requires_grad && !gr_overlaps_itself(c->in[i]),
                        "a running statistic is updated in place, so it cannot require gradients "
                        "or be an expanded view"))
            return false;
    return GR_REQUIRE(a->momentum >= 0 && a->momentum <= 1,
                      "'momentum' must be from 0 to 1, not %g", a->momentum) &&
           GR_REQUIRE(positions_of(x) * (over_batch ? x->shape[0] : 1) != 1,
                      "statistics need more than one value per channel, but the input has shape "
                      "%s; if that is a loader's last batch, give the loader drop_last = true",
                      gr_shape_text(x));
}

static void track_infer(gr_call *c) {
    gr_return(c, c->in[0]);
    gr_return(c, c->in[1]);
}

/* It writes last: a call that runs out of memory must change nothing. */
static void track_decompose(gr_call *c) {
    const gr_tracking_attrs *a = c->attrs;
    gr_tensor *mixed[2];
    for (int i = 0; i < 2; i++)
        mixed[i] = gr_scaled_add(a->kept, c->in[i], a->shares[i], gr_select(c->in[2], 0, i));
    for (int i = 0; i < 2; i++) gr_update_write(c->in[i], mixed[i]);
}

GR_OP(track_moments, .attrs_size = sizeof(gr_tracking_attrs), .infer = track_infer,
      .decompose = track_decompose);

/* The moments were each taken over `count` values. The running variance is the unbiased one. This
 * must be an op's last step. */
static void track(const gr_call *c, gr_tensor *moments, int64_t count) {
    if (!c->in[RUNNING_MEAN] || gr_numel(c->in[X]) == 0) return;
    double momentum = ((const norm_attrs *)c->attrs)->momentum;
    gr_tracking_attrs a = {1 - momentum,
                           {momentum, momentum * (double)count / (double)(count - 1)}};
    GR_APPLY(track_moments, &a, c->in[RUNNING_MEAN], c->in[RUNNING_VAR], moments);
}

/* A channels-last input is this matrix already, and the result stays channels-last. */
static void by_channels(gr_call *c) {
    const norm_attrs *a = c->attrs;
    gr_standardize_attrs how = {0, true, a->eps};
    gr_tensor *x = c->in[X], *moved = gr_move_axis(x, 1, -1), *matrix = gr_rows(moved);
    standardized s;
    if (a->training) {
        s = standardize(how, matrix, c->in[WEIGHT], c->in[BIAS]);
    } else {
        s.moments = gr_stack(
            GR_TENSORS(vector_for(x, c->in[RUNNING_MEAN]), vector_for(x, c->in[RUNNING_VAR])), 0);
        s.y = GR_APPLY(standardize_with, &how, for_kernel(matrix), vector_for(x, c->in[WEIGHT]),
                       vector_for(x, c->in[BIAS]), s.moments);
    }
    gr_return(c, gr_cast(gr_move_axis(gr_reshape(s.y, gr_shape(moved)), -1, 1), x->dtype));
    if (a->training) track(c, s.moments, gr_size(matrix, 0));
}

static void batch_norm_decompose(gr_call *c) {
    if (check_running(c, true)) by_channels(c);
}

static void instance_norm_decompose(gr_call *c) {
    const gr_tensor *x = c->in[X];
    if (!check_running(c, false)) return;
    if (!((const norm_attrs *)c->attrs)->training) {
        by_channels(c);
        return;
    }
    standardized s = by_groups(c, x->shape[1]);
    if (c->in[RUNNING_MEAN]) {
        gr_tensor *each = gr_reshape(s.moments, GR_INTS(2, x->shape[0], x->shape[1]));
        track(c, gr_mean(each, GR_INTS(1), false), positions_of(x));
    }
    gr_return(c, s.y);
}

#define RUNNING(mode, on)                                                                          \
    GR_PARAMS(GR_INPUT(x, TENSOR), OPTIONAL(running_mean), OPTIONAL(running_var),                  \
              OPTIONAL(weight), OPTIONAL(bias),                                                    \
              GR_INPUT(mode, BOOL, .offset = offsetof(norm_attrs, training), .optional = true,     \
                       .fallback = (on)),                                                          \
              SETTING(momentum, 0.1), SETTING(eps, 1e-5))

GR_OP(batch_norm,
      .doc = "Standardises each channel by the running statistics; or, in training, by the batch's "
             "own, which it mixes into those.",
      RUNNING(training, false), .attrs_size = sizeof(norm_attrs),
      .decompose = batch_norm_decompose);
GR_OP(instance_norm, .doc = "Gives each channel of each sample mean 0 and variance 1.",
      RUNNING(use_input_stats, true), .attrs_size = sizeof(norm_attrs),
      .decompose = instance_norm_decompose);
