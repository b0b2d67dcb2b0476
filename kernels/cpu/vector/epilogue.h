/* Epilogues: elementwise ops that a kernel applies to its result while that is still in registers.
 * A plan finds such a kernel by its name, as in `convolve_then_relu`. */
#pragma once

#include "kernels/cpu/float_mode.h"
#include "kernels/cpu/vector/vec.h"

/* The steps run in this order. The other operand of an add, and then the result of relu for its
 * gradient, are the launch's last inputs, and are laid out as its first output. */
enum { GR_ADD = 1, GR_RELU_GRAD = 2, GR_RELU = 4 };
#define GR_THEN(steps)                                                                             \
    .data = &(const int) { steps }

/* These register a float32 kernel: alone and with an add; and with relu, or its gradient, too. */
#define GR_KERNELS_WITH_ADD(id, ...)                                                               \
    GR_CPU_KERNEL(id, GR_ONLY(GR_FLOAT32), __VA_ARGS__);                                           \
    GR_CPU_KERNEL(id##_then_add, GR_ONLY(GR_FLOAT32), __VA_ARGS__, GR_THEN(GR_ADD))
#define GR_KERNELS_ENDING_IN(last, step, id, ...)                                                  \
    GR_CPU_KERNEL(id##_then_##last, GR_ONLY(GR_FLOAT32), __VA_ARGS__, GR_THEN(step));              \
    GR_CPU_KERNEL(id##_then_add_then_##last, GR_ONLY(GR_FLOAT32), __VA_ARGS__,                     \
                  GR_THEN(GR_ADD | (step)))
#define GR_KERNELS_WITH_RELU(...) GR_KERNELS_ENDING_IN(relu, GR_RELU, __VA_ARGS__)
#define GR_KERNELS_WITH_RELU_GRAD(...) GR_KERNELS_ENDING_IN(relu_grad, GR_RELU_GRAD, __VA_ARGS__)

typedef struct gr_epilogue {
    const float *addend, *relu_out;
    bool relu;
} gr_epilogue;

static inline gr_epilogue gr_epilogue_of(const gr_launch *k) {
    int steps = k->kernel->data ? *(const int *)k->kernel->data : 0, last = k->n_in - 1;
    const float *relu_out = steps & GR_RELU_GRAD ? k->in[last--]->data : NULL;
    return (gr_epilogue){steps & GR_ADD ? k->in[last]->data : NULL, relu_out, steps & GR_RELU};
}

/* The epilogue of the part of the result that starts at offset `at`. */
static inline gr_epilogue gr_epilogue_from(gr_epilogue e, int64_t at) {
    return (gr_epilogue){e.addend ? e.addend + at : NULL, e.relu_out ? e.relu_out + at : NULL,
                         e.relu};
}

GR_INLINE vec vec_relu(vec x) { return vec_max((vec){0}, x); }

/* The test of the bits keeps a denormal above zero, even in a kernel that flushes. */
GR_INLINE vec vec_relu_grad(vec g, vec y) {
    return vec_where((y <= 0) & ((ivec)y <= 0), (vec){0}, g);
}

/* Applies the epilogue to the vector of results that starts at offset `at`. */
GR_INLINE vec gr_apply_epilogue(gr_epilogue e, vec y, int64_t at, int64_t left) {
    if (e.addend) y += vec_load_upto(e.addend + at, left);
    if (e.relu_out) y = vec_relu_grad(y, vec_load_upto(e.relu_out + at, left));
    return e.relu ? vec_relu(y) : y;
}

/* ---- In a kernel that flushes denormals, which the fused ops themselves would keep ---- */

/* Flushing can change a sum only if a term is tiny: not zero, but below 2^-100. */
GR_INLINE ivec gr_tiny_lanes(const float *x, int64_t left) {
    typedef uint32_t bits __attribute__((vector_size(sizeof(vec))));
    return (bits)vec_load_upto(x, left) * 2 - 1 < (127U - 100) << 24;
}

/* For such terms: adds a bias, if any, to stored sums and applies the epilogue, unflushed. */
static inline void gr_finish_stored(gr_epilogue e, float *y, const float *bias, int64_t at,
                                    int64_t count) {
    gr_float_mode flushing = gr_enter_float_mode(false);
    EACH_VECTOR(0, count, {
        vec sum = vec_load_upto(y + at + c, left);
        if (bias) sum += vec_load_upto(bias + c, left);
        vec_store_upto(y + at + c, gr_apply_epilogue(e, sum, at + c, left), left);
    });
    gr_set_float_mode(flushing);
}

/* Applies the epilogue to one vector of sums and stores it; the slow way if the addend is tiny. */
GR_INLINE void gr_store_finished(gr_epilogue e, float *y, vec sum, int64_t at, int64_t left) {
    bool tiny = e.addend && true_lanes(gr_tiny_lanes(e.addend + at, left));
    vec_store_upto(y + at, tiny ? sum : gr_apply_epilogue(e, sum, at, left), left);
    if (__builtin_expect(tiny, 0)) gr_finish_stored(e, y, NULL, at, left);
}
