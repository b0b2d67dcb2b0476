# The build that scripts/test-sanitized runs.
set(CMAKE_BUILD_TYPE Debug)
set(CMAKE_C_FLAGS_DEBUG "-O1 -g1 -fno-omit-frame-pointer")
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
add_compile_options(${sanitizers})
add_link_options(${sanitizers})
# Those kernels have the same sources as AVX2's, and take longer to compile than all the rest.
set(GRAIN_AVX512 OFF CACHE BOOL "")

find_package(PkgConfig REQUIRED)
pkg_check_modules(LUAJIT_LIBRARY REQUIRED IMPORTED_TARGET luajit)
add_executable(luajit spec/sanitizers/luajit.c)
target_link_libraries(luajit PRIVATE PkgConfig::LUAJIT_LIBRARY)
set_target_properties(luajit PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
