/* Convolution. The forward op and its two gradients are one bilinear form with a different operand
 * left out, so the gradient of each is made of the other two. */
#include "runtime/core/context.h"
#include "runtime/core/tracing.h"
#include "runtime/dispatch/autocast.h"
#include "runtime/dispatch/node.h"
#include "runtime/ops/conv/window.h"
#include "runtime/ops/kernel_dtype.h"

extern const gr_op gr_op_convolve, gr_op_convolve_input_grad, gr_op_convolve_weight_grad;

/* ---- The decomposition: a matmul for each group, over all patches ---- */

/* batch x groups x (channels of a group, then taps) x positions */
static gr_tensor *by_group(gr_tensor *x, int64_t groups, int64_t positions) {
    int64_t rows = gr_failed() ? 0 : gr_product_of(x->shape + 1, x->rank - 1) / positions / groups;
    return gr_reshape(x, GR_INTS(gr_size(x, 0), groups, rows, positions));
}

static int64_t positions_of(const gr_conv_attrs *a) {
    return gr_product_of(a->window.out, a->window.rank);
}

static gr_tensor *grouped_patches(gr_tensor *x, const gr_conv_attrs *a) {
    gr_tensor *patches = gr_patches(x, &a->window, 0);
    return by_group(patches, a->groups, gr_size(patches, 3));
}

/* groups x outputs of a group x (channels of a group, then taps) */
static gr_tensor *grouped_weight(gr_tensor *weight, int64_t groups) {
    return gr_reshape(weight, GR_INTS(groups, weight->shape[0] / groups,
                                      gr_product_of(weight->shape + 1, weight->rank - 1)));
}

static void convolve_decompose(gr_call *c) {
    const gr_conv_attrs *a = c->attrs;
    gr_tensor *x = c->in[0], *weight = c->in[1], *bias = c->in[2];
    gr_tensor *y = gr_matmul(grouped_weight(weight, a->groups), grouped_patches(x, a));
    if (bias) y = gr_add(y, gr_reshape(bias, GR_INTS(a->groups, weight->shape[0] / a->groups, 1)));
    gr_return(c, gr_reshape(y, gr_spatial_shape(x->shape[0], weight->shape[0], a->window.out,
                                                a->window.rank)));
}

static void input_grad_decompose(gr_call *c) {
    const gr_conv_attrs *a = c->attrs;
    gr_tensor *g = c->in[0], *weight = c->in[1];
    gr_tensor *patches = gr_matmul(gr_transpose(grouped_weight(weight, a->groups), 1, 2),
                                   by_group(g, a->groups, positions_of(a)));
    gr_ints shape = GR_INTS(g->shape[0], weight->shape[1] * a->groups,
                            gr_product_of(a->window.size, a->window.rank), positions_of(a));
    gr_return(c, gr_merge_patches(gr_reshape(patches, shape), &a->window));
}

static gr_ints weight_shape(const gr_call *c) {
    const gr_conv_attrs *a = c->attrs;
    return gr_spatial_shape(gr_size(c->in[0], 1), gr_size(c->in[1], 1) / a->groups, a->window.size,
                            a->window.rank);
}

static void weight_grad_decompose(gr_call *c) {
    const gr_conv_attrs *a = c->attrs;
    gr_tensor *each = gr_matmul(by_group(c->in[0], a->groups, positions_of(a)),
                                gr_transpose(grouped_patches(c->in[1], a), 2, 3));
    gr_return(c, gr_reshape(gr_sum(each, GR_INTS(0), false), weight_shape(c)));
}

/* ---- The three fused ops. Kernels take images channels-last and weights row-major. ---- */

static void convolve_infer(gr_call *c) {
    const gr_window *w = &((const gr_conv_attrs *)c->attrs)->window;
    c->in[0] = gr_channels_last(c->in[0]);
    c->in[1] = gr_contiguous(c->in[1]);
    c->in[2] = gr_contiguous(c->in[2]);
    gr_output_spatial(c, gr_size(c->in[1], 0), w->out, w->rank, c->in[0]->dtype);
}

static void input_grad_infer(gr_call *c) {
    const gr_conv_attrs *a = c->attrs;
    c->in[0] = gr_channels_last(c->in[0]);
    c->in[1] = gr_contiguous(c->in[1]);
    gr_output_spatial(c, gr_size(c->in[1], 1) * a->groups, a->window.in, a->window.rank,
                      c->in[0]->dtype);
}

static void weight_grad_infer(gr_call *c) {
    c->in[0] = gr_channels_last(c->in[0]);
    c->in[1] = gr_channels_last(c->in[1]);
    gr_output(c, weight_shape(c), c->in[0]->dtype);
}

