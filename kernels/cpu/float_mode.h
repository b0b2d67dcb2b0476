/* A thread's floating-point mode: how it rounds, what traps, and whether it keeps denormals.
 *
 * grain computes in the standard mode of IEEE 754 whatever its host has set, and then puts the
 * host's mode back. Only a kernel that sets `flushes` takes denormals as zero. */
#pragma once

#include <stdbool.h>

#ifdef __x86_64__
typedef unsigned gr_float_mode; /* the register MXCSR */

enum { GR_MXCSR_FLAGS = 0x3f, GR_MXCSR_STANDARD = 0x1f80, GR_MXCSR_FLUSH = 0x8040 };

static inline gr_float_mode gr_get_float_mode(void) { return __builtin_ia32_stmxcsr(); }

/* No load or store moves across this. */
static inline void gr_write_mxcsr(gr_float_mode mode) {
    __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory");
}

/* Writing the register is slower than reading it. */
static inline void gr_set_float_mode(gr_float_mode mode) {
    if (gr_get_float_mode() != mode) gr_write_mxcsr(mode);
}

/* Enters the standard mode, with or without flushing. Returns the mode to go back to. */
static inline gr_float_mode gr_enter_float_mode(bool flush) {
    gr_float_mode before = gr_get_float_mode();
    gr_float_mode mode =
        (before & GR_MXCSR_FLAGS) | GR_MXCSR_STANDARD | (flush ? GR_MXCSR_FLUSH : 0);
    if (mode != before) gr_write_mxcsr(mode);
    return before;
}

#else
#include <fenv.h>

typedef fenv_t gr_float_mode;

static inline gr_float_mode gr_get_float_mode(void) {
    gr_float_mode mode;
    fegetenv(&mode);
    return mode;
}

static inline void gr_set_float_mode(gr_float_mode mode) { fesetenv(&mode); }

/* Denormals are no slower on these processors, so nothing flushes them. */
static inline gr_float_mode gr_enter_float_mode(bool flush) {
    (void)flush;
    gr_float_mode before = gr_get_float_mode();
    fesetenv(FE_DFL_ENV);
    return before;
}
#endif
