/* What the stand-ins for cuBLASLt and cuDNN share: floats of any type in device memory. */
#pragma once

#include "kernels/common/half.h"
#include "kernels/common/kernel.h"
#include "spec/cuda/emulation.h"

namespace emulation {

/* Tensor cores keep 10 bits of a float32's fraction. */
inline double read(const void *data, gr_dtype dtype, int64_t i, bool tf32 = false) {
    if (dtype == GR_FLOAT64) return ((const double *)data)[i];
    if (dtype == GR_FLOAT16) return gr_from_float16(((const uint16_t *)data)[i]);
    if (dtype == GR_BFLOAT16) return gr_from_bfloat16(((const uint16_t *)data)[i]);
    float value = ((const float *)data)[i];
    return tf32 && value == value ? gr_bits_float(gr_round_bits(gr_float_bits(value), 13) << 13)
                                  : value;
}

inline void write(void *data, gr_dtype dtype, int64_t i, double value) {
    if (dtype == GR_FLOAT64) ((double *)data)[i] = value;
    else if (dtype == GR_FLOAT32) ((float *)data)[i] = (float)value;
    else
        ((uint16_t *)data)[i] =
            (dtype == GR_FLOAT16 ? gr_to_float16 : gr_to_bfloat16)((float)value);
}

inline void require_buffer(const char *name, const void *data, size_t bytes, size_t alignment) {
    if (bytes > 0 && !emulated_is_device(data, bytes))
        emulated_violation("%s needs %zu bytes of device memory at %p", name, bytes, data);
    if ((uintptr_t)data % alignment != 0)
        emulated_violation("%s at %p is not aligned to %zu bytes", name, data, alignment);
}

/* A library may write all over its workspace. Both ends will do. */
inline void spoil(void *workspace, size_t bytes) {
    size_t part = gr_min(bytes, 4096);
    if (part == 0) return;
    memset(workspace, 0xff, part);
    memset((char *)workspace + bytes - part, 0xff, part);
}

} // namespace emulation
