/* Float32 GEMMs with only a few rows or columns, such as a matrix times a vector. */
#pragma once

#include "kernels/cpu/matrices.h"
#include "kernels/cpu/tiled/micro_kernel.h"

#define gr_is_skinny PER_ISA(gr_is_skinny)
bool gr_is_skinny(const gr_launch *k);
/* The floats of workspace that it needs. */
#define gr_skinny_gemm_space PER_ISA(gr_skinny_gemm_space)
int64_t gr_skinny_gemm_space(const gr_launch *k);
#define gr_skinny_gemm PER_ISA(gr_skinny_gemm)
void gr_skinny_gemm(const gr_launch *k);

/* Stores a run of sums at offset `at` of the launch's result, with a bias or none, and the
 * epilogue. The caller must first stop flushing denormals, which separate ops would keep. */
static inline void gr_finish_run(const gr_launch *k, const float *sums, const float *bias,
                                 int64_t at, int64_t count) {
    gr_epilogue epilogue = gr_epilogue_of(k);
    float *to = (float *)k->out[0]->data + at;
    EACH_VECTOR(0, count, {
        vec y = vec_load_upto(sums + c, left);
        if (bias) y += vec_load_upto(bias + c, left);
        vec_store_upto(to + c, gr_apply_epilogue(epilogue, y, at + c, left), left);
    });
}
