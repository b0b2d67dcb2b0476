/* ONNX's normalisations. Their statistics are in float32 at least, whatever `stash_type` is. */
#include "runtime/io/onnx/operators.h"

#define EPSILON NUMBER("epsilon", 1e-5F)

static gr_ints axes_between(int first, int end) {
    gr_ints axes = {0};
    for (int axis = first; axis < end; axis++) gr_ints_push(&axes, axis);
    return axes;
}

static gr_tensor *variance(gr_tensor *x, gr_ints axes, bool keeps) {
    return OP(var, x, axes, NAMED(keepdim, FLAG(keeps)), NAMED(correction, 0));
}

/* The kernels take a weight and a bias only if those have the normalised shape. */
static gr_tensor *normalize(const gr_onnx_call *c, bool is_centred) {
    gr_tensor *x = IN(0), *weight = IN(1), *bias = IN(2);
    gr_ints shape = gr_onnx_sizes(x, gr_onnx_axis(WHOLE("axis", -1), x->rank), x->rank);
    bool fits = (!weight || gr_has_shape(weight, shape)) && (!bias || gr_has_shape(bias, shape));
    gr_tensor *y = is_centred
                       ? OP(layer_norm, x, shape, fits ? weight : NULL, fits ? bias : NULL, EPSILON)
                       : OP(rms_norm, x, shape, fits ? weight : NULL, EPSILON);
    if (!fits && weight) y = OP(mul, y, weight);
    return !fits && bias ? OP(add, y, bias) : y;
}

static gr_tensor *rms_norm(gr_onnx_call *c) { return normalize(c, false); }

static gr_tensor *layer_norm(gr_onnx_call *c) {
    gr_ints axes = axes_between(gr_onnx_axis(WHOLE("axis", -1), IN(0)->rank), IN(0)->rank);
    gr_dtype stash = gr_onnx_dtype_in(c, "stash_type", GR_FLOAT32);
    if (gr_onnx_wants(c, 1))
        c->out.at[1] = gr_onnx_cast(OP(mean, gr_onnx_widen(IN(0)), axes, FLAG(true)), stash);
    if (gr_onnx_wants(c, 2))
        c->out.at[2] = gr_onnx_cast(
            OP(rsqrt, OP(add, variance(gr_onnx_widen(IN(0)), axes, true), EPSILON)), stash);
    return normalize(c, true);
}

/* In training mode it returns the new statistics, which use the biased variance. */
static gr_tensor *batch_norm(gr_onnx_call *c) {
    gr_tensor *x = IN(0)->rank == 1 ? OP(unsqueeze, IN(0), 1) : IN(0), *none = NULL;
    bool trains = WHOLE("training_mode", 0);
    gr_ints axes = axes_between(0, x->rank);
    gr_ints_remove(&axes, 1);
    for (int i = 0; i < 2 && trains; i++) {
        gr_tensor *measured = i == 0 ? OP(mean, x, axes) : variance(x, axes, false);
        c->out.at[i + 1] =
            OP(lerp, gr_onnx_cast(measured, IN(i + 3)->dtype), IN(i + 3), NUMBER("momentum", 0.9F));
    }
    gr_tensor *y = OP(batch_norm, x, trains ? none : IN(3), trains ? none : IN(4), IN(1), IN(2),
                      FLAG(trains), 0, EPSILON);
    return x == IN(0) ? y : OP(squeeze, y, 1);
}

static gr_tensor *instance_norm(gr_onnx_call *c) {
    return OP(group_norm, IN(0), gr_size(IN(0), 1), IN(1), IN(2), EPSILON);
}

/* Before opset 21, the weight and the bias have a value for each group. */
static gr_tensor *group_norm(gr_onnx_call *c) {
    int64_t groups = WHOLE("num_groups", 0), members = gr_size(IN(0), 1) / gr_max(groups, 1);
    if (c->node->opset >= 21) return OP(group_norm, IN(0), groups, IN(1), IN(2), EPSILON);
    return OP(group_norm, IN(0), groups, OP(repeat_interleave, IN(1), members),
              OP(repeat_interleave, IN(2), members), EPSILON);
}

static gr_tensor *mean_variance(gr_onnx_call *c) {
    gr_ints axes =
        gr_json_field(&c->node->attrs, "axes") ? gr_onnx_list(c, "axes", -1) : GR_INTS(0, 2, 3);
    gr_tensor *x = gr_onnx_widen(IN(0)),
              *deviation = OP(add, OP(sqrt, variance(x, axes, true)), NUMBER("epsilon", 1e-9));
    return gr_onnx_cast(OP(div, OP(sub, x, OP(mean, x, axes, FLAG(true))), deviation),
                        IN(0)->dtype);
}

static gr_tensor *lp_normalization(gr_onnx_call *c) {
    gr_tensor *norm = OP(norm, IN(0), WHOLE("axis", -1), FLAG(true), NAMED(p, WHOLE("p", 2)));
    return OP(div, IN(0), OP(where, OP(eq, norm, 0), 1, norm));
}

/* An even window has its extra channel after the centre, where PyTorch's has it before. */
static gr_tensor *local_response(gr_onnx_call *c) {
    int64_t size = WHOLE("size", 0);
    gr_tensor *squares = gr_onnx_pad(OP(movedim, OP(square, gr_onnx_widen(IN(0))), 1, -1),
                                     GR_INTS((size - 1) / 2), GR_INTS(size / 2), 0);
    gr_tensor *means = OP(movedim, OP(mean, OP(unfold_axis, squares, -1, size, 1), -1), -1, 1);
    gr_tensor *level = OP(add, OP(mul, means, NUMBER("alpha", 1e-4F)), NUMBER("bias", 1));
    return gr_onnx_cast(OP(div, IN(0), OP(pow, level, NUMBER("beta", 0.75))), IN(0)->dtype);
}

const gr_onnx_operator gr_onnx_norms[] = {
    {".LayerNorm", layer_norm, 1, 3},
    {".RMSNorm", rms_norm, 1, 2},
    {"LayerNormalization", layer_norm, 2, 3, "axis epsilon stash_type", .outputs = 3},
    {"RMSNormalization", rms_norm, 2, 2, "axis epsilon stash_type"},
    {"BatchNormalization", batch_norm, 5, 5, "epsilon momentum training_mode spatial=1",
     .outputs = 3, .fixed = FROM(3), .oldest = 7},
    {"InstanceNormalization", instance_norm, 3, 3, "epsilon"},
    {"GroupNormalization", group_norm, 3, 3, "epsilon num_groups stash_type"},
    {"MeanVarianceNormalization", mean_variance, 1, 1, "axes epsilon"},
    {"LpNormalization", lp_normalization, 1, 1, "axis p=2|1"},
    {"LRN", local_response, 1, 1, "alpha beta bias size", .traits = GR_ONNX_GROWS},
    {0},
};