static gr_tensor *weight_grad(const gr_vjp *v, gr_tensor *g, gr_tensor *x) {
    gr_join_ended_levels(v->in[1], &g, 0, &x, 0);
    return GR_APPLY(convolve_weight_grad, v->attrs, g, x);
}

/* (x, weight, bias) */
static void convolve_vjp(gr_vjp *v) {
    gr_tensor *g = gr_channels_last(v->grad_out[0]);
    if (v->needs[0]) v->grad_in[0] = GR_APPLY(convolve_input_grad, v->attrs, g, v->in[1]);
    if (v->needs[1]) v->grad_in[1] = weight_grad(v, g, v->in[0]);
    if (v->needs[2]) v->grad_in[2] = gr_move_axis(g, 1, -1);
}

/* (g, weight) */
static void input_grad_vjp(gr_vjp *v) {
    if (v->needs[0]) v->grad_in[0] = GR_APPLY(convolve, v->attrs, v->grad_out[0], v->in[1], NULL);
    if (v->needs[1]) v->grad_in[1] = weight_grad(v, v->in[0], v->grad_out[0]);
}

/* (g, x) */
static void weight_grad_vjp(gr_vjp *v) {
    if (v->needs[0]) v->grad_in[0] = GR_APPLY(convolve, v->attrs, v->in[1], v->grad_out[0], NULL);
    if (v->needs[1])
        v->grad_in[1] = GR_APPLY(convolve_input_grad, v->attrs, v->in[0], v->grad_out[0]);
}

/* Each pixel of y meets each weight once. */
static double arithmetic_of(const gr_launch *k, const gr_view *weight) {
    return 2 * (double)(k->in[0]->shape[0] * positions_of(k->attrs)) * (double)gr_count(weight);
}

static double convolve_arithmetic(const gr_launch *k) { return arithmetic_of(k, k->in[1]); }
static double input_grad_arithmetic(const gr_launch *k) { return arithmetic_of(k, k->in[1]); }
static double weight_grad_arithmetic(const gr_launch *k) { return arithmetic_of(k, k->out[0]); }

#define BILINEAR(id, prefix, ...)                                                                  \
    GR_OP(id, .attrs_size = sizeof(gr_conv_attrs), .infer = prefix##_infer,                        \
          .arithmetic = prefix##_arithmetic, .decompose = prefix##_decompose, .vjp = prefix##_vjp, \
          .saves_for = {GR_IN(1), GR_IN(0)}, .never_faults = true, __VA_ARGS__)
BILINEAR(convolve, convolve, GR_BATCH_FIRST(GR_IN(0)));
BILINEAR(convolve_input_grad, input_grad, GR_BATCH_FIRST(GR_IN(0)));
BILINEAR(convolve_weight_grad, weight_grad, );

/* ---- The kernels that end in a ReLU, as ops of (x, weight, bias) and perhaps an addend ---- */

static void rectified_infer(gr_call *c) {
    convolve_infer(c);
    if (c->n_in > 3) c->in[3] = gr_channels_last(c->in[3]);
}

static void rectified_decompose(gr_call *c) {
    gr_tensor *y = GR_APPLY(convolve, c->attrs, c->in[0], c->in[1], c->in[2]);
    gr_return(c, gr_relu(c->n_in > 3 ? gr_add(y, c->in[3]) : y));
}

#define RECTIFIED(id)                                                                              \
    GR_OP(id, .attrs_size = sizeof(gr_conv_attrs), .infer = rectified_infer,                       \
          .arithmetic = convolve_arithmetic, .decompose = rectified_decompose,                     \
          .never_faults = true)
RECTIFIED(convolve_then_relu);
RECTIFIED(convolve_then_add_then_relu);

/* ---- The public ops ---- */

typedef struct conv_attrs {
    gr_ints stride, padding, output_padding, dilation;
    int64_t groups;
    int padding_mode;
    bool flip, channels_last;
    bool transposed; /* set by the op */
} conv_attrs;

