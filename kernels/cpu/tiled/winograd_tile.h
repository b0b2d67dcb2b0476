/* The transforms of Winograd's F(4x4, 3x3).
 *
 * Along one axis, a correlation is the transpose of a product of polynomials, which is pointwise
 * once they are evaluated at six points. Those here are 0, +-NEAR, +-FAR and infinity. The usual
 * 1 and 2 would round twice as badly; these give about twice the error of the plain sum.
 *
 * Each function works on a vector of channels, and runs along one axis and then the other. */
#pragma once

#include "kernels/cpu/tiled/micro_kernel.h"

enum { TAPS = 3, TILE = 4, PATCH = 6, POINTS = PATCH * PATCH };

#define NEAR 0.6875F
#define FAR 1.5F

/* x + factor y */
GR_INLINE vec plus(vec x, float factor, vec y) { return vec_fma(vec_of(factor), y, x); }

typedef void axis_fn(const vec *in, vec *out);

/* Six inputs to the points. The factors are those of the polynomial that has every other point as
 * a root. */
GR_INLINE void patch_to_points(const vec *x, vec *out) {
    const float product = NEAR * NEAR * FAR * FAR, sum = NEAR * NEAR + FAR * FAR;
    vec near_even = plus(x[4], -FAR * FAR, x[2]), near_odd = plus(x[3], -FAR * FAR, x[1]);
    vec far_even = plus(x[4], -NEAR * NEAR, x[2]), far_odd = plus(x[3], -NEAR * NEAR, x[1]);
    out[0] = plus(plus(x[4], -sum, x[2]), product, x[0]);
    out[1] = plus(near_even, NEAR, near_odd);
    out[2] = plus(near_even, -NEAR, near_odd);
    out[3] = plus(far_even, FAR, far_odd);
    out[4] = plus(far_even, -FAR, far_odd);
    out[5] = plus(plus(x[5], -sum, x[3]), product, x[1]);
}

/* The values at the points of a polynomial with three or four coefficients. */
GR_INLINE void evaluate(const vec *x, int count, vec *out) {
    out[0] = x[0];
    UNROLLED for (int i = 1; i < 5; i += 2) {
        float point = i == 1 ? NEAR : FAR;
        vec even = plus(x[0], point * point, x[2]);
        vec odd = count == 4 ? plus(x[1], point * point, x[3]) : x[1];
        out[i] = plus(even, point, odd);
        out[i + 1] = plus(even, -point, odd);
    }
    out[5] = x[count - 1];
}

/* The transpose of `evaluate`. */
GR_INLINE void sum_powers(const vec *x, int count, vec *out) {
    vec near_sum = x[1] + x[2], near_gap = NEAR * (x[1] - x[2]);
    vec far_sum = x[3] + x[4], far_gap = x[3] - x[4];
    out[0] = x[0] + near_sum + far_sum;
    out[1] = plus(near_gap, FAR, far_gap);
    out[2] = plus(count == 3 ? plus(x[5], NEAR * NEAR, near_sum) : NEAR * NEAR * near_sum,
                  FAR * FAR, far_sum);
    if (count == 4) out[3] = plus(plus(x[5], NEAR * NEAR, near_gap), FAR * FAR * FAR, far_gap);
}

/* Divides each value by the product of its point's distances from the others. This falls to the
 * filter's side, which has the fewest values. */
GR_INLINE void weigh(const vec *x, vec *out) {
    const double near = NEAR * NEAR, far = FAR * FAR;
    const double products[] = {near * far, 2 * near * (near - far), 2 * far * (far - near), 1};
    UNROLLED for (int i = 0; i < PATCH; i++) out[i] = x[i] * (float)(1 / products[(i + 1) / 2]);
}

GR_INLINE void tile_to_points(const vec *x, vec *out) { evaluate(x, TILE, out); }
GR_INLINE void points_to_tile(const vec *x, vec *out) { sum_powers(x, TILE, out); }

GR_INLINE void filter_to_points(const vec *x, vec *out) {
    evaluate(x, TAPS, out);
    weigh(out, out);
}

GR_INLINE void points_to_filter(const vec *x, vec *out) {
    vec weighed[PATCH];
    weigh(x, weighed);
    sum_powers(weighed, TAPS, out);
}

/* Takes a square of side `from`, whose element (i, j) is the expression `load`, to one of side
 * `to`, running `store` with each element (i, j) of that as `value`. */
#define TRANSFORM(along, from, to, load, store)                                                    \
    do {                                                                                           \
        vec half[PATCH][PATCH], line[PATCH], whole[PATCH];                                         \
        UNROLLED for (int i = 0; i < (from); i++) {                                                \
            UNROLLED for (int j = 0; j < (from); j++) line[j] = (load);                            \
            along(line, half[i]);                                                                  \
        }                                                                                          \
        UNROLLED for (int j = 0; j < (to); j++) {                                                  \
            UNROLLED for (int i = 0; i < (from); i++) line[i] = half[i][j];                        \
            along(line, whole);                                                                    \
            UNROLLED for (int i = 0; i < (to); i++) {                                              \
                vec value = whole[i];                                                              \
                store;                                                                             \
            }                                                                                      \
        }                                                                                          \
    } while (0)

/* A NaN or an infinity at any point, or a value that might overflow, shows in a corner. */
GR_INLINE bool is_corner(int i, int j, int side) {
    return i % (side - 1) == 0 && j % (side - 1) == 0;
}
GR_INLINE ivec is_nonfinite(vec corner_sizes) { return ~(corner_sizes < 0x1p100F); }
