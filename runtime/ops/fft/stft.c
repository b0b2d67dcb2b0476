/* The short-time Fourier transform, its inverse, and the windows that they take. */
#include <math.h>

#include "runtime/ops/conv/window.h"
#include "runtime/ops/fft/complex.h"

typedef struct stft_attrs {
    int64_t n_fft, hop_length, win_length, length;
    int pad_mode;
    bool center, normalized, onesided;
} stft_attrs;

/* Settles the lengths, and gives the window, centred in a frame. */
static gr_tensor *framed_window(stft_attrs *a, gr_tensor *window, const gr_tensor *x) {
    long long n = a->n_fft, size = gr_given_or(a->win_length, window ? gr_numel(window) : n);
    a->hop_length = gr_given_or(a->hop_length, n / 4);
    if (!gr_per_axis("n_fft", GR_INTS(n), 1, 0, 1, &a->n_fft) ||
        !gr_per_axis("hop_length", GR_INTS(a->hop_length), 1, 0, 1, &a->hop_length) ||
        !GR_REQUIRE(size >= 1 && size <= n,
                    "the window's length must be from 1 to n_fft, %lld, not %lld", n, size) ||
        !GR_REQUIRE(!window || gr_has_shape(window, GR_INTS(size)),
                    "the window must be a vector of length %lld, not of shape %s", size,
                    gr_shape_text(window)))
        return gr_poison();
    if (!window) window = gr_constant(GR_INTS(size), 1, x->dtype, x->device);
    return gr_pad_axis(window, 0, (n - size) / 2, (n - size + 1) / 2, 0);
}

static void stft_decompose(gr_call *c) {
    stft_attrs *a = c->attrs;
    gr_dtype dtype = gr_widen_inputs(c, 2);
    gr_tensor *x = c->in[0], *window = framed_window(a, c->in[1], x);
    int64_t n = a->n_fft;
    if (!GR_REQUIRE(x->rank > 0, "a scalar is not a signal")) return;
    if (a->center) x = gr_pad(x, GR_INTS(n / 2, n / 2), a->pad_mode, 0);
    if (a->normalized) window = gr_scale(window, 1 / sqrt((double)n));
    gr_tensor *frames = gr_frames(x, -1, n, a->hop_length);
    frames = gr_mul(gr_contiguous(frames), window);
    gr_tensor *y = a->onesided
                       ? gr_dft(frames, GR_DFT_FROM_REAL, n)
                       : gr_dft(gr_complex(frames, gr_constant_like(frames, 0)), GR_DFT_FORWARD, n);
    gr_return(c, gr_cast(gr_transpose(y, -3, -2), dtype));
}

#define FRAMING(input)                                                                             \
    GR_INPUT(input, TENSOR), GR_ATTR(stft_attrs, n_fft, INT),                                      \
        GR_ATTR(stft_attrs, hop_length, INT, .optional = true, .fallback = GR_LEFT_OUT),           \
        GR_ATTR(stft_attrs, win_length, INT, .optional = true, .fallback = GR_LEFT_OUT),           \
        GR_INPUT(window, TENSOR, .optional = true),                                                \
        GR_OPTION(stft_attrs, center, BOOL, .fallback = true),                                     \
        GR_OPTION(stft_attrs, normalized, BOOL)

GR_COMPOSITE(stft,
             "The spectrum of each frame of a real signal: frequencies x frames x 2. Frames start "
             "n_fft / 4 apart unless told.",
             GR_PARAMS_OF(stft_attrs, FRAMING(x),
                          GR_OPTION(stft_attrs, pad_mode, CHOICE, .fallback = GR_PAD_REFLECT,
                                    GR_CHOICES("constant", "reflect", "replicate", "circular")),
                          GR_OPTION(stft_attrs, onesided, BOOL, .fallback = true)),
             .autocast = GR_FULL_PRECISION);

/* Adds frames, which are ... x count x n, each `hop` after the last. A frame is cut into pieces of
 * one hop, and the same piece of every frame is added at once. */
static gr_tensor *overlap_add(gr_tensor *frames, int64_t hop) {
    int64_t count = gr_size(frames, -2), n = gr_size(frames, -1), pieces = gr_ceil_div(n, hop);
    gr_ints shape = gr_shape(frames);
    if (gr_failed()) return gr_poison();
    shape.count--;
    shape.at[shape.count - 1] = (count + pieces - 1) * hop;
    gr_window w = {1,
                   .in = {count + pieces - 1},
                   .out = {count},
                   .size = {pieces},
                   .stride = {1},
                   .dilation = {1}};
    frames = gr_reshape(gr_with_size(frames, -1, pieces * hop),
                        GR_INTS(gr_product_of(shape.at, shape.count - 1), count, pieces, hop));
    return gr_reshape(gr_transposed(gr_merge_patches(gr_transpose(frames, 1, 3), &w)), shape);
}

