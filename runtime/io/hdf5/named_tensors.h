/* Tensors in and out of HDF5 datasets, through the module. */
#pragma once

#include "runtime/io/hdf5/module/module.h"

/* The module, which is loaded at first use; NULL on failure. */
const gr_hdf5 *gr_hdf5_load(void);

/* As gr_load, from the content of a file. */
gr_named_tensors gr_load_bytes(const char *bytes, size_t size);

/* These lie between the module's `enter` and `leave`. */

/* Returns the dataset, still open; NULL on failure. */
gr_h5_object *gr_h5_add_tensor(gr_h5_object *group, const char *name, gr_tensor *x);
/* A region of an object that holds numbers, or all of it for NULL. */
gr_tensor *gr_h5_read_tensor(gr_h5_object *object, const gr_region *region);
/* Overwrites `x`, which has the same shape, in any dtype and layout and on any device. */
void gr_h5_read_into(gr_h5_object *object, gr_tensor *x);
