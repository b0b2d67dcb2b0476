/* ONNX's Fourier transforms and windows. A last axis of 1 holds real numbers, and one of 2 complex
 * ones. */
#include "runtime/graph/document.h"
#include "runtime/io/onnx/operators.h"

static gr_tensor *transform(gr_tensor *x, int axis, gr_arg length, bool is_inverse,
                            bool is_onesided) {
    int64_t parts = gr_size(x, -1);
    if (!GR_REQUIRE(x->rank > 1 && axis < x->rank - 1 && (parts == 2 || parts == 1),
                    "the signal has shape %s", gr_shape_text(x)))
        return gr_poison();
    gr_tensor *z = gr_onnx_pad(x, GR_INTS(0), GR_INTS(2 - parts), 0);
    if (is_onesided && is_inverse) return OP(unsqueeze, OP(fft_irfft, z, length, axis), -1);
    gr_tensor *y = is_inverse ? OP(fft_ifft, z, length, axis) : OP(fft_fft, z, length, axis);
    return is_onesided ? OP(narrow, y, axis, 0, gr_size(y, axis) / 2 + 1) : y;
}

static gr_tensor *dft(gr_onnx_call *c) {
    double axis = c->node->opset < 20 ? NUMBER("axis", 1) : gr_onnx_input_number(c, 2, -2);
    gr_arg length =
        gr_onnx_has(c, 1) ? gr_onnx_of_real(gr_onnx_input_number(c, 1, 0)) : (gr_arg){GR_ARG_NONE};
    return transform(IN(0), gr_onnx_axis(gr_to_int64(axis), IN(0)->rank), length,
                     WHOLE("inverse", 0), WHOLE("onesided", 0));
}

/* PyTorch's older exporter leaves out a real signal's last axis, and ONNX Runtime accepts that. */
static gr_tensor *stft(gr_onnx_call *c) {
    gr_tensor *signal = IN(0)->rank == 2 ? OP(unsqueeze, IN(0), -1) : IN(0);
    double length =
        gr_onnx_input_number(c, 3, (double)(IN(2) ? gr_numel(IN(2)) : gr_size(signal, 1)));
    gr_tensor *frames = OP(unfold_axis, signal, 1, length, gr_onnx_input_number(c, 1, 0));
    if (IN(2)) frames = OP(mul, frames, IN(2));
    return transform(OP(transpose, frames, -1, -2), 2, (gr_arg){GR_ARG_NONE}, false,
                     WHOLE("onesided", 1));
}

/* a - b cos(x) + c cos(2x) */
static gr_tensor *cosine_window(gr_onnx_call *c) {
    bool is_blackman = GR_AMONG(c->node->op->name, "BlackmanWindow");
    double a = is_blackman ? 0.42 : 0.5, b = 0.5;
    if (GR_AMONG(c->node->op->name, "HammingWindow")) {
        bool is_old = c->node->opset < 29;
        a = is_old ? 25.0 / 46 : NUMBER("alpha", 0.54);
        b = is_old ? 21.0 / 46 : NUMBER("beta", 0.46);
    }
    int64_t size = gr_to_int64(gr_onnx_input_number(c, 0, 0));
    gr_tensor *x = OP(mul, gr_onnx_widen(gr_onnx_iota(size, c->device)),
                      2 * M_PI / (double)gr_max(size - !WHOLE("periodic", 1), 1));
    gr_tensor *y = OP(sub, a, OP(mul, OP(cos, x), b));
    if (is_blackman) y = OP(add, y, OP(mul, OP(cos, OP(mul, x, 2)), 0.08));
    return gr_onnx_cast(y, gr_onnx_dtype_in(c, "output_datatype", GR_FLOAT32));
}

#define WINDOW "output_datatype periodic"

const gr_onnx_operator gr_onnx_signals[] = {
    {"DFT", dft, 1, 3, "axis inverse onesided", .fixed = FROM(1), .traits = GR_ONNX_GROWS},
    {"STFT", stft, 2, 4, "onesided", .fixed = FROM(1), .traits = GR_ONNX_GROWS},
    {"HannWindow", cosine_window, 1, 1, WINDOW, .fixed = AT(0), .traits = GR_ONNX_GROWS},
    {"BlackmanWindow", cosine_window, 1, 1, WINDOW, .fixed = AT(0), .traits = GR_ONNX_GROWS},
    {"HammingWindow", cosine_window, 1, 1, WINDOW " alpha beta", .fixed = AT(0),
     .traits = GR_ONNX_GROWS},
    {0},
};
