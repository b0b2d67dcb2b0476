# grain for libFuzzer, under the sanitizers, and the program that drives it. scripts/fuzz builds them
# with clang, in a folder of their own. They are never installed.
cmake_minimum_required(VERSION 3.18)
project(grain_fuzz LANGUAGES C)

get_filename_component(root ../.. ABSOLUTE)
set(CMAKE_BUILD_TYPE Fuzz) # which adds no flags
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(GRAIN_CUDA OFF CACHE BOOL "")
set(GRAIN_EXAMPLES OFF CACHE BOOL "")
add_subdirectory(${root} library)

# The kernels parse nothing, so they are compiled in the quickest way.
set(checked -O1 -g1 -fno-omit-frame-pointer -fno-sanitize-recover=all -D__SANITIZE_ADDRESS__
            -fsanitize=fuzzer-no-link,address,undefined)
file(GLOB_RECURSE runtime CONFIGURE_DEPENDS ${root}/runtime/*.c ${root}/bindings/*.c)
set_property(SOURCE ${runtime} DIRECTORY ${root} APPEND PROPERTY COMPILE_OPTIONS ${checked})

# The libraries find the sanitizers' functions in the program.
get_directory_property(targets DIRECTORY ${root} BUILDSYSTEM_TARGETS)
foreach(target ${targets})
  set_property(TARGET ${target} APPEND PROPERTY LINK_OPTIONS LINKER:-z,undefs)
endforeach()
set_property(TARGET grain_hdf5_reader APPEND PROPERTY LINK_OPTIONS
             -fsanitize=fuzzer-no-link,address,undefined -rdynamic)

find_package(HDF5 REQUIRED COMPONENTS C)
find_package(PkgConfig REQUIRED)
pkg_check_modules(luajit REQUIRED IMPORTED_TARGET luajit)

add_executable(fuzzer main.c hdf5_builder.c)
set_source_files_properties(main.c PROPERTIES COMPILE_OPTIONS -O2)
set_source_files_properties(hdf5_builder.c PROPERTIES COMPILE_OPTIONS "${checked}")
target_compile_options(fuzzer PRIVATE -Wall -Wextra -Werror)
target_include_directories(fuzzer PRIVATE ${root})
target_include_directories(fuzzer SYSTEM PRIVATE ${HDF5_C_INCLUDE_DIRS})
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer,address,undefined -rdynamic)
target_link_libraries(fuzzer PRIVATE PkgConfig::luajit ${HDF5_C_LIBRARIES})
