/* Folding floats by sum, maximum or minimum. A NaN beats every number. Callers pass a constant
 * reducer, so that each gets its own loop. */
#pragma once

#include "kernels/cpu/vector/vec.h"

GR_INLINE float fold_identity(gr_reducer reducer) {
    return reducer == GR_SUM ? 0 : reducer == GR_MAX ? -INFINITY : INFINITY;
}

GR_INLINE vec fold_pair(gr_reducer reducer, vec a, vec b) {
    if (reducer == GR_SUM) return a + b;
    return vec_where(b != b, b, reducer == GR_MAX ? vec_max(b, a) : vec_min(b, a));
}

GR_INLINE float fold_lanes(gr_reducer reducer, vec x) {
#pragma GCC unroll 4
    for (int half = LANES / 2; half > 0; half /= 2) {
        vec swapped = x;
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) swapped[i] = x[i ^ half];
        x = fold_pair(reducer, x, swapped);
    }
    return x[0];
}

/* Four accumulators, to hide the latency of each step. */
GR_INLINE float fold_row(gr_reducer reducer, const float *x, int64_t count) {
    vec all = vec_of(fold_identity(reducer));
    int64_t i = 0;
    if (count >= 4L * LANES) {
        vec accumulators[4] = {all, all, all, all};
        for (; i + 4L * LANES <= count; i += 4L * LANES)
            for (int64_t v = 0; v < 4; v++)
                accumulators[v] = fold_pair(reducer, accumulators[v], vec_load(x + i + v * LANES));
        all = fold_pair(reducer, fold_pair(reducer, accumulators[0], accumulators[1]),
                        fold_pair(reducer, accumulators[2], accumulators[3]));
    }
    for (; i < count; i += LANES)
        all = fold_pair(reducer, all, vec_load_filled(x + i, count - i, fold_identity(reducer)));
    return fold_lanes(reducer, all);
}

/* One result for each column, down rows that are `stride` apart. */
GR_INLINE void fold_columns(gr_reducer reducer, float *out, const float *x, int64_t rows,
                            int64_t width, int64_t stride) {
    vec none = vec_of(fold_identity(reducer));
    int64_t column = 0;
    for (; column + 4L * LANES <= width; column += 4L * LANES) {
        vec accumulators[4] = {none, none, none, none};
        for (int64_t row = 0; row < rows; row++)
            for (int64_t v = 0; v < 4; v++)
                accumulators[v] = fold_pair(reducer, accumulators[v],
                                            vec_load(x + row * stride + column + v * LANES));
        for (int64_t v = 0; v < 4; v++) vec_store(out + column + v * LANES, accumulators[v]);
    }
    for (; column < width; column += LANES) {
        vec all = none;
        for (int64_t row = 0; row < rows; row++)
            all = fold_pair(reducer, all, vec_load_upto(x + row * stride + column, width - column));
        vec_store_upto(out + column, all, width - column);
    }
}
