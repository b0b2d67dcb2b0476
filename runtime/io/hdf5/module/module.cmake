add_module(hdf5 ${HDF5_C_LIBRARIES} ZLIB::ZLIB ${CMAKE_DL_LIBS} m)
target_include_directories(grain_hdf5 SYSTEM PRIVATE ${HDF5_C_INCLUDE_DIRS})
use_fast_crc32(grain_hdf5)

# The program in which the module reads other tools' files. It lies beside the module.
add_executable(grain_hdf5_reader runtime/io/hdf5/module/reader/main.c)
target_link_libraries(grain_hdf5_reader PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(grain_hdf5_reader PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
install(TARGETS grain_hdf5_reader DESTINATION ${LIBDIR}/grain)
