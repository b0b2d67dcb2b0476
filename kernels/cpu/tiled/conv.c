/* Convolution and its input's gradient: by Winograd where it is faster, or as implicit GEMMs. */
#include "kernels/cpu/tiled/implicit_gemm.h"
#include "kernels/cpu/tiled/micro_kernel.h"
#include "kernels/cpu/tiled/winograd.h"

/* The workspace holds the packed weights, two tables of int64 offsets, and the padded input. */
static int64_t floats_before_padded(const gr_launch *k, int64_t *packed) {
    const gr_conv_attrs *a = k->attrs;
    int64_t taps = gr_product_of(a->window.size, a->window.rank);
    *packed = taps * k->in[0]->shape[1] * gr_panel_width(k->out[0]->shape[1] / a->groups);
    return gr_round_up(*packed + 2 * taps * (1 + k->in[0]->shape[1]), LANES);
}

static gr_kernel_needs needs_of(const gr_launch *k, gr_padded padded, bool reversed) {
    int64_t packed;
    if (gr_count(k->in[1]) == 0) return (gr_kernel_needs){.refusal = "there are no weights"};
    gr_winograd w;
    double space =
        gr_winograd_applies(&w, k, k->in[1], reversed) ? (double)gr_winograd_space(&w) : 0;
    return gr_needs_floats(fmax(space, (double)floats_before_padded(k, &packed) + padded.floats));
}

static gr_implicit_gemm begin_gemm(const gr_launch *k, gr_padded *padded) {
    const gr_conv_attrs *a = k->attrs;
    int64_t packed;
    float *space = k->workspace;
    gr_fill_padded(padded, k, space + floats_before_padded(k, &packed));
    gr_implicit_gemm s = {k,
                          padded->data,
                          .groups = a->groups,
                          .channels = k->in[0]->shape[1] / a->groups,
                          .columns = k->out[0]->shape[1] / a->groups,
                          .group_step = gr_count(k->in[1]) / a->groups,
                          .packed = space,
                          .places = (int64_t *)(space + packed)};
    s.depths = s.places + gr_product_of(a->window.size, a->window.rank);
    gr_grid_add_axis(&s.from, k->out[0]->shape[0], padded->image_step);
    gr_grid_add_axis(&s.to, k->out[0]->shape[0], k->out[0]->stride[0]);
    return s;
}

static const gr_window *window_of(const gr_launch *k) {
    return &((const gr_conv_attrs *)k->attrs)->window;
}

/* ---- (x, weight, bias) to y ---- */

static gr_kernel_needs prepare_convolve(const gr_launch *k) {
    return needs_of(k, gr_padded_for(k->in[0], window_of(k)), false);
}

static void convolve(const gr_launch *k) {
    const gr_window *w = window_of(k);
    const float *bias = k->in[2] ? k->in[2]->data : NULL;
    gr_winograd fast;
    bool tries_winograd = gr_winograd_applies(&fast, k, k->in[1], false);
    if (tries_winograd && gr_winograd_convolve(&fast, bias)) return;
    gr_padded padded = gr_padded_for(k->in[0], w);
    gr_implicit_gemm s = begin_gemm(k, &padded);
    s.bias = bias;
    s.forward = true;
    s.in_one_run = tries_winograd;
    s.channel_step = gr_product_of(w->size, w->rank);
    s.column_step = s.channels * s.channel_step;
    for (int i = 0; i < w->rank; i++) {
        gr_grid_add_axis(&s.from, w->out[i], w->stride[i] * padded.step[i]);
        gr_grid_add_axis(&s.to, w->out[i], k->out[0]->stride[2 + i]);
        gr_grid_add_axis(&s.taps, w->size[i], w->dilation[i] * padded.step[i]);
    }
    gr_grid_add_axis(&s.weight_taps, s.channel_step, 1);
    gr_run_implicit_gemm(&s);
}

GR_KERNELS_WITH_ADD(convolve, convolve, prepare_convolve, .flushes = true);
GR_KERNELS_WITH_RELU(convolve, convolve, prepare_convolve, .flushes = true);

/* ---- (g, weight) to the gradient of x ----
 *
 * Along an axis, tap t links input p to output (p + before - t dilation) / stride, if that is
 * whole. Inputs a stride apart share their taps, so each such phase is a dense convolution of g
 * with those taps reversed, and the only zeros multiplied are those of the border. Those would turn
 * an infinite weight into NaN, so if there is one, each input is a phase alone and skips them. */

