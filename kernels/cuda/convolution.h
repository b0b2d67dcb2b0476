/* Convolutions on cuDNN, whose plans are kept by shape. */
#pragma once

#include "kernels/attrs/attrs.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The three tensors of y = x * w. Any two give the third, or its gradient. */
typedef enum gr_conv_part { GR_CONV_X, GR_CONV_W, GR_CONV_Y, GR_CONV_PARTS } gr_conv_part;

/* All three are dense, channels-last, and aligned to this many bytes. */
enum { GR_CONV_ALIGNMENT = 16 };

typedef struct gr_convolution {
    gr_conv_part result;
    gr_dtype dtype;
    int64_t batch, inputs, outputs; /* the channels of all groups together */
    gr_conv_attrs attrs;
} gr_convolution;

gr_kernel_needs gr_cudnn_prepare(const gr_convolution *c);
/* `data` is indexed by gr_conv_part. */
void gr_cudnn_convolve(const gr_convolution *c, void *const *data, void *workspace, void *stream);

#ifdef __cplusplus
}
#endif
