/* Moving eight neighbouring elements at a time, and computing with them as floats.
 *
 * A thread that loads one bfloat16 keeps too few bytes in flight to fill a GPU's bandwidth. A
 * packet moves in 16-byte accesses: one for halves, and two for float32. */
#pragma once

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

#include "kernels/cuda/launch.cuh"

enum { GR_PACKET = 8 };

struct gr_packet {
    float at[GR_PACKET];
};

#define GR_EACH_IN_PACKET(i) _Pragma("unroll") for (int i = 0; i < GR_PACKET; i++)

GR_DEVICE gr_packet gr_packet_of(float value) {
    gr_packet p;
    GR_EACH_IN_PACKET(i) p.at[i] = value;
    return p;
}

/* A GPU has instructions for float16, which would otherwise take a dozen each. */
GR_DEVICE uint16_t gr_half_bits(gr_dtype dtype, float value) {
#ifdef __CUDA_ARCH__
    if (dtype == GR_FLOAT16) return __half_as_ushort(__float2half_rn(value));
#endif
    return dtype == GR_FLOAT16 ? gr_to_float16(value) : gr_to_bfloat16(value);
}

GR_DEVICE float gr_half_value(gr_dtype dtype, uint16_t bits) {
#ifdef __CUDA_ARCH__
    if (dtype == GR_FLOAT16) return __half2float(__ushort_as_half(bits));
#endif
    return dtype == GR_FLOAT16 ? gr_from_float16(bits) : gr_from_bfloat16(bits);
}

/* The value that a float or a bool of this dtype would hold. */
GR_DEVICE float gr_rounded(gr_dtype dtype, float value) {
    if (gr_is_half(dtype)) return gr_half_value(dtype, gr_half_bits(dtype, value));
    return dtype == GR_BOOL ? value != 0 : value;
}

/* The slow way is out of line, to keep the kernels small. It takes no address and indexes no packet
 * by a variable, either of which would move a kernel's arguments from registers to local memory. */
#define GR_OUT_OF_LINE [[maybe_unused]] static __device__ __attribute__((noinline))

GR_OUT_OF_LINE gr_packet gr_gather_packet(const void *data, gr_dtype dtype, int64_t first,
                                          int count, int64_t step, float absent) {
    gr_packet p = gr_packet_of(absent);
#pragma unroll 1
    for (int place = 0; place < count; place++) {
        float value = gr_load<float>(data, dtype, first + place * step);
        GR_EACH_IN_PACKET(i) p.at[i] = i == place ? value : p.at[i];
    }
    return p;
}

GR_OUT_OF_LINE void gr_scatter_packet(void *data, gr_dtype dtype, int64_t first, int count,
                                      int64_t step, gr_packet p) {
#pragma unroll 1
    for (int place = 0; place < count; place++) {
        float value = 0;
        GR_EACH_IN_PACKET(i) value = i == place ? p.at[i] : value;
        gr_store(data, dtype, first + place * step, value);
    }
}

/* The elements of a tensor of any dtype. Whole, aligned packets of floats and bools move fast. */
struct gr_floats {
    void *data; /* NULL for an absent operand */
    gr_dtype dtype;

    using halves = gr_vector<uint16_t, GR_PACKET>;
    using four = gr_vector<float, 4>;
    using bytes = gr_vector<uint8_t, GR_PACKET>;

    /* Missing elements are `absent`. */
    __device__ __forceinline__ gr_packet gather(int64_t first, int64_t count, int64_t step,
                                                float absent) const {
        return gr_gather_packet(data, dtype, first, (int)gr_min(count, GR_PACKET), step, absent);
    }

    __device__ __forceinline__ void scatter(int64_t first, int64_t count, int64_t step,
                                            gr_packet p) const {
        gr_scatter_packet(data, dtype, first, (int)gr_min(count, GR_PACKET), step, p);
    }

    template <class Vector> __device__ Vector *aligned(int64_t first, int64_t size) const {
        char *at = (char *)data + first * size;
        return (uintptr_t)at % sizeof(Vector) == 0 ? (Vector *)at : nullptr;
    }

    /* `count` is how many elements there are from `first` on, and may be more than a packet. */
    __device__ __forceinline__ gr_packet load(int64_t first, int64_t count,
                                              float absent = 0) const {
        gr_packet p;
        if (!data) return gr_packet_of(absent);
        if (count < GR_PACKET) return gather(first, count, 1, absent);
        if (const four *at = dtype == GR_FLOAT32 ? aligned<four>(first, 4) : nullptr) {
            four low = at[0], high = at[1];
            GR_EACH_IN_PACKET(i) p.at[i] = i < 4 ? low.at[i % 4] : high.at[i % 4];
        } else if (const halves *at = gr_is_half(dtype) ? aligned<halves>(first, 2) : nullptr) {
            halves bits = *at;
            if (dtype == GR_FLOAT16)
                GR_EACH_IN_PACKET(i) p.at[i] = gr_half_value(GR_FLOAT16, bits.at[i]);
            else GR_EACH_IN_PACKET(i) p.at[i] = gr_from_bfloat16(bits.at[i]);
        } else if (const bytes *at = dtype == GR_BOOL ? aligned<bytes>(first, 1) : nullptr) {
            bytes flags = *at;
            GR_EACH_IN_PACKET(i) p.at[i] = flags.at[i] != 0;
        } else {
            p = gather(first, count, 1, absent);
        }
        return p;
    }

    __device__ __forceinline__ void store(int64_t first, int64_t count, const gr_packet &p) const {
        if (count < GR_PACKET) return scatter(first, count, 1, p);
        if (four *at = dtype == GR_FLOAT32 ? aligned<four>(first, 4) : nullptr) {
            at[0] = {{p.at[0], p.at[1], p.at[2], p.at[3]}};
            at[1] = {{p.at[4], p.at[5], p.at[6], p.at[7]}};
        } else if (halves *at = gr_is_half(dtype) ? aligned<halves>(first, 2) : nullptr) {
            halves bits;
            if (dtype == GR_FLOAT16)
                GR_EACH_IN_PACKET(i) bits.at[i] = gr_half_bits(GR_FLOAT16, p.at[i]);
            else GR_EACH_IN_PACKET(i) bits.at[i] = gr_to_bfloat16(p.at[i]);
            *at = bits;
        } else if (bytes *at = dtype == GR_BOOL ? aligned<bytes>(first, 1) : nullptr) {
            bytes flags;
            GR_EACH_IN_PACKET(i) flags.at[i] = p.at[i] != 0;
            *at = flags;
        } else {
            scatter(first, count, 1, p);
        }
    }

    /* One element of a float32 or a half. */
    __device__ __forceinline__ float operator[](int64_t i) const {
        return dtype == GR_FLOAT32 ? ((const float *)data)[i]
                                   : gr_half_value(dtype, ((const uint16_t *)data)[i]);
    }
};

static inline gr_floats gr_floats_of(const gr_view *x) {
    return x ? gr_floats{x->data, x->dtype} : gr_floats{};
}
