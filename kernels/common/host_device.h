/* Marks a small function that both host code and CUDA device code may call. */
#ifndef GRAIN_ANYWHERE_H
#define GRAIN_ANYWHERE_H

#ifdef __CUDACC__
#define GR_ANYWHERE static inline __host__ __device__
#else
#define GR_ANYWHERE static inline
#endif

#endif
