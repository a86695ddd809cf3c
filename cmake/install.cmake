# `cmake --install` gives find_package(anygpu), with the target anygpu::anygpu.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/anygpu)
install(TARGETS anygpu EXPORT anygpu INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS anygpu-builder
  DESTINATION $<IF:$<PLATFORM_ID:Windows>,${CMAKE_INSTALL_BINDIR},${CMAKE_INSTALL_LIBDIR}>)
install(DIRECTORY include/anygpu TYPE INCLUDE)
install(EXPORT anygpu NAMESPACE anygpu:: FILE anygpuConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(anygpuConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/anygpuConfigVersion.cmake DESTINATION ${package_folder})