static bool check_channels(const gr_call *c) {
    const conv_attrs *a = c->attrs;
    const gr_tensor *x = c->in[0], *weight = c->in[1], *bias = c->in[2];
    long long whole = weight->shape[0], groups = a->groups;
    if (!GR_REQUIRE(groups > 0 && groups <= whole && whole % groups == 0,
                    "the weight's %lld %s do not divide into %lld groups", whole,
                    a->transposed ? "inputs" : "outputs", groups))
        return false;
    long long channels = gr_size(x, a->channels_last ? -1 : 1 - weight->rank);
    long long inputs = a->transposed ? whole : weight->shape[1] * groups;
    long long outputs = a->transposed ? weight->shape[1] * groups : whole;
    return GR_REQUIRE(
               channels == inputs,
               "the input has %lld channels (shape %s) but the weight expects %lld (shape %s)",
               channels, gr_shape_text(x), inputs, gr_shape_text(weight)) &&
           GR_REQUIRE(!bias || gr_has_shape(bias, GR_INTS(outputs)),
                      "the bias has shape %s but the weight has %lld outputs", gr_shape_text(bias),
                      outputs);
}

/* Finds the convolution whose results have the size of `x`. Several input sizes may give that,
 * and `output_padding` chooses among them. "same" takes the largest: `stride` times the size. */
static bool fit_transposed(gr_window *w, const gr_window_spec *spec, const gr_tensor *x,
                           gr_ints output_padding) {
    int64_t extra[GR_MAX_SPATIAL];
    bool same = spec->padding.count == GR_PADDING_SAME;
    if (!gr_expand_window(w, spec, x, spec->size.count) || !gr_check_image(x) ||
        !gr_per_axis("output_padding", output_padding, w->rank, 0, 0, extra))
        return false;
    for (int i = 0; i < w->rank; i++) {
        int64_t size = w->out[i] = x->shape[2 + i], stride = w->stride[i],
                span = gr_window_span(w, i);
        if (!GR_REQUIRE(size <= GR_LARGEST_SETTING, "shape %s is too large", gr_shape_text(x)) ||
            !GR_REQUIRE(!same || extra[i] == 0, "padding \"same\" takes no 'output_padding'") ||
            !GR_REQUIRE(extra[i] < gr_max(stride, w->dilation[i]),
                        "an 'output_padding' of %lld must be less than the stride or the dilation",
                        (long long)extra[i]))
            return false;
        if (same) w->before[i] = gr_max(span - stride, 0) / 2;
        w->in[i] = same ? size * stride : (size - 1) * stride + span + extra[i] - 2 * w->before[i];
        if (!GR_REQUIRE(w->in[i] > 0, "a padding of %lld leaves nothing of spatial axis %lld",
                        (long long)w->before[i], gr_shown(i)))
            return false;
    }
    return true;
}

static gr_tensor *transposed(const gr_conv_attrs *a, gr_tensor *x, gr_tensor *weight,
                             gr_tensor *bias) {
    gr_tensor *y = GR_APPLY(convolve_input_grad, a, x, weight);
    return bias ? gr_add(y, gr_align_with(bias, y, 1)) : y;
}

/* Kernels pad only with zeros. This pads `x` in another mode, and takes the padding out of `w`. */
static gr_tensor *padded(gr_tensor *x, gr_window *w, const conv_attrs *a) {
    gr_ints amounts = {0};
    for (int i = w->rank - 1; i >= 0; i--) {
        int64_t covered = (w->out[i] - 1) * w->stride[i] + gr_window_span(w, i),
                before = w->before[i];
        int64_t after =
            a->padding.count == GR_PADDING_SAME ? gr_max(covered - w->in[i] - before, 0) : before;
        gr_ints_push(&amounts, before);
        gr_ints_push(&amounts, after);
        w->in[i] += before + after;
        w->before[i] = 0;
    }
    return gr_pad(x, amounts, a->padding_mode, 0);
}

static gr_tensor *convolved(gr_call *c, gr_tensor *x) {
    const conv_attrs *a = c->attrs;
    gr_window_spec spec = {gr_shape(c->in[1]), a->stride, a->padding, a->dilation, false};
    gr_ints space = gr_row_major_order(x->rank);
    for (int i = 0; i < 2; i++) {
        gr_ints_remove(&spec.size, 0);
        gr_ints_remove(&space, 0);
    }
    if (a->channels_last) x = gr_move_axis(x, -1, 1);
    gr_conv_attrs fitted = {.groups = a->groups};
    if (a->transposed ? !fit_transposed(&fitted.window, &spec, x, a->output_padding)
                      : !gr_fit_window(&fitted.window, &spec, x, space.count))
        return gr_poison();
    if (a->padding_mode != GR_PAD_CONSTANT) x = padded(x, &fitted.window, a);
    if (gr_failed()) return gr_poison();

    gr_dtype dtype = gr_common_dtype((gr_tensors){c->n_in, c->in});
    gr_dtype wide = gr_kernel_dtype(&gr_op_convolve, x, dtype);
    gr_tensor *weight = gr_cast(c->in[1], wide), *bias = gr_cast(c->in[2], wide);
    if (a->flip) weight = gr_flip(weight, space);
    gr_tensor *y = a->transposed ? transposed(&fitted, gr_cast(x, wide), weight, bias)
                                 : GR_APPLY(convolve, &fitted, gr_cast(x, wide), weight, bias);
    return gr_cast(a->channels_last ? gr_move_axis(y, 1, -1) : y, dtype);
}

