/* The functions of grain.fft. Their axes leave out the last one of a complex tensor, so they are
 * numbered as in PyTorch. */
#include <math.h>

#include "runtime/ops/fft/complex.h"

enum { BACKWARD, FORWARD, ORTHO, LONGEST = 1 << 30 };

typedef struct transform_attrs {
    gr_ints s, axes;
    int norm;
} transform_attrs;

static gr_tensor *along(gr_tensor *x, int axis, int64_t n, gr_dft_kind kind) {
    x = gr_with_size(x, axis, kind == GR_DFT_TO_REAL ? n / 2 + 1 : n);
    x = gr_dft(gr_move_axis(x, axis, kind == GR_DFT_FROM_REAL ? -1 : -2), kind, n);
    return gr_move_axis(x, kind == GR_DFT_TO_REAL ? -1 : -2, axis);
}

/* Fills in the axes, by default the last `count` or all, and the length of the transform along
 * each. */
static bool find_lengths(transform_attrs *a, const gr_tensor *x, gr_dft_kind kind, int count) {
    int rank = x->rank - (kind != GR_DFT_FROM_REAL);
    if (count == 1 && !GR_REQUIRE(a->s.count <= 1 && a->axes.count <= 1,
                                  "'n' and 'axis' must each be one number"))
        return false;
    if (a->axes.count) count = a->axes.count;
    else if (count == 0) count = a->s.count ? a->s.count : rank;
    if (!GR_REQUIRE(count > 0 && count <= rank,
                    "%s tensor of shape %s has too few axes to transform",
                    rank < x->rank ? "a complex" : "a real", gr_shape_text(x)) ||
        !GR_REQUIRE(!a->s.count || a->s.count == count, "'s' has %d sizes, but there are %d axes",
                    a->s.count, count))
        return false;
    while (a->axes.count < count) gr_ints_push(&a->axes, a->axes.count - count);
    unsigned distinct;
    if (!gr_check_axes(a->axes, rank, &distinct)) return false;
    for (int i = 0; i < count; i++) {
        int64_t size = x->shape[a->axes.at[i] = (a->axes.at[i] + rank) % rank];
        if (!a->s.count || a->s.at[i] == -1)
            a->s.at[i] = kind == GR_DFT_TO_REAL && i == count - 1 ? 2 * (size - 1) : size;
        if (!GR_REQUIRE(a->s.at[i] >= 1 && a->s.at[i] <= LONGEST,
                        "a transform's length must be from 1 to %d, not %lld", LONGEST,
                        (long long)a->s.at[i]))
            return false;
    }
    return true;
}

/* The last axis is the real one, if any is. It goes first on the way in, and last on the way out.
 */
static void transform(gr_call *c, gr_dft_kind kind, int count) {
    transform_attrs *a = c->attrs;
    gr_dtype dtype = gr_widen_inputs(c, 1);
    gr_tensor *x = c->in[0];
    if ((kind != GR_DFT_FROM_REAL && !gr_check_complex(x)) || !find_lengths(a, x, kind, count))
        return;
    bool inverse = kind == GR_DFT_INVERSE || kind == GR_DFT_TO_REAL;
    double size = 1;
    for (int step = 0, last = a->axes.count - 1; step <= last; step++) {
        int i = inverse ? step : last - step;
        x = along(x, (int)a->axes.at[i], a->s.at[i],
                  i == last ? kind
                  : inverse ? GR_DFT_INVERSE
                            : GR_DFT_FORWARD);
        size *= (double)a->s.at[i];
    }
    if (a->norm == ORTHO) x = gr_scale(x, 1 / sqrt(size));
    else if (inverse == (a->norm == BACKWARD)) x = gr_scale(x, 1 / size);
    gr_return(c, gr_cast(x, dtype));
}

#define TRANSFORM(id, kind, count, sizes, over, text)                                              \
    static void id##_decompose(gr_call *c) { transform(c, kind, count); }                          \
    GR_COMPOSITE(                                                                                  \
        id, text,                                                                                  \
        GR_PARAMS_OF(                                                                              \
            transform_attrs, GR_INPUT(x, TENSOR),                                                  \
            GR_INPUT(sizes, INTS, .optional = true, .offset = offsetof(transform_attrs, s)),       \
            GR_INPUT(over, AXES, .optional = true, .offset = offsetof(transform_attrs, axes)),     \
            GR_ATTR(transform_attrs, norm, CHOICE, .optional = true,                               \
                    GR_CHOICES("backward", "forward", "ortho"))),                                  \
        .autocast = GR_FULL_PRECISION)

