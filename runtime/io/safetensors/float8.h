/* The 8-bit floats of safetensors files. grain has no such dtype, so they widen to float32. */
#pragma once

#include "grain.h"

typedef struct gr_float8 gr_float8;

/* The format that safetensors calls by this name, or NULL. */
const gr_float8 *gr_float8_named(const char *name);
/* The exact values of a contiguous uint8 tensor's bytes. */
gr_tensor *gr_widen_float8(const gr_tensor *bytes, const gr_float8 *format);
