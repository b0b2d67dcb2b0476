/* Fourier transforms in float32 through KISS FFT, a row at a time. */
#include "kernels/attrs/dft.h"

#include <kiss_fftr.h>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/parallel.h"

static bool is_real(const gr_dft_attrs *a) {
    return a->kind == GR_DFT_FROM_REAL || a->kind == GR_DFT_TO_REAL;
}

/* The library has butterflies for 2 to 5. For another factor it allocates, and takes quadratic
 * time. It transforms a real row as a complex one of half the length. */
static bool suits_library(const gr_dft_attrs *a) {
    int64_t rest = is_real(a) ? a->n / 2 : a->n;
    if (rest < 2 || rest > 1 << 28 || (is_real(a) && a->n % 2)) return false;
    for (int factor = 2; factor <= 5; factor++)
        while (rest % factor == 0) rest /= factor;
    return rest == 1;
}

/* Builds the library's tables in `memory`. Without that, it only sets `bytes`. */
static void *plan_in(const gr_dft_attrs *a, void *memory, size_t *bytes) {
    bool inverse = a->kind == GR_DFT_INVERSE || a->kind == GR_DFT_TO_REAL;
    if (is_real(a)) return kiss_fftr_alloc((int)a->n, inverse, memory, bytes);
    return kiss_fft_alloc((int)a->n, inverse, memory, bytes);
}

/* Each thread has a plan of its own, since that of a real transform holds a scratch row. */
static size_t plan_bytes(const gr_dft_attrs *a) {
    size_t bytes = 0;
    plan_in(a, NULL, &bytes);
    return (size_t)gr_round_up((int64_t)bytes, 64);
}

static int parts_for(const gr_launch *k) {
    return (int)gr_min(gr_parts(k, 8 * gr_count(k->in[0])), k->in[0]->shape[0]);
}

static gr_kernel_needs prepare(const gr_launch *k) {
    if (!suits_library(k->attrs))
        return (gr_kernel_needs){.refusal = "the length has a prime factor above 5"};
    return (gr_kernel_needs){.workspace = (size_t)parts_for(k) * plan_bytes(k->attrs)};
}

static void transform_rows(void *launch, gr_part part) {
    const gr_launch *k = launch;
    const gr_dft_attrs *a = k->attrs;
    size_t bytes = plan_bytes(a);
    void *plan = plan_in(a, (char *)k->workspace + (size_t)part.index * bytes, &bytes);
    int64_t count = k->in[0]->shape[0], read = gr_count(k->in[0]) / count,
            written = gr_count(k->out[0]) / count;
    gr_range rows = gr_share(count, 1, part);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const void *from = (const float *)k->in[0]->data + row * read;
        void *to = (float *)k->out[0]->data + row * written;
        if (a->kind == GR_DFT_FROM_REAL) kiss_fftr(plan, from, to);
        else if (a->kind == GR_DFT_TO_REAL) kiss_fftri(plan, from, to);
        else kiss_fft(plan, from, to);
    }
}

static void dft(const gr_launch *k) { gr_parallel(parts_for(k), transform_rows, (void *)k); }

GR_CPU_KERNEL(dft, GR_ONLY(GR_FLOAT32), dft, prepare);
