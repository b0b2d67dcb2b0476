add_module(hdf5 runtime/io/hdf5 ${HDF5_C_LIBRARIES})
target_include_directories(grain_hdf5 SYSTEM PRIVATE ${HDF5_C_INCLUDE_DIRS})
