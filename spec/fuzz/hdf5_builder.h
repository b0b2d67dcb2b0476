/* Sound HDF5 files of any structure, from any bytes. Damaged ones would test only HDF5 itself. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Returns how many members the root has. */
long build_hdf5_file(const char *path, const uint8_t *recipe, size_t size);
/* The files, groups, datasets, attributes and types that are open in this process. */
long count_open_hdf5_objects(void);
