# Configures only if nvcc can build a kernel for the chosen cards, and link it with the libraries.
cmake_minimum_required(VERSION 3.18)
project(trial LANGUAGES CUDA)

file(WRITE ${CMAKE_BINARY_DIR}/trial.cu [[
#include <cublasLt.h>
#include <cudnn.h>

struct list { char bytes[8192]; };
__global__ void kernel(const __grid_constant__ list) {}
int main() { return cudnnGetVersion() == cublasLtGetVersion(); }
]])
try_compile(builds ${CMAKE_BINARY_DIR}/build ${CMAKE_BINARY_DIR}/trial.cu LINK_LIBRARIES ${LIBRARIES}
            CMAKE_FLAGS "-DINCLUDE_DIRECTORIES=${INCLUDES}" CUDA_STANDARD 17 OUTPUT_VARIABLE output)
if(NOT builds)
  message(FATAL_ERROR "${output}")
endif()
