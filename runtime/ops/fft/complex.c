/* Making, taking apart and multiplying complex tensors. */
#include "runtime/ops/fft/complex.h"

bool gr_check_complex(const gr_tensor *z) {
    return GR_REQUIRE(z->rank > 0 && gr_size(z, -1) == 2,
                      "a complex tensor has a last axis of size 2, not shape %s; grain.complex(x, "
                      "0) makes one of real numbers",
                      gr_shape_text(z));
}

gr_tensor *gr_conj(gr_tensor *z) { return gr_complex(gr_real(z), gr_neg(gr_imag(z))); }

gr_tensor *gr_complex_mul(gr_tensor *a, gr_tensor *b) {
    gr_tensors x = gr_unbind(a, -1), y = gr_unbind(b, -1);
    if (gr_failed()) return gr_poison();
    return gr_complex(gr_sub(gr_mul(x.at[0], y.at[0]), gr_mul(x.at[1], y.at[1])),
                      gr_add(gr_mul(x.at[0], y.at[1]), gr_mul(x.at[1], y.at[0])));
}

static void complex_decompose(gr_call *c) {
    gr_cast_inputs(c, 2, gr_as_float(gr_common_dtype((gr_tensors){2, c->in})));
    if (gr_broadcast_inputs(c, 2)) gr_return(c, gr_complex(c->in[0], c->in[1]));
}

GR_COMPOSITE(complex, "A complex tensor: the two parts, broadcast, along a new last axis.",
             GR_PARAMS(GR_INPUT(real, OPERAND), GR_INPUT(imag, OPERAND)));

static void polar_decompose(gr_call *c) {
    gr_dtype dtype = gr_widen_inputs(c, 2);
    gr_return(c, gr_cast(gr_mul(gr_unsqueeze(c->in[0], -1), gr_phasor(c->in[1])), dtype));
}

GR_COMPOSITE(polar, "The complex tensor with these magnitudes and angles.",
             GR_PARAMS(GR_INPUT(abs, OPERAND), GR_INPUT(angle, OPERAND)));

static void complex_mul_decompose(gr_call *c) {
    gr_dtype dtype = gr_widen_inputs(c, 2);
    if (gr_check_complex(c->in[0]) && gr_check_complex(c->in[1]) && gr_broadcast_inputs(c, 2))
        gr_return(c, gr_cast(gr_complex_mul(c->in[0], c->in[1]), dtype));
}

GR_COMPOSITE(complex_mul, "The product of two complex tensors, element by element.",
             GR_PARAMS(GR_INPUT(a, TENSOR), GR_INPUT(b, TENSOR)));

/* As in PyTorch, the angle of 0 has a gradient of 0. */
static gr_tensor *angle(gr_tensor *z) {
    gr_tensor *is_origin = gr_logical_and(gr_is_zero(gr_real(z)), gr_is_zero(gr_imag(z)));
    return gr_atan2(gr_where(is_origin, gr_number(0), gr_imag(z)),
                    gr_where(is_origin, gr_number(1), gr_real(z)));
}

#define OF_COMPLEX(id, function, text)                                                             \
    static void id##_decompose(gr_call *c) {                                                       \
        if (gr_check_complex(c->in[0])) gr_return(c, function(c->in[0]));                          \
    }                                                                                              \
    GR_COMPOSITE(id, text, GR_PARAMS(GR_INPUT(z, TENSOR)))

OF_COMPLEX(real, gr_real, "The real part of a complex tensor, as a view.");
OF_COMPLEX(imag, gr_imag, "The imaginary part of a complex tensor, as a view.");
OF_COMPLEX(conj, gr_conj, "The conjugate of a complex tensor.");
OF_COMPLEX(angle, angle,
           "The angle of a complex tensor, from -pi to pi. Its magnitude is z:norm(-1).");
