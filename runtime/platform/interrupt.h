/* A request, usually from a signal handler, that the work in hand should stop. */
#pragma once

/* Nonzero while a request waits. Kernels poll it through `gr_launch.interrupt`. */
extern int gr_interrupt_requested;
