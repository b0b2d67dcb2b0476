# Builds the C examples against an installed grain, as a project of your own would:
#   cmake -S examples -B example-build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build example-build
# grain's own build includes this file too. Its embed finds grain through LUA_PATH and LUA_CPATH.
cmake_minimum_required(VERSION 3.18)
project(grain_examples LANGUAGES C)

if(NOT TARGET grain::grain)
  find_package(grain 0.2 REQUIRED)
endif()

foreach(example xor run_model)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE grain::grain)
endforeach()

find_package(PkgConfig)
if(PkgConfig_FOUND)
  pkg_check_modules(LUAJIT_LIBRARY IMPORTED_TARGET luajit)
endif()
if(LUAJIT_LIBRARY_FOUND)
  add_executable(embed embed.c)
  target_link_libraries(embed PRIVATE grain::grain PkgConfig::LUAJIT_LIBRARY)
  target_compile_definitions(embed PRIVATE GRAIN_LUA_PATH="${grain_LUA_PATH}"
                                           GRAIN_LUA_CPATH="${grain_LUA_CPATH}")
endif()
