/* The weight gradient of a convolution, from (g, x), as an implicit GEMM.
 *
 * Here a row of A is one tap of one input channel, read along the pixels, and B is g. So tiles are
 * full even for an input of one or three channels. Parts share out the pixels, each with its own
 * sums, which are then added in order. */
#include "kernels/cpu/matrices.h"
#include "kernels/cpu/tiled/micro_kernel.h"
#include "kernels/cpu/tiled/padding.h"
#include "kernels/cpu/tiled/winograd.h"

enum { PIXELS = 192, DEPTHWISE_PIXELS = 16 }; /* the depth of one GEMM */

enum { RUN = 8, COPIED_ROWS = 48, COPY_SIZE = COPIED_ROWS * (PIXELS + 2) };

typedef struct job {
    const gr_launch *k;
    gr_padded padded;
    gr_grid windows;                               /* where each starts in the padded input */
    int64_t groups, taps, channels, columns, rows; /* the last three for one group */
    int parts, pixel_parts, row_parts;
    bool copies;
    int64_t sums_size, packed_size; /* in floats, for one part */
    /* In the workspace: */
    float *sums, *packed;
    int64_t *a_rows, *c_rows;
} job;

/* Multiplies some rows from a compact copy, made of runs of channels. */
static void multiply_copy(gr_micro_gemm p, float *copy) {
    int64_t a_rows[COPIED_ROWS], a_depths[PIXELS];
    for (int64_t d = 0; d < p.depth; d++) a_depths[d] = d * RUN;
    for (int64_t i = 0; i < p.rows; i++) a_rows[i] = (i - i % RUN) * (PIXELS + 2) + i % RUN;
    for (int64_t d = 0; d < p.depth; d++)
        for (int64_t i = 0; i < p.rows; i += RUN)
            memcpy(copy + a_rows[i] + d * RUN, p.a + p.a_rows[i] + p.a_depths[d],
                   RUN * sizeof(float));
    p.a = copy, p.a_rows = a_rows, p.a_depths = a_depths;
    gr_micro_kernel(&p);
}

static void add_pixels(const job *j, gr_micro_gemm p, const float *g, float *sums, float *packed) {
    int64_t rows = p.rows, outputs = j->groups * j->columns;
    p.columns = j->columns;
    p.b = packed + COPY_SIZE;
    for (int64_t group = 0; group < j->groups && !gr_interrupted(j->k); group++) {
        gr_pack(packed + COPY_SIZE, g + group * j->columns, outputs, 1, p.depth, j->columns);
        p.a = j->padded.data + group * j->channels;
        p.c = sums + group * j->columns;
        if (!j->copies) gr_micro_kernel(&p);
        for (int64_t first = 0; j->copies && first < rows; first += COPIED_ROWS) {
            gr_micro_gemm some = p;
            some.rows = gr_min(COPIED_ROWS, rows - first);
            some.a_rows += first, some.c_rows += first;
            multiply_copy(some, packed);
        }
    }
}

/* For a depthwise convolution: `count` taps share each load of g. */
GR_INLINE void add_taps(const job *j, const gr_micro_gemm *p, int64_t first, int count,
                        const float *g, float *sums) {
    EACH_VECTOR(0, j->groups, {
        vec totals[8] = {0};
        for (int64_t pixel = 0; pixel < p->depth; pixel++) {
            vec factor = vec_load_upto(g + pixel * j->groups + c, left);
            const float *x = j->padded.data + p->a_depths[pixel] + c;
            UNROLLED for (int i = 0; i < count; i++) totals[i] =
                vec_fma(vec_load_upto(x + p->a_rows[first + i], left), factor, totals[i]);
        }
        UNROLLED for (int i = 0; i < count; i++) {
            float *to = sums + p->c_rows[first + i] + c;
            vec_store_upto(to, p->accumulate ? totals[i] + vec_load_upto(to, left) : totals[i],
                           left);
        }
    });
}

static void add_depthwise(const job *j, const gr_micro_gemm *p, const float *g, float *sums) {
    int64_t tap = 0;
    for (; tap + 5 <= p->rows; tap += 5) add_taps(j, p, tap, 5, g, sums);
    if (p->rows - tap == 4) add_taps(j, p, tap, 4, g, sums);
    else
        for (; tap < p->rows; tap++) add_taps(j, p, tap, 1, g, sums);
}

static void sum_share(void *context, int64_t item, int part) {
    const job *j = context;
    int share = (int)item / j->row_parts;
    gr_range rows = gr_share(j->rows, j->copies ? RUN : TILE_ROWS,
                             (gr_part){(int)item % j->row_parts, j->row_parts});
    gr_range pixels = gr_share(gr_grid_count(&j->windows), 1, (gr_part){share, j->pixel_parts});
    int64_t a_depths[PIXELS], outputs = j->groups * j->columns;
    gr_micro_gemm p = {.rows = rows.end - rows.begin,
                       .a_rows = j->a_rows + rows.begin,
                       .a_depths = a_depths,
                       .c_rows = j->c_rows + rows.begin};
    bool depthwise = gr_is_depthwise(j->groups, j->channels, j->columns);
    int64_t most = depthwise ? DEPTHWISE_PIXELS : PIXELS;
    float *sums = j->sums + share * j->sums_size;
    for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel += most, p.accumulate = true) {
        const float *g = (const float *)j->k->in[0]->data + pixel * outputs;
        p.depth = gr_min(most, pixels.end - pixel);
        gr_grid_offsets(&j->windows, pixel, p.depth, a_depths);
        if (depthwise) add_depthwise(j, &p, g, sums);
        else add_pixels(j, p, g, sums, j->packed + part * j->packed_size);
    }
}

