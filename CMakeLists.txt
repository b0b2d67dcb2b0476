cmake_minimum_required(VERSION 3.18)
project(grain VERSION 0.2.0 DESCRIPTION "A deep-learning runtime for LuaJIT" LANGUAGES C)

option(GRAIN_EXAMPLES "Build the C examples" ON)
option(GRAIN_ROCK "Install only what Lua loads, as LuaRocks wants" OFF)
if(DEFINED ENV{GRAIN_CUDA}) # as `luarocks make` passes on no options
  set(GRAIN_CUDA $ENV{GRAIN_CUDA} CACHE BOOL "")
endif()
option(GRAIN_CUDA "Build the CUDA module where a toolkit is found" ON)
option(GRAIN_WERROR "Treat warnings as errors" OFF)
option(GRAIN_CUDA_ON_REQUEST "Leave the CUDA module out of the default target" OFF)
option(GRAIN_EMULATE_AVX512 "For testing: build the AVX-512 kernels from portable vectors" OFF)
option(GRAIN_SANITIZE "For testing: build with ASan and UBSan" OFF)
set(LIBDIR "lib/lua/5.1" CACHE STRING "Where Lua's C modules are installed")
set(LUADIR "share/lua/5.1" CACHE STRING "Where Lua's modules are installed")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The build folder is laid out as an installed tree: grain/libgrain.so, grain/ffi/declarations.lua.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/grain)
set(CMAKE_INSTALL_RPATH "$ORIGIN")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
if(GRAIN_SANITIZE)
  include(cmake/sanitize.cmake)
endif()
option(GRAIN_AVX512 "Build the AVX-512 kernels" ON)

# ---- Dependencies ----

function(require found what package)
  if(NOT ${found})
    message(FATAL_ERROR "grain needs ${what}. On Debian or Ubuntu, install ${package}.")
  endif()
endfunction()

find_package(Threads REQUIRED)
find_program(LUAJIT luajit)
require(LUAJIT LuaJIT luajit)
find_package(ZLIB)
require(ZLIB_FOUND zlib zlib1g-dev)
find_package(HDF5 1.10 COMPONENTS C)
require(HDF5_FOUND "HDF5 1.10 or later" libhdf5-dev)
find_library(SLEEF_LIBRARY sleef)
find_path(SLEEF_INCLUDE sleef.h)
require(SLEEF_INCLUDE SLEEF libsleef-dev)
find_library(KISSFFT_LIBRARY kissfft-float)
find_path(KISSFFT_INCLUDE kiss_fftr.h PATH_SUFFIXES kissfft)
require(KISSFFT_INCLUDE "KISS FFT" libkissfft-dev)
find_library(OPENBLAS_LIBRARY NAMES libopenblas.so.0 openblas)
find_path(OPENBLAS_INCLUDE openblas_config.h PATH_SUFFIXES openblas openblas-pthread)
require(OPENBLAS_INCLUDE OpenBLAS libopenblas-dev)
find_library(JANSSON_LIBRARY jansson)
find_path(JANSSON_INCLUDE jansson.h)
require(JANSSON_INCLUDE Jansson libjansson-dev)

# ---- Compiler settings ----

include_directories(${PROJECT_SOURCE_DIR} runtime/include)
include_directories(SYSTEM ${SLEEF_INCLUDE} ${KISSFFT_INCLUDE} ${OPENBLAS_INCLUDE})
add_compile_definitions(_GNU_SOURCE GRAIN_VERSION="${PROJECT_VERSION}" GRAIN_OPENBLAS="${OPENBLAS_LIBRARY}")
# Integer tensors wrap on overflow. The two maths flags let loops vectorise and change no value.
add_compile_options(-fwrapv -fno-math-errno -fno-trapping-math -fno-strict-aliasing -fopenmp-simd
                    -Wall -Wextra -Wshadow -Wno-missing-field-initializers -Wno-psabi
                    $<$<BOOL:${GRAIN_WERROR}>:-Werror>)
# An `omp simd` is a permission, but clang warns of each loop where it does not use it.
add_compile_options($<$<C_COMPILER_ID:Clang>:-Wno-pass-failed>)

