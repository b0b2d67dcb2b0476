/* What `grain info` asks about the install. It is not public. */
#pragma once

#include "bindings/bridge.h"

/* Loads a module. Returns NULL, or else why not: an empty text if it was not built. */
const char *grb_module_problem(const char *name);
/* OpenBLAS's description of itself, or NULL without it. */
const char *grb_blas_version(void);
/* Only once its module has loaded. */
const char *grb_hdf5_version(void);
