/* Wording what a kernel found wrong with its data, as in "... (labels count from 0)". */
#include <math.h>
#include <stdio.h>

#include "runtime/core/error.h"
#include "runtime/core/gpu.h"

static void report_index(const gr_fault *fault) {
    long long position = gr_shown(fault->position), limit = fault->limit;
    const char *one = fault->kind == GR_BAD_LABEL ? "label" : "index";
    const char *many = fault->kind == GR_BAD_LABEL ? "labels" : "indices";
    if (fault->kind == GR_NOT_AN_INDEX)
        gr_fail("%.9g at position %lld cannot be a label or an index: in this dtype those are "
                "whole numbers up to %lld",
                fault->value, position, limit);
    else if (limit == 0)
        gr_fail("%s %.0f at position %lld points into an empty axis", one, fault->value, position);
    else
        gr_fail("%s %.0f at position %lld is outside 0..%lld (%s count from 0)", one, fault->value,
                position, limit - 1, many);
}

static void report_matrix(const gr_fault *fault) {
    char which[64] = "the matrix";
    if (fault->limit > 1)
        snprintf(which, sizeof which, "matrix %lld of the batch", gr_shown(fault->position));
    if (fault->kind == GR_SINGULAR)
        gr_fail("%s is singular (pivot %lld is zero)", which, gr_shown((int64_t)fault->value));
    else if (fault->kind == GR_NOT_POSITIVE_DEFINITE)
        gr_fail("%s is not positive definite (its leading minor of order %.0f is not)", which,
                fault->value);
    else gr_fail("the decomposition of %s did not converge", which);
}

static void report_range(const gr_fault *fault) {
    const char *rule = (const char *)(intptr_t)fault->limit; /* NOLINT(performance-no-int-to-ptr) */
    double value = isnan(fault->value) ? NAN : fault->value; /* which prints without a sign */
    if (fault->position < 0) gr_fail("%s, not %.9g", rule, value);
    else gr_fail("%s, not %.9g (at position %lld)", rule, value, gr_shown(fault->position));
}

void gr_report_fault(const gr_fault *fault) {
    switch (fault->kind) {
    case GR_NOT_FINITE:
        gr_fail("the input must be finite, but holds %s at position %lld",
                isnan(fault->value) ? "NaN" : "an infinity", gr_shown(fault->position));
        break;
    case GR_BAD_GRADIENT:
        gr_fail("the gradient of parameter %lld is %s, so the update was not made",
                gr_shown(fault->position), isnan(fault->value) ? "NaN" : "infinite");
        break;
    case GR_INTERRUPTED: gr_fail("interrupted"); break;
    case GR_OUT_OF_RANGE: report_range(fault); break;
    case GR_SINGULAR:
    case GR_NOT_POSITIVE_DEFINITE:
    case GR_NOT_CONVERGED: report_matrix(fault); break;
    default: report_index(fault);
    }
}

void gr_synchronize(gr_device device) {
    if (gr_failed() || !gr_is_gpu(device)) return;
    gr_fault fault = gr_gpu_wait(device);
    if (fault.kind == GR_NO_FAULT) return;
    gr_report_fault(&fault);
    gr_error_context("an earlier op on %s", gr_device_name(device));
}
