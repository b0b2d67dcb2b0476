/* Kernels that make indices, or check labels and values. */
#include <math.h>
#include <string.h>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/convert.h"
#include "kernels/cpu/labels.h"

static void iota(const gr_launch *k) {
    int64_t *out = k->out[0]->data, count = gr_count(k->out[0]);
    for (int64_t i = 0; i < count; i++) out[i] = i;
}

GR_CPU_KERNEL(iota, GR_ONLY(GR_INT64), iota);

/* Contiguous floats to int64. Beyond the limit, a dtype skips some whole numbers. */
static void to_index(const gr_launch *k) {
    static const int8_t exact_bits[GR_DTYPE_COUNT] = {
        [GR_FLOAT16] = 11, [GR_BFLOAT16] = 8, [GR_FLOAT32] = 24, [GR_FLOAT64] = 53};
    const gr_view *x = k->in[0];
    int64_t *out = k->out[0]->data, limit = (int64_t)1 << exact_bits[x->dtype],
            size = gr_dtype_size(x->dtype);
    gr_tile tile;
    for (int64_t i = 0, count = gr_count(x); i < count; i++) {
        if (i % GR_TILE == 0)
            gr_load_run(&tile, GR_FLOAT64, (const char *)x->data + i * size, x->dtype, size,
                        gr_min(GR_TILE, count - i));
        double value = tile.f64[i % GR_TILE];
        if (value != trunc(value) || fabs(value) > (double)limit) {
            *k->fault = (gr_fault){GR_NOT_AN_INDEX, value, i, limit};
            return;
        }
        out[i] = (int64_t)value;
    }
}

GR_CPU_KERNEL(to_index, GR_ONLY(GR_INT64), to_index);

/* Copies contiguous floats. */
static void checked_finite(const gr_launch *k) {
    int64_t size = gr_dtype_size(k->dtype), count = gr_count(k->in[0]);
    const char *x = k->in[0]->data;
    memmove(k->out[0]->data, x, (size_t)(count * size));
    gr_tile tile;
    for (int64_t i = 0; i < count; i++) {
        if (i % GR_TILE == 0)
            gr_load_run(&tile, GR_FLOAT64, x + i * size, k->dtype, size,
                        gr_min(GR_TILE, count - i));
        if (isfinite(tile.f64[i % GR_TILE])) continue;
        *k->fault = (gr_fault){GR_NOT_FINITE, tile.f64[i % GR_TILE], i, count};
        return;
    }
}

GR_CPU_KERNEL(checked_finite, GR_FLOATS, checked_finite);

static void check_labels(const gr_launch *k) {
    const gr_label_attrs *a = k->attrs;
    const int64_t *labels = k->in[0]->data;
    int64_t *out = k->out[0]->data;
    gr_count_labels(k, k->in[0]);
    for (int64_t i = 0; i < k->in[0]->shape[0]; i++)
        out[i] = labels[i] == a->ignore_index ? 0 : labels[i];
}

GR_CPU_KERNEL(check_labels, GR_ONLY(GR_INT64), check_labels);
