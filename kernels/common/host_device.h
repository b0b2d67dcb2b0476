/* Marks a small function that both host code and CUDA device code may call. */
#pragma once

#ifdef __CUDACC__
#define GR_HOST_DEVICE static inline __host__ __device__
#else
#define GR_HOST_DEVICE static inline
#endif
