/* The one op behind every Fourier transform. Its decomposition serves the lengths and dtypes that a
 * library lacks, in n log n operations too, by applying the op to easier lengths. */
#include <math.h>

#include "runtime/ops/fft/complex.h"

enum { LONGEST_MATRIX = 64 };

static void dft_infer(gr_call *c) {
    const gr_dft_attrs *a = c->attrs;
    gr_tensor *x = c->in[0] = gr_contiguous(c->in[0]);
    gr_ints shape = GR_INTS(gr_size(x, 0), a->kind == GR_DFT_FROM_REAL ? a->n / 2 + 1 : a->n);
    if (a->kind != GR_DFT_TO_REAL) gr_ints_push(&shape, 2);
    gr_output(c, shape, x->dtype);
}

/* exp(-2 pi i k / period) for the forward transform, and its conjugate for the inverse. The whole
 * numbers k are reduced first, which is exact. */
static gr_tensor *roots_of_unity(gr_tensor *k, int64_t period, gr_dft_kind kind, gr_dtype dtype) {
    gr_tensor *reduced = gr_cast(gr_remainder(k, gr_number((double)period)), GR_FLOAT64);
    return gr_cast(
        gr_phasor(gr_scale(reduced, (kind == GR_DFT_FORWARD ? -2 : 2) * M_PI / (double)period)),
        dtype);
}

/* The root for j k at [j][k]. */
static gr_tensor *table_of_roots(const gr_tensor *x, int64_t rows, int64_t columns,
                                 gr_dft_attrs a) {
    gr_tensor *k = gr_mul(gr_unsqueeze(gr_iota(rows, x->device), 1), gr_iota(columns, x->device));
    return roots_of_unity(k, a.n, a.kind, x->dtype);
}

/* A real part is multiplied by each root, and an imaginary part by i times it. */
static gr_tensor *by_matrix(gr_tensor *x, gr_dft_attrs a) {
    gr_tensor *roots = table_of_roots(x, a.n, a.n, a);
    gr_tensor *matrix =
        gr_stack(GR_TENSORS(roots, gr_complex(gr_neg(gr_imag(roots)), gr_real(roots))), 1);
    gr_tensor *y = gr_matmul(gr_reshape(x, GR_INTS(gr_size(x, 0), 2 * a.n)),
                             gr_reshape(matrix, GR_INTS(2 * a.n, 2 * a.n)));
    return gr_reshape(y, gr_shape(x));
}

/* Cooley and Tukey: as a matrix of height x width, transform the columns, turn each element by a
 * root, transform the rows, and transpose. */
static gr_tensor *by_factors(gr_tensor *x, gr_dft_attrs a, int64_t height) {
    int64_t width = a.n / height;
    gr_tensor *y =
        gr_dft(gr_transpose(gr_reshape(x, GR_INTS(gr_size(x, 0), height, width, 2)), 1, 2), a.kind,
               height);
    y = gr_complex_mul(y, table_of_roots(x, width, height, a));
    return gr_reshape(gr_transpose(gr_dft(gr_transpose(y, 1, 2), a.kind, width), 1, 2),
                      gr_shape(x));
}

/* Bluestein: since 2 j k = j^2 + k^2 - (k - j)^2, the transform is a convolution between two
 * multiplications by a chirp. Transforms of a power of two compute the convolution. */
static gr_tensor *by_convolution(gr_tensor *x, gr_dft_attrs a) {
    int64_t size = 1;
    while (size < 2 * a.n) size *= 2;
    gr_tensor *k = gr_iota(size, x->device);
    k = gr_minimum(k, gr_sub(gr_number((double)size), k));
    gr_tensor *chirp = roots_of_unity(gr_square(k), 2 * a.n, a.kind, x->dtype),
              *head = gr_narrow(chirp, 0, 0, a.n);
    gr_tensor *filter = gr_scale(gr_dft(gr_conj(chirp), GR_DFT_FORWARD, size), 1 / (double)size);
    gr_tensor *y = gr_dft(gr_with_size(gr_complex_mul(x, head), 1, size), GR_DFT_FORWARD, size);
    return gr_complex_mul(
        gr_with_size(gr_dft(gr_complex_mul(y, filter), GR_DFT_INVERSE, size), 1, a.n), head);
}