/* The sums are taps x channels x outputs; the gradient is the reverse. */
static void finish_part(void *context, gr_part part) {
    const job *j = context;
    float *out = j->k->out[0]->data;
    int64_t outputs = j->groups * j->columns;
    gr_range share = gr_share(outputs, LANES, part);
    for (int64_t first = share.begin; first < share.end; first += LANES) {
        for (int64_t channel = 0; channel < j->channels; channel++) {
            for (int64_t tap = 0; tap < j->taps; tap++) {
                const float *sums = j->sums + (tap * j->channels + channel) * outputs + first;
                vec total = {0};
                for (int i = 0; i < j->pixel_parts; i++)
                    total += vec_load_upto(sums + i * j->sums_size, outputs - first);
                for (int64_t i = 0; i < gr_min(LANES, outputs - first); i++)
                    out[(first + i) * j->rows + channel * j->taps + tap] = total[i];
            }
        }
    }
}

static job job_for(const gr_launch *k) {
    const gr_conv_attrs *a = k->attrs;
    const gr_window *w = &a->window;
    job j = {k,
             gr_padded_for(k->in[1], w),
             .groups = a->groups,
             .taps = gr_product_of(w->size, w->rank),
             .channels = k->out[0]->shape[1],
             .columns = k->out[0]->shape[0] / a->groups};
    gr_grid_add_axis(&j.windows, k->in[0]->shape[0], j.padded.image_step);
    for (int i = 0; i < w->rank; i++)
        gr_grid_add_axis(&j.windows, w->out[i], w->stride[i] * j.padded.step[i]);
    j.rows = j.taps * j.channels;
    j.sums_size = gr_partial_size(k);
    j.packed_size = COPY_SIZE + PIXELS * gr_round_up(j.columns, PANEL);
    /* Windows that lie half a page apart, or any multiple of that, collide in the cache. */
    j.copies = j.channels % RUN == 0 && j.windows.step[w->rank] % 512 == 0 && j.columns > PANEL;

    /* Separate sums pay only for a part with many pixels; the threads beyond share out rows. */
    int64_t pixels = gr_grid_count(&j.windows);
    int parts =
        gr_gemm_parts(k, (double)pixels * (double)j.sums_size * (j.columns < LANES ? 4 : 1));
    j.pixel_parts = (int)gr_max(1, gr_min(parts, pixels / (4L * PIXELS)));
    j.row_parts = parts / j.pixel_parts;
    j.parts = j.pixel_parts * j.row_parts;
    /* More shares than parts balance the threads' loads. */
    if (parts > 1)
        j.pixel_parts *=
            (int)gr_max(1, gr_min(GR_ITEMS_PER_PART, pixels / j.pixel_parts / (4L * PIXELS)));
    return j;
}

static int64_t floats_before_tables(const job *j) {
    return j->pixel_parts * j->sums_size + j->parts * j->packed_size;
}

/* Two offsets for each row, of two floats each. */
static int64_t floats_in_tables(const job *j) { return gr_round_up(4 * j->rows, LANES); }

static gr_kernel_needs prepare(const gr_launch *k) {
    job j = job_for(k);
    if (k->in[0]->shape[0] == 0) return (gr_kernel_needs){.refusal = "the batch is empty"};
    gr_winograd w;
    double space =
        gr_winograd_applies(&w, k, k->out[0], false) ? (double)gr_winograd_weight_space(&w) : 0;
    int64_t plain = floats_before_tables(&j) + floats_in_tables(&j);
    return gr_needs_floats(fmax(space, (double)plain + j.padded.floats));
}

static void sum_directly(job j) {
    const gr_launch *k = j.k;
    const gr_window *w = &((const gr_conv_attrs *)k->attrs)->window;
    j.packed = j.sums + j.pixel_parts * j.sums_size;
    j.a_rows = (int64_t *)(j.sums + floats_before_tables(&j));
    j.c_rows = j.a_rows + j.rows;
    gr_fill_padded(&j.padded, k, (float *)j.a_rows + floats_in_tables(&j));

    gr_grid rows = {0};
    for (int i = 0; i < w->rank; i++)
        gr_grid_add_axis(&rows, w->size[i], w->dilation[i] * j.padded.step[i]);
    gr_grid_add_axis(&rows, j.channels, 1);
    gr_grid_offsets(&rows, 0, j.rows, j.a_rows);
    for (int64_t i = 0; i < j.rows; i++) j.c_rows[i] = i * j.groups * j.columns;

    gr_parallel_items(j.parts, (int64_t)j.pixel_parts * j.row_parts, sum_share, &j);
}

static void weight_grad(const gr_launch *k) {
    job j = job_for(k);
    j.sums = k->workspace;
    gr_winograd fast;
    int partials;
    if (gr_winograd_applies(&fast, k, k->out[0], false) &&
        gr_winograd_weight_grad(&fast, &partials))
        j.pixel_parts = partials;
    else sum_directly(j);
    gr_parallel(gr_parts(k, 4 * j.sums_size), finish_part, &j);
}

GR_CPU_KERNEL(convolve_weight_grad, GR_ONLY(GR_FLOAT32), weight_grad, prepare, .flushes = true);
