/* The attributes of an elementwise op whose formula has constants. */
#pragma once

typedef struct gr_constants {
    double p, q;
} gr_constants;

/* The normal density is GR_NORMAL_PEAK exp(-x^2 / 2). Its integral is close to the sigmoid of
 * GR_GELU_LINEAR x + GR_GELU_CUBIC x^3, which is exactly 0 or 1 beyond GR_GELU_FLAT. */
#define GR_NORMAL_PEAK 0.3989422804014327
#define GR_GELU_LINEAR (4 * GR_NORMAL_PEAK)
#define GR_GELU_CUBIC (0.044715 * GR_GELU_LINEAR)
#define GR_GELU_FLAT 30

/* Above this log-probability, 1 - p is taken through expm1. */
#define GR_LOG_LIKELY (-0.25F)
