/* OpenBLAS, loaded at first use: linking it would cost every script start-up time and threads. */
#ifndef GRAIN_CPU_BLAS_H
#define GRAIN_CPU_BLAS_H

/* Readies it for so many callers at once, each on one thread. Returns NULL, or why it cannot. */
const char *gr_blas_problem(int callers);
/* That problem, when the process cannot map so much more. */
extern const char gr_blas_no_memory[];
enum { GR_BLAS_BUFFER_BYTES = 130 << 20 };

/* A function of OpenBLAS or its LAPACK, once it is ready; otherwise NULL. */
void *gr_blas_function(const char *name);

/* Work goes between these. A fork waits for it, or OpenBLAS might stay locked in the child. */
void gr_blas_enter(void);
void gr_blas_leave(void);

/* Each thread's calls go between these. An OpenMP build ignores its own count of threads, and
 * starts as many as OpenMP's limit for the calling thread. That limit is the host's, so it is put
 * back. */
int gr_blas_single_thread(void);
void gr_blas_restore(int limit);

#endif
