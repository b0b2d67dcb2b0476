/* The optimizers' formulas, shared by all back ends. Each is param = kept param - rate step.
 * runtime/ops/optim/optimizers.c writes them again with ops, and is their oracle. */
#pragma once

#include "kernels/attrs/attrs.h"
#include "kernels/common/formulas.h"

/* The type of an element: any float in C++, and float in C. */
#ifdef __cplusplus
#define GR_ON_ELEMENTS template <class gr_element> GR_HOST_DEVICE
#else
typedef float gr_element;
#define GR_ON_ELEMENTS GR_HOST_DEVICE __attribute__((always_inline))
#endif

typedef enum gr_optimizer {
    GR_SGD,
    GR_ADAM,
    GR_AMSGRAD,
    GR_ADAMAX,
    GR_ADAGRAD,
    GR_ADADELTA,
    GR_RMSPROP
} gr_optimizer;

enum { GR_MAX_STATES = 3 };

GR_HOST_DEVICE int gr_states_of(gr_optimizer o) {
    return o == GR_RMSPROP || o == GR_AMSGRAD ? 3 : o == GR_SGD || o == GR_ADAGRAD ? 1 : 2;
}

/* The factors, which all elements of a parameter share in one step. */
enum {
    GR_RATE,
    GR_KEPT,
    GR_DECAY,
    GR_EPS,
    GR_MOMENTUM,
    GR_OLD1, /* the shares of the old value and the new, in two moving averages */
    GR_NEW1,
    GR_OLD2,
    GR_NEW2,
    GR_VARIANT, /* 1 for Nesterov's momentum, or a centered variance */
    GR_FACTORS
};

/* Works out the factors `f` from the settings `s`. `steps` counts this step too. */
GR_HOST_DEVICE void gr_find_factors(gr_optimizer o, const double *s, double steps, double *f) {
    for (int i = 0; i < GR_FACTORS; i++) f[i] = i == GR_KEPT;
    if (o == GR_SGD) {
        f[GR_RATE] = s[GR_SGD_LR];
        f[GR_DECAY] = s[GR_SGD_DECAY];
        f[GR_MOMENTUM] = s[GR_SGD_MOMENTUM];
        f[GR_VARIANT] = s[GR_SGD_NESTEROV];
        f[GR_OLD1] = steps > 1 && f[GR_MOMENTUM] != 0 ? s[GR_SGD_DAMPENING] : 0;
    } else if (o == GR_ADAM || o == GR_AMSGRAD || o == GR_ADAMAX) {
        /* Both bias corrections fold into the rate and eps, which leaves one root and one division.
         */
        double root = o == GR_ADAMAX ? 1 : sqrt(1 - pow(s[GR_ADAM_BETA2], steps));
        f[GR_RATE] = s[GR_ADAM_LR] * root / (1 - pow(s[GR_ADAM_BETA1], steps));
        f[GR_DECAY] = s[GR_ADAM_DECAY];
        f[GR_EPS] = s[GR_ADAM_EPS] * root;
        f[GR_OLD1] = s[GR_ADAM_BETA1];
        f[GR_OLD2] = s[GR_ADAM_BETA2];
        if (o != GR_ADAMAX) f[GR_KEPT] -= s[GR_ADAM_LR] * s[GR_ADAM_SHRINK];
    } else if (o == GR_ADAGRAD) {
        f[GR_RATE] = s[GR_ADAGRAD_LR] / (1 + (steps - 1) * s[GR_ADAGRAD_LR_DECAY]);
        f[GR_DECAY] = s[GR_ADAGRAD_DECAY];
        f[GR_EPS] = s[GR_ADAGRAD_EPS];
    } else if (o == GR_ADADELTA) {
        f[GR_RATE] = s[GR_ADADELTA_LR];
        f[GR_DECAY] = s[GR_ADADELTA_DECAY];
        f[GR_EPS] = s[GR_ADADELTA_EPS];
        f[GR_OLD1] = s[GR_ADADELTA_RHO];
    } else {
        f[GR_RATE] = s[GR_RMSPROP_LR];
        f[GR_DECAY] = s[GR_RMSPROP_DECAY];
        f[GR_EPS] = s[GR_RMSPROP_EPS];
        f[GR_MOMENTUM] = s[GR_RMSPROP_MOMENTUM];
        f[GR_VARIANT] = s[GR_RMSPROP_CENTERED];
        f[GR_OLD1] = s[GR_RMSPROP_ALPHA];
    }
    f[GR_NEW1] = 1 - f[GR_OLD1];
    f[GR_NEW2] = 1 - f[GR_OLD2];
}

/* A setting of zero turns its term off, even one that is not finite. */
GR_ON_ELEMENTS gr_element gr_term(gr_element setting, gr_element x) {
    return setting * (setting != 0 ? x : 0);
}

/* Advances an element's states `s` by its gradient, and returns its step. */
GR_ON_ELEMENTS gr_element gr_step_for(gr_optimizer o, const gr_element *f, gr_element g,
                                      gr_element *s) {
    switch (o) {
    case GR_SGD:
        s[0] = gr_term(f[GR_MOMENTUM], s[0]) + f[GR_NEW1] * g;
        return f[GR_VARIANT] != 0 ? g + f[GR_MOMENTUM] * s[0] : s[0];
    case GR_ADAM:
    case GR_AMSGRAD:
        s[0] = f[GR_OLD1] * s[0] + f[GR_NEW1] * g;
        s[1] = f[GR_OLD2] * s[1] + f[GR_NEW2] * g * g;
        if (o == GR_AMSGRAD) s[2] = GR_LARGER(s[2], s[1]);
        return s[0] / (sqrt(o == GR_AMSGRAD ? s[2] : s[1]) + f[GR_EPS]);
    case GR_ADAMAX:
        s[0] = f[GR_OLD1] * s[0] + f[GR_NEW1] * g;
        s[1] = GR_LARGER(f[GR_OLD2] * s[1], fabs(g) + f[GR_EPS]);
        return s[0] / s[1];
    case GR_ADAGRAD: s[0] += g * g; return g / (sqrt(s[0]) + f[GR_EPS]);
    case GR_ADADELTA: {
        s[0] = f[GR_OLD1] * s[0] + f[GR_NEW1] * g * g;
        gr_element step = g * sqrt((s[1] + f[GR_EPS]) / (s[0] + f[GR_EPS]));
        s[1] = f[GR_OLD1] * s[1] + f[GR_NEW1] * step * step;
        return step;
    }
    default: {
        s[0] = f[GR_OLD1] * s[0] + f[GR_NEW1] * g * g;
        s[1] = f[GR_OLD1] * s[1] + f[GR_NEW1] * g;
        gr_element variance = s[0] - f[GR_VARIANT] * s[1] * s[1];
        return s[2] = f[GR_MOMENTUM] * s[2] + g / (sqrt(variance < 0 ? 0 : variance) + f[GR_EPS]);
    }
    }
}

/* Advances an element's states, and returns its new value. */
GR_ON_ELEMENTS gr_element gr_updated(gr_optimizer o, const gr_element *f, gr_element param,
                                     gr_element grad, gr_element *states) {
    gr_element step = gr_step_for(o, f, grad + gr_term(f[GR_DECAY], param), states);
    return f[GR_KEPT] * param - f[GR_RATE] * step;
}
