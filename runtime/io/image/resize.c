/* Resizing with antialiasing, and cropping the centre.
 *
 * A filter, widened when it shrinks, runs along the rows and then down the columns. Bytes come out
 * as Pillow's do, which pretrained models saw: the weights have 22 bits, and each pass rounds. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/parallel.h"
#include "runtime/core/tracing.h"
#include "runtime/io/image/image.h"
#include "runtime/ops/ops.h"

enum { WEIGHT_BITS = 22, HALF = 1 << (WEIGHT_BITS - 1), ROWS_AT_ONCE = 4, COLUMNS_AT_ONCE = 256 };

/* `from` samples become `to`. Of those, `count` are kept from `first`; any outside are zero. */
typedef struct axis {
    int64_t from, to, first, count;
} axis;

/* As torchvision: an odd margin is halved towards the even number. */
static int64_t centred(int64_t size, int64_t count) {
    return count > size ? -((count - size) / 2) : llrint((double)(size - count) / 2);
}

static bool find_axes(const gr_resize_crop *f, const int64_t from[2], axis axes[2]) {
    double shorter = (double)gr_min(from[0], from[1]);
    for (int i = 0; i < 2; i++) {
        double scaled = fmin((double)f->size[0] * (double)from[i] / shorter, 0x1p53);
        int64_t to = f->size[1] ? f->size[i] : f->size[0] ? (int64_t)scaled : from[i];
        int64_t count = f->crop[i] ? f->crop[i] : to;
        axes[i] = (axis){from[i], to, centred(to, count), count};
    }
    return gr_check_pixels(axes[0].count, axes[1].count);
}

