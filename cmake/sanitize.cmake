# The build that scripts/test-sanitized runs.
set(CMAKE_BUILD_TYPE Debug)
set(CMAKE_C_FLAGS_DEBUG "-O1 -g1 -fno-omit-frame-pointer")
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
add_compile_options(${sanitizers})
add_link_options(${sanitizers})
# With -O1, the unrolled kernels take seven times as long to compile.
file(GLOB unrolled kernels/cpu/vector/*.c kernels/cpu/tiled/*.c)
set_property(SOURCE ${unrolled} PROPERTY COMPILE_OPTIONS -Og)
# The micro-kernel is many times slower with its sums on the stack, so only its operands are checked.
set_property(SOURCE kernels/cpu/tiled/micro_kernel.c PROPERTY COMPILE_OPTIONS
             -O2 -fno-sanitize=undefined -fno-sanitize-address-use-after-scope --param=asan-stack=0)
# AVX-512's kernels have the same sources as AVX2's, and would nearly double the time to build.
# So have the portable ones, which are built plainly where AVX2's run in their place.
set(GRAIN_AVX512 OFF CACHE BOOL "")

find_package(PkgConfig REQUIRED)
pkg_check_modules(LUAJIT_LIBRARY REQUIRED IMPORTED_TARGET luajit)
add_executable(luajit spec/sanitizers/luajit.c)
target_link_libraries(luajit PRIVATE PkgConfig::LUAJIT_LIBRARY)
set_target_properties(luajit PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