function(sources_in variable)
  list(TRANSFORM ARGN APPEND /*.c)
  file(GLOB files CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${files} PARENT_SCOPE)
endfunction()

# ---- libgrain ----

include(cmake/sources.cmake)
find_library_sources(sources ${PROJECT_SOURCE_DIR})
sources_in(scalar_kernels kernels/cpu)
list(APPEND sources ${scalar_kernels})
add_library(grain SHARED ${sources})
add_library(grain::grain ALIAS grain)
target_link_libraries(grain PRIVATE ${SLEEF_LIBRARY} ${KISSFFT_LIBRARY} ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS} m)
# Its worker threads outlive any dlclose, and its own calls need no indirection.
target_link_options(grain PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions LINKER:-z,defs)
target_compile_options(grain PRIVATE -fno-semantic-interposition)
list(FILTER sources INCLUDE REGEX "/bindings/[^/]+/[^/]+$") # the FFI looks their functions up by name
set_property(SOURCE ${sources} PROPERTY COMPILE_OPTIONS -fvisibility=default)

function(add_instruction_set name)
  cmake_parse_arguments(SET "" "" "FOLDERS;FLAGS" ${ARGN})
  sources_in(files ${SET_FOLDERS})
  add_library(kernels_${name} OBJECT ${files})
  target_compile_definitions(kernels_${name} PRIVATE GR_ISA=GR_ISA_${name})
  target_compile_options(kernels_${name} PRIVATE ${SET_FLAGS})
  target_link_libraries(grain PRIVATE kernels_${name})
endfunction()

add_instruction_set(PORTABLE FOLDERS kernels/cpu/vector)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx512_flags -mfma -mavx512f -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512)
  if(GRAIN_EMULATE_AVX512)
    set(avx512_flags -O1)
    target_compile_definitions(grain PRIVATE GRAIN_EMULATE_AVX512)
  endif()
  if(GRAIN_SANITIZE)
    target_compile_options(kernels_PORTABLE PRIVATE -fno-sanitize=all)
  endif()
  add_instruction_set(AVX2 FOLDERS kernels/cpu/vector kernels/cpu/tiled FLAGS -mavx2 -mfma)
  if(GRAIN_AVX512)
    add_instruction_set(AVX512 FOLDERS kernels/cpu/vector kernels/cpu/tiled FLAGS ${avx512_flags})
  else()
    set_property(SOURCE kernels/cpu/backend.c PROPERTY COMPILE_DEFINITIONS GRAIN_WITHOUT_AVX512)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # gcc's first scheduling pass moves a tile's loads so early that its sums spill to the stack.
  add_instruction_set(NEON FOLDERS kernels/cpu/vector kernels/cpu/tiled
                      FLAGS $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()

install(TARGETS grain EXPORT grain DESTINATION ${LIBDIR}/grain INCLUDES DESTINATION include)

# ---- Modules, loaded at first use ----

# A module's sources are those beside its module.cmake, which calls this.
function(add_module name)
  sources_in(files ${module_folder})
  add_library(grain_${name} MODULE ${files})
  target_link_libraries(grain_${name} PRIVATE grain ${ARGN})
  target_link_options(grain_${name} PRIVATE LINKER:-z,defs)
  install(TARGETS grain_${name} DESTINATION ${LIBDIR}/grain)
endfunction()

# For a module that includes runtime/io/crc32.h.
function(use_fast_crc32 target)
  find_library(DEFLATE_LIBRARY deflate)
  find_path(DEFLATE_INCLUDE libdeflate.h)
  if(DEFLATE_LIBRARY AND DEFLATE_INCLUDE)
    target_compile_definitions(${target} PRIVATE GRAIN_LIBDEFLATE)
    target_include_directories(${target} SYSTEM PRIVATE ${DEFLATE_INCLUDE})
    target_link_libraries(${target} PRIVATE ${DEFLATE_LIBRARY})
  endif()
endfunction()

# Each module's folder says what it needs. One whose libraries are missing leaves itself out.
file(GLOB_RECURSE modules CONFIGURE_DEPENDS runtime/module.cmake)
foreach(module ${modules})
  get_filename_component(module_folder ${module} DIRECTORY)
  include(${module})
  string(REGEX REPLACE "/module$" "" named_folder ${module_folder})
  get_filename_component(name ${named_folder} NAME)
  if(NOT TARGET grain_${name})
    message(STATUS "grain: building without the ${name} module; docs/install.md names its libraries")
    file(REMOVE ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libgrain_${name}.so) # from an earlier build
  endif()
endforeach()
add_custom_target(cuda)
if(GRAIN_CUDA)
  add_subdirectory(kernels/cuda)
endif()

# ---- Lua ----

set(declarations ${PROJECT_BINARY_DIR}/grain/ffi/declarations.lua)
# Every header of the bindings but handles.h is for the FFI. The others use bridge.h's types.
file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} bindings/*/*.h)
list(REMOVE_ITEM headers bindings/tensor/handles.h)
list(PREPEND headers runtime/include/grain.h runtime/core/json_tree.h runtime/text/tokenizer.h runtime/terminal/zmq.h
     bindings/bridge.h)
list(TRANSFORM headers PREPEND ${PROJECT_SOURCE_DIR}/)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/grain/ffi)
add_custom_command(OUTPUT ${declarations} DEPENDS bindings/declare.lua ${headers}
                   COMMAND ${LUAJIT} ${PROJECT_SOURCE_DIR}/bindings/declare.lua ${declarations} ${headers})
add_custom_target(declarations ALL DEPENDS ${declarations})
install(DIRECTORY lua/ DESTINATION ${LUADIR})
install(FILES ${declarations} DESTINATION ${LUADIR}/grain/ffi)
install(DIRECTORY docs/definitions DESTINATION ${LUADIR}/grain) # for editors
install(DIRECTORY docs DESTINATION ${LUADIR}/grain PATTERN definitions EXCLUDE) # for ?name
install(DIRECTORY examples DESTINATION ${LUADIR}/grain)
install(FILES CHANGELOG.md LICENSE DESTINATION ${LUADIR}/grain)
install(CODE "set(luadir [[${LUADIR}]])")
install(SCRIPT cmake/relink_docs.cmake)

# ---- For C programs ----

if(NOT GRAIN_ROCK)
  include(cmake/install.cmake)
endif()
if(GRAIN_EXAMPLES)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_subdirectory(examples)
endif()