static gr_tensor *of_complex_rows(gr_tensor *x, gr_dft_attrs a) {
    if (a.n <= LONGEST_MATRIX) return by_matrix(x, a);
    for (int64_t height = (int64_t)sqrt((double)a.n); height > 1; height--)
        if (a.n % height == 0) return by_factors(x, a, height);
    return by_convolution(x, a);
}

/* How many bins of the whole spectrum each bin of a real row's stands for. The first bin,
 * and the middle one of an even length, have no mirror image. */
static gr_tensor *multiplicities(const gr_tensor *x, int64_t n) {
    gr_tensor *twice = gr_scale(gr_iota(n / 2 + 1, x->device), 2);
    gr_tensor *mirrored = gr_cast(gr_remainder(twice, gr_number((double)n)), GR_BOOL);
    return gr_unsqueeze(gr_shift(gr_cast(mirrored, x->dtype), 1), 1);
}

/* Bins times their multiplicities. The imaginary part of one without a mirror image is ignored, so
 * it becomes 0 even if it is not finite. */
static gr_tensor *weighted(gr_tensor *bins, int64_t n) {
    gr_tensor *counts = multiplicities(bins, n);
    return gr_only_where(gr_gt(counts, gr_iota(2, bins->device)), gr_mul(bins, counts));
}

static void dft_decompose(gr_call *c) {
    gr_dft_attrs a = *(const gr_dft_attrs *)c->attrs;
    gr_tensor *x = c->in[0];
    if (a.kind == GR_DFT_FROM_REAL) {
        gr_tensor *whole = gr_dft(gr_complex(x, gr_constant_like(x, 0)), GR_DFT_FORWARD, a.n);
        gr_return(c, gr_contiguous(gr_with_size(whole, 1, a.n / 2 + 1)));
    } else if (a.kind == GR_DFT_TO_REAL) {
        gr_tensor *whole = gr_with_size(weighted(x, a.n), 1, a.n);
        gr_return(c, gr_contiguous(gr_real(gr_dft(whole, GR_DFT_INVERSE, a.n))));
    } else {
        gr_return(c, of_complex_rows(x, a));
    }
}

/* Each transform's adjoint is the one in the other direction. */
static void dft_vjp(gr_vjp *v) {
    const gr_dft_attrs *a = v->attrs;
    gr_tensor *g = v->grad_out[0];
    if (a->kind == GR_DFT_FROM_REAL)
        g = gr_dft(gr_div(g, multiplicities(g, a->n)), GR_DFT_TO_REAL, a->n);
    else if (a->kind == GR_DFT_TO_REAL) g = weighted(gr_dft(g, GR_DFT_FROM_REAL, a->n), a->n);
    else g = gr_dft(g, a->kind == GR_DFT_FORWARD ? GR_DFT_INVERSE : GR_DFT_FORWARD, a->n);
    v->grad_in[0] = g;
}

GR_OP(dft, .attrs_size = sizeof(gr_dft_attrs), .infer = dft_infer, .decompose = dft_decompose,
      GR_BATCH_FIRST(GR_IN(0)), .vjp = dft_vjp, .never_faults = true);

gr_tensor *gr_dft(gr_tensor *x, gr_dft_kind kind, int64_t n) {
    if (gr_failed()) return gr_poison();
    int axis = x->rank - (kind == GR_DFT_FROM_REAL ? 1 : 2);
    gr_ints shape = gr_shape(x);
    shape.count = axis;
    gr_tensor *y =
        GR_APPLY(dft, (&(gr_dft_attrs){kind, n}),
                 kind == GR_DFT_FROM_REAL ? gr_rows(x) : gr_three_axes(x, axis, axis + 1));
    for (int i = 1; i < y->rank; i++) gr_ints_push(&shape, y->shape[i]);
    return gr_reshape(y, shape);
}
