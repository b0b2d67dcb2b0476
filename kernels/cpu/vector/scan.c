/* y[i+1] = b[i+1] + link[i] y[i] along the middle axis of outer x length x inner, row-major, or
 * the same from the end. (b, links), where absent links are 1. Totals are float64 or int64. */
#include "kernels/cpu/vector/vec.h"

/* Along the last axis each sum waits for the one before, so this many lines advance together. */
enum { TOGETHER = 4, STRIP = 256 };

/* `width` lines: neighbouring columns, or else neighbouring positions of the outer axis. */
typedef struct lines {
    int64_t outer, column, width;
    bool are_columns;
} lines;

#define SCAN(name, T, Total)                                                                       \
    GR_INLINE void name(const gr_launch *k, lines s) {                                             \
        bool reverse = ((const gr_scan_attrs *)k->attrs)->reverse;                                 \
        int64_t length = k->in[0]->shape[1], inner = k->in[0]->shape[2];                           \
        int64_t apart = s.are_columns ? 1 : length, links_apart = s.are_columns ? 1 : length - 1;  \
        const T *b = k->in[0]->data, *links = k->in[1] ? k->in[1]->data : NULL;                    \
        T *y = k->out[0]->data;                                                                    \
        Total totals[STRIP];                                                                       \
        for (int64_t i = 0; i < s.width; i++) totals[i] = 0;                                       \
        for (int64_t done = 0; done < length; done++) {                                            \
            int64_t row = reverse ? length - 1 - done : done;                                      \
            int64_t at = (s.outer * length + row) * inner + s.column;                              \
            int64_t link = at - (s.outer + !reverse) * inner;                                      \
            if (links && done > 0)                                                                 \
                for (int64_t i = 0; i < s.width; i++) totals[i] *= links[link + i * links_apart];  \
            for (int64_t i = 0; i < s.width; i++)                                                  \
                y[at + i * apart] = (T)(totals[i] += b[at + i * apart]);                           \
        }                                                                                          \
    }

SCAN(scan_float32, float, double)
SCAN(scan_float64, double, double)
SCAN(scan_int64, int64_t, int64_t)

GR_INLINE void scan(const gr_launch *k, lines s) {
    if (k->dtype == GR_FLOAT32) scan_float32(k, s);
    else if (k->dtype == GR_FLOAT64) scan_float64(k, s);
    else scan_int64(k, s);
}

static void rows_part(void *launch, gr_part part) {
    const gr_launch *k = launch;
    gr_range rows = gr_share(k->in[0]->shape[0], 1, part);
    for (; rows.begin + TOGETHER <= rows.end; rows.begin += TOGETHER)
        scan(k, (lines){rows.begin, 0, TOGETHER, false});
    for (; rows.begin < rows.end; rows.begin++) scan(k, (lines){rows.begin, 0, 1, false});
}

static void columns_part(void *launch, gr_part part) {
    const gr_launch *k = launch;
    int64_t inner = k->in[0]->shape[2], strips = gr_ceil_div(inner, STRIP);
    gr_range tasks = gr_share(k->in[0]->shape[0] * strips, 1, part);
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        int64_t column = task % strips * STRIP;
        scan(k, (lines){task / strips, column, gr_min(STRIP, inner - column), true});
    }
}

static void scan_middle(const gr_launch *k) {
    gr_parallel(gr_parts(k, gr_count(k->in[0])), k->in[0]->shape[2] == 1 ? rows_part : columns_part,
                (void *)k);
}

GR_CPU_KERNEL(scan_middle, GR_WIDE_FLOATS | GR_ONLY(GR_INT64), scan_middle);
