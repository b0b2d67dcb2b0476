/* Which of the parts that load at first use are there. */
#include "bindings/system/features.h"

#include "kernels/cpu/blas.h"
#include "runtime/core/module.h"
#include "runtime/io/hdf5/named_tensors.h"

const char *grb_module_problem(const char *name) {
    const char *why;
    if (gr_find_module(name, &why)) return NULL;
    return why ? why : "";
}

const char *grb_blas_version(void) {
    if (gr_blas_problem(0)) return NULL;
    const char *(*describe)(void) = gr_blas_function("openblas_get_config");
    return describe ? describe() : NULL;
}

const char *grb_hdf5_version(void) { return gr_hdf5_load()->version; }
