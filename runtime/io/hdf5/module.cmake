add_module(hdf5 runtime/io/hdf5 ${HDF5_C_LIBRARIES} ZLIB::ZLIB)
target_include_directories(grain_hdf5 SYSTEM PRIVATE ${HDF5_C_INCLUDE_DIRS})

# libdeflate computes the same CRC-32 as zlib, several times faster.
find_library(DEFLATE_LIBRARY deflate)
find_path(DEFLATE_INCLUDE libdeflate.h)
if(DEFLATE_LIBRARY AND DEFLATE_INCLUDE)
  target_compile_definitions(grain_hdf5 PRIVATE GRAIN_LIBDEFLATE)
  target_include_directories(grain_hdf5 SYSTEM PRIVATE ${DEFLATE_INCLUDE})
  target_link_libraries(grain_hdf5 PRIVATE ${DEFLATE_LIBRARY})
endif()
