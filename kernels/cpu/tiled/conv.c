/* Convolution and its input gradient, as implicit products.
 *
 * Both are sweeps: each pixel of the result is a row of A, made of the channels under each
 * tap, against the weights packed in the same order. */
#include "kernels/cpu/matrices.h"
#include "kernels/cpu/tiled/image.h"
#include "kernels/cpu/tiled/panel.h"

enum { PIXELS = 96 }; /* rows of A that pass over all the weights together */

typedef struct sweep {
    const gr_launch *k;
    const float *source, *bias;
    gr_grid from, to;          /* each result pixel's place in the source and in the result */
    gr_grid taps, weight_taps; /* each tap's offset from there, and its place in a filter */
    int64_t groups, channels, columns; /* the last two for one group: read, and written */
    int64_t channel_step, column_step, group_step; /* in the weight */
    /* In the workspace: */
    float *packed;
    int64_t *depths, *places;
    int64_t pixels; /* in one item of work */
} sweep;

static int64_t packed_group_size(const sweep *s) {
    return gr_grid_count(&s->taps) * s->channels * gr_panel_width(s->columns);
}

static void pack_part(void *context, gr_part part) {
    const sweep *s = context;
    int64_t taps = gr_grid_count(&s->taps), panels = gr_ceil_div(s->columns, PANEL);
    for (gr_range tasks = gr_share(s->groups * panels, 1, part); tasks.begin < tasks.end;
         tasks.begin++) {
        int64_t group = tasks.begin / panels, first = tasks.begin % panels * PANEL;
        int64_t columns = gr_min(PANEL, s->columns - first), width = gr_panel_width(columns);
        const float *weight =
            (const float *)s->k->in[1]->data + group * s->group_step + first * s->column_step;
        float *packed = s->packed + group * packed_group_size(s) + first * taps * s->channels;
        for (int64_t channel = 0; channel < s->channels; channel++) {
            for (int64_t tap = 0; tap < taps; tap++) {
                const float *from = weight + channel * s->channel_step + s->places[tap];
                float *to = packed + (tap * s->channels + channel) * width;
                for (int64_t j = 0; j < columns; j++) to[j] = from[j * s->column_step];
                for (int64_t j = columns; j < width; j++) to[j] = 0;
            }
        }
    }
}

static void sweep_pixels(void *context, int64_t item, int part) {
    (void)part;
    const sweep *s = context;
    int64_t a_rows[PIXELS], c_rows[PIXELS], pixel = item * s->pixels;
    gr_panel p = {.rows = gr_min(s->pixels, gr_grid_count(&s->to) - pixel),
                  .depth = gr_grid_count(&s->taps) * s->channels,
                  .a_rows = a_rows,
                  .a_depths = s->depths,
                  .c_rows = c_rows};
    gr_grid_offsets(&s->from, pixel, p.rows, a_rows);
    gr_grid_offsets(&s->to, pixel, p.rows, c_rows);
    for (int64_t group = 0; group < s->groups && !gr_abandoned(s->k); group++) {
        for (int64_t first = 0; first < s->columns; first += PANEL) {
            p.columns = gr_min(PANEL, s->columns - first);
            p.a = s->source + group * s->channels;
            p.b = s->packed + group * packed_group_size(s) + first * p.depth;
            p.c = (float *)s->k->out[0]->data + group * s->columns + first;
            p.bias = s->bias ? s->bias + group * s->columns + first : NULL;
            gr_set_epilogue(&p, s->k);
            gr_multiply_panel(&p);
        }
    }
}

static void run_sweep(sweep *s) {
    int64_t taps = gr_grid_count(&s->taps), weights = s->groups * packed_group_size(s);
    gr_grid depths = s->taps;
    gr_grid_add_axis(&depths, s->channels, 1);
    gr_grid_offsets(&depths, 0, taps * s->channels, s->depths);
    gr_grid_offsets(&s->weight_taps, 0, taps, s->places);
    gr_parallel(gr_parts(s->k, 4 * weights), pack_part, s);
    int64_t pixels = gr_grid_count(&s->to);
    int parts = gr_product_parts(s->k, (double)pixels * (double)weights);
    s->pixels = gr_min(PIXELS, gr_ceil_div(pixels, parts));
    gr_parallel_items(parts, gr_ceil_div(pixels, s->pixels), sweep_pixels, s);
}

/* The workspace holds the packed weights, two tables of offsets, and the frame. */
static int64_t floats_before_frame(const gr_launch *k, int64_t *packed) {
    const gr_conv_attrs *a = k->attrs;
    int64_t taps = gr_product_of(a->window.size, a->window.rank);
    *packed = taps * k->in[0]->shape[1] * gr_panel_width(k->out[0]->shape[1] / a->groups);
    return gr_round_up(*packed + 2 * taps * (1 + k->in[0]->shape[1]), LANES);
}

static gr_plan plan_sweep(const gr_launch *k, gr_frame frame) {
    int64_t packed;
    if (gr_count(k->in[1]) == 0) return (gr_plan){.refusal = "there are no weights"};
    return gr_plan_floats((double)floats_before_frame(k, &packed) + frame.floats);
}

