/* Complex tensors, whose last axis of size 2 holds the real and imaginary parts; and their
 * transforms. */
#pragma once

#include "kernels/attrs/dft.h"
#include "runtime/ops/composite.h"

bool gr_check_complex(const gr_tensor *z);
/* The parts have one shape. */
static inline gr_tensor *gr_complex(gr_tensor *real, gr_tensor *imag) {
    return gr_stack(GR_TENSORS(real, imag), -1);
}
static inline gr_tensor *gr_real(gr_tensor *z) { return gr_select(z, -1, 0); }
static inline gr_tensor *gr_imag(gr_tensor *z) { return gr_select(z, -1, 1); }
static inline gr_tensor *gr_phasor(gr_tensor *angle) {
    return gr_complex(gr_cos(angle), gr_sin(angle));
}
gr_tensor *gr_conj(gr_tensor *z);
gr_tensor *gr_complex_mul(gr_tensor *a, gr_tensor *b);

/* The unscaled transform of length n along the last axis, or the one before the parts (dft.c). `x`
 * is float32 or float64, and has the size there that the kind asks for. */
gr_tensor *gr_dft(gr_tensor *x, gr_dft_kind kind, int64_t n);
