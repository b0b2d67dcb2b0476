/* Floating-point GEMMs on cuBLASLt. */
#pragma once

#include "kernels/common/kernel.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Whether float32 GEMMs and convolutions may use tensor cores, as TF32. They start strict. */
bool gr_tf32_allowed(void);
void gr_allow_tf32(bool allowed);

/* Makes the library's handle, and asks for its workspace. */
gr_kernel_needs gr_cublas_prepare(void);
/* Runs a `product` launch with this bias, or none. False if the library has no algorithm that runs.
 */
bool gr_cublas_gemm(const gr_launch *k, const void *bias);

#ifdef __cplusplus
}
#endif
