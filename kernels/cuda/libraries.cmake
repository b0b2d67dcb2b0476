# Finds the CUDA module's sources, nvcc, cuBLASLt, cuFFT and cuDNN. CUDA_MISSING names what is lacking.
file(GLOB CUDA_SOURCES CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cu ${CMAKE_CURRENT_LIST_DIR}/*.c)
list(APPEND CUDA_SOURCES ${CMAKE_CURRENT_LIST_DIR}/../cpu/loop.c)

find_program(NVCC NAMES ${CMAKE_CUDA_COMPILER} $ENV{CUDACXX} nvcc
             PATHS $ENV{CUDA_HOME}/bin $ENV{CUDA_PATH}/bin /usr/local/cuda/bin)
if(NOT NVCC)
  set(CUDA_MISSING nvcc)
  return()
endif()
get_filename_component(toolkit ${NVCC} REALPATH)
get_filename_component(toolkit ${toolkit}/../.. ABSOLUTE)

# Many hosts have the libraries only as pip packages, which lack the names without a version.
execute_process(COMMAND python3 -c "import nvidia; print(*nvidia.__path__, sep=';', end='')"
                OUTPUT_VARIABLE packages ERROR_QUIET)
set(roots $ENV{CUDNN_HOME} ${toolkit})
foreach(folder ${packages})
  list(APPEND roots ${folder}/cudnn ${folder}/cublas ${folder}/cufft ${folder}/cu13)
endforeach()

find_path(CUDART_INCLUDE cuda_runtime.h HINTS ${toolkit} PATH_SUFFIXES include)
find_path(CUBLASLT_INCLUDE cublasLt.h HINTS ${roots} PATH_SUFFIXES include)
find_path(CUFFT_INCLUDE cufft.h HINTS ${roots} PATH_SUFFIXES include)
find_path(CUDNN_INCLUDE cudnn.h HINTS ${roots} PATH_SUFFIXES include)
find_library(CUBLASLT_LIBRARY NAMES cublasLt libcublasLt.so.13 libcublasLt.so.12 NAMES_PER_DIR
             HINTS ${roots} PATH_SUFFIXES lib64 lib)
find_library(CUFFT_LIBRARY NAMES cufft libcufft.so.12 libcufft.so.11 NAMES_PER_DIR
             HINTS ${roots} PATH_SUFFIXES lib64 lib)
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 NAMES_PER_DIR
             HINTS ${roots} PATH_SUFFIXES lib64 lib)
set(CUDA_INCLUDES ${CUDART_INCLUDE} ${CUBLASLT_INCLUDE} ${CUFFT_INCLUDE} ${CUDNN_INCLUDE})
if(NOT CUBLASLT_INCLUDE OR NOT CUBLASLT_LIBRARY)
  set(CUDA_MISSING cuBLASLt)
elseif(NOT CUFFT_INCLUDE OR NOT CUFFT_LIBRARY)
  set(CUDA_MISSING cuFFT)
elseif(NOT CUDNN_INCLUDE OR NOT CUDNN_LIBRARY)
  set(CUDA_MISSING cuDNN)
else()
  file(GLOB cudnn_header ${CUDNN_INCLUDE}/cudnn_version*.h)
  list(APPEND cudnn_header ${CUDNN_INCLUDE}/cudnn.h) # which has the version before 8
  list(GET cudnn_header 0 cudnn_header)
  file(STRINGS ${cudnn_header} cudnn_version REGEX "^#define CUDNN_(MAJOR|MINOR) ")
  string(REGEX REPLACE "[^0-9]*([0-9]+)[^0-9]+([0-9]+).*" "\\1.\\2" cudnn_version "${cudnn_version}")
  execute_process(COMMAND ${NVCC} --version OUTPUT_VARIABLE nvcc_version ERROR_QUIET)
  string(REGEX REPLACE ".*release ([0-9.]+).*" "\\1" nvcc_version "${nvcc_version}")
  if(cudnn_version VERSION_LESS 9.8)
    set(CUDA_MISSING "cuDNN 9.8 or later (this is ${cudnn_version})")
  elseif(nvcc_version VERSION_LESS 12.1) # for kernels with more than 4 KiB of arguments
    set(CUDA_MISSING "nvcc 12.1 or later (this is ${nvcc_version})")
  endif()
endif()