/* The least-squares estimate (Griffin and Lim): the windowed frames' sum, over that of the squared
 * windows. */
static void istft_decompose(gr_call *c) {
    stft_attrs *a = c->attrs;
    gr_dtype dtype = gr_widen_inputs(c, 2);
    gr_tensor *z = c->in[0], *window = framed_window(a, c->in[1], z);
    long long n = a->n_fft, bins = n / 2 + 1, count = gr_size(z, -2), start = a->center ? n / 2 : 0;
    long long whole = n + (count - 1) * a->hop_length,
              length = gr_given_or(a->length, whole - 2 * start);
    if (gr_failed() || !gr_check_complex(z) ||
        !GR_REQUIRE(z->rank >= 3 && count > 0 && (gr_size(z, -3) == bins || gr_size(z, -3) == n),
                    "an n_fft of %lld needs %lld frequencies x frames x 2, not shape %s", n, bins,
                    gr_shape_text(z)) ||
        !GR_REQUIRE(a->hop_length <= n, "a 'hop_length' of %lld leaves gaps between frames of %lld",
                    (long long)a->hop_length, n) ||
        !GR_REQUIRE(length >= 0, "'length' must not be negative, but is %lld", length))
        return;
    gr_tensor *frames = gr_dft(gr_transpose(gr_with_size(z, -3, bins), -3, -2), GR_DFT_TO_REAL, n);
    frames = gr_mul(frames, gr_scale(window, 1 / (a->normalized ? sqrt((double)n) : (double)n)));
    int64_t kept = gr_min(length, whole - start);
    gr_tensor *sums = gr_narrow(overlap_add(frames, a->hop_length), -1, start, kept);
    gr_tensor *envelope =
        gr_narrow(overlap_add(gr_expand(gr_square(window), GR_INTS(count, n)), a->hop_length), -1,
                  start, kept);
    gr_check_range(envelope, 1e-11, INFINITY,
                   "the windows must cover every sample: the sum of their squares must be above 0");
    gr_return(c, gr_cast(gr_with_size(gr_div(sums, envelope), -1, length), dtype));
}

GR_COMPOSITE(
    istft,
    "The real signal whose `stft` is nearest to z, cropped or padded to `length` if that is given.",
    GR_PARAMS_OF(stft_attrs, FRAMING(z),
                 GR_OPTION(stft_attrs, length, INT, .fallback = GR_LEFT_OUT)),
    .autocast = GR_FULL_PRECISION);

/* ---- Windows: a0 - a1 cos(t) + a2 cos(2 t), over one turn ---- */

typedef struct cosine_attrs {
    gr_new_attrs new;
    int64_t length;
    bool periodic;
} cosine_attrs;

static void return_cosines(gr_call *c, double a0, double a1, double a2) {
    const cosine_attrs *a = c->attrs;
    if (!GR_REQUIRE(a->length >= 0, "'length' must not be negative, but is %lld",
                    (long long)a->length) ||
        !GR_REQUIRE(gr_is_float(a->new.dtype), "the dtype must be floating-point, not %s",
                    gr_dtype_name(a->new.dtype)))
        return;
    gr_tensor *t = gr_ramp(a->length, a->new.device);
    /* A window of one sample is its own peak. */
    t = a->length > 1 ? gr_scale(t, 2 * M_PI / (double)(a->length - !a->periodic))
                      : gr_shift(t, M_PI);
    gr_return_new(c,
                  gr_cast(gr_shift(gr_scaled_add(-a1, gr_cos(t), a2, gr_cos(gr_scale(t, 2))), a0),
                          a->new.dtype));
}

#define WINDOW(id, name, ...)                                                                      \
    static void id##_decompose(gr_call *c) { return_cosines(c, __VA_ARGS__); }                     \
    GR_COMPOSITE(                                                                                  \
        id, "The " name " window. A periodic one, as `stft` wants, leaves out its last sample.",   \
        GR_PARAMS_OF(cosine_attrs, GR_ATTR(cosine_attrs, length, INT),                             \
                     GR_ATTR(cosine_attrs, periodic, BOOL, .optional = true, .fallback = true),    \
                     GR_NEW_OPTIONS(GR_FLOAT32, GR_CPU)))

WINDOW(hann_window, "Hann", 0.5, 0.5, 0);
WINDOW(hamming_window, "Hamming", 0.54, 0.46, 0);
WINDOW(blackman_window, "Blackman", 0.42, 0.5, 0.08);
