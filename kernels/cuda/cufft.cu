/* Fourier transforms on cuFFT. */
#include <cufft.h>
#include <limits.h>
#include <stdio.h>

#include "kernels/attrs/dft.h"
#include "kernels/cuda/launch.cuh"

namespace {

/* A CUDA graph may still use a plan's tables, so no plan is ever destroyed. Once a device has this
 * many, transforms of any other shape decompose. */
constexpr int MOST_PLANS = 1024;

struct plan {
    cufftType type;
    int64_t n, rows;
    cufftHandle handle;
    size_t workspace;
};

struct {
    plan plans[MOST_PLANS];
    int count;
} made[GR_MAX_GPUS];

bool succeeded(const char *call, cufftResult status) {
    if (status == CUFFT_SUCCESS) return true;
    char why[32];
    snprintf(why, sizeof why, "cufftResult %d", (int)status);
    return gr_cuda_failed(call, why);
}

#define CALL(function, ...) succeeded(#function, function(__VA_ARGS__))

gr_dft_attrs attrs_of(const gr_launch *k) { return *(const gr_dft_attrs *)k->attrs; }

cufftType type_of(const gr_launch *k) {
    bool wide = k->dtype == GR_FLOAT64;
    if (attrs_of(k).kind == GR_DFT_FROM_REAL) return wide ? CUFFT_D2Z : CUFFT_R2C;
    if (attrs_of(k).kind == GR_DFT_TO_REAL) return wide ? CUFFT_Z2D : CUFFT_C2R;
    return wide ? CUFFT_Z2Z : CUFFT_C2C;
}

/* Making a plan allocates, which a capture forbids. So `prepare` makes it, and a launch finds it.
 */
const plan *plan_for(const gr_launch *k) {
    auto &own = made[gr_cuda_entered()];
    plan p = {type_of(k), attrs_of(k).n, k->in[0]->shape[0]};
    for (const plan *old = own.plans; old < own.plans + own.count; old++)
        if (old->type == p.type && old->n == p.n && old->rows == p.rows) return old;
    if (own.count == MOST_PLANS || !CALL(cufftCreate, &p.handle)) return nullptr;
    if (CALL(cufftSetAutoAllocation, p.handle, 0) &&
        CALL(cufftMakePlan1d, p.handle, (int)p.n, p.type, (int)p.rows, &p.workspace) &&
        CALL(cufftSetStream, p.handle, (cudaStream_t)k->stream))
        return &(own.plans[own.count++] = p);
    cufftDestroy(p.handle);
    return nullptr;
}

/* The workspace holds a copy of the input, and then the library's own. */
size_t copy_bytes(const gr_launch *k) {
    return (size_t)gr_round_up(gr_count(k->in[0]) * gr_dtype_size(k->dtype), 256);
}

gr_kernel_needs prepare(const gr_launch *k) {
    if (attrs_of(k).n < 2 || gr_max(gr_count(k->in[0]), gr_count(k->out[0])) > INT_MAX)
        return {0, "cuFFT's plans count in ints, and take a length of at least 2"};
    const plan *p = plan_for(k);
    if (!p) return {0, "there is no cuFFT plan for this shape"};
    return {copy_bytes(k) + p->workspace, nullptr};
}

/* The imaginary parts that a real row's spectrum lacks must be zero, or the result is undefined. */
template <class T> __global__ void copy_rows(const T *from, T *to, int64_t count, gr_dft_attrs a) {
    GR_GRID_LOOP(i, count) {
        int64_t place = a.kind == GR_DFT_TO_REAL ? i % (a.n / 2 * 2 + 2) : 0;
        to[i] = place == 1 || (place == a.n + 1 && a.n % 2 == 0) ? 0 : from[i];
    }
}

/* cuFFT overwrites the input of a transform to real rows, and wants every input aligned as a
 * complex number is, which a view may not be. */
template <class T> T *copy_of_input(const gr_launch *k) {
    int64_t count = gr_count(k->in[0]);
    GR_LAUNCH(copy_rows<T>, gr_blocks(count), GR_BLOCK, 0, k, (const T *)k->in[0]->data,
              (T *)k->workspace, count, attrs_of(k));
    return (T *)k->workspace;
}

void dft(const gr_launch *k) {
    const plan *p = plan_for(k);
    if (!p || !CALL(cufftSetWorkArea, p->handle, (char *)k->workspace + copy_bytes(k))) return;
    void *x = k->dtype == GR_FLOAT64 ? (void *)copy_of_input<double>(k) : copy_of_input<float>(k),
         *y = k->out[0]->data;
    int sign = attrs_of(k).kind == GR_DFT_FORWARD ? CUFFT_FORWARD : CUFFT_INVERSE;
    using single = cufftComplex;
    using wide = cufftDoubleComplex;
    switch (p->type) {
    case CUFFT_C2C: CALL(cufftExecC2C, p->handle, (single *)x, (single *)y, sign); break;
    case CUFFT_R2C: CALL(cufftExecR2C, p->handle, (float *)x, (single *)y); break;
    case CUFFT_C2R: CALL(cufftExecC2R, p->handle, (single *)x, (float *)y); break;
    case CUFFT_Z2Z: CALL(cufftExecZ2Z, p->handle, (wide *)x, (wide *)y, sign); break;
    case CUFFT_D2Z: CALL(cufftExecD2Z, p->handle, (double *)x, (wide *)y); break;
    case CUFFT_Z2D: CALL(cufftExecZ2D, p->handle, (wide *)x, (double *)y); break;
    }
}

} // namespace

GR_CUDA_KERNEL(dft, GR_WIDE_FLOATS, dft, prepare);
