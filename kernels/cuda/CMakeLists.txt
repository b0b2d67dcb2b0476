# libgrain_cuda.so, built when a CUDA toolkit and cuDNN are found. One that cannot build it is passed
# over, so that the rest still installs.
include(libraries.cmake)

# Machine code for the T4, the A100 and the H100, and PTX for later cards.
if(NOT "$ENV{CUDAARCHS}" STREQUAL "")
  set(CMAKE_CUDA_ARCHITECTURES "$ENV{CUDAARCHS}" CACHE STRING "The cards to compile for" FORCE)
endif()
set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90 CACHE STRING "The cards to compile for")

# enable_language would end the whole configuration if nvcc refused the cards or the host's compiler.
set(trial "${NVCC} ${CMAKE_CUDA_ARCHITECTURES} ${CUDNN_LIBRARY}")
if(NOT CUDA_MISSING AND NOT trial STREQUAL GRAIN_CUDA_PASSED)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/trial)
  file(REMOVE_RECURSE ${folder})
  execute_process(COMMAND ${CMAKE_COMMAND} -S ${CMAKE_CURRENT_SOURCE_DIR}/trial -B ${folder} -G ${CMAKE_GENERATOR}
                          -DCMAKE_CUDA_COMPILER=${NVCC} "-DCMAKE_CUDA_ARCHITECTURES=${CMAKE_CUDA_ARCHITECTURES}"
                          "-DINCLUDES=${CUDA_INCLUDES}" "-DLIBRARIES=${CUBLASLT_LIBRARY};${CUDNN_LIBRARY}"
                  RESULT_VARIABLE failed OUTPUT_FILE ${folder}.log ERROR_FILE ${folder}.log)
  if(failed)
    set(CUDA_MISSING "a toolkit that builds for ${CMAKE_CUDA_ARCHITECTURES} (see ${folder}.log)")
  else()
    set(GRAIN_CUDA_PASSED "${trial}" CACHE INTERNAL "")
  endif()
endif()
if(CUDA_MISSING)
  message(STATUS "grain: building without CUDA, which needs ${CUDA_MISSING}")
  return()
endif()

set(CMAKE_CUDA_COMPILER ${NVCC})
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)

# The project's options are for C.
get_directory_property(c_options COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
set(options --expt-relaxed-constexpr -Xcompiler=-fwrapv,-fno-strict-aliasing,-Wall,-Wextra
            -Xcompiler=-Wno-missing-field-initializers,-Wno-unknown-pragmas)
if(GRAIN_WERROR)
  list(APPEND options --Werror=all-warnings -Xcompiler=-Werror)
endif()

add_library(grain_cuda MODULE ${CUDA_SOURCES})
target_compile_options(grain_cuda PRIVATE "$<$<COMPILE_LANGUAGE:C>:${c_options}>"
                                          "$<$<COMPILE_LANGUAGE:CUDA>:${options}>")
target_include_directories(grain_cuda SYSTEM PRIVATE ${CUDA_INCLUDES})
target_link_libraries(grain_cuda PRIVATE grain ${CUBLASLT_LIBRARY} ${CUFFT_LIBRARY} ${CUDNN_LIBRARY})
target_link_options(grain_cuda PRIVATE LINKER:-z,defs)
add_dependencies(cuda grain_cuda)
if(GRAIN_CUDA_ON_REQUEST) # in a checkout, where few want to wait for nvcc
  set_target_properties(grain_cuda PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
install(TARGETS grain_cuda DESTINATION ${LIBDIR}/grain OPTIONAL)
