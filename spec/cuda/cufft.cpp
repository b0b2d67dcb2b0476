/* A stand-in for cuFFT, by its documented contract: batches of unscaled one-dimensional transforms,
 * out of place and densely packed, in a work area that the caller gives. It sums the definition. */
#include <cufft.h>
#include <string.h>

#include <complex>
#include <vector>

#include "spec/cuda/internal.h"
#include "spec/cuda/numbers.h"

using namespace emulation;

namespace {

using number = std::complex<double>;

struct plan {
    int device;
    bool allocates = true;
    int64_t n = 0, rows = 0;
    cufftType type;
    cudaStream_t stream;
    void *work;

    gr_dtype dtype() const {
        return type == CUFFT_Z2Z || type == CUFFT_D2Z || type == CUFFT_Z2D ? GR_FLOAT64
                                                                           : GR_FLOAT32;
    }
    bool from_real() const { return type == CUFFT_R2C || type == CUFFT_D2Z; }
    bool to_real() const { return type == CUFFT_C2R || type == CUFFT_Z2D; }
    int64_t bins() const { return from_real() || to_real() ? n / 2 + 1 : n; }
    size_t bytes(bool real) const {
        return rows * (real ? n : 2 * bins()) * gr_dtype_size(dtype());
    }
};

std::vector<plan> plans;

plan &plan_at(cufftHandle handle) {
    if (handle < 0 || handle >= (int)plans.size() || plans[handle].device != current_device)
        emulated_violation("cuFFT has no plan %d on this device", handle);
    return plans[handle];
}

number element(const plan &p, const void *x, int64_t row, int64_t j) {
    if (p.from_real()) return read(x, p.dtype(), row * p.n + j);
    if (j >= p.bins()) return conj(element(p, x, row, p.n - j));
    int64_t place = 2 * (row * p.bins() + j);
    number z = {read(x, p.dtype(), place), read(x, p.dtype(), place + 1)};
    if (p.to_real() && 2 * j % p.n == 0 && z.imag() != 0)
        emulated_violation("cuFFT needs the spectrum of a real signal, but bin %lld is not real",
                           (long long)j);
    return z;
}

void compute(const plan &p, const void *x, void *y, int sign) {
    std::vector<number> roots(p.n), terms(p.n);
    for (int64_t j = 0; j < p.n; j++) roots[j] = std::polar(1.0, sign * 2 * M_PI * j / p.n);
    for (int64_t row = 0, place = 0; row < p.rows; row++) {
        for (int64_t j = 0; j < p.n; j++) terms[j] = element(p, x, row, j);
        for (int64_t k = 0; k < (p.to_real() ? p.n : p.bins()); k++) {
            number sum = 0;
            for (int64_t j = 0; j < p.n; j++) sum += terms[j] * roots[j * k % p.n];
            write(y, p.dtype(), place++, sum.real());
            if (!p.to_real()) write(y, p.dtype(), place++, sum.imag());
        }
    }
}

cufftResult execute(cufftHandle handle, cufftType type, void *x, void *y, int sign) {
    one_at_a_time lock(turn);
    plan p = plan_at(handle);
    if (p.n == 0 || p.type != type) return CUFFT_INVALID_PLAN;
    if (p.allocates || x == y)
        emulated_violation("cuFFT's own work area and its transforms in place have no stand-in");
    size_t alignment = 2 * gr_dtype_size(p.dtype());
    require_buffer("cuFFT's input", x, p.bytes(p.from_real()), alignment);
    require_buffer("cuFFT's output", y, p.bytes(p.to_real()), alignment);
    require_buffer("cuFFT's work area", p.work, p.bytes(false), alignment);
    cudaError_t error =
        emulated_is_counting()
            ? emulated_count(p.stream, "cuFFT", p.bytes(p.from_real()) + p.bytes(p.to_real()))
            : emulated_submit(p.stream, [=] {
                  spoil(p.work, p.bytes(false));
                  compute(p, x, y, sign);
                  if (p.to_real()) spoil(x, p.bytes(false));
              });
    return error ? CUFFT_EXEC_FAILED : CUFFT_SUCCESS;
}

} // namespace

cufftResult cufftCreate(cufftHandle *handle) {
    one_at_a_time lock(turn);
    *handle = (int)plans.size();
    plans.push_back({current_device});
    return CUFFT_SUCCESS;
}

cufftResult cufftMakePlan1d(cufftHandle handle, int n, cufftType type, int rows,
                            size_t *work_bytes) {
    one_at_a_time lock(turn);
    plan &p = plan_at(handle);
    if (may_block()) return CUFFT_ALLOC_FAILED;
    if (n < 1 || rows < 1) return CUFFT_INVALID_SIZE;
    p.n = n, p.rows = rows, p.type = type;
    *work_bytes = p.bytes(false);
    return CUFFT_SUCCESS;
}

#define SETTER(name, type, field)                                                                  \
    cufftResult name(cufftHandle handle, type value) {                                             \
        one_at_a_time lock(turn);                                                                  \
        plan_at(handle).field = value;                                                             \
        return CUFFT_SUCCESS;                                                                      \
    }
SETTER(cufftSetAutoAllocation, int, allocates)
SETTER(cufftSetStream, cudaStream_t, stream)
SETTER(cufftSetWorkArea, void *, work)

cufftResult cufftDestroy(cufftHandle handle) {
    one_at_a_time lock(turn);
    plan_at(handle).device = -1;
    return CUFFT_SUCCESS;
}

cufftResult cufftExecC2C(cufftHandle p, cufftComplex *x, cufftComplex *y, int sign) {
    return execute(p, CUFFT_C2C, x, y, sign);
}
cufftResult cufftExecR2C(cufftHandle p, cufftReal *x, cufftComplex *y) {
    return execute(p, CUFFT_R2C, x, y, CUFFT_FORWARD);
}
cufftResult cufftExecC2R(cufftHandle p, cufftComplex *x, cufftReal *y) {
    return execute(p, CUFFT_C2R, x, y, CUFFT_INVERSE);
}
cufftResult cufftExecZ2Z(cufftHandle p, cufftDoubleComplex *x, cufftDoubleComplex *y, int sign) {
    return execute(p, CUFFT_Z2Z, x, y, sign);
}
cufftResult cufftExecD2Z(cufftHandle p, cufftDoubleReal *x, cufftDoubleComplex *y) {
    return execute(p, CUFFT_D2Z, x, y, CUFFT_FORWARD);
}
cufftResult cufftExecZ2D(cufftHandle p, cufftDoubleComplex *x, cufftDoubleReal *y) {
    return execute(p, CUFFT_Z2D, x, y, CUFFT_INVERSE);
}