static sweep begin_sweep(const gr_launch *k, gr_frame *frame) {
    const gr_conv_attrs *a = k->attrs;
    int64_t packed;
    float *space = k->workspace;
    gr_frame_fill(frame, k, space + floats_before_frame(k, &packed));
    sweep s = {k,
               frame->data,
               .groups = a->groups,
               .channels = k->in[0]->shape[1] / a->groups,
               .columns = k->out[0]->shape[1] / a->groups,
               .group_step = gr_count(k->in[1]) / a->groups,
               .packed = space,
               .places = (int64_t *)(space + packed)};
    s.depths = s.places + gr_product_of(a->window.size, a->window.rank);
    gr_grid_add_axis(&s.from, k->out[0]->shape[0], frame->image_step);
    gr_grid_add_axis(&s.to, k->out[0]->shape[0], k->out[0]->stride[0]);
    return s;
}

static const gr_window *window_of(const gr_launch *k) {
    return &((const gr_conv_attrs *)k->attrs)->window;
}

/* ---- (x, weight, bias) to y ---- */

static gr_plan prepare_convolve(const gr_launch *k) {
    return plan_sweep(k, gr_frame_for(k->in[0], window_of(k)));
}

static void convolve(const gr_launch *k) {
    const gr_window *w = window_of(k);
    gr_frame frame = gr_frame_for(k->in[0], w);
    sweep s = begin_sweep(k, &frame);
    s.bias = k->in[2] ? k->in[2]->data : NULL;
    s.channel_step = gr_product_of(w->size, w->rank);
    s.column_step = s.channels * s.channel_step;
    for (int i = 0; i < w->rank; i++) {
        gr_grid_add_axis(&s.from, w->out[i], w->stride[i] * frame.step[i]);
        gr_grid_add_axis(&s.to, w->out[i], k->out[0]->stride[2 + i]);
        gr_grid_add_axis(&s.taps, w->size[i], w->dilation[i] * frame.step[i]);
    }
    gr_grid_add_axis(&s.weight_taps, s.channel_step, 1);
    run_sweep(&s);
}

GR_KERNELS_WITH_ADD(convolve, convolve, prepare_convolve);
GR_KERNELS_WITH_RELU(convolve, convolve, prepare_convolve);

/* ---- (g, weight) to the gradient of x ----
 *
 * Along an axis, tap t links input p to output (p + before - t dilation) / stride, if that is
 * whole. Inputs a stride apart share their taps, so each such phase is a dense sweep over g with
 * those taps reversed, and no multiply-add is spent on a zero. */

static int64_t farthest_back(const gr_window *w, int i) {
    return (w->size[i] - 1) * w->dilation[i] / w->stride[i];
}

static gr_frame frame_for_gradient(const gr_launch *k) {
    const gr_window *w = window_of(k);
    int64_t size[GR_MAX_SPATIAL] = {0}, before[GR_MAX_SPATIAL] = {0};
    for (int i = 0; i < w->rank; i++) {
        before[i] = farthest_back(w, i) - w->before[i] / w->stride[i];
        size[i] = before[i] + (w->in[i] - 1 + w->before[i]) / w->stride[i] + 1;
    }
    return gr_frame_around(k->in[0], size, before);
}

/* Adds spatial axis i for the phase whose first input is `first`. */
static void add_phase_axis(sweep *s, const gr_frame *frame, int i, int64_t first) {
    const gr_window *w = window_of(s->k);
    int64_t stride = w->stride[i], reach = first + w->before[i], spacing = 1, last = w->size[i] - 1;
    while (spacing < w->size[i] && spacing * w->dilation[i] % stride != 0) spacing++;
    while (last >= 0 && (reach - last * w->dilation[i]) % stride != 0) last--;
    int64_t pixels = gr_ceil_div(w->in[i] - first, stride),
            taps = last < 0 ? 0 : last / spacing + 1;
    int64_t out_step = s->k->out[0]->stride[2 + i],
            filter_step = gr_product_of(w->size + i + 1, w->rank - i - 1);

    s->to.start += first * out_step;
    gr_grid_add_axis(&s->to, pixels, stride * out_step);
    if (taps > 0)
        s->from.start +=
            ((reach - last * w->dilation[i]) / stride + frame->before[i]) * frame->step[i];
    gr_grid_add_axis(&s->from, pixels, frame->step[i]);
    gr_grid_add_axis(&s->taps, taps, spacing * w->dilation[i] / stride * frame->step[i]);
    s->weight_taps.start += last * filter_step;
    gr_grid_add_axis(&s->weight_taps, taps, -spacing * filter_step);
}

static gr_plan prepare_input_grad(const gr_launch *k) {
    return plan_sweep(k, frame_for_gradient(k));
}

static void input_grad(const gr_launch *k) {
    const gr_window *w = window_of(k);
    gr_frame frame = frame_for_gradient(k);
    sweep common = begin_sweep(k, &frame);
    common.column_step = gr_product_of(w->size, w->rank);
    common.channel_step = common.columns * common.column_step;
    int64_t phases[GR_MAX_SPATIAL] = {0};
    for (int i = 0; i < w->rank; i++) phases[i] = gr_min(w->stride[i], w->in[i]);
    for (int64_t phase = 0; phase < gr_product_of(phases, w->rank); phase++) {
        sweep s = common;
        for (int64_t i = 0, rest = phase; i < w->rank; rest /= phases[i++])
            add_phase_axis(&s, &frame, (int)i, rest % phases[i]);
        run_sweep(&s);
    }
}

GR_KERNELS_WITH_ADD(convolve_input_grad, input_grad, prepare_input_grad);
GR_KERNELS_WITH_GATE(convolve_input_grad, input_grad, prepare_input_grad);