#define TRANSFORMS(id, kind, text)                                                                 \
    TRANSFORM(fft_##id, kind, 1, n, axis, text " It runs along the last axis unless told.");       \
    TRANSFORM(fft_##id##2, kind, 2, s, axis,                                                       \
              "`" #id "` over two axes, by default the last, with the sizes s.");                  \
    TRANSFORM(fft_##id##n, kind, 0, s, axis,                                                       \
              "`" #id "` over several axes, by default all, with the sizes s.")

TRANSFORMS(fft, GR_DFT_FORWARD,
           "The Fourier transform of a complex signal, cropped or padded to length n.");
TRANSFORMS(ifft, GR_DFT_INVERSE, "The inverse of `fft`.");
TRANSFORMS(rfft, GR_DFT_FROM_REAL,
           "The n / 2 + 1 complex bins of the Fourier transform of a real signal of length n.");
TRANSFORMS(irfft, GR_DFT_TO_REAL, "The inverse of `rfft`. Give n if the signal's length is odd.");

/* ---- The order of the bins ---- */

typedef struct frequency_attrs {
    gr_new_attrs new;
    int64_t n;
    double d;
} frequency_attrs;

static void return_frequencies(gr_call *c, bool of_real) {
    const frequency_attrs *a = c->attrs;
    double n = (double)a->n;
    if (!GR_REQUIRE(n >= 1, "'n' must be at least 1, not %.0f", n) ||
        !GR_REQUIRE(gr_is_float(a->new.dtype), "the dtype must be floating-point, not %s",
                    gr_dtype_name(a->new.dtype)))
        return;
    gr_tensor *k = gr_ramp(of_real ? a->n / 2 + 1 : a->n, a->new.device);
    if (!of_real) k = gr_where(gr_lt(k, gr_number(n / 2)), k, gr_shift(k, -n));
    gr_return_new(c, gr_cast(gr_div(k, gr_number(n * a->d)), a->new.dtype));
}

static void fft_fftfreq_decompose(gr_call *c) { return_frequencies(c, false); }
static void fft_rfftfreq_decompose(gr_call *c) { return_frequencies(c, true); }

#define OF_SAMPLES                                                                                 \
    GR_PARAMS_OF(frequency_attrs, GR_ATTR(frequency_attrs, n, INT),                                \
                 GR_ATTR(frequency_attrs, d, NUMBER, .optional = true, .fallback = 1),             \
                 GR_NEW_OPTIONS(GR_FLOAT32, GR_CPU))

GR_COMPOSITE(fft_fftfreq, "The frequency of each bin of `fft`, for n samples that lie d apart.",
             OF_SAMPLES);
GR_COMPOSITE(fft_rfftfreq, "The frequency of each bin of `rfft`, for n samples that lie d apart.",
             OF_SAMPLES);

typedef struct shift_attrs {
    gr_ints axis;
    bool complex;
} shift_attrs;

static void shift(gr_call *c, int direction) {
    const shift_attrs *a = c->attrs;
    gr_tensor *x = c->in[0];
    int rank = x->rank - (a->complex && x->rank > 1 && gr_size(x, -1) == 2);
    unsigned chosen;
    if (!gr_check_axes(a->axis, rank, &chosen)) return;
    for (int axis = 0; axis < rank; axis++)
        if (chosen >> axis & 1) x = gr_roll(x, direction * (gr_size(x, axis) / 2), axis);
    gr_return_copy(c, x);
}

static void fft_fftshift_decompose(gr_call *c) { shift(c, 1); }
static void fft_ifftshift_decompose(gr_call *c) { shift(c, -1); }

#define SHIFTING                                                                                   \
    GR_PARAMS_OF(shift_attrs, GR_INPUT(x, TENSOR),                                                 \
                 GR_ATTR(shift_attrs, axis, AXES, .optional = true),                               \
                 GR_OPTION(shift_attrs, complex, BOOL, .fallback = true))

GR_COMPOSITE(fft_fftshift,
             "Moves frequency 0 to the middle of some axes, or all. A last axis of size 2 after "
             "others holds complex parts, unless `complex` is false.",
             SHIFTING);
GR_COMPOSITE(fft_ifftshift, "The inverse of `fftshift`.", SHIFTING);
