# What `cmake --install` adds to the Lua tree: the command, and all that a C program builds against.
# Every file finds the others by relative paths, so the prefix may be chosen late, or moved.
include(CMakePackageConfigHelpers)

install(PROGRAMS bin/grain DESTINATION bin)
install(FILES runtime/include/grain.h runtime/include/grain_lua.h DESTINATION include)

# One copy of the library serves Lua and C, so a program that uses both has one runtime.
set(staged ${PROJECT_BINARY_DIR}/package)
file(MAKE_DIRECTORY ${staged})
file(CREATE_LINK ../${LIBDIR}/grain/libgrain.so ${staged}/libgrain.so SYMBOLIC)
install(FILES ${staged}/libgrain.so DESTINATION lib)

configure_file(cmake/grain.pc.in ${staged}/grain.pc @ONLY)
install(FILES ${staged}/grain.pc DESTINATION lib/pkgconfig)

set(package lib/cmake/grain)
install(EXPORT grain NAMESPACE grain:: FILE grain-targets.cmake DESTINATION ${package})
configure_package_config_file(cmake/grain-config.cmake.in ${staged}/grain-config.cmake
                              INSTALL_DESTINATION ${package})
write_basic_package_version_file(${staged}/grain-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${staged}/grain-config.cmake ${staged}/grain-config-version.cmake DESTINATION ${package})
