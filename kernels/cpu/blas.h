/* OpenBLAS, loaded at first use: linking it would cost every script start-up time and threads. */
#ifndef GRAIN_CPU_BLAS_H
#define GRAIN_CPU_BLAS_H

#include <stdbool.h>

#define GR_NO_BLAS                                                                                 \
    "OpenBLAS could not be loaded; install it (libopenblas-dev) and build grain again"

/* A function of OpenBLAS or its LAPACK, held to one thread; NULL if that cannot be had. */
void *gr_blas_function(const char *name);

/* Work is done between these two. A fork waits for it, or OpenBLAS might stay locked in the child.
 */
void gr_blas_enter(void);
void gr_blas_leave(void);

#endif
