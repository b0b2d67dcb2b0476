/* The blocked float32 GEMM, for a launch of `product`. */
#pragma once

#include "kernels/cpu/vector/vec.h"

/* The floats of workspace that it needs. */
#define gr_blocked_gemm_space PER_ISA(gr_blocked_gemm_space)
int64_t gr_blocked_gemm_space(const gr_launch *k);
#define gr_blocked_gemm PER_ISA(gr_blocked_gemm)
void gr_blocked_gemm(const gr_launch *k);
