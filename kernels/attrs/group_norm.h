/* Group norm on images seen as batch x positions x groups x channels of a group.
 *
 *   standardize_groups       (x, weight, bias)        to (y, moments)
 *   standardize_groups_grad  (g, x, weight, moments)  to the gradient of x, and each sample's
 *                                                     shares of those of the weight and the bias
 *
 * The images all lie row-major, or all with their positions innermost; the rest is row-major. The
 * weight and the bias are groups x channels of a group. `moments` has, for each sample and group,
 * the mean and the variance, as float64. */
#pragma once

typedef struct gr_groups_attrs {
    double eps;
} gr_groups_attrs;
