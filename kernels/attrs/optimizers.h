/* The settings of Adagrad, Adadelta and RMSprop, in the layout that kernels/attrs/attrs.h describes
 * for updates. Adamax has Adam's. */
#ifndef GRAIN_ADAPTIVE_H
#define GRAIN_ADAPTIVE_H

enum { GR_ADAGRAD_LR, GR_ADAGRAD_LR_DECAY, GR_ADAGRAD_EPS, GR_ADAGRAD_DECAY };
enum { GR_ADADELTA_LR, GR_ADADELTA_RHO, GR_ADADELTA_EPS, GR_ADADELTA_DECAY };
enum {
    GR_RMSPROP_LR,
    GR_RMSPROP_ALPHA,
    GR_RMSPROP_EPS,
    GR_RMSPROP_DECAY,
    GR_RMSPROP_MOMENTUM,
    GR_RMSPROP_CENTERED
};

#endif