/* A triangle, or Keys's cubic with a = -1/2. */
static double filter(double x, bool bicubic) {
    x = fabs(x);
    if (!bicubic) return x < 1 ? 1 - x : 0;
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/* The input samples that make one output sample. */
typedef struct span {
    int64_t first, count;
    double centre, narrowing, total;
    bool bicubic;
} span;

static double weight_of(const span *s, int64_t tap) {
    return filter(((double)(s->first + tap) - s->centre + 0.5) * s->narrowing, s->bicubic) /
           s->total;
}

static double reach_of(axis a, bool bicubic) {
    return (bicubic ? 2 : 1) * fmax((double)a.from / (double)a.to, 1);
}

static span span_of(axis a, int64_t kept, bool bicubic) {
    int64_t place = a.first + kept;
    if (place < 0 || place >= a.to) return (span){0};
    double scale = (double)a.from / (double)a.to, reach = reach_of(a, bicubic), total = 0;
    span s = {0, 0, ((double)place + 0.5) * scale, 1 / fmax(scale, 1), 1, bicubic};
    s.first = gr_max((int64_t)(s.centre - reach + 0.5), 0);
    s.count = gr_min((int64_t)(s.centre + reach + 0.5), a.from) - s.first;
    for (int64_t tap = 0; tap < s.count; tap++) total += weight_of(&s, tap);
    s.total = total;
    return s;
}

/* For each output sample, `pitch` numbers: its span's first and count, and the weights. */
typedef struct taps {
    int64_t from, count, pitch;
    int32_t *table;
} taps;
enum { FIRST, COUNT, WEIGHTS };

static taps taps_for(axis a, bool bicubic) {
    taps t = {a.from, a.count, WEIGHTS + 2 * (int64_t)ceil(reach_of(a, bicubic)) + 1};
    size_t bytes = (size_t)(t.count * t.pitch) * sizeof *t.table;
    if (!(t.table = malloc(bytes))) return gr_fail_memory(bytes), t;
    for (int64_t i = 0; i < t.count; i++) {
        span s = span_of(a, i, bicubic);
        int32_t *entry = t.table + i * t.pitch;
        entry[FIRST] = (int32_t)s.first, entry[COUNT] = (int32_t)s.count;
        for (int64_t tap = 0; tap < s.count; tap++)
            entry[WEIGHTS + tap] = (int32_t)lround(ldexp(weight_of(&s, tap), WEIGHT_BITS));
    }
    return t;
}

static inline uint8_t to_byte(int32_t sum) {
    sum = (sum + HALF) >> WEIGHT_BITS;
    return (uint8_t)(sum < 0 ? 0 : sum > 255 ? 255 : sum);
}

/* A span is too short for vectors, but several rows can share its loop and its weights. */
static inline void filter_rows(const uint8_t *in, uint8_t *out, taps t, int rows) {
    for (int64_t x = 0; x < t.count; x++) {
        const int32_t *entry = t.table + x * t.pitch;
        int32_t sums[ROWS_AT_ONCE] = {0};
        for (int64_t tap = 0; tap < entry[COUNT]; tap++)
            for (int y = 0; y < rows; y++)
                sums[y] += in[y * t.from + entry[FIRST] + tap] * entry[WEIGHTS + tap];
        for (int y = 0; y < rows; y++) out[y * t.count + x] = to_byte(sums[y]);
    }
}

static void mix_rows(const uint8_t *in, uint8_t *out, int64_t width, const int32_t *entry) {
    for (int64_t start = 0; start < width; start += COLUMNS_AT_ONCE) {
        int64_t count = gr_min(COLUMNS_AT_ONCE, width - start);
        int32_t sums[COLUMNS_AT_ONCE] = {0};
        for (int tap = 0; tap < entry[COUNT]; tap++) {
            const uint8_t *row = in + (entry[FIRST] + tap) * width + start;
            for (int64_t x = 0; x < count; x++) sums[x] += row[x] * entry[WEIGHTS + tap];
        }
        for (int64_t x = 0; x < count; x++) out[start + x] = to_byte(sums[x]);
    }
}

typedef struct byte_job {
    const uint8_t *in;
    uint8_t *out, *between; /* one plane of filtered rows for each part */
    taps down, across;
} byte_job;

static void resize_plane(void *context, int64_t plane, int part) {
    const byte_job *job = context;
    int64_t height = job->down.from, width = job->across.count, filtered = 0;
    const uint8_t *in = job->in + plane * height * job->across.from;
    uint8_t *between = job->between + part * height * width;
    for (int64_t y = 0; y < job->down.count; y++) {
        const int32_t *entry = job->down.table + y * job->down.pitch;
        for (filtered = gr_max(filtered, entry[FIRST]); filtered < entry[FIRST] + entry[COUNT];) {
            const uint8_t *row = in + filtered * job->across.from;
            bool several = filtered + ROWS_AT_ONCE <= height;
            if (several) filter_rows(row, between + filtered * width, job->across, ROWS_AT_ONCE);
            else filter_rows(row, between + filtered * width, job->across, 1);
            filtered += several ? ROWS_AT_ONCE : 1;
        }
        mix_rows(between, job->out + (plane * job->down.count + y) * width, width, entry);
    }
}

static void resize_bytes(const void *in, void *out, int64_t planes, const axis axes[2],
                         bool bicubic, int threads) {
    if (!gr_check_pixels(axes[0].from, gr_max(axes[1].from, axes[1].count))) return;
    int parts = (int)gr_min(threads, planes);
    size_t bytes = (size_t)(parts * axes[0].from * axes[1].count);
    byte_job job = {in, out, malloc(bytes), taps_for(axes[0], bicubic), taps_for(axes[1], bicubic)};
    if (!job.between) gr_fail_memory(bytes);
    if (!gr_failed()) gr_parallel_items(parts, planes, resize_plane, &job);
    free(job.between), free(job.down.table), free(job.across.table);
}

/* Resizes the middle axis of outer x `a.from` x inner floats, and frees them. NULL on failure. */
static float *resize_floats(float *in, int64_t outer, axis a, int64_t inner, bool bicubic) {
    size_t count = (size_t)(outer * a.count * inner);
    float *out = in ? calloc(count, sizeof *out) : NULL;
    if (in && !out) gr_fail_memory(count * sizeof *out);
    for (int64_t i = 0; out && i < a.count; i++) {
        span s = span_of(a, i, bicubic);
        for (int64_t tap = 0; tap < s.count; tap++) {
            float weight = (float)weight_of(&s, tap);
            for (int64_t o = 0; weight != 0 && o < outer; o++)
                for (int64_t k = 0; k < inner; k++)
                    out[(o * a.count + i) * inner + k] +=
                        weight * in[(o * a.from + s.first + tap) * inner + k];
        }
    }
    free(in);
    return out;
}

static void narrow_to_floats(gr_image *image) {
    for (int64_t i = 0; i < image->channels * image->height * image->width; i++) {
        float value = (float)((double *)image->data)[i];
        memcpy((char *)image->data + (size_t)i * sizeof value, &value, sizeof value);
    }
    image->dtype = GR_FLOAT32;
}

void gr_resize_image(gr_image *image, const gr_resize_crop *resize) {
    axis axes[2];
    if (!gr_failed() && image->dtype == GR_FLOAT64) narrow_to_floats(image);
    if (gr_failed() || !(resize->size[0] || resize->crop[0]) ||
        !find_axes(resize, (int64_t[]){image->height, image->width}, axes))
        return;
    gr_image framed = {image->channels, axes[0].count, axes[1].count, image->dtype};
    if (image->dtype == GR_FLOAT32) {
        if (!gr_check_pixels(framed.height, image->width)) return;
        float *rows =
            resize_floats(image->data, image->channels, axes[0], image->width, resize->bicubic);
        framed.data =
            resize_floats(rows, framed.channels * framed.height, axes[1], 1, resize->bicubic);
    } else {
        size_t bytes = (size_t)(framed.channels * framed.height * framed.width);
        if ((framed.data = malloc(bytes)))
            resize_bytes(image->data, framed.data, image->channels, axes, resize->bicubic, 1);
        else gr_fail_memory(bytes);
        free(image->data);
    }
    *image = framed;
}

/* Resizes the last axis with a matmul, which runs on any device and has a gradient. */
static gr_tensor *resize_last_axis(gr_tensor *x, axis a, bool bicubic) {
    if (a.from == a.to) return gr_pad_axis(x, x->rank - 1, -a.first, a.first + a.count - a.from, 0);
    if ((double)a.from * (double)a.count > GR_MAX_PIXELS)
        return gr_fail(
            "a side of %lld to one of %lld needs over %d weights; uint8 on the CPU does not",
            (long long)a.from, (long long)a.count, GR_MAX_PIXELS);
    double *weights = gr_scratch((size_t)a.from, (size_t)a.count * sizeof *weights);
    if (!weights) return gr_poison();
    for (int64_t i = 0; i < a.count; i++) {
        span s = span_of(a, i, bicubic);
        for (int64_t tap = 0; tap < s.count; tap++)
            weights[(s.first + tap) * a.count + i] = weight_of(&s, tap);
    }
    bool bytes = x->dtype == GR_UINT8;
    gr_dtype dtype = bytes ? GR_FLOAT32 : x->dtype;
    gr_tensor *matrix = gr_cast(gr_from_data(weights, GR_INTS(a.from, a.count), GR_FLOAT64), dtype);
    gr_tensor *y = gr_matmul(gr_cast(x, dtype), gr_to_device(matrix, x->device));
    if (!bytes) return y;
    return gr_cast(gr_minimum(gr_maximum(gr_shift(y, 0.5), gr_number(0)), gr_number(255)),
                   GR_UINT8);
}

gr_tensor *gr_resize_tensor(gr_tensor *x, const gr_resize_crop *resize) {
    axis axes[2];
    if (gr_failed() || !find_axes(resize, (int64_t[]){gr_size(x, -2), gr_size(x, -1)}, axes))
        return gr_poison();
    if (x->dtype != GR_UINT8 || x->device != GR_CPU || !resize->size[0] || gr_tracing()) {
        x = gr_transposed(resize_last_axis(x, axes[1], resize->bicubic));
        return gr_transposed(resize_last_axis(x, axes[0], resize->bicubic));
    }
    gr_ints shape = gr_shape(x);
    shape.at[x->rank - 2] = axes[0].count, shape.at[x->rank - 1] = axes[1].count;
    gr_tensor *in = gr_contiguous(x), *out = gr_empty(shape, GR_UINT8, GR_CPU);
    if (!gr_failed())
        resize_bytes(in->data, out->data, gr_product_of(x->shape, x->rank - 2), axes,
                     resize->bicubic, gr_threads());
    return out;
}
