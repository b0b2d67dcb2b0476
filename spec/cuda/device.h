/* As much of the CUDA language as the kernels use, for g++. The emulation's build puts this before
 * every .cu file. */
#pragma once

#include <cuda_runtime.h>
#include <math.h>
#include <string.h>

#include <type_traits>

#include "kernels/common/kernel.h"
#include "spec/cuda/emulation.h"

#undef __shared__
#undef __grid_constant__
#undef __noinline__
#undef __forceinline__
#define __shared__ static /* blocks run one after another */
#define __grid_constant__
#define __forceinline__ inline

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace emulation {

struct launch {
    const char *name;
    dim3 grid, block;
    size_t shared_bytes;
    const gr_launch *k;
};

void submit(const launch &l, void (*thread)(const void *), const void *arguments, size_t bytes);
void check_pointer(const launch &l, const void *pointer);
void check_fields(const launch &l, const void *fields, size_t bytes);

template <class T> void check_argument(const launch &l, const T &argument) {
    if constexpr (std::is_pointer_v<T>) check_pointer(l, argument);
    else if constexpr (std::is_class_v<T>) check_fields(l, &argument, sizeof argument);
}

template <class T> struct as_declared { using type = T; };

template <class... Ts>
void start(const launch &l, void (*kernel)(Ts...), typename as_declared<Ts>::type... arguments) {
    (check_argument(l, arguments), ...);
    auto thread = [=] { kernel(arguments...); };
    using Thread = decltype(thread);
    static_assert(std::is_trivially_copyable_v<Thread> && alignof(Thread) <= 16);
    static_assert(sizeof thread <= 32764 + sizeof kernel,
                  "a kernel takes under 32 KiB of arguments");
    submit(
        l, [](const void *copy) { (*(const Thread *)copy)(); }, &thread, sizeof thread);
}

extern void *dynamic_shared;
/* Waits for the block. */
void barrier(int line);
/* Waits for the lanes of the mask, and returns what each of the 32 brought. */
const uint64_t *exchange(unsigned mask, uint64_t value);
int lane();

template <class T> T shuffle(unsigned mask, T value, int source) {
    static_assert(std::is_arithmetic_v<T>);
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    memcpy(&value, exchange(mask, bits) + source, sizeof value);
    return value;
}

} // namespace emulation

#define GR_LAUNCH(kernel, grid, block, shared_bytes, k, ...)                                       \
    emulation::start({#kernel, dim3(grid), dim3(block), (size_t)(shared_bytes), k}, kernel,        \
                     __VA_ARGS__)

template <class T> T *gr_shared() { return (T *)emulation::dynamic_shared; }

#define __syncthreads() emulation::barrier(__LINE__)

template <class T> T __shfl_xor_sync(unsigned mask, T value, int flip) {
    return emulation::shuffle(mask, value, emulation::lane() ^ flip);
}

template <class T> T atomicCAS(T *place, T expected, T value) {
    T old = *place;
    if (old == expected) *place = value;
    return old;
}

inline unsigned atomicInc(unsigned *place, unsigned last) {
    unsigned old = *place;
    *place = old >= last ? 0 : old + 1;
    return old;
}

inline void __threadfence() {}
