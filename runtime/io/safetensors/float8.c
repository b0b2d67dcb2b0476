/* Decoding 8-bit floats, through a table of their 256 values. */
#include "runtime/io/safetensors/float8.h"

#include <math.h>
#include <string.h>

#include "runtime/ops/ops.h"

/* Which codes are not finite. */
typedef enum specials {
    AS_IN_IEEE,    /* the highest exponent is for infinities and NaNs */
    ALL_ONES,      /* only a magnitude of all ones, which is NaN */
    NEGATIVE_ZERO, /* only what would be -0, which is NaN */
} specials;

struct gr_float8 {
    const char *name;
    int fraction_bits, bias;
    specials specials;
};

static const gr_float8 FORMATS[] = {
    {"F8_E4M3", 3, 7, ALL_ONES},          {"F8_E5M2", 2, 15, AS_IN_IEEE},
    {"F8_E4M3FNUZ", 3, 8, NEGATIVE_ZERO}, {"F8_E5M2FNUZ", 2, 16, NEGATIVE_ZERO},
    {"F8_E8M0", 0, 127, ALL_ONES},        {NULL}};

const gr_float8 *gr_float8_named(const char *name) {
    for (const gr_float8 *format = FORMATS; format->name; format++)
        if (strcmp(format->name, name) == 0) return format;
    return NULL;
}

static float value_of(int code, const gr_float8 *format) {
    int bits = format->fraction_bits;
    /* A format without a fraction is a scale: a power of two, with no sign and no zero. */
    if (bits == 0) return code == 255 ? NAN : ldexpf(1, code - format->bias);
    int magnitude = code & 127, exponent = magnitude >> bits, fraction = code & ((1 << bits) - 1);
    float sign = code & 128 ? -1 : 1;
    if (format->specials == ALL_ONES && magnitude == 127) return NAN;
    if (format->specials == NEGATIVE_ZERO && code == 128) return NAN;
    if (format->specials == AS_IN_IEEE && exponent == 127 >> bits)
        return fraction ? NAN : sign * INFINITY;
    if (exponent == 0) return sign * ldexpf((float)fraction, 1 - format->bias - bits);
    return sign * ldexpf((float)(fraction + (1 << bits)), exponent - format->bias - bits);
}

gr_tensor *gr_widen_float8(const gr_tensor *bytes, const gr_float8 *format) {
    gr_tensor *x = gr_empty(gr_shape(bytes), GR_FLOAT32, bytes->device);
    if (gr_failed() || x->device == GR_META) return x;
    float values[256], *wide = x->data;
    const uint8_t *codes = bytes->data;
    for (int code = 0; code < 256; code++) values[code] = value_of(code, format);
    for (int64_t i = 0, count = gr_numel(x); i < count; i++) wide[i] = values[codes[i]];
    return x;
}
