/* The unscaled discrete Fourier transform of each row. Operands are row-major: real rows are rows x
 * n, complex ones rows x n x 2, and the spectra of real rows are rows x (n / 2 + 1) x 2. */
#pragma once

#include "kernels/common/kernel.h"

typedef enum gr_dft_kind {
    GR_DFT_FORWARD,
    GR_DFT_INVERSE,
    GR_DFT_FROM_REAL, /* forward */
    GR_DFT_TO_REAL    /* inverse; it ignores the imaginary parts that a real row's spectrum lacks */
} gr_dft_kind;

typedef struct gr_dft_attrs {
    gr_dft_kind kind;
    int64_t n;
} gr_dft_attrs;
