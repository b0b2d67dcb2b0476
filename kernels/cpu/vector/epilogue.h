/* Epilogues: elementwise ops that a kernel applies to its result while that is still in registers.
 * A plan finds such a kernel by its name, as in `convolve_then_relu`. */
#ifndef GRAIN_CPU_EPILOGUE_H
#define GRAIN_CPU_EPILOGUE_H

#include "kernels/cpu/vector/vec.h"

/* The other operand of an add, or the result of relu for its gradient, is the launch's last input,
 * and is laid out as its first output. */
enum { GR_ADD = 1, GR_RELU = 2, GR_GATE = 4 };
#define GR_THEN(steps)                                                                             \
    .data = &(const int) { steps }

typedef struct gr_epilogue {
    const float *addend, *gate;
    bool relu;
} gr_epilogue;

static inline gr_epilogue gr_epilogue_of(const gr_launch *k) {
    int steps = k->kernel->data ? *(const int *)k->kernel->data : 0;
    const float *other = steps & (GR_ADD | GR_GATE) ? k->in[k->n_in - 1]->data : NULL;
    return (gr_epilogue){steps & GR_ADD ? other : NULL, steps & GR_GATE ? other : NULL,
                         steps & GR_RELU};
}

GR_INLINE vec vec_relu(vec x) { return vec_above((vec){0}, x); }
GR_INLINE vec vec_gated(vec g, vec y) { return vec_where(y <= 0, (vec){0}, g); }

/* Finishes the vector of results that starts at offset `at`. */
GR_INLINE vec gr_finish(gr_epilogue e, vec y, int64_t at, int64_t left) {
    if (e.addend) y += vec_load_upto(e.addend + at, left);
    if (e.gate) y = vec_gated(y, vec_load_upto(e.gate + at, left));
    return e.relu ? vec_relu(y) : y;
}

#endif
