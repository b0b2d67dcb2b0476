/* argmax and argmin over the middle axis of outer x count x inner, row-major. */
#include "kernels/cpu/convert.h"
#include "kernels/cpu/vector/fold.h"

/* The first NaN wins, and otherwise the first of equals. */
#define SCAN(T, field)                                                                             \
    for (int64_t i = 0; i < count; i++) {                                                          \
        T value = tile.field[i];                                                                   \
        bool better = largest ? !(value <= best.field) : !(value >= best.field);                   \
        if (done + i > 0 && (!better || best.field != best.field)) continue;                       \
        best.field = value;                                                                        \
        place = done + i;                                                                          \
    }

static int64_t locate(const char *data, gr_dtype dtype, int64_t step, int64_t length,
                      bool largest) {
    union {
        double f64;
        int64_t i64;
    } best = {0};
    int64_t place = 0;
    gr_tile tile;
    for (int64_t done = 0; done < length; done += GR_TILE) {
        int64_t count = gr_min(GR_TILE, length - done);
        gr_load_run(&tile, gr_is_float(dtype) ? GR_FLOAT64 : GR_INT64, data + done * step, dtype,
                    step, count);
        if (gr_is_float(dtype)) {
            SCAN(double, f64)
        } else {
            SCAN(int64_t, i64)
        }
    }
    return place;
}

/* ---- Floats, on vectors ---- */

/* Two passes, of which the second only compares, are faster than one that carries indices. */
GR_INLINE int64_t locate_in_row(gr_reducer reducer, const float *x, int64_t length) {
    float best = fold_row(reducer, x, length);
    for (int64_t i = 0;; i += LANES) {
        vec values = vec_load_upto(x + i, length - i);
        unsigned found = true_lanes((values == best) | (values != values));
        if (found) return i + __builtin_ctz(found);
    }
}

GR_INLINE void locate_in_columns(gr_reducer reducer, int64_t *out, const float *x, int64_t length,
                                 int64_t width, int64_t stride) {
    float best[GR_TILE];
    int32_t places[GR_TILE];
    for (int64_t i = 0; i < width; i += LANES) {
        vec_store(best + i, vec_load_upto(x + i, width - i));
        vec_store(places + i, (vec){0});
    }
    for (int32_t row = 1; row < length; row++) {
        for (int64_t i = 0; i < width; i += LANES) {
            vec values = vec_load_upto(x + row * stride + i, width - i),
                so_far = vec_load(best + i);
            ivec stays =
                (reducer == GR_MAX ? values <= so_far : values >= so_far) | (so_far != so_far);
            vec_store(best + i, vec_where(stays, so_far, values));
            vec_store(places + i, vec_where(stays, vec_load(places + i), (vec)((ivec){0} + row)));
        }
    }
    for (int64_t i = 0; i < width; i++) out[i] = places[i];
}

GR_INLINE void locate_floats(gr_reducer reducer, const gr_launch *k, gr_range share) {
    const float *x = k->in[0]->data;
    int64_t *out = k->out[0]->data, length = k->in[0]->shape[1], inner = k->in[0]->shape[2];
    for (int64_t i = share.begin, width = 1; i < share.end; i += width) {
        if (inner == 1) {
            out[i] = locate_in_row(reducer, x + i * length, length);
            continue;
        }
        width = gr_min(GR_TILE, gr_min(inner - i % inner, share.end - i));
        locate_in_columns(reducer, out + i, x + i / inner * length * inner + i % inner, length,
                          width, inner);
    }
}

static void locate_part(void *launch, gr_part part) {
    const gr_launch *k = launch;
    const gr_view *x = k->in[0];
    bool largest = ((const gr_reducer_attrs *)k->attrs)->reducer == GR_MAX;
    int64_t *out = k->out[0]->data, length = x->shape[1], inner = x->shape[2],
            size = gr_dtype_size(x->dtype);
    gr_range share = gr_share(gr_count(k->out[0]), 1, part);
    if (x->dtype == GR_FLOAT32 && length <= INT32_MAX) {
        if (largest) locate_floats(GR_MAX, k, share);
        else locate_floats(GR_MIN, k, share);
        return;
    }
    for (int64_t i = share.begin; i < share.end; i++) {
        const char *first = (const char *)x->data + (i / inner * length * inner + i % inner) * size;
        out[i] = locate(first, x->dtype, inner * size, length, largest);
    }
}

static void locate_middle(const gr_launch *k) {
    gr_parallel(gr_parts(k, gr_count(k->in[0])), locate_part, (void *)k);
}

GR_CPU_KERNEL(locate_middle, GR_ONLY(GR_INT64), locate_middle);
