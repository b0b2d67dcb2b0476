/* The part of vec.h that is built on e^x. Networks spend most of their elementwise time here, and
 * inlined these are several times faster than calls to SLEEF.
 *
 * Each polynomial is a minimax fit of the relative error. NaN passes through them all. */
#pragma once

/* By Horner's rule, from the highest power down. */
#define VEC_POLYNOMIAL(x, ...)                                                                     \
    vec_polynomial(x, (const float[]){__VA_ARGS__}, GR_COUNT_OF(float, __VA_ARGS__))

GR_INLINE vec vec_polynomial(vec x, const float *terms, int count) {
    vec sum = vec_of(terms[0]);
#pragma GCC unroll 16
    for (int i = 1; i < count; i++) sum = vec_fma(sum, x, vec_of(terms[i]));
    return sum;
}

GR_INLINE vec vec_abs(vec x) { return (vec)((ivec)x & INT32_MAX); }
GR_INLINE vec vec_with_sign(vec size, vec of) { return (vec)((ivec)size | ((ivec)of & INT32_MIN)); }
GR_INLINE vec vec_two_to(ivec n) { return (vec)((n + 127) * (1 << 23)); }

/* e^x = 2^n (1 + rest), with n the whole number nearest to x / ln 2. */
typedef struct vec_power {
    ivec n;
    vec rest;
} vec_power;

GR_INLINE vec_power vec_split_exp(vec x) {
    vec rounder = vec_of(0x1.8p23F); /* a sum with this has no room for a fraction */
    vec rounded = vec_fma(x, vec_of((float)M_LOG2E), rounder), n = rounded - rounder;
    /* ln 2 in two parts, the first so short that its product is exact. */
    vec r = vec_fma(n, vec_of(-0x1.7f7d1cp-20F), vec_fma(n, vec_of(-0x1.62e4p-1F), x));
    vec curve =
        VEC_POLYNOMIAL(r, 0.00138707075F, 0.00836627278F, 0.0416674353F, 0.166665465F, 0.49999997F);
    return (vec_power){(ivec)rounded - (ivec)rounder, vec_fma(r * r, curve, r)};
}

/* For any x: beyond these bounds, e^x is 0 or infinite. */
GR_INLINE vec_power vec_split_bounded_exp(vec x) {
    return vec_split_exp(vec_min(vec_of(89), vec_max(vec_of(-104), x)));
}

/* Scaling in two steps overflows and underflows where e^x does. An underflow is slow on many
 * processors, so where the result is 0 anyway, as for a masked score, it comes from a product by 0.
 */
GR_INLINE vec vec_exp(vec x) {
    vec_power e = vec_split_bounded_exp(x);
    vec first = vec_two_to(e.n >> 1), second = vec_two_to(e.n - (e.n >> 1));
    return vec_fma(e.rest, first, first) * vec_where(x < -104, (vec){0}, second);
}

/* Results that would be denormal are 0. */
GR_INLINE vec vec_sigmoid(vec x) { return 1 / (1 + vec_exp(-x)); }

/* Two more operations keep those too. */
GR_INLINE vec vec_full_sigmoid(vec x) {
    vec lesser = vec_exp(-vec_abs(x));
    return vec_where(x > 0, vec_of(1), lesser) / (1 + lesser);
}

/* m / (m + 2), with m = e^2|x| - 1 taken so that it stays accurate near zero. */
GR_INLINE vec vec_tanh(vec x) {
    vec_power e = vec_split_exp(2 * vec_min(vec_of(10), vec_abs(x)));
    vec scale = vec_two_to(e.n), m = vec_fma(e.rest, scale, scale - 1);
    return vec_with_sign(m / (m + 2), x);
}

typedef struct vec_normal {
    vec below; /* the probability that a standard normal number is below x */
    vec bell;  /* e^(-x^2 / 2) */
} vec_normal;

/* The tail beyond t is the bell times a gentle function of 1 / (t + 3). Unlike 1 + erf, that keeps
 * its digits far to the left. */
GR_INLINE vec_normal vec_normal_at(vec x) {
    vec t = vec_min(vec_of(13.25F), vec_abs(x)), u = 1 / (t + 3); /* further out, all is zero */
    vec_power e = vec_split_exp(-0.5F * t * t);
    vec scale = vec_two_to(e.n), bell = vec_fma(e.rest, scale, scale);
    vec tail = bell * u *
               VEC_POLYNOMIAL(t * u, -0.0626040325F, 0.13870196F, 0.0209528562F, -0.131992623F,
                              -0.249190271F, 0.204118714F, 1.06939876F, -2.09049654F, 1.50000012F);
    return (vec_normal){vec_where(x > 0, 1 - tail, tail), bell};
}

GR_INLINE vec vec_erf(vec x) {
    vec near = VEC_POLYNOMIAL(x * x, 7.92036808e-05F, -0.000803076138F, 0.00519073382F,
                              -0.026855126F, 0.112836182F, -0.376126289F, 0.128379166F);
    vec far = 1 - 2 * vec_normal_at((float)-M_SQRT2 * vec_abs(x)).below;
    return vec_where(vec_abs(x) < 1, vec_fma(x, near, x), vec_with_sign(far, x));
}
