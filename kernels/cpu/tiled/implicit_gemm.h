/* Convolution as an implicit GEMM: im2col without the copy. Each output pixel is a row of A, made
 * of the input channels under each tap and read through offsets. B is the weights, packed in the
 * same order. A convolution is one such GEMM, and its input's gradient is a few. */
#pragma once

#include "kernels/cpu/tiled/padding.h"

typedef struct gr_implicit_gemm {
    const gr_launch *k;
    const float *source, *bias;
    gr_grid from, to;          /* each result pixel's place in the source and in the result */
    gr_grid taps, weight_taps; /* each tap's offset from there, and its place in a filter */
    int64_t groups, channels, columns; /* the last two for one group: read, and written */
    int64_t channel_step, column_step, group_step; /* in the weight */
    bool forward;                                  /* so the taps are all of them, in order */
    bool
        in_one_run; /* sum all the channels together, which rounds alike on any number of threads */
    /* In the workspace: */
    float *packed;
    int64_t *depths, *places;
    int64_t run;    /* the channels in one call of the micro-kernel */
    int64_t pixels; /* in one item of work */
} gr_implicit_gemm;

#define gr_run_implicit_gemm PER_ISA(gr_run_implicit_gemm)
void gr_run_implicit_gemm(gr_implicit_gemm *s);
