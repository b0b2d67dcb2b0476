/* OpenBLAS, loaded at first use: linking it would cost every script start-up time and threads. */
#pragma once

#include "kernels/common/kernel.h"

/* Loads it, for this many single-threaded callers at once. Returns NULL, or why it cannot. */
const char *gr_blas_problem(int callers);
/* The same, for a launch on the operands of matrices.h, which may also be too large for it. */
const char *gr_blas_refusal(const gr_launch *k, int callers);
/* What gr_blas_problem returns when the process cannot map another buffer of this size. */
extern const char gr_blas_no_memory[];
enum { GR_BLAS_BUFFER_BYTES = 130 << 20 };

/* A function of OpenBLAS or its LAPACK, once it is ready; otherwise NULL. */
void *gr_blas_function(const char *name);

/* Call OpenBLAS between these two. A fork waits meanwhile, or the child could inherit a held
 * lock. */
void gr_blas_enter(void);
void gr_blas_leave(void);

/* Each thread makes its calls between these two. An OpenMP build of OpenBLAS ignores its own thread
 * count and obeys OpenMP's, so the first sets that to 1, and the second restores the host's. */
int gr_blas_single_thread(void);
void gr_blas_restore(int limit);