static int64_t farthest_back(const gr_window *w, int i) {
    return (w->size[i] - 1) * w->dilation[i] / w->stride[i];
}

static gr_padded padded_gradient(const gr_launch *k) {
    const gr_window *w = window_of(k);
    int64_t size[GR_MAX_SPATIAL] = {0}, before[GR_MAX_SPATIAL] = {0};
    for (int i = 0; i < w->rank; i++) {
        before[i] = farthest_back(w, i) - w->before[i] / w->stride[i];
        size[i] = before[i] + (w->in[i] - 1 + w->before[i]) / w->stride[i] + 1;
    }
    return gr_padded_to(k->in[0], size, before);
}

/* Adds spatial axis i for the phase whose first input is `first`. */
static void add_phase_axis(gr_implicit_gemm *s, const gr_padded *padded, int i, int64_t first,
                           bool alone) {
    const gr_window *w = window_of(s->k);
    int64_t stride = w->stride[i], reach = first + w->before[i], spacing = 1, last = w->size[i] - 1;
    while (spacing < w->size[i] && spacing * w->dilation[i] % stride != 0) spacing++;
    while (last >= 0 && (reach - last * w->dilation[i]) % stride != 0) last--;
    while (alone && last >= 0 && last * w->dilation[i] > reach) last -= spacing;
    int64_t pixels = alone ? 1 : gr_ceil_div(w->in[i] - first, stride),
            taps = last < 0 ? 0 : last / spacing + 1;
    while (alone && taps > 0 &&
           (reach - (last - (taps - 1) * spacing) * w->dilation[i]) / stride >= w->out[i])
        taps--;
    int64_t out_step = s->k->out[0]->stride[2 + i],
            filter_step = gr_product_of(w->size + i + 1, w->rank - i - 1);

    s->to.start += first * out_step;
    gr_grid_add_axis(&s->to, pixels, stride * out_step);
    if (taps > 0)
        s->from.start +=
            ((reach - last * w->dilation[i]) / stride + padded->before[i]) * padded->step[i];
    gr_grid_add_axis(&s->from, pixels, padded->step[i]);
    gr_grid_add_axis(&s->taps, taps, spacing * w->dilation[i] / stride * padded->step[i]);
    s->weight_taps.start += last * filter_step;
    gr_grid_add_axis(&s->weight_taps, taps, -spacing * filter_step);
}

static bool all_finite(const gr_view *weight) {
    const float *values = weight->data;
    int32_t nonfinite = 0; /* a loop with no exit vectorises */
    for (int64_t i = 0, count = gr_count(weight); i < count; i++)
        nonfinite |= !(fabsf(values[i]) < INFINITY);
    return !nonfinite;
}

static gr_kernel_needs prepare_input_grad(const gr_launch *k) {
    return needs_of(k, padded_gradient(k), true);
}

static void input_grad(const gr_launch *k) {
    const gr_window *w = window_of(k);
    gr_winograd fast;
    bool tries_winograd = gr_winograd_applies(&fast, k, k->in[1], true);
    if (tries_winograd && gr_winograd_convolve(&fast, NULL)) return;
    gr_padded padded = padded_gradient(k);
    gr_implicit_gemm common = begin_gemm(k, &padded);
    common.in_one_run = tries_winograd;
    common.column_step = gr_product_of(w->size, w->rank);
    common.channel_step = common.columns * common.column_step;
    int64_t phases[GR_MAX_SPATIAL] = {0};
    bool alone = padded.data != k->in[0]->data && !all_finite(k->in[1]);
    for (int i = 0; i < w->rank; i++) phases[i] = alone ? w->in[i] : gr_min(w->stride[i], w->in[i]);
    for (int64_t phase = 0; phase < gr_product_of(phases, w->rank) && !gr_interrupted(k); phase++) {
        gr_implicit_gemm s = common;
        for (int64_t i = 0, rest = phase; i < w->rank; rest /= phases[i++])
            add_phase_axis(&s, &padded, (int)i, rest % phases[i], alone);
        gr_run_implicit_gemm(&s);
    }
}

GR_KERNELS_WITH_ADD(convolve_input_grad, input_grad, prepare_input_grad, .flushes = true);
GR_KERNELS_WITH_RELU_GRAD(convolve_input_grad, input_grad, prepare_input_grad, .flushes = true);
