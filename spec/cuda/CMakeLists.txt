# A libgrain_cuda.so that runs the back end's sources on the host, under AddressSanitizer.
# scripts/test-cuda builds it in a folder of its own. It is never installed.
cmake_minimum_required(VERSION 3.18)
project(grain_emulation LANGUAGES C CXX)

get_filename_component(root ../.. ABSOLUTE)
include(${root}/kernels/cuda/libraries.cmake)
if(CUDA_MISSING)
  message(FATAL_ERROR "The emulation uses NVIDIA's headers, and so needs ${CUDA_MISSING}.")
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
include_directories(${root} ${root}/runtime/include)
include_directories(SYSTEM ${CUDA_INCLUDES})
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-g1 -fwrapv -fno-strict-aliasing -fvisibility=hidden -fcf-protection=none
                    -Wall -Wextra -Werror -Wno-missing-field-initializers -Wno-unknown-pragmas
                    $<$<COMPILE_LANGUAGE:CXX>:-fno-exceptions>)
set(sanitizers -fsanitize=address,alignment -fno-sanitize-recover=all)

# The CUDA runtime, and stand-ins for the libraries. The scheduler is the hottest loop of all.
file(GLOB runtime CONFIGURE_DEPENDS *.cpp)
add_library(runtime OBJECT ${runtime})
target_compile_options(runtime PRIVATE -O2 -D__SANITIZE_ADDRESS__)

function(add_emulated name)
  set(kernels ${ARGN})
  list(FILTER kernels INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-xc++")
  target_sources(${name} PRIVATE ${ARGN})
  target_precompile_headers(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:${root}/spec/cuda/device.h>)
  target_compile_options(${name} PRIVATE -Og ${sanitizers})
  target_link_options(${name} PRIVATE ${sanitizers} LINKER:-z,defs)
  target_link_libraries(${name} PRIVATE runtime)
endfunction()

add_library(grain_cuda SHARED)
set_target_properties(grain_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY grain)
add_emulated(grain_cuda ${CUDA_SOURCES})

# The NCCL module, on a stand-in for NCCL. It uses the libgrain.so that will have loaded it.
find_package(MPI COMPONENTS C QUIET)
list(TRANSFORM packages APPEND /nccl)
find_path(NCCL_INCLUDE nccl.h HINTS $ENV{NCCL_HOME} ${toolkit} ${packages} PATH_SUFFIXES include)
if(MPI_C_FOUND AND NCCL_INCLUDE)
  add_library(grain_nccl MODULE ${root}/runtime/comm/nccl/module.c nccl.c)
  set_target_properties(grain_nccl PROPERTIES LIBRARY_OUTPUT_DIRECTORY grain
                                              BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
  target_include_directories(grain_nccl SYSTEM PRIVATE ${NCCL_INCLUDE})
  target_link_libraries(grain_nccl PRIVATE grain_cuda MPI::MPI_C ${CMAKE_BINARY_DIR}/../grain/libgrain.so)
endif()

add_executable(planted)
add_emulated(planted planted.cu)

# This one links the real cuDNN, which finds the stand-in for the driver already loaded.
add_library(driver SHARED driver.c)
set_target_properties(driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY driver)
file(GLOB graphs ${root}/kernels/cuda/*_graph.c)
add_executable(cudnn_check cudnn_check.c ${root}/kernels/cuda/cudnn_plan.c ${graphs})
target_link_libraries(cudnn_check PRIVATE -Wl,--no-as-needed driver ${CUDNN_LIBRARY})
