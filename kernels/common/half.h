/* Narrowing floats: to float16 and bfloat16 as bit patterns, rounding to nearest even, and back;
 * and to integers. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "kernels/common/host_device.h"

GR_HOST_DEVICE uint32_t gr_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

GR_HOST_DEVICE float gr_bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Drops the low `shift` bits. A carry out of the fraction rightly bumps the exponent. */
GR_HOST_DEVICE uint32_t gr_round_bits(uint32_t bits, unsigned shift) {
    return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

GR_HOST_DEVICE float gr_from_bfloat16(uint16_t bits) { return gr_bits_float((uint32_t)bits << 16); }

GR_HOST_DEVICE uint16_t gr_to_bfloat16(float value) {
    return value != value ? 0x7fc0 : (uint16_t)gr_round_bits(gr_float_bits(value), 16);
}

GR_HOST_DEVICE float gr_from_float16(uint16_t bits) {
    uint32_t sign = (bits & 0x8000U) << 16, size = bits & 0x7fffU;
    if (size < 0x400) return gr_bits_float(sign | gr_float_bits((float)size * 0x1p-24F));
    uint32_t rebias = size >= 0x7c00 ? 255 - 31 : 127 - 15;
    return gr_bits_float(sign | ((size << 13) + (rebias << 23)));
}

GR_HOST_DEVICE uint16_t gr_to_float16(float value) {
    uint32_t sign = (gr_float_bits(value) >> 16) & 0x8000, bits = gr_float_bits(value) & 0x7fffffff;
    float size = gr_bits_float(bits);
    if (size != size) return 0x7e00;
    if (size >= 65520.0F) return (uint16_t)(sign | 0x7c00);
    /* Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the addition rounds for us. */
    if (size < 0x1p-14F)
        return (uint16_t)(sign | (gr_float_bits(size + 0.5F) - gr_float_bits(0.5F)));
    return (uint16_t)(sign | gr_round_bits(bits - ((127U - 15) << 23), 13));
}

/* Rounds towards zero, saturating at int64's ends. NaN gives 0. */
GR_HOST_DEVICE int64_t gr_to_int64(double x) {
    return x != x ? 0 : x >= 0x1p63 ? INT64_MAX : x <= -0x1p63 ? INT64_MIN : (int64_t)x;
}
