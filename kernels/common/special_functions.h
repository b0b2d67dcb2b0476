/* Special functions that the C library lacks, in float64, for every back end. */
#pragma once

#include <math.h>

#include "kernels/common/host_device.h"

/* Winitzki's estimate is right to two digits, and each step of Halley's method triples those. In
 * the tails the residual comes from erfc, since erf has no digits left there. */
GR_HOST_DEVICE double gr_inverse_erf(double y) {
    double size = fabs(y);
    if (!(size < 1)) return size == 1 ? y * (double)INFINITY : (double)NAN;
    double logarithm = log1p(-size) + log1p(size), t = 2 / (M_PI * 0.147) + logarithm / 2;
    double x = sqrt(fmax(sqrt(t * t - logarithm / 0.147) - t, 0.0));
    for (int i = 0; i < 3; i++) {
        double residual = size < 0.5 ? erf(x) - size : (1 - size) - erfc(x);
        x -= residual / (M_2_SQRTPI * exp(-x * x) + x * residual);
    }
    return copysign(x, y);
}

/* The sum of (x + k)^-s over k = 0, 1, ..., for x > 0. The first terms are added, and the Euler-
 * Maclaurin formula gives the rest. For s = 1 the sum diverges, and this is -digamma(x). */
GR_HOST_DEVICE double gr_hurwitz_zeta(double s, double x) {
    const double bernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                5.0 / 66, -691.0 / 2730, 7.0 / 6};
    double sum = 0;
    while (x < 10 + 2 * s) {
        sum += s == 1 ? 1 / x : pow(x, -s);
        x += 1;
    }
    double power = s == 1 ? 1 / x : pow(x, -s), term = power * s / (2 * x);
    sum += (s == 1 ? -log(x) : pow(x, 1 - s) / (s - 1)) + power / 2;
    for (int j = 1; j <= 7; j++) {
        sum += bernoulli[j - 1] * term;
        term *= (s + 2 * j - 1) * (s + 2 * j) / ((2 * j + 1) * (2 * j + 2) * x * x);
    }
    return sum;
}

/* The n-th derivative of digamma: -(-1)^n n! zeta(n + 1, x). Below zero, the sum's negative terms
 * are the difference of two more such sums. */
GR_HOST_DEVICE double gr_digamma_derivative(int n, double x) {
    double s = n + 1, sign = n % 2 ? 1 : -1, factor = sign, fraction = x - floor(x);
    for (int i = 2; i <= n; i++) factor *= i;
    if (!(x <= 0)) return factor * gr_hurwitz_zeta(s, x);
    if (fraction == 0 && n > 0) return factor * (double)INFINITY;
    if (fraction == 0) return x == 0 ? -1 / x : (double)NAN;
    double negative = gr_hurwitz_zeta(s, ceil(x) - x) - gr_hurwitz_zeta(s, 1 - x);
    return factor * (gr_hurwitz_zeta(s, fraction) + sign * negative);
}