static void conv(gr_call *c, int rank) {
    const conv_attrs *a = c->attrs;
    const gr_tensor *x = c->in[0], *weight = c->in[1];
    if (GR_REQUIRE(weight->rank >= 3, "the weight must be %s x kernel, not %s",
                   a->transposed ? "inputs x outputs" : "outputs x inputs",
                   gr_shape_text(weight)) &&
        GR_REQUIRE(rank == 0 || weight->rank == rank + 2,
                   "the weight must have %d axes, not shape %s", rank + 2, gr_shape_text(weight)) &&
        GR_REQUIRE(x->rank == weight->rank || x->rank == weight->rank - 1,
                   "a weight of shape %s needs an input of batch x %s%d spatial axes%s, not %s",
                   gr_shape_text(weight), a->channels_last ? "" : "channels x ", weight->rank - 2,
                   a->channels_last ? " x channels" : "", gr_shape_text(x)) &&
        check_channels(c))
        gr_return_spatial(c, weight->rank - 2, convolved);
}

static void conv_transpose(gr_call *c, int rank) {
    ((conv_attrs *)c->attrs)->transposed = true;
    conv(c, rank);
}

#define CONV_PARAMS                                                                                \
    GR_INPUT(x, TENSOR), GR_INPUT(weight, TENSOR), GR_INPUT(bias, TENSOR, .optional = true),       \
        GR_OPTION(conv_attrs, stride, INTS),                                                       \
        GR_OPTION(conv_attrs, padding, INTS, GR_PADDING_WORDS),                                    \
        GR_OPTION(conv_attrs, dilation, INTS), GR_OPTION(conv_attrs, groups, INT, .fallback = 1),  \
        GR_OPTION(conv_attrs, flip, BOOL), GR_OPTION(conv_attrs, channels_last, BOOL)

GR_SPATIAL_OPS(conv, "Convolves batch x channels x space with outputs x channels/groups x kernel.",
               GR_PARAMS(CONV_PARAMS,
                         GR_OPTION(conv_attrs, padding_mode, CHOICE,
                                   GR_CHOICES("zeros", "reflect", "replicate", "circular"))),
               .attrs_size = sizeof(conv_attrs), .autocast = GR_LOW_PRECISION);
GR_SPATIAL_OPS(
    conv_transpose,
    "The adjoint of conv, which enlarges. The weight is channels x outputs/groups x kernel.",
    GR_PARAMS(CONV_PARAMS, GR_OPTION(conv_attrs, output_padding, INTS)),
    .attrs_size = sizeof(conv_attrs), .autocast = GR_LOW_PRECISION);

/* ---- For models that are known to apply a ReLU next ---- */

/* A plan makes this fusion itself, and the fused ops have no gradient and no rule for vmap. */
static bool may_fuse(gr_tensors in) {
    for (int i = 0; i < in.count; i++) {
        const gr_tensor *x = in.at[i];
        if (x && (x->dtype != GR_FLOAT32 || x->device != GR_CPU || x->n_mapped)) return false;
    }
    return !gr_wants_grad(in) && !gr_tracing() && !gr_current_context()->recorder &&
           gr_autocast() == GR_NO_DTYPE;
}

gr_tensor *gr_fused_conv_relu(gr_tensor *x, gr_tensor *weight, gr_tensor *bias, gr_tensor *addend,
                              const gr_window_spec *spec, int64_t groups) {
    gr_tensors in = GR_TENSORS(x, weight, bias, addend);
    gr_conv_attrs a = {.groups = groups};
    if (gr_failed() || x->rank != weight->rank || x->rank < 3 || !may_fuse(in)) return NULL;
    if (!check_channels(&(gr_call){.in = in.at, .attrs = &(conv_attrs){.groups = groups}}) ||
        !gr_fit_window(&a.window, spec, x, x->rank - 2))
        return gr_poison();
    if (!addend) return GR_APPLY(convolve_then_relu, &a, x, weight, bias);
    bool fits = gr_has_shape(
        addend, gr_spatial_shape(x->shape[0], weight->shape[0], a.window.out, a.window.rank));
    return fits ? GR_APPLY(convolve_then_add_then_relu, &a, x, weight, bias, addend) : NULL;
}
